// Finds the restores of etcd that history.ts cannot: those that break no watch, and those whose version has passed ours again.
import { ApiError, UnavailableError } from "../../api/errors.js";
import type { Replica } from "../../apiservers/health/replica.js";
import { isOut } from "../../apiservers/picker/order.js";
import { messageOf } from "../../base/errors.js";
import { jitter, MINUTE, SECOND, Timer } from "../../base/time/clock.js";
import type { CallLimits } from "../call.js";
import type { FailoverClient } from "../client.js";
import type { CachedHistory } from "../lost-histories.js";
import { EtcdWitness } from "./etcd-witness.js";
import { HistoryReplacedError, type WatchPosition } from "./history.js";
import type { StalenessTracker } from "./staleness.js";
import type { WatchStream } from "./stream.js";

/** Each check is one read of one key. With this spread, a restore is found within 75 s. */
const CHECK_INTERVAL_MS = MINUTE;
const CHECK_SPREAD = 0.25;
/** After an outage the check comes this soon, before etcd's version can pass the lost one. */
const CHECK_AFTER_OUTAGE_MS = 3 * SECOND;
/** Every node has seen the same outage, so their lists are spread over this time. */
const AUDIT_WINDOW_MS = MINUTE;
/** The guard looks this often whether some replica serves, and so also notices when this process has not run. */
const LOOK_INTERVAL_MS = SECOND;
/** A restore may have happened in this long a time with no sign of a replica that serves. */
const BLIND_AFTER_MS = 10 * SECOND;
/** No apiserver restarts faster. A pause of this length is common on a busy node, so it counts only if the stream has broken too. */
const SHORTEST_RESTORE_MS = 3 * SECOND;

export interface GuardLimits extends Pick<CallLimits, "headers" | "signal"> {
  readonly staleness?: StalenessTracker | undefined;
  /** Lists the collection at exactly `version`, and resolves to the name of an object of which the consumer has another version. */
  readonly findDifference?: ((version: string) => Promise<string | undefined>) | undefined;
}

/** One guard follows a watch through all its streams. It ends the open one if the collection must be listed again, and `failure` says why. */
export class HistoryGuard {
  failure: ApiError | undefined;
  stream: WatchStream<unknown> | undefined;
  private readonly witness: EtcdWitness;
  private readonly timers: Readonly<Record<"look" | "check" | "audit", Timer>>;
  private servedAt: number;
  private wasBlind = false;
  private followsLostHistory = false;
  private resumedAt = -Infinity;
  private isClosed = false;
  private readonly onOrder = (): void => this.look();

  constructor(
    private readonly client: FailoverClient,
    private readonly path: string,
    private readonly position: () => WatchPosition,
    private readonly limits: GuardLimits,
  ) {
    const { clock } = client;
    this.witness = new EtcdWitness(client, path, limits);
    this.timers = { look: new Timer(clock), check: new Timer(clock), audit: new Timer(clock) };
    this.servedAt = clock.now();
    client.picker.on("order", this.onOrder);
    this.look();
    this.scheduleCheck();
  }

  /** Must be called when a stream opens. A replica with the lost history is followed for want of another, and that is reported. */
  opened(stream: WatchStream<unknown>): void {
    this.stream = stream;
    const { replica } = stream;
    this.wasBlind ||= this.client.clock.now() - this.resumedAt < BLIND_AFTER_MS;
    const cause = `${replica.address} has run on through a restore of etcd, and still serves objects that were lost; restart every apiserver`;
    this.followsLostHistory = this.client.lostHistories.has(replica);
    this.limits.staleness?.doubt(this.followsLostHistory ? new UnavailableError(cause) : undefined);
    // Whatever ends this stream, the next may come from a replica with the other history.
    if (this.followsLostHistory)
      this.failure = this.unverifiable("its replica had objects from before a restore of etcd", replica);
  }

  close(): void {
    this.isClosed = true;
    this.client.picker.off("order", this.onOrder);
    for (const timer of Object.values(this.timers)) timer.clear();
  }

  /** A restore needs a time in which no replica serves, or in which this process is not running to see that. */
  private look(): void {
    const { clock, picker, random } = this.client;
    if (this.limits.signal?.aborted) return this.close();
    this.timers.look.set(LOOK_INTERVAL_MS, () => this.look());
    const haveAllFailed = picker.order.every(({ state }) => isOut(state) || state === "unready");
    this.wasBlind ||= haveAllFailed || clock.now() - this.servedAt > BLIND_AFTER_MS;
    if (!picker.order.some(({ mayServe }) => mayServe)) return;
    if (clock.now() - this.servedAt > SHORTEST_RESTORE_MS) this.resumedAt = clock.now();
    this.servedAt = clock.now();
    if (!this.wasBlind) return;
    this.wasBlind = false;
    this.scheduleCheck(CHECK_AFTER_OUTAGE_MS);
    this.timers.audit.set(random() * AUDIT_WINDOW_MS, () => void this.audit());
  }

  private scheduleCheck(ms: number = CHECK_INTERVAL_MS): void {
    if (!this.isClosed) this.timers.check.set(jitter(ms, CHECK_SPREAD, this.client.random), () => void this.check());
  }

  private async check(): Promise<void> {
    const { client, witness, stream } = this;
    const position = this.position();
    this.scheduleCheck();
    await client.lostHistories.review();
    if (!stream || stream !== this.stream) return;
    const { replica: followed } = stream;
    const hasLostHistory = client.lostHistories.has(followed);
    if (this.followsLostHistory && (!hasLostHistory || client.shouldMoveWatch(followed))) stream.leave();
    if (this.failure) return;
    // Another watch of this client may have found out first.
    if (hasLostHistory) return this.end(this.unverifiable("etcd was restored", followed));
    const evidence = await witness.contradicts(followed, position);
    if (!evidence) return;
    // The client's other watches go on asking this witness after this watch has ended.
    const lasting = new EtcdWitness(client, this.path, { headers: this.limits.headers, signal: client.closed });
    const judge = async (replica: Replica): Promise<void> => {
      const ask = (): Promise<CachedHistory> => lasting.judgeCache(replica, position);
      if ((await ask()) === "lost") client.lostHistories.note(replica, ask);
    };
    this.failure = new HistoryReplacedError(this.path, evidence, followed.address);
    await Promise.all(client.picker.usable.filter(({ state }) => !isOut(state)).map(judge));
    this.stream?.leave();
  }

  /** Nothing short of the whole collection shows that a restore has not changed it. The watch goes on meanwhile, and loses no event. */
  private async audit(): Promise<void> {
    const { findDifference } = this.limits;
    const replica = this.stream?.replica;
    const tryAgain = (): void => this.timers.audit.set(this.client.random() * AUDIT_WINDOW_MS, () => void this.audit());
    if (!findDifference || this.failure) return;
    if (!replica) return tryAgain();
    const { version } = this.position();
    try {
      const name = await findDifference(version);
      const evidence = `${name} is not what it was at resourceVersion ${version}`;
      if (name) this.end(new HistoryReplacedError(this.path, evidence, replica.address));
    } catch (error) {
      // An ordinary list then takes the audit's place, and reports its own failures.
      this.end(this.unverifiable(`it could not be checked after an outage (${messageOf(error)})`, replica));
    }
  }

  private unverifiable(why: string, { address }: Replica): ApiError {
    const status = { code: 410, reason: "Expired", message: `the collection is listed again, since ${why}` };
    return new ApiError(`watch ${this.path.split("?")[0]}`, status, address);
  }

  private end(failure: ApiError): void {
    this.failure ??= failure;
    this.stream?.leave();
  }
}
