import { KernelError, run } from "./run.js";

/** Every table that kubemoor makes. It changes no other. */
export const TABLES = { balancer: "inet kubemoor_balancer" } as const;
export type Table = (typeof TABLES)[keyof typeof TABLES];

/** Applies the lines as one transaction: packets see all of it or none. */
export async function transact(lines: readonly string[]): Promise<void> {
  await run("nft", ["-f", "-"], `${lines.join("\n")}\n`);
}

/** Lines that remove a table whether or not it exists. `destroy` would need nft 1.0.8. */
export function removal(table: Table): string[] {
  return [`add table ${table}`, `delete table ${table}`];
}

/** One table's rules, without counters or time left, or undefined if it does not exist. The whole ruleset can be huge. */
export async function listTable(table: Table): Promise<string | undefined> {
  try {
    return await run("nft", ["--stateless", "list", "table", ...table.split(" ")]);
  } catch (error) {
    if (error instanceof KernelError && error.stderr.includes("No such file or directory")) return undefined;
    throw error;
  }
}
