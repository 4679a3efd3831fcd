import { isDeepStrictEqual } from "node:util";
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { type Cancel, type Clock, jitter, type Random, Timer } from "../../base/time/clock.js";
import type { TokenBucket } from "../../base/time/token-bucket.js";
import { type HealthState, isOut, mayServe, type Pickable } from "../picker/order.js";
import type { ReferenceReplica } from "./reference-reads.js";
import { SLOW_AFTER_MS } from "./decision.js";
import type { EjectionBackoff } from "./ejection-backoff.js";
import { EtcdPort } from "./etcd-port.js";
import { FailureDetector } from "./failure-detector.js";
import type { ProbeKind, Prober, ProbeResult, ReadKind } from "./probe.js";
import { PROBE_JITTER, REQUESTS_PER_PROBE } from "./schedule.js";
import {
  assessmentOf,
  lateAnswerMs,
  nextProbeAt,
  type Objection,
  type ObjectionTopic,
  overdueAfterMs,
  probeSlowAfterMs,
  type ReplicaHealth,
  roundTripMs,
  slowAfterMs,
  uncheckedHealth,
} from "./state.js";
import { mayBeOverload, type Symptom } from "./symptom.js";
import { type HealthEffect, type HealthEvent, type ResetCause, transition } from "./transitions.js";

/** What a replica needs from the picker that holds it. */
export interface ReplicaContext {
  readonly clock: Clock;
  readonly random: Random;
  /** The probe budget pays for failure detection's requests. While it is empty, mere slowness starts no detection. */
  readonly probeBudget: TokenBucket;
  /** The budget for slow reports limits the detections that clients start, since a client's request may simply be a slow one. */
  readonly slowReports: TokenBucket;
  /** The replicas share it, since overload follows the clients that leave one for the next. */
  readonly ejectionBackoff: EjectionBackoff;
  hasStarted(): boolean;
  isInUse(replica: Replica): boolean;
  restInterval(replica: Replica): number;
  /** The other replicas that are not out, best first. */
  references(replica: Replica): readonly ReferenceReplica[];
  stateChanged(replica: Replica, from: HealthState): void;
  /** Something other than its state has changed that bears on how the replica is used. */
  standingChanged(): void;
  useChanged(): void;
  resetConnections(replica: Replica, cause: ResetCause): void;
  etcdReturned(): void;
  handshakeFailed(replica: Replica): void;
}

/** What discovery knows of a replica. */
export interface ReplicaAttributes {
  readonly name: string;
  readonly fallback: boolean;
  readonly local: boolean;
  readonly drained?: boolean;
}

/** One apiserver as this node sees it. It owns the timers and the probes, and `transition` makes every decision. */
export class Replica implements Pickable, ReferenceReplica {
  readonly address: string;
  readonly rank: number;
  /** The picker sets these two. */
  attributes: ReplicaAttributes;
  returnAt = 0;
  connections = 0;
  /** The data path adds one whenever the replica's host sends it anything. It is a plain count because that path is hot. */
  timesHeard = 0;

  private current: ReplicaHealth;
  private detector: FailureDetector | undefined;
  private probesSent = 0;
  private requestsSinceProbe = 0;
  private closed = false;
  private readonly etcdPort: EtcdPort;
  private readonly nextProbe: Timer;
  private readonly probeTimeout: Timer;

  constructor(
    readonly endpoint: Endpoint,
    readonly prober: Prober,
    private readonly context: ReplicaContext,
  ) {
    this.address = formatEndpoint(endpoint);
    this.attributes = { name: this.address, fallback: false, local: false };
    this.rank = context.random();
    this.current = uncheckedHealth(context.clock.now());
    this.nextProbe = new Timer(context.clock);
    this.probeTimeout = new Timer(context.clock);
    this.etcdPort = new EtcdPort(context.clock, prober, () => this.dispatch({ type: "etcd port closed" }));
  }

  get health(): ReplicaHealth {
    return this.current;
  }

  get state(): HealthState {
    return assessmentOf(this.current).state;
  }

  get name(): string {
    return this.attributes.name;
  }

  get drained(): boolean {
    return this.attributes.drained ?? false;
  }

  /** Whether nothing is known against the replica. */
  get mayServe(): boolean {
    return mayServe(this.state);
  }

  /** Only such a replica's 401 or 403 can be believed. One that is starting refuses everybody until its caches have filled. */
  get isKnownReady(): boolean {
    const { established, detection } = this.current;
    return established.state === "healthy" && detection?.suspicion === undefined && !this.prober.isReadinessUnknown;
  }

  /** Whether the replica answers its probes, and belongs to this cluster. */
  get isAnswering(): boolean {
    return !isOut(this.current.established.state) && !this.current.objections.cluster;
  }

  /** The replica must not be used even as a last resort. */
  get isBarred(): boolean {
    return this.current.objections.cluster?.isBarring ?? false;
  }

  /** How long an answer may take before `reportSlow` is called for. */
  get slowAfterMs(): number {
    return slowAfterMs(this.current);
  }

  /** Counts a connection to the replica, which has it probed closely. Returns the release. */
  hold(): Cancel {
    if (this.connections++ === 0) this.context.useChanged();
    return () => {
      if (--this.connections === 0) this.context.useChanged();
    };
  }

  /** A client sent the replica something at `since`, and has had no answer. */
  reportSlow(since: number): void {
    const { slowReports } = this.context;
    if (this.detector || slowReports.isEmpty) return;
    this.dispatch({ type: "slow", since });
    if (this.detector) slowReports.charge();
  }

  /** Something suggests that the replica's state has changed, such as a refused or broken connection. */
  recheck(): void {
    this.dispatch({ type: "recheck wanted" });
    this.reschedule();
  }

  /** A client has sent the replica a request. */
  noteRequest(): void {
    if (++this.requestsSinceProbe === REQUESTS_PER_PROBE && !this.detector) this.recheck();
  }

  /** A client's TLS handshake with the replica seems to have failed. */
  reportFailedHandshake(): void {
    this.context.handshakeFailed(this);
  }

  /** A read of our own has failed, although /readyz may pass. */
  reportFailedRead(): void {
    this.reportSlow(this.context.clock.now());
  }

  reportServedRead(result: ProbeResult): void {
    if (this.current.detection?.readKind !== "read") return this.dispatch({ type: "read served" });
    this.detector?.end();
    this.concludeDetection({ type: "detection answered", result });
  }

  reportMissedRead(since: number, reason: string): void {
    this.dispatch({ type: "read missed", since, reason });
  }

  /** Some replica serves again after none did. */
  outageEnded(): void {
    this.detector?.outageEnded();
  }

  setObjection(topic: ObjectionTopic, objection: Objection | undefined): void {
    if (!isDeepStrictEqual(objection, this.current.objections[topic]))
      this.dispatch({ type: "objection", topic, objection });
  }

  /** Works out again when the next probe is due. */
  reschedule(): void {
    const { context, current } = this;
    if (this.closed || !context.hasStarted()) return;
    this.etcdPort.update(current.established.state, this.connections > 0);
    if (current.probe) return;
    const dueAt = nextProbeAt(current, context.restInterval(this));
    this.nextProbe.set(dueAt - context.clock.now(), () => this.probe("readiness"));
  }

  close(): void {
    this.closed = true;
    this.etcdPort.stop();
    this.abandonProbes();
  }

  private dispatch(event: HealthEvent): void {
    if (this.closed) return;
    const { context, state: from, isBarred: wasBarred, current: before } = this;
    const { health, effects = [] } = transition(this.current, event, {
      now: context.clock.now(),
      isInUse: context.isInUse(this),
      hasConnections: this.connections > 0,
      hasProbeBudget: !context.probeBudget.isEmpty,
      hasAlternative: context.references(this).length > 0,
    });
    this.current = health;
    // The picker hears first, so that a client whose connection is reset does not come straight back here.
    if (this.state !== from) context.stateChanged(this, from);
    else if (
      this.isBarred !== wasBarred ||
      health.established.state !== before.established.state ||
      health.etcdFailure !== before.etcdFailure
    )
      context.standingChanged();
    for (const effect of effects) this.carryOut(effect);
  }

  private carryOut(effect: HealthEffect): void {
    switch (effect.type) {
      case "start detection":
        return this.startDetection(effect.since, effect.readKind);
      case "reconsider detection":
        return this.detector?.reconsider();
      case "ping again":
        return this.detector?.pingAgain();
      case "probe":
        return this.probe(effect.kind);
      case "record slow read":
        return this.context.ejectionBackoff.recordSlowRead();
      case "record etcd failure":
        return this.context.ejectionBackoff.recordEtcdFailure();
      case "record etcd return":
        return this.context.etcdReturned();
      case "reset connections":
        return this.context.resetConnections(this, effect.cause);
    }
  }

  private probe(kind: ProbeKind): void {
    const { clock, random } = this.context;
    const [id, since] = [++this.probesSent, clock.now()];
    this.requestsSinceProbe = 0;
    this.dispatch({ type: "probe sent", id, kind, stretch: jitter(1, PROBE_JITTER, random) });
    const elapsedMs = (): number => clock.now() - since;
    let [isSlow, handshakeMs] = [false, 0];
    const reportSlow = (): void => {
      isSlow = true;
      this.dispatch({ type: "slow", since });
      this.probeTimeout.set(overdueAfterMs(this.current) - elapsedMs(), () => this.dispatch({ type: "probe overdue" }));
    };
    this.probeTimeout.set(probeSlowAfterMs(this.current), reportSlow);
    this.prober.ask(kind, {
      connected: () => {
        // TLS and the request take two more round trips, whose length was unknown if this is the first probe.
        if (!isSlow && this.current.probe?.id === id)
          this.probeTimeout.set(Math.max(this.slowAfterMs, SLOW_AFTER_MS + 2 * elapsedMs()), reportSlow);
      },
      secured: () => (handshakeMs = elapsedMs()),
      done: (result) => {
        if (this.current.probe?.id === id) this.probeTimeout.clear();
        this.dispatch({ type: "probe answered", id, result, handshakeMs });
        this.reschedule();
      },
    });
  }

  private startDetection(since: number, readKind: ReadKind): void {
    const { clock, probeBudget, references } = this.context;
    this.detector = new FailureDetector(since, {
      clock,
      probeBudget,
      readKind,
      suspect: this.prober,
      slowAfterMs: this.slowAfterMs,
      roundTripMs: roundTripMs(this.current),
      lateAnswerMs: () => lateAnswerMs(this.current),
      timeoutMs: (symptom) => this.context.ejectionBackoff.timeoutMs(symptom, this.current.isReady),
      references: () => references(this),
      timesHeard: () => this.timesHeard,
      suspected: (reason) => this.dispatch({ type: "suspected", reason }),
      answered: (result) => this.concludeDetection({ type: "detection answered", result }),
      ejected: (reason, symptom) =>
        this.eject(reason, symptom, symptom === "lost large packets" ? "large read" : readKind),
    });
  }

  private eject(reason: string, symptom: Symptom, mustServe: ReadKind): void {
    const { context } = this;
    const backoff = context.ejectionBackoff;
    const isOverloaded = backoff.looksOverloaded(symptom, this.current.isReady);
    // The budgets protect an overloaded control plane. A real failure must not make the next one slower to find.
    if (!mayBeOverload(symptom))
      for (const budget of [context.probeBudget, context.slowReports]) budget.credit(Infinity);
    if (this.connections > 0) backoff.recordEjection(symptom);
    this.abandonProbes();
    this.concludeDetection({ type: "ejected", reason, symptom, isOverloaded, mustServe });
  }

  private concludeDetection(event: HealthEvent): void {
    this.detector = undefined;
    this.dispatch(event);
    this.reschedule();
  }

  private abandonProbes(): void {
    this.detector?.end();
    this.nextProbe.clear();
    this.probeTimeout.clear();
    this.prober.disconnect();
  }
}
