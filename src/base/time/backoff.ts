import { jitter, type Random } from "./clock.js";

/** A pause that doubles with each failure in a row. */
export interface Backoff {
  readonly firstMs: number;
  readonly maxMs: number;
  /** The share by which each pause varies either way, so that a fleet's retries do not land together. */
  readonly spread?: number;
}

/** `doublings` is 0 for the first pause. */
export function backoffMs(
  { firstMs, maxMs, spread }: Backoff,
  doublings: number,
  random: Random = Math.random,
): number {
  const ms = Math.min(maxMs, firstMs * 2 ** doublings);
  return spread ? jitter(ms, spread, random) : ms;
}
