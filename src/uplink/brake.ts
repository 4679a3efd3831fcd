import { type Clock, jitter, MINUTE, type Random } from "../base/clock.js";
import { BASE_PATIENCE_MS } from "./verdict.js";

/** Past this, the apiserver has timed the request out itself. */
const MAX_PATIENCE_MS = MINUTE;
/** A cut costs a reconnection and a relist from each client. That load has passed well within this time. */
const FORGIVE_ONE_CUT_MS = 3 * MINUTE;
/** So that a fleet's second cuts do not land together. */
const PATIENCE_JITTER = 0.25;
const MAX_STRIKES = Math.ceil(Math.log2(MAX_PATIENCE_MS / BASE_PATIENCE_MS));

/** Each cut doubles the patience shown to the next slow replica, so that overload cannot chase clients round the cluster. */
export class Brake {
  private strikes = 0;
  private lastCutAt = 0;

  constructor(
    private readonly clock: Clock,
    private readonly random: Random,
  ) {}

  patienceMs(): number {
    const strikes = this.unforgiven();
    if (strikes === 0) return BASE_PATIENCE_MS;
    return jitter(Math.min(MAX_PATIENCE_MS, BASE_PATIENCE_MS * 2 ** strikes), PATIENCE_JITTER, this.random);
  }

  /** A silent host's cut moves load too, so it sets the brake. It is no sign of overload, so it does not tighten it. */
  recordCut(hostAnswered: boolean): void {
    const strikes = this.unforgiven();
    this.strikes = hostAnswered ? Math.min(MAX_STRIKES, strikes + 1) : Math.max(1, strikes);
    this.lastCutAt = this.clock.now();
  }

  private unforgiven(): number {
    return Math.max(0, this.strikes - Math.floor((this.clock.now() - this.lastCutAt) / FORGIVE_ONE_CUT_MS));
  }
}
