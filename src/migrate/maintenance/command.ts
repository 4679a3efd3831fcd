// Runs the operator's command. It may outlive a `maintain` that is killed, and must then not be started a second time.
import { accessSync, constants, rmSync, writeFileSync } from "node:fs";
import { delimiter, resolve } from "node:path";
import { ConfigError } from "../../base/errors.js";
import { readTextIfExists } from "../../base/files.js";
import { isRunning, runInForeground } from "../../kernel/children.js";

/** A boot empties this folder, so the number is never an earlier boot's. */
const PID_FILE = "/run/kubemoor-maintain.pid";

/** A mistyped command is found before the apiserver has been restarted for it. */
export function requireProgram(program: string): void {
  const folders = program.includes("/") ? ["."] : (process.env.PATH ?? "").split(delimiter);
  if (!folders.some((folder) => isExecutable(resolve(folder, program))))
    throw new ConfigError(
      `${JSON.stringify(program)} is no program on the PATH. For a line of shell, give -- sh -c 'LINE'`,
    );
}

/** With `keepsStdout`, the command prints to stderr alone. */
export async function runCommand(command: readonly string[], keepsStdout: boolean): Promise<void> {
  const onStart = (pid: number): void => writeFileSync(PID_FILE, String(pid));
  const ending = await runInForeground(command, process.env, onStart, keepsStdout ? process.stderr : "inherit");
  rmSync(PID_FILE, { force: true });
  if ("signal" in ending) throw new Error(`${command[0]} was ended by ${ending.signal}`);
  if (ending.code !== 0) throw new Error(ending.error ?? `${command[0]} exited with ${ending.code}`);
}

export async function findRunningCommand(): Promise<number | undefined> {
  const pid = Number(await readTextIfExists(PID_FILE));
  return pid > 0 && isRunning(pid) ? pid : undefined;
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}
