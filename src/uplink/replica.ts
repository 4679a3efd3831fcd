import { type Endpoint, formatEndpoint } from "../base/address.js";
import { Alarm, type Clock, jitter, type Random, SECOND } from "../base/clock.js";
import type { TokenBucket } from "../base/token-bucket.js";
import type { Brake } from "./brake.js";
import { type Candidate, isOut, type State } from "./choice.js";
import type { Outcome, Prober, Question } from "./probe.js";
import { PROBE_JITTER, recheckInterval } from "./schedule.js";
import { Trial, type Witness } from "./trial.js";
import { DOUBT_MS } from "./verdict.js";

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
export interface Surroundings {
  readonly clock: Clock;
  readonly random: Random;
  hasStarted(): boolean;
  isInUse(replica: Replica): boolean;
  restInterval(replica: Replica): number;
  /** Requests for trials. While it is empty, mere slowness starts none. */
  readonly allowance: TokenBucket;
  /** Trials at the word of a client, whose request may simply be a slow one. */
  readonly doubts: TokenBucket;
  readonly brake: Brake;
  witnesses(replica: Replica): readonly Witness[];
  stateChanged(replica: Replica, from: State): void;
  useChanged(): void;
  cut(replica: Replica): void;
}

/** One apiserver as this node sees it: its state, and the probes that keep that true. */
export class Replica implements Candidate, Witness {
  readonly address: string;
  name: string;
  fallback = false;
  drained = false;
  local = false;
  returnAt = 0;
  readonly draw: number;

  state: State = "unchecked";
  reason = "not probed yet";
  since: number;
  latencyMs: number | undefined;
  connections = 0;
  /** Users add one whenever its host sends them anything. */
  heard = 0;
  /** It was last cut for being slow while its /readyz was fine, and has not restarted since. */
  wasOverloaded = false;

  /** What the probes last established. `state` is this, unless a trial has made it suspect. */
  private standing: Pick<Replica, "state" | "reason"> = { state: this.state, reason: this.reason };
  /** /readyz alone cannot clear a replica that was cut: it stays quick on one that is too busy to read. */
  private mustProveRead = false;
  /** Its latest /readyz passed, and the next is not overdue. */
  private ready = false;
  private trial: Trial | undefined;
  /** The routine probe in flight. */
  private probe: { overdue: boolean } | undefined;
  private probedAt = -Infinity;
  private rechecks = 0;
  private slowRechecks = 0;
  private recheckWanted = false;
  private stretch = 1;
  private roundTripMs = Infinity;
  private closed = false;
  private readonly nextProbe: Alarm;
  private readonly impatience: Alarm;

  constructor(
    readonly endpoint: Endpoint,
    readonly prober: Prober,
    private readonly around: Surroundings,
  ) {
    this.name = this.address = formatEndpoint(endpoint);
    this.draw = around.random();
    this.since = around.clock.now();
    this.nextProbe = new Alarm(around.clock);
    this.impatience = new Alarm(around.clock);
  }

  /** How long an answer may take before `doubt` is called for. */
  get doubtMs(): number {
    return DOUBT_MS + 2 * (this.roundTripMs === Infinity ? 0 : Math.min(MAX_ROUND_TRIP_MS, this.roundTripMs));
  }

  /** Counts a connection to it, which has it watched closely. Returns the release. */
  hold(): () => void {
    if (this.connections++ === 0) this.around.useChanged();
    return () => {
      if (--this.connections === 0) this.around.useChanged();
    };
  }

  /** Something sent to it at `since` has had no answer. */
  doubt(since: number): void {
    const { allowance, doubts } = this.around;
    if (!this.mayBeTried() || allowance.isEmpty || doubts.isEmpty) return;
    doubts.charge();
    this.openTrial(since);
  }

  /** Something suggests that its state has changed, such as a refused or broken connection. */
  recheck(): void {
    this.recheckWanted = true;
    this.reschedule();
  }

  /** Works out again when the next probe is due. */
  reschedule(): void {
    if (this.closed || this.probe || !this.around.hasStarted()) return;
    this.nextProbe.set(this.probedAt + this.probeGapMs() - this.around.clock.now(), () => this.ask("readiness"));
  }

  close(): void {
    this.closed = true;
    this.abandonProbes();
  }

  private probeGapMs(): number {
    const { state } = this.standing;
    // Every client's dial to a replica that is out fails, and that is no news.
    if (this.recheckWanted && !isOut(state)) return MIN_PROBE_GAP_MS;
    const atRest = this.around.restInterval(this);
    if (state === "healthy") return this.stretch * atRest;
    return this.stretch * Math.min(atRest, recheckInterval(state, this.recheckWanted ? 0 : this.rechecks));
  }

  private ask(question: Question): void {
    const { clock, random } = this.around;
    const probe = { overdue: false };
    this.probe = probe;
    const askedAt = (this.probedAt = clock.now());
    this.recheckWanted = false;
    this.stretch = jitter(1, PROBE_JITTER, random);
    this.impatience.set(this.doubtMs, () => {
      if (this.mayBeTried() && !this.around.allowance.isEmpty) this.openTrial(askedAt);
      this.impatience.set(OVERDUE_MS - this.doubtMs, () => {
        probe.overdue = true;
        this.noteReady(false);
        if (this.mayBeTried()) this.openTrial(askedAt);
      });
    });
    this.prober.ask(question, {
      done: (outcome) => {
        if (this.probe !== probe) return;
        this.probe = undefined;
        this.impatience.clear();
        this.rechecks++;
        // Even during a trial, or a distant replica's every probe would start one.
        if (outcome.kind === "served") this.noteLatency(clock.now() - askedAt);
        if (question === "readiness") this.noteReady(outcome.kind === "served");
        if (!this.trial) this.weigh(question, outcome, askedAt);
        this.reschedule();
      },
    });
  }

  private weigh(question: Question, outcome: Outcome, askedAt: number): void {
    const tookMs = this.around.clock.now() - askedAt;
    switch (outcome.kind) {
      case "served":
        if (this.mustProveRead && question === "readiness") return this.ask("read");
        if (this.mustProveRead && tookMs > RECOVERED_READ_MS + this.doubtMs) return this.leaveInPeace();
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
    this.trial?.reconsider();
  }

  private leaveInPeace(): void {
    // The first slow answer may only have been waiting for the fault to end.
    if (this.slowRechecks++ > 0) this.probedAt = this.around.clock.now() + STILL_BUSY_PAUSE_MS;
  }

  /** Outcomes that speak for themselves. None of them cuts at once: a replica that is shutting down may finish. */
  private accept({ kind, detail }: Outcome): void {
    if (kind === "unready" || kind === "draining" || kind === "untrusted") this.settle(kind, detail);
    if (kind !== "refused") return;
    this.wasOverloaded = false;
    this.settle("stopped", detail);
    const stale = this.connections > 0 && this.around.clock.now() - this.since > STOPPED_LIMIT_MS;
    if (stale && this.around.witnesses(this).length > 0) this.around.cut(this);
  }

  /** One that is out and unused has nothing left to lose, so plain rechecks will do. */
  private mayBeTried(): boolean {
    return !this.closed && !this.trial && (!isOut(this.standing.state) || this.around.isInUse(this));
  }

  private openTrial(since: number): void {
    const { around } = this;
    const [patienceMs, patienceIfReadyMs] = [around.brake.patienceMs(), around.brake.patienceIfReadyMs()];
    const looksOverloaded = (): boolean => this.ready && patienceIfReadyMs > 0;
    this.trial = new Trial(
      {
        clock: around.clock,
        suspect: this.prober,
        allowance: around.allowance,
        doubtMs: this.doubtMs,
        patienceMs: () => Math.max(patienceMs, looksOverloaded() ? patienceIfReadyMs : 0),
        witnesses: () => around.witnesses(this),
        heard: () => this.heard,
        suspected: (reason) => !isOut(this.state) && this.show("suspect", reason),
        answered: (outcome) => {
          this.trial = undefined;
          // It may be stuck on one dead connection, and waiting for it would leave us blind.
          if (this.probe?.overdue) this.probe = undefined;
          if (this.state === "suspect" && (outcome.kind === "served" || outcome.kind === "busy"))
            around.brake.recordSlowAnswer();
          // The read stands in for a routine probe, so that false alarms add little to the cost at rest.
          if (outcome.kind === "served" && this.standing.state === "healthy") this.probedAt = around.clock.now();
          this.accept(outcome);
          this.show(this.standing.state, this.standing.reason);
          this.reschedule();
        },
        convicted: (reason, hostAnswers) => {
          this.wasOverloaded = hostAnswers && looksOverloaded();
          if (this.connections > 0) around.brake.recordCut(hostAnswers);
          this.abandonProbes();
          this.mustProveRead = true;
          this.probedAt = around.clock.now();
          this.settle("down", reason);
          around.cut(this);
          this.reschedule();
        },
      },
      since,
    );
  }

  private abandonProbes(): void {
    this.trial?.end();
    this.trial = this.probe = undefined;
    this.ready = false;
    this.nextProbe.clear();
    this.impatience.clear();
    this.prober.disconnect();
  }

  private settle(state: State, reason: string): void {
    if (state !== this.standing.state) this.rechecks = this.slowRechecks = 0;
    this.standing = { state, reason };
    this.show(state, reason);
  }

  private show(state: State, reason: string): void {
    const from = this.state;
    this.state = state;
    this.reason = reason;
    if (state === from) return;
    this.since = this.around.clock.now();
    this.around.stateChanged(this, from);
  }

  private noteLatency(ms: number): void {
    this.roundTripMs = Math.min(this.roundTripMs, ms);
    this.latencyMs = this.latencyMs === undefined ? ms : this.latencyMs + LATENCY_SMOOTHING * (ms - this.latencyMs);
  }
}
