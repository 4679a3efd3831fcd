// Decides whether to eject a replica that has stopped answering. It does no I/O. docs/failover.md has the reasoning.
import { type Backoff, backoffMs } from "../../base/time/backoff.js";

/** A healthy replica answers within this, plus two round trips. Past it, failure detection starts. */
export const SLOW_AFTER_MS = 250;
/** A host that answers no SYN for this long is gone. It outlasts the 1 s pause of a live migration. */
const SILENT_HOST_MS = 1300;
/** If the host answers, its apiserver gets this long to serve a read. It outlasts a long garbage collection or disk stall. */
export const BASE_TIMEOUT_MS = 2100;

/** A connect probe is a read on a new connection, which shows whether the host answers SYNs. Six all fail once in a million at 5% loss. */
const CONNECT_PROBE_INTERVAL_MS = 150;
/** These many connect probes must go unanswered after a reference replica has shown that our own link works. */
const CONNECT_PROBES_AFTER_REFERENCE = 3;
/** A connect probe does not count as unanswered until it is this old. */
const CONNECT_PROBE_AGE_MS = 100;

/** A comparative probe sends the suspect and a reference replica the same read at once. The suspect gets at least this long. */
const COMPARISON_MS = 600;
/** The suspect also gets at least this many times as long as the reference replica took. */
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
  const reference = comparison && promptReference(comparison);
  const compareAt = (time: number): DetectionStep =>
    now >= time ? { action: "compare" } : { action: "wait", until: time };

  if (!comparison || !reference) {
    const step = compareAt(
      comparison
        ? comparison.at + comparisonInterval(comparisons.length, isOutOfBudget && evidence.hostAnswers)
        : decideAt - COMPARISON_MS,
    );
    return step.action === "wait" && now < evidence.askedAt + SILENT_HOST_MS
      ? probeConnectUntil(step.until, evidence, now)
      : step;
  }

  const referenceMs = reference.answeredAt - comparison.at;
  const suspectsLastMoment = comparison.at + Math.max(COMPARISON_MS, COMPARISON_MARGIN * referenceMs);
  if (now < suspectsLastMoment) return probeConnectUntil(suspectsLastMoment, evidence, now);
  if (!hostIsKnown(evidence, reference.answeredAt, now))
    return probeConnectUntil(now + CONNECT_PROBE_AGE_MS, evidence, now);

  const previous = comparisons.at(-2);
  const proven = reference.throughEtcd || !evidence.hostAnswers || (previous && promptReference(previous));
  return proven
    ? { action: "eject", reference: reference.name, referenceMs }
    : compareAt(comparison.at + READYZ_COMPARISONS_APART_MS);
}

function promptReference({ at, reference }: ComparativeProbe): ComparativeProbe["reference"] {
  return reference && reference.answeredAt - at <= REFERENCE_LIMIT_MS ? reference : undefined;
}

/** Either the host has answered, or enough connect probes have failed while another host could be reached. */
function hostIsKnown({ hostAnswers, connectProbes }: Readonly<Evidence>, referenceAt: number, now: number): boolean {
  return (
    hostAnswers ||
    connectProbes.filter((at) => at >= referenceAt && at <= now - CONNECT_PROBE_AGE_MS).length >=
      CONNECT_PROBES_AFTER_REFERENCE
  );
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
