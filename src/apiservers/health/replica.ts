import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { type Clock, jitter, type Random, SECOND, Timer } from "../../base/time/clock.js";
import type { TokenBucket } from "../../base/time/token-bucket.js";
import { type HealthState, isOut, type Pickable } from "../picker/order.js";
import { SLOW_AFTER_MS } from "./decision.js";
import type { EjectionBackoff } from "./ejection-backoff.js";
import { FailureDetector, type ReferenceReplica } from "./failure-detector.js";
import type { ProbeKind, Prober, ProbeResult } from "./probe.js";
import { PROBE_JITTER, recheckInterval } from "./schedule.js";

/** A probe unanswered for this long starts a trial even when the allowance is spent. It outlasts /readyz's wait for etcd. */
const OVERDUE_MS = 2.5 * SECOND;
/** A replica that was cut for being slow must read faster than this to come back. */
const RECOVERED_READ_MS = SECOND;
/** One that is still too busy gets this much extra rest from us, or a fleet's rechecks alone could keep it so. */
const STILL_BUSY_PAUSE_MS = 30 * SECOND;
/** Whatever happens to its connections, a replica is not probed more often than this. */
const MIN_PROBE_GAP_MS = 500;
/** An apiserver finishes its requests within 60 s of closing its port. What is still open after this is stale. */
const STOPPED_LIMIT_MS = 90 * SECOND;
const LATENCY_SMOOTHING = 0.3;
/** The round trip is judged by the quickest answer, but a first answer that was slow must not blunt the doubt for long. */
const MAX_ROUND_TRIP_MS = 500;

/** What a replica needs from the pool that it is in. */
export interface ReplicaContext {
  readonly clock: Clock;
  readonly random: Random;
  hasStarted(): boolean;
  isInUse(replica: Replica): boolean;
  restInterval(replica: Replica): number;
  /** Requests for trials. While it is empty, mere slowness starts none. */
  readonly probeBudget: TokenBucket;
  /** Trials at the word of a client, whose request may simply be a slow one. */
  readonly slowReports: TokenBucket;
  readonly ejectionBackoff: EjectionBackoff;
  references(replica: Replica): readonly ReferenceReplica[];
  stateChanged(replica: Replica, from: HealthState): void;
  useChanged(): void;
  cut(replica: Replica): void;
}

/** One apiserver as this node sees it: its state, and the probes that keep that true. */
export class Replica implements Pickable, ReferenceReplica {
  readonly address: string;
  name: string;
  fallback = false;
  drained = false;
  local = false;
  returnAt = 0;
  readonly rank: number;

  state: HealthState = "unchecked";
  reason = "not probed yet";
  since: number;
  latencyMs: number | undefined;
  connections = 0;
  /** Users add one whenever its host sends them anything. */
  timesHeard = 0;
  /** It was last cut for being slow while its /readyz was fine, and has not restarted since. */
  wasOverloaded = false;

  /** What the probes last established. `state` is this, unless a trial has made it suspect. */
  private standing: Pick<Replica, "state" | "reason"> = { state: this.state, reason: this.reason };
  /** /readyz alone cannot clear a replica that was cut: it stays quick on one that is too busy to read. */
  private mustProveRead = false;
  /** Its latest /readyz passed, and the next is not overdue. */
  private ready = false;
  private detector: FailureDetector | undefined;
  /** The routine probe in flight. */
  private probe: { overdue: boolean } | undefined;
  private probedAt = -Infinity;
  private rechecks = 0;
  private slowRechecks = 0;
  private recheckWanted = false;
  private stretch = 1;
  private roundTripMs = Infinity;
  private closed = false;
  private readonly nextProbe: Timer;
  private readonly impatience: Timer;

  constructor(
    readonly endpoint: Endpoint,
    readonly prober: Prober,
    private readonly context: ReplicaContext,
  ) {
    this.name = this.address = formatEndpoint(endpoint);
    this.rank = context.random();
    this.since = context.clock.now();
    this.nextProbe = new Timer(context.clock);
    this.impatience = new Timer(context.clock);
  }

  /** How long an answer may take before `doubt` is called for. */
  get slowAfterMs(): number {
    return SLOW_AFTER_MS + 2 * (this.roundTripMs === Infinity ? 0 : Math.min(MAX_ROUND_TRIP_MS, this.roundTripMs));
  }

  /** Counts a connection to it, which has it watched closely. Returns the release. */
  hold(): () => void {
    if (this.connections++ === 0) this.context.useChanged();
    return () => {
      if (--this.connections === 0) this.context.useChanged();
    };
  }

  /** Something sent to it at `since` has had no answer. */
  reportSlow(since: number): void {
    const { probeBudget, slowReports } = this.context;
    if (!this.mayBeTried() || probeBudget.isEmpty || slowReports.isEmpty) return;
    slowReports.charge();
    this.openTrial(since);
  }

  /** Something suggests that its state has changed, such as a refused or broken connection. */
  recheck(): void {
    this.recheckWanted = true;
    this.reschedule();
  }

  /** Works out again when the next probe is due. */
  reschedule(): void {
    if (this.closed || this.probe || !this.context.hasStarted()) return;
    this.nextProbe.set(this.probedAt + this.probeGapMs() - this.context.clock.now(), () => this.ask("readiness"));
  }

  close(): void {
    this.closed = true;
    this.abandonProbes();
  }

  private probeGapMs(): number {
    const { state } = this.standing;
    // Every client's dial to a replica that is out fails, and that is no news.
    if (this.recheckWanted && !isOut(state)) return MIN_PROBE_GAP_MS;
    const atRest = this.context.restInterval(this);
    if (state === "healthy") return this.stretch * atRest;
    return this.stretch * Math.min(atRest, recheckInterval(state, this.recheckWanted ? 0 : this.rechecks));
  }

  private ask(kind: ProbeKind): void {
    const { clock, random } = this.context;
    const probe = { overdue: false };
    this.probe = probe;
    const askedAt = (this.probedAt = clock.now());
    this.recheckWanted = false;
    this.stretch = jitter(1, PROBE_JITTER, random);
    this.impatience.set(this.slowAfterMs, () => {
      if (this.mayBeTried() && !this.context.probeBudget.isEmpty) this.openTrial(askedAt);
      this.impatience.set(OVERDUE_MS - this.slowAfterMs, () => {
        probe.overdue = true;
        this.noteReady(false);
        if (this.mayBeTried()) this.openTrial(askedAt);
      });
    });
    this.prober.ask(kind, {
      done: (outcome) => {
        if (this.probe !== probe) return;
        this.probe = undefined;
        this.impatience.clear();
        this.rechecks++;
        // Even during a trial, or a distant replica's every probe would start one.
        if (outcome.kind === "served") this.noteLatency(clock.now() - askedAt);
        if (kind === "readiness") this.noteReady(outcome.kind === "served");
        if (!this.detector) this.weigh(kind, outcome, askedAt);
        this.reschedule();
      },
    });
  }

  private weigh(kind: ProbeKind, outcome: ProbeResult, askedAt: number): void {
    const tookMs = this.context.clock.now() - askedAt;
    switch (outcome.kind) {
      case "served":
        if (this.mustProveRead && kind === "readiness") return this.ask("read");
        if (this.mustProveRead && tookMs > RECOVERED_READ_MS + this.slowAfterMs) return this.leaveInPeace();
        this.mustProveRead = false;
        return this.settle("healthy", outcome.detail);
      case "busy":
        return this.mustProveRead ? this.leaveInPeace() : this.settle("healthy", outcome.detail);
      case "failed":
      case "silent":
        if (this.mayBeTried()) this.openTrial(askedAt - Math.max(0, (outcome.failingForMs ?? 0) - tookMs));
        if (outcome.failingForMs && !isOut(this.standing.state)) this.settle("unready", outcome.detail);
        return;
      default:
        return this.accept(outcome);
    }
  }

  private noteReady(ready: boolean): void {
    this.ready = ready;
    this.detector?.reconsider();
  }

  private leaveInPeace(): void {
    // The first slow answer may only have been waiting for the fault to end.
    if (this.slowRechecks++ > 0) this.probedAt = this.context.clock.now() + STILL_BUSY_PAUSE_MS;
  }

  /** Outcomes that speak for themselves. None of them cuts at once: a replica that is shutting down may finish. */
  private accept({ kind, detail }: ProbeResult): void {
    if (kind === "unready" || kind === "draining" || kind === "untrusted") this.settle(kind, detail);
    if (kind !== "refused") return;
    this.wasOverloaded = false;
    this.settle("stopped", detail);
    const stale = this.connections > 0 && this.context.clock.now() - this.since > STOPPED_LIMIT_MS;
    if (stale && this.context.references(this).length > 0) this.context.cut(this);
  }

  /** One that is out and unused has nothing left to lose, so plain rechecks will do. */
  private mayBeTried(): boolean {
    return !this.closed && !this.detector && (!isOut(this.standing.state) || this.context.isInUse(this));
  }

  private openTrial(since: number): void {
    const { context } = this;
    const [timeoutMs, timeoutIfReadyMs] = [
      context.ejectionBackoff.timeoutMs(),
      context.ejectionBackoff.timeoutIfReadyMs(),
    ];
    const looksOverloaded = (): boolean => this.ready && timeoutIfReadyMs > 0;
    this.detector = new FailureDetector(
      {
        clock: context.clock,
        suspect: this.prober,
        probeBudget: context.probeBudget,
        slowAfterMs: this.slowAfterMs,
        timeoutMs: () => Math.max(timeoutMs, looksOverloaded() ? timeoutIfReadyMs : 0),
        references: () => context.references(this),
        timesHeard: () => this.timesHeard,
        suspected: (reason) => !isOut(this.state) && this.show("suspect", reason),
        answered: (outcome) => {
          this.detector = undefined;
          // It may be stuck on one dead connection, and waiting for it would leave us blind.
          if (this.probe?.overdue) this.probe = undefined;
          if (this.state === "suspect" && (outcome.kind === "served" || outcome.kind === "busy"))
            context.ejectionBackoff.recordSlowAnswer();
          // The read stands in for a routine probe, so that false alarms add little to the cost at rest.
          if (outcome.kind === "served" && this.standing.state === "healthy") this.probedAt = context.clock.now();
          this.accept(outcome);
          this.show(this.standing.state, this.standing.reason);
          this.reschedule();
        },
        ejected: (reason, hostAnswers) => {
          this.wasOverloaded = hostAnswers && looksOverloaded();
          if (this.connections > 0) context.ejectionBackoff.recordEjection(hostAnswers);
          this.abandonProbes();
          this.mustProveRead = true;
          this.probedAt = context.clock.now();
          this.settle("down", reason);
          context.cut(this);
          this.reschedule();
        },
      },
      since,
    );
  }

  private abandonProbes(): void {
    this.detector?.end();
    this.detector = this.probe = undefined;
    this.ready = false;
    this.nextProbe.clear();
    this.impatience.clear();
    this.prober.disconnect();
  }

  private settle(state: HealthState, reason: string): void {
    if (state !== this.standing.state) this.rechecks = this.slowRechecks = 0;
    this.standing = { state, reason };
    this.show(state, reason);
  }

  private show(state: HealthState, reason: string): void {
    const from = this.state;
    this.state = state;
    this.reason = reason;
    if (state === from) return;
    this.since = this.context.clock.now();
    this.context.stateChanged(this, from);
  }

  private noteLatency(ms: number): void {
    this.roundTripMs = Math.min(this.roundTripMs, ms);
    this.latencyMs = this.latencyMs === undefined ? ms : this.latencyMs + LATENCY_SMOOTHING * (ms - this.latencyMs);
  }
}
