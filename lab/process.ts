import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { sleep, waitFor } from "./wait.js";

export interface SpawnOptions {
  readonly env?: Readonly<Record<string, string>>;
  readonly cwd?: string;
  readonly input?: string;
}

/** Apiservers log a lot during faults; only the recent past helps. */
const KEPT_OUTPUT_CHARS = 4_000_000;

/** A process that the lab started, with what it has printed. */
export class LabProcess {
  stdout = "";
  stderr = "";
  running = true;
  /** The exit code, or null after a signal. */
  readonly exited: Promise<number | null>;
  readonly child: ChildProcessWithoutNullStreams;

  constructor(
    readonly command: readonly string[],
    options: SpawnOptions = {},
  ) {
    const [program = "", ...args] = command;
    // The environment is clean, so that the developer's KUBECONFIG or proxy settings cannot reach in.
    const env = { PATH: process.env.PATH, HOME: "/run/kubemoor-lab", ...options.env };
    this.child = spawn(program, args, { env, cwd: options.cwd });
    for (const stream of ["stdout", "stderr"] as const) {
      this.child[stream].setEncoding("utf8").on("data", (text: string) => {
        this[stream] += text;
        if (this[stream].length > 2 * KEPT_OUTPUT_CHARS) this[stream] = this[stream].slice(-KEPT_OUTPUT_CHARS);
      });
    }
    this.child.on("error", (error) => (this.stderr += error.message));
    this.child.stdin.on("error", () => {});
    if (options.input !== undefined) this.child.stdin.end(options.input);
    this.exited = new Promise((resolve) =>
      this.child.on("close", (code) => {
        this.running = false;
        resolve(code);
      }),
    );
  }

  get pid(): number {
    return this.child.pid ?? 0;
  }

  signal(signal: NodeJS.Signals): void {
    this.child.kill(signal);
  }

  /** SIGSTOP takes a moment to reach every thread, and until then the process still answers. */
  async freeze(): Promise<void> {
    this.signal("SIGSTOP");
    const tasks = `/proc/${this.pid}/task`;
    const isStopped = (task: string): boolean => /\) T /.test(readFileSync(`${tasks}/${task}/stat`, "utf8"));
    await waitFor("every thread to stop", () => readdirSync(tasks).every(isStopped));
  }

  async stop(signal: NodeJS.Signals = "SIGKILL"): Promise<number | null> {
    this.signal(signal);
    return this.exited;
  }

  /** Resolves to stdout, or throws with stderr if the exit code is not 0. */
  async output(): Promise<string> {
    const code = await this.exited;
    if (code !== 0) throw new Error(`${this.command.join(" ")} exited with ${code}: ${this.stderr.slice(-2000)}`);
    return this.stdout;
  }

  /** Works like `waitFor`, but a failure shows what this process printed. */
  async until<T>(what: string, attempt: () => T | Promise<T>, timeoutMs?: number): Promise<NonNullable<T>> {
    try {
      return await waitFor(what, attempt, timeoutMs);
    } catch (error) {
      throw new Error(`${(error as Error).message}; the process printed:\n${this.stderr.slice(-4000)}`, {
        cause: error,
      });
    }
  }

  /** This includes the CPU time of the children that have ended. */
  get cpuSeconds(): number {
    const fields = readFileSync(`/proc/${this.pid}/stat`, "utf8").split(") ")[1]?.split(" ") ?? [];
    return fields.slice(11, 15).reduce((sum, ticks) => sum + Number(ticks), 0) / 100;
  }

  /** Resolves after a second in which it used under a tenth of a core. */
  async untilIdle(): Promise<void> {
    for (let before = -Infinity; this.cpuSeconds - before > 0.1; await sleep(1000)) before = this.cpuSeconds;
  }

  memoryMb(field: "VmRSS" | "VmHWM" = "VmRSS"): number {
    const status = readFileSync(`/proc/${this.pid}/status`, "utf8");
    return Number(new RegExp(`${field}:\\s+(\\d+)`).exec(status)?.[1]) / 1024;
  }
}
