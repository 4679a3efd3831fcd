import { EventEmitter } from "node:events";
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { type Clock, MINUTE, type Random, SECOND, Timer } from "../../base/time/clock.js";
import { TokenBucket } from "../../base/time/token-bucket.js";
import { EjectionBackoff } from "../health/ejection-backoff.js";
import type { Prober } from "../health/probe.js";
import { Replica, type ReplicaAttributes, type ReplicaContext } from "../health/replica.js";
import { ETCD_OUTAGE_INTERVAL_MS, type ReplicaCounts, restInterval } from "../health/schedule.js";
import type { ResetCause } from "../health/transitions.js";
import { choosePreferred, dialOrder, type HealthState, isOut } from "./order.js";

export const DEFAULT_RETURN_WINDOW_MS = 5 * MINUTE;
/** No node returns in this first share of the window, in case the replica fails again. The replica's own node returns right after. */
const HOLD_OFF_SHARE = 0.05;
/** Replicas found this soon after the first good answer are part of starting up, and need no gradual approach. */
const START_UP_MS = 10 * SECOND;
/** Slowness is what overload looks like, so the requests that it sets off have a budget: it covers a few detections at once, and refills slowly. */
const PROBE_BUDGET_BURST = 12;
const PROBE_BUDGET_REFILL_MS = 30 * SECOND;
/** Clients' requests may be slow for reasons of their own, so they start only so many detections. */
const SLOW_REPORT_BURST = 6;
const SLOW_REPORT_REFILL_MS = 20 * SECOND;
/** A node that left an overloaded replica stays away this many times longer, since its return would be the next overload. */
const OVERLOADED_RETURN_FACTOR = 100;

export interface PickerOptions {
  readonly clock: Clock;
  readonly random: Random;
  /** A fleet's return to a recovered replica is spread over this time. */
  readonly returnWindowMs: number;
  proberFor(endpoint: Endpoint): Prober;
}

interface PickerEvents {
  state: [replica: Replica, from: HealthState];
  /** The replica's open connections must be reset now. */
  reset: [replica: Replica, cause: ResetCause];
  "failed handshake": [replica: Replica];
  preferred: [replica: Replica];
  /** `order` may have changed. */
  order: [];
  removed: [replica: Replica];
}

/** The failover policy, whole and with no I/O: which replicas to probe how often, which to use, and when to eject one. */
export class Picker extends EventEmitter<PickerEvents> {
  /** This node keeps its connections on the preferred replica. */
  preferred: Replica | undefined;
  /** Every replica, best first for a new connection. */
  order: readonly Replica[] = [];
  /** `usable` is `order` without the replicas that may belong to another cluster. Clients' traffic goes only to these. */
  usable: readonly Replica[] = [];
  /** The node makes another request this often, and probes less to pay for it. */
  otherRequestIntervalMs = Infinity;
  private readonly byAddress = new Map<string, Replica>();
  /** A replica is away if it was out, or joined late, and has not been healthy since. */
  private readonly away = new WeakSet<Replica>();
  private readonly context: ReplicaContext;
  private readonly returnTimer: Timer;
  private started = false;
  private firstHealthyAt = Infinity;
  private counts: ReplicaCounts = { inUse: 0, standby: 0 };

  constructor(private readonly options: PickerOptions) {
    super();
    // Each of a program's requests and watches may listen for changes of order.
    this.setMaxListeners(0);
    const { clock, random } = options;
    this.returnTimer = new Timer(clock);
    this.context = {
      clock,
      random,
      hasStarted: () => this.started,
      isInUse: (replica) => this.isInUse(replica),
      restInterval: (replica) => this.restIntervalOf(replica),
      probeBudget: new TokenBucket(clock, PROBE_BUDGET_BURST, PROBE_BUDGET_REFILL_MS),
      slowReports: new TokenBucket(clock, SLOW_REPORT_BURST, SLOW_REPORT_REFILL_MS),
      ejectionBackoff: new EjectionBackoff(clock, random),
      references: (suspect) =>
        this.order.filter((other) => other !== suspect && !isOut(other.state) && !other.isBarred),
      stateChanged: (replica, from) => this.stateChanged(replica, from),
      useChanged: () => this.reschedule(),
      standingChanged: () => this.choose(),
      resetConnections: (replica, cause) => this.emit("reset", replica, cause),
      etcdReturned: () => this.etcdReturned(),
      handshakeFailed: (replica) => this.emit("failed handshake", replica),
    };
  }

  get isServing(): boolean {
    return this.order.some(({ state }) => state === "healthy");
  }

  get(address: string): Replica | undefined {
    return this.byAddress.get(address);
  }

  /** A replica that is left out stays, as a fallback and still probed, for as long as it has connections. */
  setMembers(members: readonly (ReplicaAttributes & { readonly endpoint: Endpoint })[]): void {
    const departed = new Set(this.byAddress.values());
    for (const { endpoint, ...attributes } of members) {
      const replica = this.byAddress.get(formatEndpoint(endpoint)) ?? this.add(endpoint);
      if (replica.drained && !attributes.drained) this.planReturnTo(replica);
      replica.attributes = attributes;
      departed.delete(replica);
    }
    for (const replica of departed) {
      replica.attributes = { ...replica.attributes, fallback: true };
      if (replica.connections === 0) this.remove(replica);
    }
    this.choose();
  }

  /** No probe is sent before this. */
  start(): void {
    this.started = true;
    this.reschedule();
  }

  close(): void {
    this.returnTimer.clear();
    for (const replica of this.byAddress.values()) replica.close();
  }

  private add(endpoint: Endpoint): Replica {
    const replica = new Replica(endpoint, this.options.proberFor(endpoint), this.context);
    if (this.options.clock.now() > this.firstHealthyAt + START_UP_MS) this.away.add(replica);
    this.byAddress.set(replica.address, replica);
    return replica;
  }

  private remove(replica: Replica): void {
    replica.close();
    this.byAddress.delete(replica.address);
    this.emit("removed", replica);
  }

  private stateChanged(replica: Replica, from: HealthState): void {
    if (isOut(replica.state)) this.away.add(replica);
    if (replica.state === "healthy") {
      this.firstHealthyAt = Math.min(this.firstHealthyAt, this.options.clock.now());
      if (this.away.delete(replica)) this.planReturnTo(replica);
      const isOnlyOne = !this.order.some((other) => other !== replica && other.state === "healthy");
      if (isOut(from) && isOnlyOne) for (const other of this.order) other.outageEnded();
    }
    // With nothing healthy left, one that was out and has come back must be found now.
    if (from === "healthy" && !this.isServing) {
      for (const other of this.order) if (isOut(other.state)) other.recheck();
    }
    this.emit("state", replica, from);
    this.choose();
  }

  /** The budgets protect an overloaded control plane, and an outage of etcd has spent them for nothing. */
  private etcdReturned(): void {
    for (const budget of [this.context.probeBudget, this.context.slowReports]) budget.credit(Infinity);
    for (const replica of this.order) replica.outageEnded();
  }

  private planReturnTo(replica: Replica): void {
    const { clock, random, returnWindowMs } = this.options;
    const share = HOLD_OFF_SHARE + (replica.attributes.local ? 0 : (1 - HOLD_OFF_SHARE) * random());
    replica.returnAt =
      clock.now() + share * returnWindowMs * (replica.health.wasOverloaded ? OVERLOADED_RETURN_FACTOR : 1);
  }

  private choose(): void {
    const all = [...this.byAddress.values()];
    const now = this.options.clock.now();
    const previous = this.preferred;
    this.preferred = choosePreferred(all, previous, now);
    this.order = dialOrder(all, this.preferred);
    this.usable = this.order.filter(({ isBarred }) => !isBarred);

    const nextReturnAt = Math.min(...all.map(({ returnAt }) => returnAt).filter((at) => at > now));
    if (nextReturnAt < Infinity) this.returnTimer.set(nextReturnAt - now, () => this.choose());
    this.reschedule();
    if (this.preferred && this.preferred !== previous) this.emit("preferred", this.preferred);
    this.emit("order");
  }

  /** A suspect is probed like a replica in use, since only its /readyz can tell a loss of etcd from overload. */
  private restIntervalOf(replica: Replica): number {
    const { lacksEtcd, detection } = replica.health;
    if (lacksEtcd && !this.isServing) return ETCD_OUTAGE_INTERVAL_MS;
    const isInUse = this.isInUse(replica) || detection?.suspicion !== undefined;
    return restInterval(isInUse, this.counts, this.otherRequestIntervalMs);
  }

  private isInUse(replica: Replica): boolean {
    return replica.connections > 0 || replica === this.order[0];
  }

  private reschedule(): void {
    const inUse = this.order.filter((replica) => this.isInUse(replica)).length;
    const standby = this.order.filter(
      (replica) => !this.isInUse(replica) && replica.health.established.state === "healthy",
    ).length;
    this.counts = { inUse, standby };
    for (const replica of this.order) replica.reschedule();
  }
}
