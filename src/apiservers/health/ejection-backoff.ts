import { type Clock, jitter, MINUTE, type Random, SECOND } from "../../base/time/clock.js";
import { BASE_TIMEOUT_MS } from "./decision.js";

/** Past this, the apiserver has timed the request out itself. */
const MAX_TIMEOUT_MS = MINUTE;
/** A cut costs a reconnection and a relist from each client. That load has passed well within this time. */
const FORGET_ONE_EJECTION_MS = 3 * MINUTE;
/** So that a fleet's second cuts do not land together. */
const TIMEOUT_JITTER = 0.25;
const MAX_EJECTIONS = Math.ceil(Math.log2(MAX_TIMEOUT_MS / BASE_TIMEOUT_MS));
/** After a slow answer or a cut, slowness is taken for overload for this long. */
const WARY_MS = 10 * MINUTE;
/** Each node draws its patience with overload from this range, so the slower a replica gets the more nodes leave, and no more. */
const OVERLOAD_TIMEOUT_MS = { least: 3 * SECOND, most: 30 * SECOND };

/** Makes a node slower to cut when the trouble may be overload, which would otherwise chase clients round the cluster. */
export class EjectionBackoff {
  private ejections = 0;
  private lastEjectionAt = 0;
  private waryUntil = 0;
  private readonly overloadTimeoutMs: number;

  constructor(
    private readonly clock: Clock,
    private readonly random: Random,
  ) {
    const { least, most } = OVERLOAD_TIMEOUT_MS;
    this.overloadTimeoutMs = least + (most - least) * random();
  }

  /** The patience for a replica that is slow to read, but whose /readyz is fine. */
  timeoutIfReadyMs(): number {
    return this.clock.now() < this.waryUntil ? this.overloadTimeoutMs : 0;
  }

  recordSlowAnswer(): void {
    this.waryUntil = this.clock.now() + WARY_MS;
  }

  /** Each recent cut doubles it. */
  timeoutMs(): number {
    const ejections = this.unforgiven();
    if (ejections === 0) return BASE_TIMEOUT_MS;
    return jitter(Math.min(MAX_TIMEOUT_MS, BASE_TIMEOUT_MS * 2 ** ejections), TIMEOUT_JITTER, this.random);
  }

  /** A silent host's cut moves load too, so it sets the brake. It is no sign of overload, so it does not tighten it. */
  recordEjection(hostAnswered: boolean): void {
    const ejections = this.unforgiven();
    this.ejections = hostAnswered ? Math.min(MAX_EJECTIONS, ejections + 1) : Math.max(1, ejections);
    this.lastEjectionAt = this.clock.now();
    this.recordSlowAnswer();
  }

  private unforgiven(): number {
    return Math.max(0, this.ejections - Math.floor((this.clock.now() - this.lastEjectionAt) / FORGET_ONE_EJECTION_MS));
  }
}
