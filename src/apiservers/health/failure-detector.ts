import { type Clock, Timer } from "../../base/time/clock.js";
import { formatSeconds } from "../../base/time/duration.js";
import type { TokenBucket } from "../../base/time/token-bucket.js";
import { BASE_TIMEOUT_MS, type ComparativeProbe, type Evidence, nextStep } from "./decision.js";
import type { Prober, ProbeResult } from "./probe.js";

/** A timer this late means that we were the ones paused, and the replica's answers may be waiting unread. */
const OWN_PAUSE_MS = 300;
/** Enough for `nextStep`, whose intervals stop growing by then. */
const KEPT_COMPARISONS = 8;
const KEPT_CONNECT_PROBES = 16;

export interface ReferenceReplica {
  readonly name: string;
  readonly prober: Prober;
}

export interface DetectorContext {
  readonly clock: Clock;
  readonly suspect: Prober;
  /** Once the suspect proves slow, each request and handshake that reaches an apiserver is charged to this. */
  readonly probeBudget: TokenBucket;
  /** How long the suspect may take over an answer before that is worth reporting. */
  readonly slowAfterMs: number;
  /** It may change during the trial. */
  timeoutMs(): number;
  /** Other replicas, best first. */
  references(): readonly ReferenceReplica[];
  /** A count that rises whenever the suspect's host sends anything to a client. */
  timesHeard(): number;
  suspected(reason: string): void;
  /** It gave an answer that settles the matter, such as serving, or refusing the connection. */
  answered(outcome: ProbeResult): void;
  ejected(reason: string, hostAnswers: boolean): void;
}

/** Gathers the evidence on one replica, for as long as it takes, and acts as `nextStep` says. */
export class FailureDetector {
  private evidence: Evidence;
  private readonly timer: Timer;
  private readonly timesHeardAtStart: number;
  private wakeAt = 0;
  private readonly called = new Set<ReferenceReplica>();
  private lastFailure: string | undefined;
  private reported = false;
  private over = false;

  constructor(
    private readonly context: DetectorContext,
    since: number,
  ) {
    this.timer = new Timer(context.clock);
    this.timesHeardAtStart = context.timesHeard();
    // The wait before the trial counts, but not without limit: it may have been our own pause.
    this.evidence = this.open(Math.max(since, context.clock.now() - BASE_TIMEOUT_MS));
    this.wake();
  }

  end(): void {
    this.over = true;
    this.timer.clear();
  }

  /** Looks again now, since something has changed. */
  reconsider(): void {
    // If the alarm is overdue, it must ring as it is, to show that we were paused.
    if (this.wakeAt > this.context.clock.now()) this.wake();
  }

  private open(since: number): Evidence {
    const { clock } = this.context;
    this.askSuspect();
    return {
      since,
      askedAt: clock.now(),
      timeoutMs: this.context.timeoutMs(),
      hostAnswers: false,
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
    if (evidence.timeoutMs !== context.timeoutMs()) {
      evidence.timeoutMs = context.timeoutMs();
      if (evidence.hostAnswers) evidence.comparisons.length = 0;
    }

    const reportAt = evidence.askedAt + context.slowAfterMs;
    if (!this.reported && now >= reportAt) {
      this.reported = true;
      context.probeBudget.charge();
      context.suspected(this.lastFailure ?? `no answer for ${formatSeconds(now - evidence.since)}`);
    }

    const step = nextStep(evidence, now, context.probeBudget.isEmpty);
    if (step.action === "wait") return this.wake(Math.min(step.until, this.reported ? Infinity : reportAt));
    if (step.action === "eject") return this.eject(`${step.reference} answered in ${Math.ceil(step.referenceMs)} ms`);
    if (step.action === "connect") keepLast(evidence.connectProbes, now, KEPT_CONNECT_PROBES);
    else this.probeReference(now);
    if (evidence.hostAnswers) context.probeBudget.charge();
    this.askSuspect();
    this.wake();
  }

  private eject(testimony: string): void {
    this.end();
    const { hostAnswers, since } = this.evidence;
    const charge = hostAnswers ? "its host answers, but it has served no read" : "its host has answered nothing";
    const time = formatSeconds(this.context.clock.now() - since);
    this.context.ejected(
      `${charge} for ${time}${this.lastFailure ? ` (${this.lastFailure})` : ""}, while ${testimony}`,
      hostAnswers,
    );
  }

  private askSuspect(): void {
    this.context.suspect.ask("read", {
      connected: () => {
        if (this.reported) this.context.probeBudget.charge();
        this.evidence.hostAnswers = true;
      },
      done: (outcome) => {
        if (this.over || outcome.kind === "silent") return;
        if (outcome.kind === "failed") return void (this.lastFailure = outcome.detail);
        this.end();
        this.context.answered(outcome);
      },
    });
  }

  private probeReference(now: number): void {
    const comparison: ComparativeProbe = { at: now };
    keepLast(this.evidence.comparisons, comparison, KEPT_COMPARISONS);
    // Witnesses take turns, best first, in case the best has failed too.
    const references = this.context.references();
    if (references.every((each) => this.called.has(each))) this.called.clear();
    const reference = references.find((each) => !this.called.has(each));
    if (!reference) return;
    this.called.add(reference);
    this.context.probeBudget.charge();
    reference.prober.ask("read", {
      done: ({ kind, throughEtcd = false }) => {
        if (kind !== "served") return;
        comparison.reference = { name: reference.name, answeredAt: this.context.clock.now(), throughEtcd };
        this.reconsider();
      },
    });
  }
}

function keepLast<T>(list: T[], item: T, limit: number): void {
  if (list.push(item) > limit) list.shift();
}
