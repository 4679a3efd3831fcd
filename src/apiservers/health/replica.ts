import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { type Cancel, type Clock, jitter, type Random, Timer } from "../../base/time/clock.js";
import type { TokenBucket } from "../../base/time/token-bucket.js";
import type { HealthState, Pickable } from "../picker/order.js";
import { SLOW_AFTER_MS } from "./decision.js";
import type { EjectionBackoff } from "./ejection-backoff.js";
import { FailureDetector, type ReferenceReplica } from "./failure-detector.js";
import type { ProbeKind, Prober, ReadKind } from "./probe.js";
import { PROBE_JITTER } from "./schedule.js";
import {
  assessmentOf,
  lateAnswerMs,
  nextProbeAt,
  overdueAfterMs,
  probeSlowAfterMs,
  type ReplicaHealth,
  roundTripMs,
  slowAfterMs,
  uncheckedHealth,
} from "./state.js";
import { mayBeOverload, type Symptom } from "./symptom.js";
import { type HealthEffect, type HealthEvent, transition } from "./transitions.js";

/** What a replica needs from the picker that holds it. */
export interface ReplicaContext {
  readonly clock: Clock;
  readonly random: Random;
  /** It pays for failure detection's requests. While it is empty, mere slowness starts no detection. */
  readonly probeBudget: TokenBucket;
  /** It limits the detections that clients start, since a client's request may simply be a slow one. */
  readonly slowReports: TokenBucket;
  /** The replicas share it, since overload follows the clients that leave one for the next. */
  readonly ejectionBackoff: EjectionBackoff;
  hasStarted(): boolean;
  isInUse(replica: Replica): boolean;
  restInterval(replica: Replica): number;
  /** The other replicas that are not out, best first. */
  references(replica: Replica): readonly ReferenceReplica[];
  stateChanged(replica: Replica, from: HealthState): void;
  useChanged(): void;
  resetConnections(replica: Replica): void;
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
  private closed = false;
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

  /** A client's TLS handshake with the replica seems to have failed. */
  reportFailedHandshake(): void {
    this.recheck();
  }

  /** Works out again when the next probe is due. */
  reschedule(): void {
    const { context, current } = this;
    if (this.closed || current.probe || !context.hasStarted()) return;
    const dueAt = nextProbeAt(current, context.restInterval(this));
    this.nextProbe.set(dueAt - context.clock.now(), () => this.probe("readiness"));
  }

  close(): void {
    this.closed = true;
    this.abandonProbes();
  }

  private dispatch(event: HealthEvent): void {
    if (this.closed) return;
    const { context, state: from } = this;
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
      case "reset connections":
        return this.context.resetConnections(this);
    }
  }

  private probe(kind: ProbeKind): void {
    const { clock, random } = this.context;
    const [id, since] = [++this.probesSent, clock.now()];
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
    this.concludeDetection({ type: "ejected", reason, isOverloaded, mustServe });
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
