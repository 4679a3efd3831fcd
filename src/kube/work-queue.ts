import { type Backoff, backoffMs } from "../base/time/backoff.js";
import { SECOND, systemClock } from "../base/time/clock.js";

/** Most failures are conflicts, which pass at once. A lasting one is tried twice a minute. */
const RETRY_BACKOFF: Backoff = { firstMs: 100, maxMs: 30 * SECOND, spread: 0.2 };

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
    // The work does not start at once, since the rest of a list or of a network read may bear on this key.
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
      systemClock.after(backoffMs(RETRY_BACKOFF, failures), () => this.add(key));
      if (this.state !== "closed") this.ended(key, error);
    }
    this.running.delete(key);
    this.dispatch();
  }
}
