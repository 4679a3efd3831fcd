import { Alarm, type Clock } from "../base/clock.js";
import { formatSeconds } from "../base/duration.js";
import type { TokenBucket } from "../base/token-bucket.js";
import type { Outcome, Prober } from "./probe.js";
import { BASE_PATIENCE_MS, type Duel, type Evidence, nextStep } from "./verdict.js";

/** A timer this late means that we were the ones paused, and the replica's answers may be waiting unread. */
const OWN_PAUSE_MS = 300;
/** Enough for `nextStep`, whose intervals stop growing by then. */
const KEPT_DUELS = 8;
const KEPT_KNOCKS = 16;

export interface Witness {
  readonly name: string;
  readonly prober: Prober;
}

export interface Court {
  readonly clock: Clock;
  readonly suspect: Prober;
  /** Once the suspect proves slow, each request and handshake that reaches an apiserver is charged to this. */
  readonly allowance: TokenBucket;
  /** How long the suspect may take over an answer before that is worth reporting. */
  readonly doubtMs: number;
  /** It may change during the trial. */
  patienceMs(): number;
  /** Other replicas, best first. */
  witnesses(): readonly Witness[];
  /** A count that rises whenever the suspect's host sends anything to a client. */
  heard(): number;
  suspected(reason: string): void;
  /** It gave an answer that settles the matter, such as serving, or refusing the connection. */
  answered(outcome: Outcome): void;
  convicted(reason: string, hostAnswers: boolean): void;
}

/** Gathers the evidence on one replica, for as long as it takes, and acts as `nextStep` says. */
export class Trial {
  private evidence: Evidence;
  private readonly alarm: Alarm;
  private readonly heardAtStart: number;
  private wakeAt = 0;
  private readonly called = new Set<Witness>();
  private lastFailure: string | undefined;
  private reported = false;
  private over = false;

  constructor(
    private readonly court: Court,
    since: number,
  ) {
    this.alarm = new Alarm(court.clock);
    this.heardAtStart = court.heard();
    // The wait before the trial counts, but not without limit: it may have been our own pause.
    this.evidence = this.open(Math.max(since, court.clock.now() - BASE_PATIENCE_MS));
    this.wake();
  }

  end(): void {
    this.over = true;
    this.alarm.clear();
  }

  /** Looks again now, since something has changed. */
  reconsider(): void {
    // If the alarm is overdue, it must ring as it is, to show that we were paused.
    if (this.wakeAt > this.court.clock.now()) this.wake();
  }

  private open(since: number): Evidence {
    const { clock } = this.court;
    this.askSuspect();
    return {
      since,
      askedAt: clock.now(),
      patienceMs: this.court.patienceMs(),
      hostAnswers: false,
      knocks: [],
      duels: [],
    };
  }

  private wake(at: number = this.court.clock.now()): void {
    if (this.over) return;
    this.wakeAt = at;
    this.alarm.set(at - this.court.clock.now(), () => this.proceed());
  }

  private proceed(): void {
    const { court } = this;
    const now = court.clock.now();
    if (now - this.wakeAt > OWN_PAUSE_MS) this.evidence = this.open(now);
    const { evidence } = this;
    evidence.hostAnswers ||= court.heard() !== this.heardAtStart;
    if (evidence.patienceMs !== court.patienceMs()) {
      evidence.patienceMs = court.patienceMs();
      if (evidence.hostAnswers) evidence.duels.length = 0;
    }

    const reportAt = evidence.askedAt + court.doubtMs;
    if (!this.reported && now >= reportAt) {
      this.reported = true;
      court.allowance.charge();
      court.suspected(this.lastFailure ?? `no answer for ${formatSeconds(now - evidence.since)}`);
    }

    const step = nextStep(evidence, now, court.allowance.isEmpty);
    if (step.action === "wait") return this.wake(Math.min(step.until, this.reported ? Infinity : reportAt));
    if (step.action === "convict") return this.convict(`${step.witness} answered in ${Math.ceil(step.witnessMs)} ms`);
    if (step.action === "knock") keepLast(evidence.knocks, now, KEPT_KNOCKS);
    else this.callWitness(now);
    if (evidence.hostAnswers) court.allowance.charge();
    this.askSuspect();
    this.wake();
  }

  private convict(testimony: string): void {
    this.end();
    const { hostAnswers, since } = this.evidence;
    const charge = hostAnswers ? "its host answers, but it has served no read" : "its host has answered nothing";
    const time = formatSeconds(this.court.clock.now() - since);
    this.court.convicted(
      `${charge} for ${time}${this.lastFailure ? ` (${this.lastFailure})` : ""}, while ${testimony}`,
      hostAnswers,
    );
  }

  private askSuspect(): void {
    this.court.suspect.ask("read", {
      connected: () => {
        if (this.reported) this.court.allowance.charge();
        this.evidence.hostAnswers = true;
      },
      done: (outcome) => {
        if (this.over || outcome.kind === "silent") return;
        if (outcome.kind === "failed") return void (this.lastFailure = outcome.detail);
        this.end();
        this.court.answered(outcome);
      },
    });
  }

  private callWitness(now: number): void {
    const duel: Duel = { at: now };
    keepLast(this.evidence.duels, duel, KEPT_DUELS);
    // Witnesses take turns, best first, in case the best has failed too.
    const witnesses = this.court.witnesses();
    if (witnesses.every((each) => this.called.has(each))) this.called.clear();
    const witness = witnesses.find((each) => !this.called.has(each));
    if (!witness) return;
    this.called.add(witness);
    this.court.allowance.charge();
    witness.prober.ask("read", {
      done: ({ kind, throughEtcd = false }) => {
        if (kind !== "served") return;
        duel.witness = { name: witness.name, answeredAt: this.court.clock.now(), throughEtcd };
        this.reconsider();
      },
    });
  }
}

function keepLast<T>(list: T[], item: T, limit: number): void {
  if (list.push(item) > limit) list.shift();
}
