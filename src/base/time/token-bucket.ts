import type { Clock } from "./clock.js";

/** Holds up to `burst` tokens, and gains one for each `refillMs` that passes. */
export class TokenBucket {
  private tokens: number;
  private countedAt: number;

  constructor(
    private readonly clock: Clock,
    private readonly burst: number,
    private readonly refillMs: number,
  ) {
    this.tokens = burst;
    this.countedAt = clock.now();
  }

  get isEmpty(): boolean {
    const now = this.clock.now();
    this.tokens = Math.min(this.burst, this.tokens + (now - this.countedAt) / this.refillMs);
    this.countedAt = now;
    return this.tokens < 1;
  }

  credit(tokens: number): void {
    this.tokens = Math.min(this.burst, this.tokens + tokens);
  }

  /** Takes a token, even from an empty bucket. The debt is bounded, so that it is repaid soon after the work ends. */
  charge(): void {
    if (!this.isEmpty || this.tokens > -this.burst / 2) this.tokens -= 1;
  }
}
