import { paint } from "../../base/colour.js";
import type { CheckReport } from "../../check/run.js";
import { renderTable } from "../output.js";

const COLOURS = { ok: "green", "not checked": "yellow", todo: "yellow", failed: "red" } as const;

export function renderChecks({ checks }: CheckReport): string {
  return renderTable(
    checks.flatMap((check) => [
      [paint(COLOURS[check.state], check.state), check.id, check.detail],
      ...("remedy" in check ? [["", "", check.remedy]] : []),
    ]),
  );
}
