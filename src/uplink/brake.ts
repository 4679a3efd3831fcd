import { type Clock, jitter, MINUTE, type Random, SECOND } from "../base/clock.js";
import { BASE_PATIENCE_MS } from "./verdict.js";

/** Past this, the apiserver has timed the request out itself. */
const MAX_PATIENCE_MS = MINUTE;
/** A cut costs a reconnection and a relist from each client. That load has passed well within this time. */
const FORGIVE_ONE_CUT_MS = 3 * MINUTE;
/** So that a fleet's second cuts do not land together. */
const PATIENCE_JITTER = 0.25;
const MAX_STRIKES = Math.ceil(Math.log2(MAX_PATIENCE_MS / BASE_PATIENCE_MS));
/** After a slow answer or a cut, slowness is taken for overload for this long. */
const WARY_MS = 10 * MINUTE;
/** Each node draws its patience with overload from this range, so the slower a replica gets the more nodes leave, and no more. */
const OVERLOAD_PATIENCE_MS = { least: 3 * SECOND, most: 30 * SECOND };

/** Makes a node slower to cut when the trouble may be overload, which would otherwise chase clients round the cluster. */
export class Brake {
  private strikes = 0;
  private lastCutAt = 0;
  private waryUntil = 0;
  private readonly overloadPatienceMs: number;

  constructor(
    private readonly clock: Clock,
    private readonly random: Random,
  ) {
    const { least, most } = OVERLOAD_PATIENCE_MS;
    this.overloadPatienceMs = least + (most - least) * random();
  }

  /** The patience for a replica that is slow to read, but whose /readyz is fine. */
  patienceIfReadyMs(): number {
    return this.clock.now() < this.waryUntil ? this.overloadPatienceMs : 0;
  }

  recordSlowAnswer(): void {
    this.waryUntil = this.clock.now() + WARY_MS;
  }

  /** Each recent cut doubles it. */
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
    this.recordSlowAnswer();
  }

  private unforgiven(): number {
    return Math.max(0, this.strikes - Math.floor((this.clock.now() - this.lastCutAt) / FORGIVE_ONE_CUT_MS));
  }
}
