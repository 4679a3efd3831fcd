// Runs the host's own tools, for what only they can do: read another program's rules, manage units, issue a certificate.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { codeOf, messageOf } from "../base/errors.js";
import { SECOND } from "../base/time/clock.js";
import { formatDuration } from "../base/time/duration.js";
import { KernelError } from "./errors.js";

/** iptables takes milliseconds, but it may queue behind a service proxy's large transaction. A unit starts in seconds. */
const TOOL_TIMEOUT_MS = 30 * SECOND;

type FirewallTool = "nft" | `${"iptables" | "ip6tables"}-${"nft" | "legacy"}-${"save" | "restore"}`;
type HostTool = FirewallTool | "systemctl" | "systemd-run" | "journalctl" | "kubeadm";

const PACKAGES: Partial<Record<HostTool, string>> = {
  nft: "nftables",
  systemctl: "systemd",
  "systemd-run": "systemd",
  journalctl: "systemd",
  kubeadm: "kubeadm",
};

/** Runs a tool with no shell, and resolves to what it printed. */
export async function run(tool: HostTool, args: readonly string[], input: string = ""): Promise<string> {
  // An ordinary user's PATH lacks sbin, and a missing capability shows only in an English message.
  const child = spawn(tool, args, { env: { PATH: `${process.env.PATH}:/usr/sbin:/sbin`, LC_ALL: "C" } });
  await once(child, "spawn").catch((error: unknown) => {
    if (codeOf(error) !== "ENOENT") throw new KernelError(`${tool} could not be started: ${messageOf(error)}`);
    throw new KernelError(
      `${tool} is not installed: install the ${PACKAGES[tool] ?? "iptables"} package`,
      "not-installed",
    );
  });
  const deadline = setTimeout(() => child.kill("SIGKILL"), TOOL_TIMEOUT_MS);
  child.stdin.on("error", () => {}).end(input);
  const [stdout, stderr] = await Promise.all([text(child.stdout), text(child.stderr), once(child, "close")]);
  clearTimeout(deadline);
  if (child.exitCode === 0) return stdout;

  if (/^(nft|ip)/.test(tool) && /not permitted|must be root/i.test(stderr))
    throw new KernelError(`${tool} needs CAP_NET_ADMIN: run as root, or grant it`, "not-permitted");
  const ending = child.killed
    ? `no result within ${formatDuration(TOOL_TIMEOUT_MS)}`
    : (child.signalCode ?? `exit code ${child.exitCode}`);
  throw new KernelError(`${tool} failed: ${causeIn(stderr) ?? ending}`);
}

/** A tool may print warnings before the error that ends it, and kubeadm prints klog's lines too. */
export function causeIn(stderr: string): string | undefined {
  const lines = stderr.split("\n").filter((line) => line.trim() !== "");
  return (
    lines.find((line) => /^error\b/i.test(line)) ?? lines.find((line) => !/^([IW]\d{4} |\s|\[?warning)/i.test(line))
  );
}
