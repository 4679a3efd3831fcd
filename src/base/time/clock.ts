export type Cancel = () => void;

/** Time is passed in, so that the same policy code runs in tests and in a simulation of thousands of nodes. */
export interface Clock {
  /** Milliseconds, which never go backwards. */
  now(): number;
  /** Milliseconds since 1970, for times that people or other machines read. */
  wallTime(): number;
  after(ms: number, action: () => void): Cancel;
}

/** Returns a number that is uniform in [0, 1). */
export type Random = () => number;

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;

/** Node's timers fire at once for anything longer. */
export const MAX_TIMEOUT_MS = 2 ** 31 - 1;

function startTimer(ms: number, action: () => void, keepsProcessAlive: boolean): Cancel {
  let timer: NodeJS.Timeout;
  const wait = (leftMs: number): void => {
    const next = leftMs > MAX_TIMEOUT_MS ? (): void => wait(leftMs - MAX_TIMEOUT_MS) : action;
    timer = setTimeout(next, Math.min(MAX_TIMEOUT_MS, leftMs));
    if (!keepsProcessAlive) timer.unref();
  };
  wait(Math.max(0, ms));
  return () => clearTimeout(timer);
}

/** For background work: its timers never keep the process alive. */
export const systemClock: Clock = {
  now: () => performance.now(),
  wallTime: () => Date.now(),
  after: (ms, action) => startTimer(ms, action, false),
};

/** For work that a caller awaits: its timers keep the process alive. */
export const foregroundClock: Clock = { ...systemClock, after: (ms, action) => startTimer(ms, action, true) };

/** Rejects with the signal's own reason, where Node's `setTimeout` would wrap it. */
export function sleep(clock: Clock, ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const onAbort = (): void => {
      cancel();
      reject(signal?.reason);
    };
    const cancel = clock.after(ms, () => {
      signal?.removeEventListener("abort", onAbort);
      resolve();
    });
    signal?.addEventListener("abort", onAbort, { once: true });
  });
}

/** Spreads `ms` by up to `share` of itself either way, keeping the mean. */
export function jitter(ms: number, share: number, random: Random): number {
  return ms * (1 + share * (2 * random() - 1));
}

/** A timer holds at most one pending action, and setting it again replaces that action. */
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
