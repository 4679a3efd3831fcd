export type Cancel = () => void;

/** Time is passed in, so that the same policy code runs in tests and in a simulation of thousands of nodes. */
export interface Clock {
  /** Milliseconds, which never go backwards. */
  now(): number;
  after(ms: number, action: () => void): Cancel;
}

/** Uniform in [0, 1). */
export type Random = () => number;

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;

/** Its timers never keep the process alive. */
export const systemClock: Clock = {
  now: () => performance.now(),
  after(ms, action) {
    const timer = setTimeout(action, Math.max(0, ms)).unref();
    return () => clearTimeout(timer);
  },
};

/** Spreads `ms` by up to `share` of itself either way, keeping the mean. */
export function jitter(ms: number, share: number, random: Random): number {
  return ms * (1 + share * (2 * random() - 1));
}

/** At most one pending action: setting it again replaces the last. */
export class Timer {
  private cancel: Cancel | undefined;

  constructor(private readonly clock: Clock) {}

  set(ms: number, action: () => void): void {
    this.clear();
    this.cancel = this.clock.after(ms, action);
  }

  clear(): void {
    this.cancel?.();
    this.cancel = undefined;
  }
}
