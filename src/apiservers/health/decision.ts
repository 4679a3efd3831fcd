// Decides whether to eject a replica that has stopped answering. It does no I/O. docs/failover.md has the reasoning.
import { type Backoff, backoffMs } from "../../base/time/backoff.js";

/** A healthy replica answers within this, plus two round trips. Past it, failure detection starts. */
export const SLOW_AFTER_MS = 250;
/** A pause of this length, such as a live migration's, must cost no connection. */
const PAUSE_MS = 1000;
/** If the host answers, its apiserver gets this long to serve a read. It outlasts that pause, and catching up after it. */
export const BASE_TIMEOUT_MS = 1550;

/** A connect probe is a read on a new connection, which shows whether the host answers SYNs. Six all fail once in a million at 5% loss. */
const CONNECT_PROBE_INTERVAL_MS = 150;
/** The deciding connect probes go out once a pause would be over, and a reference replica has shown that our own link works. */
const DECIDING_PROBES = { count: 3, afterMs: PAUSE_MS + 20, apartMs: 40 };
/** A connect probe counts as unanswered when it is this old, plus two round trips. */
const CONNECT_PROBE_AGE_MS = 50;
/** The last deciding probe is that old by this time, so a host that has answered nothing is gone. */
const SILENT_HOST_MS = 1150;
/** A read on a new connection takes one round trip for TCP, one for TLS and one for itself. */
const ROUND_TRIPS_PER_READ = 3;

/** A comparative probe sends the suspect and a reference replica the same read at once. The suspect gets at least this long, plus its round trips. */
const COMPARISON_MS = 600;
/** The suspect also gets at least this many times as long as the reference replica took, not counting the round trip. */
const COMPARISON_MARGIN = 4;
/** A reference replica that is slower than this shares the trouble, and moving clients to it would add to that. */
const REFERENCE_LIMIT_MS = 1000;
/** Comparative probes that decide nothing come half as often each time. */
const COMPARISON_BACKOFF: Backoff = { firstMs: REFERENCE_LIMIT_MS, maxMs: 8000 };
/** Under lasting overload, comparing more often than this would help to keep the overload going. */
const OUT_OF_BUDGET_INTERVAL_MS = 30_000;
/** /readyz can repeat a stale etcd result for 2 s. A reference replica that we may ask nothing else must pass twice, this far apart. */
const READYZ_COMPARISONS_APART_MS = 2200;

export interface ComparativeProbe {
  readonly at: number;
  /** It is set once the reference replica has served the read. */
  reference?: { readonly name: string; readonly answeredAt: number; readonly throughEtcd: boolean };
}

/** What is known about a replica that has served nothing since `since`. */
export interface Evidence {
  readonly since: number;
  /** When failure detection sent its first read. */
  readonly askedAt: number;
  readonly roundTripMs: number;
  /** How long the replica gets if its host answers. */
  timeoutMs: number;
  hostAnswers: boolean;
  /** These two lists hold the latest few, oldest first. */
  readonly connectProbes: number[];
  readonly comparisons: ComparativeProbe[];
}

export type DetectionStep =
  | { readonly action: "connect" | "compare" }
  | { readonly action: "wait"; readonly until: number }
  | { readonly action: "eject"; readonly reference: string; readonly referenceMs: number };

/** `isOutOfBudget` says that this node has spent its probe budget. */
export function nextStep(evidence: Readonly<Evidence>, now: number, isOutOfBudget: boolean): DetectionStep {
  const decideAt = evidence.since + (evidence.hostAnswers ? evidence.timeoutMs : SILENT_HOST_MS);
  // A comparison made long before the decision is due says nothing about that moment.
  const comparisons = evidence.comparisons.filter(({ at }) => at >= decideAt - COMPARISON_MS);
  const comparison = comparisons.at(-1);
  const networkMs = ROUND_TRIPS_PER_READ * evidence.roundTripMs;
  const promptReference = ({ at, reference }: ComparativeProbe): ComparativeProbe["reference"] =>
    reference && reference.answeredAt - at <= REFERENCE_LIMIT_MS + networkMs ? reference : undefined;
  const reference = comparison && promptReference(comparison);
  const compareAt = (time: number): DetectionStep =>
    now >= time ? { action: "compare" } : { action: "wait", until: time };

  if (!comparison || !reference) {
    const step = compareAt(
      comparison
        ? comparison.at + networkMs + comparisonInterval(comparisons.length, isOutOfBudget && evidence.hostAnswers)
        : decideAt - COMPARISON_MS,
    );
    return step.action === "wait" && now < evidence.askedAt + SILENT_HOST_MS
      ? probeConnectUntil(step.until, evidence, now)
      : step;
  }

  const referenceMs = reference.answeredAt - comparison.at;
  const marginMs = COMPARISON_MARGIN * (referenceMs - evidence.roundTripMs);
  const suspectsLastMoment = comparison.at + networkMs + Math.max(COMPARISON_MS, marginMs);
  const pending = evidence.hostAnswers ? undefined : nextDecidingProbe(evidence, reference.answeredAt, now);
  if (pending) return pending;
  if (now < suspectsLastMoment) return probeConnectUntil(suspectsLastMoment, evidence, now);

  const previous = comparisons.at(-2);
  const proven = reference.throughEtcd || !evidence.hostAnswers || (previous && promptReference(previous));
  return proven
    ? { action: "eject", reference: reference.name, referenceMs }
    : compareAt(comparison.at + READYZ_COMPARISONS_APART_MS);
}

/** It is undefined once all the deciding connect probes have gone unanswered. */
function nextDecidingProbe(evidence: Readonly<Evidence>, referenceAt: number, now: number): DetectionStep | undefined {
  const { count, afterMs, apartMs } = DECIDING_PROBES;
  const from = Math.max(referenceAt, evidence.since + afterMs);
  const sent = evidence.connectProbes.filter((at) => at >= from).slice(0, count);
  const lastAt = sent.at(-1) ?? from - apartMs;
  if (sent.length < count)
    return now >= lastAt + apartMs ? { action: "connect" } : probeConnectUntil(lastAt + apartMs, evidence, now);
  const unansweredAt = lastAt + CONNECT_PROBE_AGE_MS + 2 * evidence.roundTripMs;
  return now < unansweredAt ? probeConnectUntil(unansweredAt, evidence, now) : undefined;
}

function probeConnectUntil(
  until: number,
  { hostAnswers, connectProbes, askedAt }: Readonly<Evidence>,
  now: number,
): DetectionStep {
  const connectAt = hostAnswers ? Infinity : (connectProbes.at(-1) ?? askedAt) + CONNECT_PROBE_INTERVAL_MS;
  return now >= connectAt ? { action: "connect" } : { action: "wait", until: Math.min(until, connectAt) };
}

function comparisonInterval(held: number, isOutOfBudget: boolean): number {
  return isOutOfBudget ? OUT_OF_BUDGET_INTERVAL_MS : backoffMs(COMPARISON_BACKOFF, held - 1);
}
