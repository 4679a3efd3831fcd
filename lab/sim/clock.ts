import { setImmediate as nextTurn } from "node:timers/promises";
import type { Cancel, Clock, Random } from "../../src/base/time/clock.js";

/** Any fixed date will do. */
const EPOCH = Date.UTC(2030, 0, 1);

interface Timer {
  readonly at: number;
  action: (() => void) | undefined;
}

/** Time that passes only when asked to, a millisecond at a time. */
export class VirtualClock implements Clock {
  private time = 0;
  private readonly due = new Map<number, Timer[]>();

  now(): number {
    return this.time;
  }

  wallTime(): number {
    return EPOCH + this.time;
  }

  after(ms: number, action: () => void): Cancel {
    const timer: Timer = { at: this.time + Math.max(1, Math.ceil(ms)), action };
    this.enqueue(timer.at, timer);
    return () => (timer.action = undefined);
  }

  advance(ms: number): void {
    for (const end = this.time + ms; this.time < end;) {
      const timers = this.due.get(++this.time);
      if (!timers) continue;
      this.due.delete(this.time);
      for (const timer of timers) timer.action?.();
    }
  }

  /** Like `advance`, for code that awaits: promises and streams get to run before and after each timer. */
  async run(ms: number): Promise<void> {
    const end = this.time + ms;
    for (await nextTurn(); this.time < end; await nextTurn()) {
      for (const [at, timers] of this.due) if (!timers.some(({ action }) => action)) this.due.delete(at);
      const next = Math.min(end, ...this.due.keys());
      this.time = next - 1;
      this.advance(1);
    }
  }

  /** As when a process is stopped: nothing runs, and then all that is overdue runs at once, in order. */
  pause(ms: number): void {
    const overdue = [...this.due].filter(([at]) => at <= this.time + ms).toSorted(([a], [b]) => a - b);
    this.time += ms;
    for (const [at] of overdue) this.due.delete(at);
    for (const timer of overdue.flatMap(([, timers]) => timers)) timer.action?.();
  }

  private enqueue(at: number, timer: Timer): void {
    const timers = this.due.get(at);
    if (timers) timers.push(timer);
    else this.due.set(at, [timer]);
  }
}

/** A linear congruential generator: small, repeatable and good enough for jitter. */
export function seededRandom(seed: number): Random {
  let state = seed >>> 0;
  return () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    // Its low bits are weak, and neighbouring seeds start alike, so the output is stirred.
    const stirred = Math.imul(state ^ (state >>> 15), 2246822519);
    return ((stirred ^ (stirred >>> 13)) >>> 0) / 2 ** 32;
  };
}
