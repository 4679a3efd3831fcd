import { Alarm, type Clock } from "../base/clock.js";
import { formatSeconds } from "../base/duration.js";
import type { Outcome, Prober } from "./probe.js";
import { BASE_PATIENCE_MS, type Duel, type Evidence, nextStep } from "./verdict.js";

const TICK_MS = 25;
/** A tick this late means that we were the ones paused, and the replica's answers may be waiting unread. */
const OWN_PAUSE_MS = 300;
/** Enough for `nextStep`, whose intervals stop growing by then. */
const KEPT_DUELS = 8;
const KEPT_KNOCKS = 16;
/** Two, so that one more dead replica does not delay the verdict. */
const WITNESSES_PER_DUEL = 2;

export interface Witness {
  readonly name: string;
  readonly prober: Prober;
}

export interface Court {
  readonly clock: Clock;
  readonly suspect: Prober;
  /** How long the suspect may take over an answer before that is worth reporting. */
  readonly doubtMs: number;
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
  private tickedAt: number;
  private duelsHeld = 0;
  private lastFailure: string | undefined;
  private reported = false;
  private over = false;

  constructor(
    private readonly court: Court,
    since: number,
  ) {
    this.alarm = new Alarm(court.clock);
    this.heardAtStart = court.heard();
    this.tickedAt = court.clock.now();
    // The wait before the trial counts, but not without limit: it may have been our own pause.
    this.evidence = this.open(Math.max(since, this.tickedAt - BASE_PATIENCE_MS));
    this.alarm.set(TICK_MS, () => this.tick());
  }

  end(): void {
    this.over = true;
    this.alarm.clear();
  }

  private open(since: number): Evidence {
    this.askSuspect();
    const { clock } = this.court;
    return {
      since,
      askedAt: clock.now(),
      patienceMs: this.court.patienceMs(),
      hostAnswers: false,
      knocks: [],
      duels: [],
    };
  }

  private tick(): void {
    const now = this.court.clock.now();
    if (now - this.tickedAt > OWN_PAUSE_MS) this.evidence = this.open(now);
    this.tickedAt = now;
    this.alarm.set(TICK_MS, () => this.tick());

    const { evidence, court } = this;
    evidence.hostAnswers ||= court.heard() !== this.heardAtStart;
    if (!this.reported && now - evidence.askedAt >= court.doubtMs) {
      this.reported = true;
      court.suspected(this.lastFailure ?? `no answer for ${formatSeconds(now - evidence.since)}`);
    }

    const step = nextStep(evidence, now);
    if (step.action === "knock") {
      keepLast(evidence.knocks, now, KEPT_KNOCKS);
      this.askSuspect();
    } else if (step.action === "duel") {
      this.holdDuel(now);
    } else if (step.action === "convict") {
      this.end();
      const charge = evidence.hostAnswers
        ? "its host answers, but it has served no read"
        : "its host has answered nothing";
      const error = this.lastFailure ? ` (${this.lastFailure})` : "";
      const witness = `${step.witness} answered in ${Math.ceil(step.witnessMs)} ms`;
      court.convicted(
        `${charge} for ${formatSeconds(now - evidence.since)}${error}, while ${witness}`,
        evidence.hostAnswers,
      );
    }
  }

  private askSuspect(): void {
    this.court.suspect.ask("read", {
      connected: () => (this.evidence.hostAnswers = true),
      done: (outcome) => {
        if (this.over || outcome.kind === "silent") return;
        if (outcome.kind === "failed") return void (this.lastFailure = outcome.detail);
        this.end();
        this.court.answered(outcome);
      },
    });
  }

  private holdDuel(now: number): void {
    const duel: Duel = { at: now };
    keepLast(this.evidence.duels, duel, KEPT_DUELS);
    this.askSuspect();

    // Later duels move down the list, in case the best replicas have failed too.
    const all = this.court.witnesses();
    const first = this.duelsHeld++ * WITNESSES_PER_DUEL;
    const called = all.filter(
      (_, index) => (index + all.length - (first % all.length)) % all.length < WITNESSES_PER_DUEL,
    );
    for (const { name, prober } of called) {
      prober.ask("read", {
        done: ({ kind, throughEtcd = false }) => {
          if (kind === "served") duel.witness ??= { name, answeredAt: this.court.clock.now(), throughEtcd };
        },
      });
    }
  }
}

function keepLast<T>(list: T[], item: T, limit: number): void {
  if (list.push(item) > limit) list.shift();
}
