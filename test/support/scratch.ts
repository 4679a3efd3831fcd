import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { onTestFinished } from "vitest";

/** Makes a folder of `files`, which is removed after the test. Returns a function from a name to its path. */
export function scratch(files: Record<string, string | Buffer> = {}) {
  const dir = mkdtempSync(join(tmpdir(), "kubemoor-test-"));
  onTestFinished(() => rmSync(dir, { recursive: true, force: true }));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(dir, name)), { recursive: true });
    writeFileSync(join(dir, name), content);
  }
  return (name = "") => join(dir, name);
}

export const SEEDED = { seed: 20_240_607 };
