import { jitter, SECOND, systemClock } from "../base/time/clock.js";

const FIRST_RETRY_MS = 100;
const MAX_RETRY_MS = 30 * SECOND;

/** Runs work for each key that is added, never twice at once for one key, and again after a failure. */
export class WorkQueue {
  private readonly waiting = new Set<string>();
  private readonly running = new Set<string>();
  private readonly failures = new Map<string, number>();
  private state: "running" | "paused" | "closed" = "running";

  /** `ended` is given the error, or undefined after a success. */
  constructor(
    private readonly workers: number,
    private readonly work: (key: string) => Promise<void>,
    private readonly ended: (key: string, error: unknown) => void,
  ) {}

  add(key: string): void {
    this.waiting.add(key);
    // Not at once, since the rest of a list or of a network read may bear on this key.
    if (this.running.size < this.workers) setImmediate(() => this.dispatch());
  }

  pause(): void {
    if (this.state === "running") this.state = "paused";
  }

  resume(): void {
    if (this.state === "paused") this.state = "running";
    this.dispatch();
  }

  close(): void {
    this.state = "closed";
  }

  private dispatch(): void {
    for (const key of this.waiting) {
      if (this.state !== "running" || this.running.size >= this.workers) return;
      if (!this.running.has(key)) void this.run(key);
    }
  }

  private async run(key: string): Promise<void> {
    this.waiting.delete(key);
    this.running.add(key);
    try {
      await this.work(key);
      this.failures.delete(key);
      this.ended(key, undefined);
    } catch (error) {
      const failures = this.failures.get(key) ?? 0;
      this.failures.set(key, failures + 1);
      systemClock.after(jitter(Math.min(MAX_RETRY_MS, FIRST_RETRY_MS * 2 ** failures), 0.2, Math.random), () =>
        this.add(key),
      );
      if (this.state !== "closed") this.ended(key, error);
    }
    this.running.delete(key);
    this.dispatch();
  }
}
