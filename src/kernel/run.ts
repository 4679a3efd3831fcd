import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { SECOND } from "../base/clock.js";
import { codeOf, messageOf } from "../base/errors.js";

/** These tools take milliseconds, but nft may queue behind a service proxy's large transaction. */
const TOOL_TIMEOUT_MS = 30 * SECOND;
const MAX_OUTPUT_BYTES = 64 * 1024 * 1024;

/** Each tool, and the package that has it. */
const PACKAGES = { nft: "nftables", conntrack: "conntrack", ss: "iproute2", nsenter: "util-linux" };
export type Tool = keyof typeof PACKAGES;

/** A tool failed. Where the cause is a usual one, the message has the remedy. */
export class KernelError extends Error {
  constructor(
    message: string,
    readonly stderr: string = "",
  ) {
    super(message);
  }
}

/** Runs a tool with no shell, and resolves to what it printed. */
export async function run(tool: Tool, args: readonly string[], input: string = ""): Promise<string> {
  // An ordinary user's PATH lacks sbin, and messages are matched in English.
  const env = { PATH: `${process.env.PATH}:/usr/sbin:/sbin`, LC_ALL: "C" };
  try {
    const running = promisify(execFile)(tool, args, { env, timeout: TOOL_TIMEOUT_MS, maxBuffer: MAX_OUTPUT_BYTES });
    running.child.stdin?.on("error", () => {}).end(input);
    return (await running).stdout;
  } catch (error) {
    if (codeOf(error) === "ENOENT")
      throw new KernelError(`${tool} is not installed: install the ${PACKAGES[tool]} package`);
    const { stderr = "" } = error as { stderr?: string };
    if (/not permitted|must be root/i.test(stderr)) {
      const capability = tool === "nsenter" ? "CAP_SYS_ADMIN" : "CAP_NET_ADMIN";
      throw new KernelError(
        `${tool} needs ${capability}: run as root, or grant it (AmbientCapabilities=${capability})`,
        stderr,
      );
    }
    throw new KernelError(`${tool} failed: ${(stderr || messageOf(error)).trim().split("\n")[0]}`, stderr);
  }
}
