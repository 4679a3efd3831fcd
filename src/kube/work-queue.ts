import { checkOptions, type OptionNames } from "../api/call-options.js";
import { messageOf } from "../base/errors.js";
import { type Backoff, backoffMs } from "../base/time/backoff.js";
import { type Cancel, SECOND, foregroundClock as clock } from "../base/time/clock.js";

/** Most failures are conflicts, which pass at once. A lasting one is tried twice a minute. */
const RETRY_BACKOFF: Backoff = { firstMs: 100, maxMs: 30 * SECOND, spread: 0.2 };

export interface WorkQueueOptions {
  /** How many keys are worked on at once. The default is 1. */
  readonly workers?: number;
  /** Hears of each failure, after which the key is tried again. The default is `process.emitWarning`. */
  readonly onError?: (error: unknown, key: string) => void;
}

const OPTIONS: OptionNames<WorkQueueOptions> = { workers: true, onError: true };

/** Runs work for each key that is added, never twice at once for one key, and again after a failure. */
export class WorkQueue {
  readonly #work: (key: string) => unknown;
  readonly #workers: number;
  readonly #onError: NonNullable<WorkQueueOptions["onError"]>;
  readonly #waiting = new Set<string>();
  readonly #running = new Map<string, Promise<void>>();
  readonly #delayed = new Map<string, { readonly dueAt: number; readonly cancel: Cancel }>();
  readonly #failures = new Map<string, number>();
  #state: "running" | "paused" | "closed" = "running";
  #isDispatchDue = false;

  constructor(work: (key: string) => unknown, options: WorkQueueOptions = {}) {
    checkOptions("WorkQueue", options, OPTIONS);
    const { workers = 1, onError = warnOfFailure } = options;
    if (!Number.isInteger(workers) || workers < 1)
      throw new RangeError(`workers must be a whole number above 0, not ${workers}`);
    this.#work = work;
    this.#workers = workers;
    this.#onError = onError;
  }

  /** A key that is already waiting is not added twice. */
  add(key: string): void {
    if (this.#state === "closed") return;
    this.#waiting.add(key);
    if (this.#isDispatchDue) return;
    this.#isDispatchDue = true;
    // The work does not start at once, since the rest of a list or of a network read may bear on this key.
    setImmediate(() => {
      this.#isDispatchDue = false;
      this.#dispatch();
    });
  }

  /** Of several delays for one key, the one that ends first counts. */
  addAfter(key: string, delayMs: number): void {
    const dueAt = clock.now() + delayMs;
    const earlier = this.#delayed.get(key);
    if (this.#state === "closed" || (earlier && earlier.dueAt <= dueAt)) return;
    earlier?.cancel();
    const cancel = clock.after(delayMs, () => {
      this.#delayed.delete(key);
      this.add(key);
    });
    this.#delayed.set(key, { dueAt, cancel });
  }

  /** Keys are still added while the queue is paused, and no new work starts. */
  pause(): void {
    if (this.#state === "running") this.#state = "paused";
  }

  resume(): void {
    if (this.#state === "paused") this.#state = "running";
    this.#dispatch();
  }

  /** Drops the keys that wait, and resolves when the work in progress has ended. */
  async close(): Promise<void> {
    this.#state = "closed";
    this.#waiting.clear();
    for (const { cancel } of this.#delayed.values()) cancel();
    await Promise.all(this.#running.values());
  }

  #dispatch(): void {
    for (const key of this.#waiting) {
      if (this.#state !== "running" || this.#running.size >= this.#workers) return;
      if (this.#running.has(key)) continue;
      this.#waiting.delete(key);
      const ended = this.#attempt(key).finally(() => {
        this.#running.delete(key);
        this.#dispatch();
      });
      this.#running.set(key, ended);
    }
  }

  async #attempt(key: string): Promise<void> {
    try {
      // The work may call the queue, which must first have counted it as running.
      await Promise.resolve(key).then(this.#work);
      this.#failures.delete(key);
    } catch (error) {
      if (this.#state === "closed") return;
      const failures = this.#failures.get(key) ?? 0;
      this.#failures.set(key, failures + 1);
      this.addAfter(key, backoffMs(RETRY_BACKOFF, failures));
      this.#onError(error, key);
    }
  }
}

function warnOfFailure(error: unknown, key: string): void {
  process.emitWarning(`the work for ${key} failed, and will be tried again: ${messageOf(error)}`, "KubemoorWarning");
}
