import { randomUUID } from "node:crypto";
import { closeSync, openSync, unlinkSync, writeSync } from "node:fs";
import type { Family } from "../../base/subnet.js";
import { MINUTE } from "../../base/time/clock.js";
import { hasKernelReason, KernelError } from "../errors.js";
import { run } from "../run.js";

/** These are all the tables that kubemoor makes. */
export const TABLES = {
  balancer: "inet kubemoor_balancer",
  proxy4: "ip kubemoor_proxy",
  proxy6: "ip6 kubemoor_proxy",
} as const;
export const KUBE_PROXY_TABLES = ["ip kube-proxy", "ip6 kube-proxy"] as const;
export type TableName = (typeof TABLES)[keyof typeof TABLES] | (typeof KUBE_PROXY_TABLES)[number];

/** A small machine takes minutes over tens of thousands of Services, and giving up would only start that again. */
const LARGE_TIMEOUT_MS = 10 * MINUTE;
/** This folder is in memory, so a full disk does not matter, and it is writable even in a container whose root is not. */
const SCRIPT_FOLDER = "/dev/shm";

export function proxyTable(family: Family): TableName {
  return family === 4 ? TABLES.proxy4 : TABLES.proxy6;
}

/** Applies a few lines as one transaction: packets see all of it or none. */
export async function transact(lines: readonly string[]): Promise<void> {
  await run("nft", ["-f", "-"], { input: `${lines.join("\n")}\n` });
}

/** Applies a transaction of any size. It goes through a file: if we were killed while filling a pipe, nft would apply the half it got. */
export async function transactLarge(lines: readonly string[]): Promise<void> {
  const path = `${SCRIPT_FOLDER}/kubemoor-${randomUUID()}.nft`;
  const file = openSync(path, "wx+", 0o600);
  try {
    unlinkSync(path);
    const script = Buffer.from(`${lines.join("\n")}\n`);
    // Writing at a position leaves the file's offset at the start, where nft must begin.
    if (writeSync(file, script, 0, script.length, 0) < script.length)
      throw new KernelError(
        `${SCRIPT_FOLDER} has no room for an nftables transaction of ${script.length} bytes: free or enlarge it`,
      );
    await run("nft", ["-f", "-"], { input: file, timeoutMs: LARGE_TIMEOUT_MS });
  } finally {
    closeSync(file);
  }
}

/** Has the kernel validate a transaction and then roll it back. It rejects as `transact` would. */
export async function dryRunTransaction(lines: readonly string[]): Promise<void> {
  await run("nft", ["--check", "-f", "-"], { input: `${lines.join("\n")}\n` });
}

export async function nftVersion(): Promise<string> {
  return /v(\S+)/.exec(await run("nft", ["--version"]))?.[1] ?? "";
}

/** These lines remove a table whether or not it exists. `destroy` would need nft 1.0.8. */
export function removal(table: TableName): string[] {
  return [`add table ${table}`, `delete table ${table}`];
}

/** Lists one table without its counters and expiry times, or gives undefined if the table does not exist. */
export function listTable(table: TableName): Promise<string | undefined> {
  return list(["--stateless", "list", "table", ...table.split(" ")]);
}

/** Lists one table without the elements of its sets, though nft still reads them. */
export function listOutline(table: TableName): Promise<string | undefined> {
  return list(["--terse", "list", "table", ...table.split(" ")]);
}

/** Lists every table, ours or not, as "family name". */
export async function listTables(): Promise<string[]> {
  return Array.from((await run("nft", ["list", "tables"])).matchAll(/^table (.*)$/gm), ([, table = ""]) => table);
}

/** Gives those of `tables` that exist, from one listing. */
export async function existingTables(tables: readonly TableName[]): Promise<TableName[]> {
  const all = await listTables();
  return tables.filter((table) => all.includes(table));
}

export async function hasTable(table: TableName): Promise<boolean> {
  return (await listTables()).includes(table);
}

export function listChain(table: TableName, chain: string): Promise<string | undefined> {
  return list(["--terse", "list", "chain", ...table.split(" "), chain]);
}

/**
 * Says whether a set exists, holds `element` if one is given, and is used by a rule. Listing even one chain has nft read the whole
 * table. So this asks, as a dry run, whether the set could be deleted: the kernel says "busy" only if a rule refers to it.
 */
export async function isInUse(table: TableName, set: string, element?: number): Promise<boolean> {
  const lines = [
    element === undefined ? "" : `delete element ${table} ${set} { ${element} }`,
    `delete set ${table} ${set}`,
  ];
  try {
    await dryRunTransaction(lines);
    return false;
  } catch (error) {
    if (hasKernelReason(error, "not-found")) return false;
    if (hasKernelReason(error, "busy")) return true;
    throw error;
  }
}

/** Lists the elements of a set or map, as nft writes them, with protocols and ports as numbers. */
export async function listElements(table: TableName, kind: "set" | "map", name: string): Promise<string[]> {
  const listing = await list(["--numeric", "list", kind, ...table.split(" "), name]);
  return (
    /elements = \{([^}]*)\}/
      .exec(listing ?? "")?.[1]
      ?.trim()
      .split(/\s*,\s*/) ?? []
  );
}

async function list(args: readonly string[]): Promise<string | undefined> {
  try {
    return await run("nft", args, { timeoutMs: LARGE_TIMEOUT_MS });
  } catch (error) {
    if (hasKernelReason(error, "not-found")) return undefined;
    throw error;
  }
}
