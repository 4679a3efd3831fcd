import { type Clock, SECOND } from "../base/time/clock.js";
import { TokenBucket } from "../base/time/token-bucket.js";

/** Far above a healthy answer, and low enough for a second try to finish within half a second. */
const MIN_DELAY_MS = 150;
/** Where everything is slow, slow is normal, and a second copy would only add to the load. */
const TIMES_THE_USUAL = 4;
const SMOOTHING = 0.05;
/** Covers the requests in flight when a replica fails. */
const BURST = 100;
const REFILL_MS = SECOND;
/** Beyond the burst, second copies add at most this share to a program's requests. */
const EARNED_PER_ANSWER = 0.02;

/** Requests that usually take about as long as one another. */
export type Weight = "object" | "collection";

/** When a request counts as slow, and whether a second copy can be afforded. */
export class HedgePolicy {
  private readonly usualMs: Record<Weight, number> = { object: 0, collection: 0 };
  private readonly budget: TokenBucket;

  constructor(clock: Clock) {
    this.budget = new TokenBucket(clock, BURST, REFILL_MS);
  }

  delayMs(weight: Weight): number {
    return Math.max(MIN_DELAY_MS, TIMES_THE_USUAL * this.usualMs[weight]);
  }

  /** `ms` is the time that the winning replica itself took to begin its answer. */
  noteAnswer(weight: Weight, ms: number): void {
    this.usualMs[weight] += SMOOTHING * (ms - this.usualMs[weight]);
    this.budget.credit(EARNED_PER_ANSWER);
  }

  spend(): boolean {
    if (this.budget.isEmpty) return false;
    this.budget.charge();
    return true;
  }
}
