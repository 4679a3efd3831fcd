import { type Clock, SECOND } from "../base/time/clock.js";
import { TokenBucket } from "../base/time/token-bucket.js";
import type { ResponseSize } from "./call.js";

/** The minimum delay is far above a healthy response time, and low enough for a hedge to finish within half a second. */
const MIN_DELAY_MS = 150;
/** Where every request is slow, a hedge would only add to the load. So the delay is this many times the usual latency. */
const TIMES_THE_USUAL = 4;
const SMOOTHING = 0.05;
/** The burst covers the requests in flight when a replica fails. */
const BURST = 100;
const REFILL_MS = SECOND;
/** Beyond the burst, hedges add at most this share to a program's requests. */
const EARNED_PER_RESPONSE = 0.02;

/** Decides when a request counts as slow, and whether a hedge can be afforded. */
export class HedgePolicy {
  private readonly usualMs: Record<ResponseSize, number> = { object: 0, collection: 0 };
  private readonly budget: TokenBucket;

  constructor(clock: Clock) {
    this.budget = new TokenBucket(clock, BURST, REFILL_MS);
  }

  delayMs(size: ResponseSize): number {
    return Math.max(MIN_DELAY_MS, TIMES_THE_USUAL * this.usualMs[size]);
  }

  /** `ms` is the time that the winning replica itself took to begin its response. */
  noteResponse(size: ResponseSize, ms: number): void {
    this.usualMs[size] += SMOOTHING * (ms - this.usualMs[size]);
    this.budget.credit(EARNED_PER_RESPONSE);
  }

  /** Takes one hedge from the budget, or returns false if there is none. */
  spend(): boolean {
    if (this.budget.isEmpty) return false;
    this.budget.charge();
    return true;
  }
}
