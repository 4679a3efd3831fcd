import { randomUUID } from "node:crypto";
import { closeSync, openSync, unlinkSync, writeSync } from "node:fs";
import type { Family } from "../../base/subnet.js";
import { MINUTE } from "../../base/time/clock.js";
import { KernelError, run } from "../run.js";

/** Every table that kubemoor makes. */
export const TABLES = {
  balancer: "inet kubemoor_balancer",
  proxy4: "ip kubemoor_proxy",
  proxy6: "ip6 kubemoor_proxy",
} as const;
export const KUBE_PROXY_TABLES = ["ip kube-proxy", "ip6 kube-proxy"] as const;
export type TableName = (typeof TABLES)[keyof typeof TABLES] | (typeof KUBE_PROXY_TABLES)[number];

/** A small machine takes minutes over tens of thousands of Services, and giving up would only start that again. */
const LARGE_TIMEOUT_MS = 10 * MINUTE;
/** In memory, so a full disk does not matter, and writable even in a container whose root is not. */
const SCRIPT_FOLDER = "/dev/shm";

export function proxyTable(family: Family): TableName {
  return family === 4 ? TABLES.proxy4 : TABLES.proxy6;
}

/** Applies a few lines as one transaction: packets see all of it or none. */
export async function transact(lines: readonly string[]): Promise<void> {
  await run("nft", ["-f", "-"], { input: `${lines.join("\n")}\n` });
}

/** Like `transact`, for any size. It goes through a file: if we were killed while filling a pipe, nft would apply the half it got. */
export async function transactLarge(lines: readonly string[]): Promise<void> {
  const path = `${SCRIPT_FOLDER}/kubemoor-${randomUUID()}.nft`;
  const file = openSync(path, "wx+", 0o600);
  try {
    unlinkSync(path);
    const script = Buffer.from(`${lines.join("\n")}\n`);
    // Writing at a position leaves the file's offset at the start, where nft must begin.
    if (writeSync(file, script, 0, script.length, 0) < script.length) throw new KernelError(`${SCRIPT_FOLDER} is full`);
    await run("nft", ["-f", "-"], { input: file, timeoutMs: LARGE_TIMEOUT_MS });
  } finally {
    closeSync(file);
  }
}

/** Lines that remove a table whether or not it exists. `destroy` would need nft 1.0.8. */
export function removal(table: TableName): string[] {
  return [`add table ${table}`, `delete table ${table}`];
}

/** One table, without counters or time left, or undefined if it does not exist. The whole ruleset can be huge. */
export function listTable(table: TableName): Promise<string | undefined> {
  return list(["--stateless", "list", "table", ...table.split(" ")]);
}

/** Like `listTable`, without the elements of its sets, though nft still reads them. */
export function listOutline(table: TableName): Promise<string | undefined> {
  return list(["--terse", "list", "table", ...table.split(" ")]);
}

/** Every table's family and name, ours or not. */
export async function listTables(): Promise<string[]> {
  return Array.from((await run("nft", ["list", "tables"])).matchAll(/^table (.*)$/gm), ([, table = ""]) => table);
}

export async function hasTable(table: TableName): Promise<boolean> {
  return (await listTables()).includes(table);
}

export function listChain(table: TableName, chain: string): Promise<string | undefined> {
  return list(["--terse", "list", "chain", ...table.split(" "), chain]);
}

/**
 * Whether a set exists, holds `element` if one is given, and is used by a rule. Listing even one chain has nft read the whole
 * table. So this asks, as a dry run, whether the set could be deleted: the kernel says "busy" only if a rule refers to it.
 */
export async function isInUse(table: TableName, set: string, element?: number): Promise<boolean> {
  const lines = [
    element === undefined ? "" : `delete element ${table} ${set} { ${element} }`,
    `delete set ${table} ${set}`,
  ];
  try {
    await run("nft", ["--check", "-f", "-"], { input: `${lines.join("\n")}\n` });
    return false;
  } catch (error) {
    if (isMissing(error)) return false;
    if (error instanceof KernelError && /resource busy/i.test(error.stderr)) return true;
    throw error;
  }
}

/** The elements of a set or map, as nft writes them, with protocols and ports as numbers. */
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
    if (isMissing(error)) return undefined;
    throw error;
  }
}

function isMissing(error: unknown): boolean {
  return error instanceof KernelError && /No such file or directory|does not exist/.test(error.stderr);
}
