import type { Host } from "../../lab/network/host.js";
import { kubemoor } from "./lab.js";

/** Returns one row of `kubemoor check`, and the commands that its remedy puts in backquotes. */
export async function checkRow(host: Host, id: string, ...flags: string[]) {
  const { stdout } = await kubemoor(host, ["check", "-o", "json", "--node-name=node", ...flags]);
  const row: { state: string; detail: string; remedy?: string } = JSON.parse(stdout).checks.find(
    (each: { id: string }) => each.id === id,
  );
  return { ...row, quoted: Array.from(row.remedy?.matchAll(/`([^`]+)`/g) ?? [], ([, text]) => text!) };
}
