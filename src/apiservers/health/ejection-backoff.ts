import { type Backoff, backoffMs } from "../../base/time/backoff.js";
import { type Clock, MINUTE, type Random, SECOND } from "../../base/time/clock.js";
import { BASE_TIMEOUT_MS } from "./decision.js";
import { mayBeOverload, type Symptom } from "./symptom.js";

/** Past this, the apiserver has timed the request out itself. */
const MAX_TIMEOUT_MS = MINUTE;
/** The jitter keeps a fleet's second ejections from landing together. */
const TIMEOUT_BACKOFF: Backoff = { firstMs: BASE_TIMEOUT_MS, maxMs: MAX_TIMEOUT_MS, spread: 0.25 };
const MAX_DOUBLINGS = Math.ceil(Math.log2(MAX_TIMEOUT_MS / BASE_TIMEOUT_MS));
/** An ejection makes each client connect again and reopen its watches. That load has passed well within this time. */
const FORGET_ONE_EJECTION_MS = 3 * MINUTE;
/** A sign of overload is believed for this long. */
const ASSUME_OVERLOAD_MS = 10 * MINUTE;
/** Slow reads this close together have one cause. */
const SLOW_MOMENT_MS = 2 * SECOND;
/** Each node draws its timeout for an overloaded replica from this range, so more nodes leave only as the replica gets slower. */
const OVERLOAD_TIMEOUT_MS = { least: 3 * SECOND, most: 30 * SECOND };

/** Makes a node slower to eject a replica whose trouble may be overload, which would otherwise chase clients round the cluster. */
export class EjectionBackoff {
  private doublings = 0;
  private lastEjectionAt = 0;
  private slowReadsUntil = 0;
  private firstSlowReadAt = -Infinity;
  /** Both are drawn ahead, so that the jitter does not move a decision about. */
  private jitter = 0;
  private readonly overloadTimeoutMs: number;

  constructor(
    private readonly clock: Clock,
    private readonly random: Random,
  ) {
    const { least, most } = OVERLOAD_TIMEOUT_MS;
    this.overloadTimeoutMs = least + (most - least) * random();
  }

  /** How long the replica gets to serve a read, if its host answers. `isReady` says that its /readyz passes. */
  timeoutMs(symptom: Symptom, isReady: boolean): number {
    if (!mayBeOverload(symptom)) return BASE_TIMEOUT_MS;
    const doublings = this.recentDoublings();
    const doubledMs = doublings === 0 ? BASE_TIMEOUT_MS : backoffMs(TIMEOUT_BACKOFF, doublings, () => this.jitter);
    return Math.max(doubledMs, this.looksOverloaded(symptom, isReady) ? this.overloadTimeoutMs : 0);
  }

  looksOverloaded(symptom: Symptom, isReady: boolean): boolean {
    return mayBeOverload(symptom) && isReady && this.clock.now() < this.slowReadsUntil;
  }

  /** One slow moment, such as a change of etcd's leader, is no sign of overload. A second one is. */
  recordSlowRead(): void {
    const now = this.clock.now();
    if (now - this.firstSlowReadAt > ASSUME_OVERLOAD_MS && now >= this.slowReadsUntil) this.firstSlowReadAt = now;
    if (now - this.firstSlowReadAt > SLOW_MOMENT_MS) this.slowReadsUntil = now + ASSUME_OVERLOAD_MS;
  }

  /** A replica says that it has lost etcd, so what looked like overload was not. */
  recordEtcdFailure(): void {
    this.doublings = this.slowReadsUntil = 0;
  }

  recordEjection(symptom: Symptom): void {
    if (!mayBeOverload(symptom)) return;
    this.doublings = Math.min(MAX_DOUBLINGS, this.recentDoublings() + 1);
    this.lastEjectionAt = this.clock.now();
    this.jitter = this.random();
    this.slowReadsUntil = this.clock.now() + ASSUME_OVERLOAD_MS;
  }

  private recentDoublings(): number {
    return Math.max(0, this.doublings - Math.floor((this.clock.now() - this.lastEjectionAt) / FORGET_ONE_EJECTION_MS));
  }
}
