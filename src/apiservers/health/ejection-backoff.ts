import { type Backoff, backoffMs } from "../../base/time/backoff.js";
import { type Clock, MINUTE, type Random, SECOND } from "../../base/time/clock.js";
import { BASE_TIMEOUT_MS } from "./decision.js";

/** Past this, the apiserver has timed the request out itself. */
const MAX_TIMEOUT_MS = MINUTE;
/** The jitter keeps a fleet's second ejections from landing together. */
const TIMEOUT_BACKOFF: Backoff = { firstMs: BASE_TIMEOUT_MS, maxMs: MAX_TIMEOUT_MS, spread: 0.25 };
const MAX_DOUBLINGS = Math.ceil(Math.log2(MAX_TIMEOUT_MS / BASE_TIMEOUT_MS));
/** An ejection makes each client connect again and reopen its watches. That load has passed well within this time. */
const FORGET_ONE_EJECTION_MS = 3 * MINUTE;
/** After a slow answer or an ejection, slowness is taken for overload for this long. */
const ASSUME_OVERLOAD_MS = 10 * MINUTE;
/** Each node draws its timeout for an overloaded replica from this range, so more nodes leave only as the replica gets slower. */
const OVERLOAD_TIMEOUT_MS = { least: 3 * SECOND, most: 30 * SECOND };

/** Makes a node slower to eject when the trouble may be overload, which would otherwise chase clients round the cluster. */
export class EjectionBackoff {
  private doublings = 0;
  private lastEjectionAt = 0;
  private assumeOverloadUntil = 0;
  private readonly overloadTimeoutMs: number;

  constructor(
    private readonly clock: Clock,
    private readonly random: Random,
  ) {
    const { least, most } = OVERLOAD_TIMEOUT_MS;
    this.overloadTimeoutMs = least + (most - least) * random();
  }

  /** How long a replica whose host answers gets to serve a read. Each recent ejection doubles it. */
  timeoutMs(): number {
    const doublings = this.recentDoublings();
    return doublings === 0 ? BASE_TIMEOUT_MS : backoffMs(TIMEOUT_BACKOFF, doublings, this.random);
  }

  /** How long a replica gets if its /readyz passes, or 0 while there is no sign of overload. */
  timeoutIfReadyMs(): number {
    return this.clock.now() < this.assumeOverloadUntil ? this.overloadTimeoutMs : 0;
  }

  recordSlowAnswer(): void {
    this.assumeOverloadUntil = this.clock.now() + ASSUME_OVERLOAD_MS;
  }

  /** Ejecting a silent host moves load too, so it starts the backoff. It is no sign of overload, so it does not add to it. */
  recordEjection(hostAnswered: boolean): void {
    const doublings = this.recentDoublings();
    this.doublings = hostAnswered ? Math.min(MAX_DOUBLINGS, doublings + 1) : Math.max(1, doublings);
    this.lastEjectionAt = this.clock.now();
    this.recordSlowAnswer();
  }

  private recentDoublings(): number {
    return Math.max(0, this.doublings - Math.floor((this.clock.now() - this.lastEjectionAt) / FORGET_ONE_EJECTION_MS));
  }
}
