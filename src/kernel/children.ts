// Starts kubemoor itself in the background, and a user's command in the foreground.
import { type ChildProcess, type IOType, spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync, readdirSync } from "node:fs";
import { devNull } from "node:os";
import { isatty } from "node:tty";
import { codeOf, messageOf } from "../base/errors.js";

const FORWARDED: readonly NodeJS.Signals[] = ["SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR2"];
/** A terminal sends these to the command as well, which must not get them twice. */
const FROM_TERMINAL: readonly NodeJS.Signals[] = ["SIGINT", "SIGQUIT"];
/** A shell gives these exit codes for a command that it cannot find, or cannot run. */
const [NOT_FOUND, NOT_RUNNABLE] = [127, 126];

export type BackgroundProcess = ChildProcess;
export type Ending = { readonly code: number; readonly error?: string } | { readonly signal: NodeJS.Signals };

/** The new process has a session of its own, so it outlives this one and its terminal. */
export function startSelf(
  args: readonly string[],
  stdio: readonly (IOType | number)[],
  cwd: string,
): BackgroundProcess {
  // Node passes on a descriptor that it has inherited, such as a script's lock, unless something else is put in its place.
  const nothing = openSync(devNull, "r");
  const open = new Set(process.platform === "linux" ? readdirSync("/proc/self/fd").map(Number) : []);
  const length = Math.max(stdio.length, ...open) + 1;
  const child = spawn(process.execPath, ["--", process.argv[1] ?? "", ...args], {
    stdio: Array.from({ length }, (_, fd) => stdio[fd] ?? (open.has(fd) ? nothing : "ignore")),
    cwd,
    detached: true,
    windowsHide: true,
  });
  closeSync(nothing);
  child.unref();
  return child;
}

export function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return codeOf(error) === "EPERM";
  }
}

/** The command gets this process's terminal and signals. */
export async function runInForeground(
  [program = "", ...args]: readonly string[],
  env: NodeJS.ProcessEnv,
  onStart: (pid: number) => void,
  stdout: "inherit" | NodeJS.WriteStream = "inherit",
): Promise<Ending> {
  const child = spawn(program, args, { env, stdio: ["inherit", stdout, "inherit"] });
  const hasTerminal = [0, 1, 2].some(isatty);
  const forward = (signal: NodeJS.Signals): unknown =>
    (hasTerminal && FROM_TERMINAL.includes(signal)) || child.kill(signal);
  for (const signal of FORWARDED) process.on(signal, forward);
  if (child.pid) onStart(child.pid);
  try {
    await once(child, "exit");
    return child.signalCode ? { signal: child.signalCode } : { code: child.exitCode ?? 1 };
  } catch (error) {
    return codeOf(error) === "ENOENT"
      ? { code: NOT_FOUND, error: `${program} is not installed, or not on the PATH` }
      : { code: NOT_RUNNABLE, error: `cannot run ${program}: ${messageOf(error)}` };
  } finally {
    for (const signal of FORWARDED) process.off(signal, forward);
  }
}
