// Runs a program that the user chose, such as a kubeconfig's exec plugin. Unlike a tool, it gets the user's environment.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { codeOf } from "../base/errors.js";
import { formatDuration } from "../base/time/duration.js";

interface UserProgramOptions {
  readonly env: NodeJS.ProcessEnv;
  readonly signal: AbortSignal;
  readonly timeoutMs: number;
}

/** A program's arguments and output may be secret, so a failure quotes neither. */
type UserProgramResult =
  | { readonly outcome: "succeeded"; readonly stdout: string }
  | { readonly outcome: "not-installed" }
  | { readonly outcome: "failed"; readonly cause: string };

export async function runUserProgram(
  command: string,
  args: readonly string[],
  { env, signal, timeoutMs }: UserProgramOptions,
): Promise<UserProgramResult> {
  const running = promisify(execFile)(command, args, { env, signal, timeout: timeoutMs });
  const { child } = running;
  child.stdin?.end();
  // As with kubectl, the program talks to the user on stderr, for example to show a login URL.
  child.stderr?.on("data", (chunk: string) => process.stderr.write(chunk));
  try {
    return { outcome: "succeeded", stdout: (await running).stdout };
  } catch (error) {
    if (codeOf(error) === "ENOENT") return { outcome: "not-installed" };
    const ending = child.killed
      ? `no result within ${formatDuration(timeoutMs)}`
      : (child.signalCode ?? `exit code ${child.exitCode}`);
    return { outcome: "failed", cause: codeOf(error) ?? ending };
  }
}
