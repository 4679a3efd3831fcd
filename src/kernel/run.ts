// Runs the host's networking tools. Only src/kernel imports this file: other code asks for kernel objects.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { codeOf, messageOf } from "../base/errors.js";
import { SECOND } from "../base/time/clock.js";
import { formatDuration } from "../base/time/duration.js";
import { KernelError, type KernelErrorReason, MissingToolError } from "./errors.js";

/** These tools take milliseconds, but nft may queue behind a service proxy's large transaction. */
const TOOL_TIMEOUT_MS = 30 * SECOND;

type IptablesTool = `${"iptables" | "ip6tables"}-${"nft" | "legacy"}-${"save" | "restore"}`;
type Tool = "nft" | "conntrack" | "ss" | "ip" | "nsenter" | IptablesTool;

/** Each tool comes in this package. Those that are not listed come in iptables. */
const PACKAGES: Partial<Record<Tool, string>> = {
  nft: "nftables",
  conntrack: "conntrack",
  ss: "iproute2",
  ip: "iproute2",
  nsenter: "util-linux",
};

/** The tools have no exit codes for these causes, so their stderr is classified here, once. The first match wins. */
const REASONS: readonly { tool?: Tool; stderr: RegExp; reason: KernelErrorReason }[] = [
  { stderr: /not permitted|must be root/i, reason: "not-permitted" },
  { tool: "nft", stderr: /No such file or directory|does not exist/, reason: "not-found" },
  { tool: "nft", stderr: /resource busy/i, reason: "busy" },
  { tool: "conntrack", stderr: / 0 flow entries/, reason: "not-found" },
  { tool: "ip", stderr: /does not exist/, reason: "not-found" },
  { tool: "ip", stderr: /RTNETLINK answers/, reason: "rejected" },
];

interface RunOptions {
  /** The tool's stdin is this text, or the open file with this descriptor. */
  readonly input?: string | number;
  readonly timeoutMs?: number;
  /** This takes stdout line by line, for output that may be too large to hold. */
  readonly onLine?: (line: string) => void;
}

/** Runs a tool with no shell, and resolves to what it printed. */
export async function run(tool: Tool, args: readonly string[], options: RunOptions = {}): Promise<string> {
  const { input = "", timeoutMs = TOOL_TIMEOUT_MS, onLine } = options;
  // An ordinary user's PATH lacks sbin, and REASONS matches English messages.
  const env = { PATH: `${process.env.PATH}:/usr/sbin:/sbin`, LC_ALL: "C" };
  const child = spawn(tool, args, { env, stdio: [typeof input === "number" ? input : "pipe", "pipe", "pipe"] });
  await once(child, "spawn").catch((error: unknown) => {
    if (codeOf(error) !== "ENOENT") throw new KernelError(`${tool} could not be started: ${messageOf(error)}`);
    throw new MissingToolError(`${tool} is not installed: install the ${PACKAGES[tool] ?? "iptables"} package`);
  });
  const deadline = setTimeout(() => child.kill("SIGKILL"), timeoutMs);
  child.stdin?.on("error", () => {}).end(input);
  const [out, err] = [child.stdout, child.stderr] as [Readable, Readable];
  if (onLine) createInterface(out).on("line", onLine);

  const [stdout, stderr] = await Promise.all([onLine ? "" : text(out), text(err), once(child, "close")]);
  clearTimeout(deadline);
  if (child.exitCode === 0) return stdout;
  const ending = child.killed
    ? `no result within ${formatDuration(timeoutMs)}`
    : (child.signalCode ?? `exit code ${child.exitCode}`);
  throw failure(tool, stderr, ending);
}

function failure(tool: Tool, stderr: string, ending: string): KernelError {
  const reason = REASONS.find((each) => (each.tool ?? tool) === tool && each.stderr.test(stderr))?.reason;
  if (reason !== "not-permitted")
    return new KernelError(`${tool} failed: ${stderr.trim().split("\n")[0] || ending}`, reason);
  const capability = tool === "nsenter" ? "CAP_SYS_ADMIN" : "CAP_NET_ADMIN";
  return new KernelError(
    `${tool} needs ${capability}: run as root, or grant it (AmbientCapabilities=${capability})`,
    reason,
  );
}
