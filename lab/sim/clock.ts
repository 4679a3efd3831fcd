import type { Cancel, Clock, Random } from "../../src/base/time/clock.js";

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
