import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { codeOf, messageOf } from "../base/errors.js";
import { SECOND } from "../base/time/clock.js";
import { formatDuration } from "../base/time/duration.js";

/** These tools take milliseconds, but nft may queue behind a service proxy's large transaction. */
const TOOL_TIMEOUT_MS = 30 * SECOND;

export type Iptables = `${"iptables" | "ip6tables"}-${"nft" | "legacy"}`;
export type Tool = "nft" | "conntrack" | "ss" | "ip" | "nsenter" | `${Iptables}-${"save" | "restore"}`;

/** The package that has each tool, where it is not iptables. */
const PACKAGES: Partial<Record<Tool, string>> = {
  nft: "nftables",
  conntrack: "conntrack",
  ss: "iproute2",
  ip: "iproute2",
  nsenter: "util-linux",
};

/** A tool failed. Where the cause is a usual one, the message has the remedy. */
export class KernelError extends Error {
  constructor(
    message: string,
    readonly stderr: string = "",
  ) {
    super(message);
  }
}

export class MissingToolError extends KernelError {}

export interface RunOptions {
  /** Text, or the descriptor of an open file. */
  readonly input?: string | number;
  readonly timeoutMs?: number;
  /** Takes the output line by line, where it may be too large to hold. */
  readonly onLine?: (line: string) => void;
}

/** Runs a tool with no shell, and resolves to what it printed. */
export async function run(tool: Tool, args: readonly string[], options: RunOptions = {}): Promise<string> {
  const { input = "", timeoutMs = TOOL_TIMEOUT_MS, onLine } = options;
  // An ordinary user's PATH lacks sbin, and messages are matched in English.
  const env = { PATH: `${process.env.PATH}:/usr/sbin:/sbin`, LC_ALL: "C" };
  const child = spawn(tool, args, { env, stdio: [typeof input === "number" ? input : "pipe", "pipe", "pipe"] });
  await once(child, "spawn").catch((error: unknown) => {
    if (codeOf(error) !== "ENOENT") throw new KernelError(`${tool} failed: ${messageOf(error)}`);
    throw new MissingToolError(`${tool} is not installed: install the ${PACKAGES[tool] ?? "iptables"} package`);
  });
  const deadline = setTimeout(() => child.kill("SIGKILL"), timeoutMs);
  child.stdin?.on("error", () => {}).end(input);
  const [out, err] = [child.stdout, child.stderr] as [Readable, Readable];
  if (onLine) createInterface(out).on("line", onLine);

  const [stdout, stderr] = await Promise.all([onLine ? "" : text(out), text(err), once(child, "close")]);
  clearTimeout(deadline);
  if (child.exitCode === 0) return stdout;
  const ending = child.killed ? `no result in ${formatDuration(timeoutMs)}` : (child.signalCode ?? child.exitCode);
  throw failure(tool, stderr, String(ending));
}

function failure(tool: Tool, stderr: string, ending: string): KernelError {
  if (!/not permitted|must be root/i.test(stderr))
    return new KernelError(`${tool} failed: ${stderr.trim().split("\n")[0] || ending}`, stderr);
  const capability = tool === "nsenter" ? "CAP_SYS_ADMIN" : "CAP_NET_ADMIN";
  return new KernelError(
    `${tool} needs ${capability}: run as root, or grant it (AmbientCapabilities=${capability})`,
    stderr,
  );
}
