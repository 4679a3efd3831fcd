// Runs a program that the user chose, such as a kubeconfig's exec plugin. Unlike a tool, it gets the user's environment.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { codeOf } from "../base/errors.js";
import { readBody } from "../base/read-body.js";
import { formatDuration } from "../base/time/duration.js";

/** A credential is a few kilobytes. */
const MAX_OUTPUT_BYTES = 1024 * 1024;

interface UserProgramOptions {
  readonly env: NodeJS.ProcessEnv;
  readonly signal: AbortSignal;
  readonly timeoutMs: number;
  /** The program may read the terminal. */
  readonly isInteractive: boolean;
}

/** A program's arguments and output may be secret, so a failure quotes neither. */
type UserProgramResult =
  | { readonly outcome: "succeeded"; readonly stdout: string }
  | { readonly outcome: "not-installed" }
  | { readonly outcome: "failed"; readonly cause: string };

export async function runUserProgram(
  command: string,
  args: readonly string[],
  { env, signal, timeoutMs, isInteractive }: UserProgramOptions,
): Promise<UserProgramResult> {
  // As with kubectl, the program talks to the user on stderr, for example to show a login URL.
  const child = spawn(command, args, { env, signal, stdio: [isInteractive ? "inherit" : "ignore", "pipe", "inherit"] });
  const deadline = setTimeout(() => {
    child.kill();
    // A process that it started may hold the pipe open.
    child.stdout.destroy();
  }, timeoutMs);
  try {
    const [stdout] = await Promise.all([readBody(child.stdout, MAX_OUTPUT_BYTES), once(child, "close")]);
    if (child.exitCode === 0) return { outcome: "succeeded", stdout };
    return { outcome: "failed", cause: child.signalCode ?? `exit code ${child.exitCode}` };
  } catch (error) {
    if (codeOf(error) === "ENOENT") return { outcome: "not-installed" };
    const cause = child.killed && !signal.aborted ? `no result within ${formatDuration(timeoutMs)}` : codeOf(error);
    child.kill();
    return { outcome: "failed", cause: cause ?? "it printed too much" };
  } finally {
    clearTimeout(deadline);
  }
}
