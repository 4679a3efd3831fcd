// Finds a replica that cannot reach a webhook which the others can, from successive samples of their counters. It does no I/O.
import type { Reading } from "../../api/reading.js";
import { countOf } from "../../base/text.js";
import { MINUTE } from "../../base/time/clock.js";
import { type ComponentMetrics, CONVERSION_OF_LISTS, type WebhookCalls } from "../observe/metrics-text.js";
import type { Finding } from "../report.js";

/** One or two failures may be a webhook's pod that is being replaced. */
const MIN_FAILURES = 3;
/** Failures that have not been repeated for this long say nothing of the present. */
const FAILURES_KEPT_MS = 5 * MINUTE;
/** Samples come more often for this long after a replica has begun to fail. */
const CLOSE_WATCH_MS = MINUTE;
const NO_CALLS: WebhookCalls = { answered: 0, failed: 0 };

export interface SampledReplica {
  readonly name: string;
  readonly address: string;
  readonly metrics: Reading<Pick<ComponentMetrics, "startedAt" | "webhooks">>;
}

/** A replica has failed these calls to one webhook, and has had no answer since the first. */
interface FailureStreak {
  readonly since: number;
  readonly failures: number;
  /** Another replica got an answer after the first of them, and has not failed since. */
  readonly witnessedAt?: number | undefined;
}

/** A standing holds the times of the samples that last showed each outcome. */
interface WebhookStanding {
  readonly answeredAt: number;
  readonly failedAt: number;
  readonly streak?: FailureStreak | undefined;
}

export interface WebhookOutcome {
  readonly answeredAt: number;
  readonly failedAt: number;
}

export interface FailingCaller {
  readonly webhook: string;
  readonly replica: SampledReplica;
}

const UNKNOWN: WebhookStanding = { answeredAt: -Infinity, failedAt: -Infinity };

export class WebhookEvidence {
  private replicas: readonly SampledReplica[] = [];
  private sampledAt = -Infinity;
  /** The keys are the webhook, and then the replica's address. */
  private readonly standings = new Map<string, Map<string, WebhookStanding>>();

  /** `replicas` are the ready ones. */
  take(replicas: readonly SampledReplica[], now: number): void {
    for (const webhook of new Set([...this.standings.keys(), ...webhooksOf(replicas)])) {
      const before = this.standings.get(webhook);
      const next = replicas.map((replica): [string, WebhookStanding] => {
        const calls = this.callsSinceLastSample(replica, webhook);
        return [replica.address, calls ? advance(before?.get(replica.address) ?? UNKNOWN, calls, now) : UNKNOWN];
      });
      const all = next.map(([, standing]) => standing);
      this.standings.set(webhook, new Map(next.map(([address, standing]) => [address, witness(standing, all, now)])));
    }
    this.replicas = replicas;
    this.sampledAt = now;
  }

  /**
   * These fail a webhook alone, beyond doubt: they failed, another replica was then answered, and they failed again. A webhook that
   * stops or starts for all can show any two of those three.
   */
  get proven(): FailingCaller[] {
    return this.where(({ streak, failedAt }, all) => {
      const isMinority = 2 * all.filter((each) => each.streak).length < all.length;
      return (
        isMinority &&
        streak !== undefined &&
        streak.failures >= MIN_FAILURES &&
        failedAt > (streak.witnessedAt ?? Infinity)
      );
    });
  }

  /** Returns the replicas that have failed every call to a webhook for more than a moment, whether the fault is theirs or the webhook's. */
  get failingLately(): FailingCaller[] {
    return this.where(
      ({ streak, failedAt }) =>
        streak !== undefined &&
        streak.failures >= MIN_FAILURES &&
        failedAt > streak.since &&
        this.sampledAt - failedAt < CLOSE_WATCH_MS,
    );
  }

  /** Returns the replicas that failed every call to a webhook since the sample before. One look can show no more. */
  get failingNow(): FailingCaller[] {
    return this.where(({ streak, failedAt }) => streak !== undefined && failedAt === this.sampledAt);
  }

  /** A few replicas have just begun to fail, and more samples would soon show whether they do so alone. */
  get wantsSamples(): boolean {
    const isFresh = ({ streak, failedAt }: WebhookStanding): boolean =>
      streak
        ? this.sampledAt - streak.since < CLOSE_WATCH_MS || streak.witnessedAt === this.sampledAt
        : failedAt === this.sampledAt;
    const hasJustFailed = ({ failedAt }: WebhookStanding): boolean => this.sampledAt - failedAt < CLOSE_WATCH_MS;
    return (
      this.where((standing, all) => isFresh(standing) && 2 * all.filter(hasJustFailed).length < all.length).length > 0
    );
  }

  outcomeOf(webhook: string, address: string): WebhookOutcome {
    return this.standings.get(webhook)?.get(address) ?? UNKNOWN;
  }

  /** Says whether any replica has called the webhook since the first sample. */
  wasCalled(webhook: string): boolean {
    const standings = [...(this.standings.get(webhook)?.values() ?? [])];
    return standings.some(({ answeredAt, failedAt }) => Math.max(answeredAt, failedAt) > -Infinity);
  }

  /** A replica that gets its clients back must be judged by what it does with them. */
  forget(address: string): void {
    for (const standings of this.standings.values()) standings.set(address, UNKNOWN);
  }

  /** `isContained` means that the controller has proved the fault before. */
  findingOf(webhook: string, failing: readonly string[], isContained: boolean): Finding {
    const standings = this.replicas.map(({ name, address }) => ({
      name,
      ...(this.standings.get(webhook)?.get(address) ?? UNKNOWN),
    }));
    const starts = standings.flatMap(({ streak }) => streak?.since ?? []);
    const failingSince = isContained ? 0 : Math.min(this.sampledAt, ...starts);
    const describe = ({ name, answeredAt, failedAt }: (typeof standings)[number]): string => {
      if (failing.includes(name)) return "fails";
      if (failedAt >= Math.max(failingSince, answeredAt)) return "has failed";
      return answeredAt >= failingSince ? "reaches it" : "no call";
    };
    const values = Object.fromEntries(standings.map((each) => [each.name, describe(each)]));
    const others = Object.values(values).filter((value) => value !== "fails");
    return {
      topic: "webhooks",
      subject: webhook,
      values,
      replicas: failing,
      consequence: webhook.startsWith("conversion")
        ? "Reads and writes of this CRD's objects fail there, whenever they need another version."
        : "The writes that this webhook guards fail there, or go unchecked if it fails open.",
      remedy: remedyFor(others, isContained),
    };
  }

  /** Words the failures that one replica alone has counted, or replicas that never had an answer, if no call has since shown whether they go on. */
  describeDoubts(): string[] {
    return [...this.standings.keys()].flatMap((webhook) => {
      const counted = this.replicas.map((replica) => ({
        ...replica,
        ...(replica.metrics.value?.webhooks.get(webhook) ?? NO_CALLS),
      }));
      const failing = counted.filter(({ failed }) => failed > 0);
      const [suspect, ...others] = failing;
      if (!suspect || others.length > 0 || counted.length < 2) {
        const unanswered = failing.filter(({ answered }) => answered === 0).map(({ name }) => name);
        return unanswered.length > 0
          ? `every call to the webhook ${webhook} from ${unanswered.join(", ")} has failed; --probe tries it now, if it still exists`
          : [];
      }
      if (this.outcomeOf(webhook, suspect.address).answeredAt > -Infinity) return [];
      return `${suspect.name} alone has failed ${countOf(suspect.failed, "call")} to the webhook ${webhook} since it started; --probe tries it now`;
    });
  }

  private where(holds: (standing: WebhookStanding, all: readonly WebhookStanding[]) => boolean): FailingCaller[] {
    return [...this.standings]
      .filter(([webhook]) => webhook !== CONVERSION_OF_LISTS)
      .flatMap(([webhook, standings]) =>
        this.replicas
          .filter(({ address }) => holds(standings.get(address) ?? UNKNOWN, [...standings.values()]))
          .map((replica) => ({ webhook, replica })),
      );
  }

  /** Returns undefined unless both samples are of one process. */
  private callsSinceLastSample({ address, metrics }: SampledReplica, webhook: string): WebhookCalls | undefined {
    const [earlier, later] = [this.replicas.find((each) => each.address === address)?.metrics.value, metrics.value];
    if (!earlier || !later || earlier.startedAt !== later.startedAt) return undefined;
    const [from, to] = [earlier.webhooks.get(webhook) ?? NO_CALLS, later.webhooks.get(webhook) ?? NO_CALLS];
    return { answered: to.answered - from.answered, failed: to.failed - from.failed };
  }
}

/** `others` say how the replicas that do not fail have fared. */
function remedyFor(others: readonly string[], isContained: boolean): string {
  const repair =
    "Repair that node's way to the webhook: its firewall, CNI and service proxy. The apiserver's log has the error.";
  if (isContained) return `${repair} The controller ends its drain by itself.`;
  if (others.includes("reaches it"))
    return `${repair} Unless a controller does, keep clients off it with kubemoor drain.`;
  return others.includes("no call")
    ? "No other replica has had a call to compare with. Run kubemoor replicas --probe, which shows whether the replica or the webhook is at fault, and gives a controller its evidence."
    : "No replica reaches it, so no drain would help. Repair the webhook: its pods, its Service and its certificate.";
}

function webhooksOf(replicas: readonly SampledReplica[]): string[] {
  return [...new Set(replicas.flatMap(({ metrics }) => [...(metrics.value?.webhooks.keys() ?? [])]))];
}

function advance(before: WebhookStanding, { answered, failed }: WebhookCalls, now: number): WebhookStanding {
  const failedAt = failed > 0 ? now : before.failedAt;
  if (answered > 0) return { answeredAt: now, failedAt };
  const kept = now - before.failedAt < FAILURES_KEPT_MS ? before.streak : undefined;
  const streak = failed > 0 ? { since: now, ...kept, failures: (kept?.failures ?? 0) + failed } : kept;
  return { answeredAt: before.answeredAt, failedAt, streak };
}

/** A witness counts only until it fails too. It may have failed before, as when a webhook's pod has moved out of one replica's reach. */
function witness(standing: WebhookStanding, all: readonly WebhookStanding[], now: number): WebhookStanding {
  const { streak } = standing;
  if (!streak) return standing;
  const hasWitness = all.some(({ answeredAt, failedAt }) => answeredAt > Math.max(streak.since, failedAt));
  return { ...standing, streak: { ...streak, witnessedAt: hasWitness ? (streak.witnessedAt ?? now) : undefined } };
}
