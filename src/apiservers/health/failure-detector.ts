import { type Clock, Timer } from "../../base/time/clock.js";
import { formatSeconds } from "../../base/time/duration.js";
import type { TokenBucket } from "../../base/time/token-bucket.js";
import { BASE_TIMEOUT_MS, type Evidence, nextStep } from "./decision.js";
import { ReferenceReads, type ReferenceReplica } from "./reference-reads.js";
import type { Prober, ProbeResult, ReadKind } from "./probe.js";
import { describeSymptom, LOST_LARGE_PACKETS, type Symptom, symptomOf } from "./symptom.js";

/** A timer this late means that we were the ones paused, and the replica's answers may be waiting unread. */
const OWN_PAUSE_MS = 300;
/** On a path with a longer round trip, TCP may not repair a few lost packets in time, so the suspect is sent its last read twice. */
const LONG_PATH_MS = 50;
/** `nextStep` needs no more than these, since its intervals have stopped growing by then. */
const KEPT_COMPARISONS = 8;
const KEPT_CONNECT_PROBES = 16;
/** A read that fails is sent again after this, a few times for each comparison. etcd fails those in flight when its leader changes. */
const RETRY = { afterMs: 110, count: 4 };

export interface DetectorContext {
  readonly clock: Clock;
  readonly suspect: Prober;
  readonly readKind: ReadKind;
  /** Once the suspect proves slow, each request and handshake that reaches an apiserver is charged to this. */
  readonly probeBudget: TokenBucket;
  /** How long the suspect may take over an answer before that is worth reporting. */
  readonly slowAfterMs: number;
  readonly roundTripMs: number;
  /** The results of `lateAnswerMs` and `timeoutMs` may change while detection runs. */
  lateAnswerMs(): number;
  timeoutMs(symptom: Symptom): number;
  /** The replicas to compare the suspect with, best first. */
  references(): readonly ReferenceReplica[];
  /** A count that rises whenever the suspect's host sends anything to a client. */
  timesHeard(): number;
  suspected(reason: string): void;
  /** The suspect gave an answer that settles the matter, such as serving, or refusing the connection. */
  answered(result: ProbeResult): void;
  ejected(reason: string, symptom: Symptom): void;
}

/** Probes one suspect replica until it answers or is ejected. It gathers the evidence, and `nextStep` decides. */
export class FailureDetector {
  private evidence: Evidence;
  private readonly timer: Timer;
  private readonly timesHeardAtStart: number;
  private wakeAt = 0;
  private readonly retryTimer: Timer;
  private retriesLeft = RETRY.count;
  private comparison: ReferenceReads | undefined;
  private lastFailure: string | undefined;
  private suspicion: string | undefined;
  private pingSentAt: number | undefined;
  private ping: "late" | "prompt" | undefined;
  private firstConnectedAt = Infinity;
  private hasSecured = false;
  private over = false;

  constructor(
    since: number,
    private readonly context: DetectorContext,
  ) {
    this.timer = new Timer(context.clock);
    this.retryTimer = new Timer(context.clock);
    this.timesHeardAtStart = context.timesHeard();
    // The wait before detection began counts, but not without limit: it may have been our own pause.
    this.evidence = this.open(Math.max(since, context.clock.now() - BASE_TIMEOUT_MS));
    this.wake();
  }

  end(): void {
    this.over = true;
    this.timer.clear();
    this.retryTimer.clear();
    this.comparison?.end();
  }

  /** Another replica serves again, so the suspect can be compared with it. */
  outageEnded(): void {
    this.evidence.outageEndedAt = this.context.clock.now();
    this.reconsider();
  }

  /** Looks again now, since something has changed. */
  reconsider(): void {
    // If the timer is overdue, it must fire late, to show that we were paused.
    if (this.wakeAt > this.context.clock.now()) this.wake();
  }

  /** The suspect may have frozen since it answered its ping. */
  pingAgain(): void {
    if (this.ping) this.ping = this.pingSentAt = undefined;
    this.reconsider();
  }

  private get unansweredAt(): number {
    return (this.pingSentAt ?? this.context.clock.now()) + this.context.lateAnswerMs();
  }

  private get symptom(): Symptom {
    const { clock, readKind, slowAfterMs } = this.context;
    return symptomOf({
      readKind,
      hostAnswers: this.evidence.hostAnswers,
      failsEverything: this.evidence.serverErrors !== undefined,
      ping: this.ping ?? (clock.now() < this.unansweredAt ? "late" : "unanswered"),
      areHandshakesStuck: !this.hasSecured && clock.now() >= this.firstConnectedAt + slowAfterMs,
    });
  }

  private open(since: number): Evidence {
    const { clock, roundTripMs } = this.context;
    this.askSuspect();
    return {
      since,
      askedAt: clock.now(),
      roundTripMs,
      timeoutMs: BASE_TIMEOUT_MS,
      hostAnswers: false,
      outageEndedAt: -Infinity,
      serverErrors: undefined,
      connectProbes: [],
      comparisons: [],
    };
  }

  private wake(at: number = this.context.clock.now()): void {
    if (this.over) return;
    this.wakeAt = at;
    this.timer.set(at - this.context.clock.now(), () => this.proceed());
  }

  private proceed(): void {
    const { context } = this;
    const now = context.clock.now();
    if (now - this.wakeAt > OWN_PAUSE_MS) this.evidence = this.open(now);
    const { evidence } = this;
    evidence.hostAnswers ||= context.timesHeard() !== this.timesHeardAtStart;
    // Most false alarms are over by then, and need no ping.
    const pingAt = evidence.since + 2 * context.slowAfterMs;
    if (this.pingSentAt === undefined && now >= pingAt) this.sendPing();
    const { symptom } = this;
    if (evidence.timeoutMs !== context.timeoutMs(symptom)) {
      evidence.timeoutMs = context.timeoutMs(symptom);
      if (evidence.hostAnswers) evidence.comparisons.length = 0;
    }
    const reportAt = evidence.askedAt + context.slowAfterMs;
    if (now >= reportAt) this.report(symptom);

    const step = nextStep(evidence, now, context.probeBudget.isEmpty);
    if (step.action === "wait")
      return this.wake(Math.min(step.until, ...[pingAt, reportAt, this.unansweredAt].filter((at) => at > now)));
    if (step.action === "eject") return this.eject(`${step.reference} answered in ${Math.ceil(step.referenceMs)} ms`);
    if (step.action === "connect") keepLast(evidence.connectProbes, now, KEPT_CONNECT_PROBES);
    // If this node's own link loses large packets, the reference replica must fail too.
    else this.compare(symptom === "lost large packets" ? "large read" : context.readKind);
    if (evidence.hostAnswers) context.probeBudget.charge();
    this.askSuspect();
    if (step.action === "compare" && context.roundTripMs > LONG_PATH_MS) this.askSuspect();
    this.wake();
  }

  private report(symptom: Symptom): void {
    const suspicion =
      symptom === "lost large packets" ? LOST_LARGE_PACKETS : (this.lastFailure ?? "it has not answered a read");
    if (this.suspicion === undefined) this.context.probeBudget.charge();
    if (suspicion !== this.suspicion) this.context.suspected((this.suspicion = suspicion));
  }

  private eject(comparison: string): void {
    this.end();
    const { context, symptom } = this;
    // Clients must go to a replica that was shown to serve.
    this.comparison?.doubtLaggards();
    const cause = describeSymptom(symptom, context.readKind, formatSeconds(context.clock.now() - this.evidence.since));
    const failure = this.lastFailure ? ` (${this.lastFailure})` : "";
    context.ejected(`it was ejected because ${cause}${failure}; ${comparison}`, symptom);
  }

  private sendPing(): void {
    const { clock, suspect, slowAfterMs } = this.context;
    const promptUntil = clock.now() + slowAfterMs;
    this.pingSentAt = clock.now();
    suspect.ping(() => {
      this.ping = clock.now() <= promptUntil ? "prompt" : "late";
      this.reconsider();
    });
  }

  private askSuspect(): void {
    this.context.suspect.ask(this.context.readKind, {
      connected: () => {
        if (this.suspicion !== undefined) this.context.probeBudget.charge();
        this.evidence.hostAnswers = true;
        this.firstConnectedAt = Math.min(this.firstConnectedAt, this.context.clock.now());
      },
      secured: () => (this.hasSecured = true),
      done: (result) => {
        if (this.over || result.kind === "silent") return;
        if (result.kind === "failed") return this.suspectFailed(result);
        this.end();
        this.context.answered(result);
      },
    });
  }

  private suspectFailed({ detail, failsEverything }: ProbeResult): void {
    const { evidence } = this;
    const now = this.context.clock.now();
    this.lastFailure = detail;
    evidence.serverErrors = failsEverything
      ? { firstAt: evidence.serverErrors?.firstAt ?? now, lastAt: now }
      : undefined;
    evidence.hostAnswers ||= Boolean(failsEverything);
    if (this.retriesLeft > 0)
      this.retryTimer.set(RETRY.afterMs, () => {
        this.retriesLeft--;
        this.askSuspect();
      });
    this.reconsider();
  }

  private compare(kind: ReadKind): void {
    const { context, evidence } = this;
    const references = context.references();
    if (references.length > 0) context.probeBudget.charge();
    this.comparison?.end();
    this.comparison = new ReferenceReads(kind, references, {
      clock: context.clock,
      roundTripMs: context.roundTripMs,
      pingsIfSlow: !evidence.hostAnswers,
      served: (isLate) => {
        if (this.over) return;
        if (!isLate) this.retriesLeft = RETRY.count;
        // Under overload every answer is late, and must not bring on another comparison.
        if (isLate && !context.probeBudget.isEmpty) this.outageEnded();
        else this.reconsider();
      },
    });
    keepLast(evidence.comparisons, this.comparison, KEPT_COMPARISONS);
  }
}

function keepLast<T>(list: T[], item: T, limit: number): void {
  if (list.push(item) > limit) list.shift();
}
