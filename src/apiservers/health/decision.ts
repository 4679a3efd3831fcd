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

/** A comparative probe gives the suspect at least this long, plus its round trips. */
const COMPARISON_MS = 600;
/** The suspect also gets at least this many times as long as the reference replica took, not counting its round trips. */
const COMPARISON_MARGIN = 4;
/** A reference replica that is slower than this shares the trouble, and moving clients to it would add to that. */
const REFERENCE_LIMIT_MS = 1000;
/** Comparative probes that decide nothing come half as often each time. */
const COMPARISON_BACKOFF: Backoff = { firstMs: REFERENCE_LIMIT_MS, maxMs: 8000 };
/** Under lasting overload, comparing more often than this would help to keep the overload going. */
const OUT_OF_BUDGET_INTERVAL_MS = 30_000;
/** /readyz can repeat a stale etcd result for 2 s. A reference replica that we may ask nothing else must pass twice, this far apart. */
const READYZ_COMPARISONS_APART_MS = 2200;

/** After an outage of etcd the replicas come back one by one, and the others get this long after the first. */
const RECOVERY_GRACE_MS = 1000;
/** A replica that answers with errors needs no timeout. This only lets a hiccup pass. */
const SERVER_ERRORS_MS = 300;

/** One read, sent at the same moment to the suspect and to every reference replica. */
export interface ComparativeProbe {
  readonly at: number;
  /** Only the first reference replica that served the read is recorded. */
  reference?: Reference;
  /** A reference replica answered a ping at this time, which shows that our own link worked. */
  pingedAt?: number;
}

interface Reference {
  readonly name: string;
  readonly answeredAt: number;
  readonly throughEtcd: boolean;
  readonly isNewConnection: boolean;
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
  /** The other replicas could not serve either until this time. */
  outageEndedAt: number;
  /** The replica has answered each read with a server error, from the first of these times to the last. */
  serverErrors: { readonly firstAt: number; readonly lastAt: number } | undefined;
  /** The lists of connect probes and of comparisons each hold the latest few, oldest first. */
  readonly connectProbes: number[];
  readonly comparisons: ComparativeProbe[];
}

export type DetectionStep =
  | { readonly action: "connect" | "compare" }
  | { readonly action: "wait"; readonly until: number }
  | { readonly action: "eject"; readonly reference: string; readonly referenceMs: number };

/** `isOutOfBudget` says that this node has spent its probe budget. */
export function nextStep(evidence: Readonly<Evidence>, now: number, isOutOfBudget: boolean): DetectionStep {
  if (!evidence.hostAnswers) return stepForSilentHost(evidence, now);
  const { since, timeoutMs, outageEndedAt, serverErrors } = evidence;
  const decideAt = Math.max(serverErrors ? since : since + timeoutMs, outageEndedAt + RECOVERY_GRACE_MS);
  // A comparison made long before the decision is due says nothing about that moment.
  const compareFrom = decideAt - COMPARISON_MS - networkMs(evidence);
  const comparisons = evidence.comparisons.filter(({ at }) => at >= compareFrom);
  const comparison = comparisons.at(-1);
  const reference = promptReference(comparison, evidence);
  if (!comparison || !reference)
    return compareAt(nextComparisonAt(comparisons, compareFrom, evidence, isOutOfBudget), now);

  const referenceMs = reference.answeredAt - comparison.at;
  const ejection: DetectionStep = { action: "eject", reference: reference.name, referenceMs };
  if (serverErrors && serverErrors.lastAt >= Math.max(serverErrors.firstAt + SERVER_ERRORS_MS, comparison.at))
    return ejection;
  const marginMs =
    COMPARISON_MARGIN * (referenceMs - (reference.isNewConnection ? networkMs(evidence) : evidence.roundTripMs));
  const suspectsLastMoment = comparison.at + networkMs(evidence) + Math.max(COMPARISON_MS, marginMs);
  if (now < suspectsLastMoment) return { action: "wait", until: suspectsLastMoment };
  const isProven = reference.throughEtcd || promptReference(comparisons.at(-2), evidence);
  return isProven ? ejection : compareAt(comparison.at + READYZ_COMPARISONS_APART_MS, now);
}

/** No load keeps a host from answering a SYN, so it does not matter how long a reference took, as it may while etcd elects a leader. */
function stepForSilentHost(evidence: Readonly<Evidence>, now: number): DetectionStep {
  const comparison = evidence.comparisons.find(({ reference }) => reference);
  if (!comparison?.reference) {
    const compareFrom = Math.max(evidence.since + SILENT_HOST_MS - COMPARISON_MS, evidence.outageEndedAt);
    const comparisons = evidence.comparisons.filter(({ at }) => at >= compareFrom);
    const step = compareAt(nextComparisonAt(comparisons, compareFrom, evidence, false), now);
    const isProbing = step.action === "wait" && now < evidence.askedAt + SILENT_HOST_MS;
    return isProbing ? probeConnectUntil(step.until, evidence, now) : step;
  }

  const { at, reference, pingedAt = Infinity } = comparison;
  const pending = nextDecidingProbe(evidence, reference.answeredAt, now);
  if (pending) return pending;
  // An answer that was late may have waited for our own link, and the suspect gets its time from when that worked.
  const linkWorkedAt = Math.max(at + networkMs(evidence), Math.min(pingedAt, reference.answeredAt) - SLOW_AFTER_MS);
  if (now < linkWorkedAt + COMPARISON_MS) return probeConnectUntil(linkWorkedAt + COMPARISON_MS, evidence, now);
  return { action: "eject", reference: reference.name, referenceMs: reference.answeredAt - at };
}

/** A reference replica that takes longer than this over a read cannot take a client. */
export function referenceLimitMs(evidence: Pick<Evidence, "roundTripMs">): number {
  return REFERENCE_LIMIT_MS + networkMs(evidence);
}

function networkMs({ roundTripMs }: Pick<Evidence, "roundTripMs">): number {
  return ROUND_TRIPS_PER_READ * roundTripMs;
}

function promptReference(
  comparison: ComparativeProbe | undefined,
  evidence: Readonly<Evidence>,
): Reference | undefined {
  const reference = comparison?.reference;
  return reference && reference.answeredAt - comparison.at <= referenceLimitMs(evidence) ? reference : undefined;
}

function nextComparisonAt(
  held: readonly ComparativeProbe[],
  firstAt: number,
  evidence: Readonly<Evidence>,
  isOutOfBudget: boolean,
): number {
  const last = held.at(-1);
  if (!last) return firstAt;
  return (
    last.at +
    networkMs(evidence) +
    (isOutOfBudget ? OUT_OF_BUDGET_INTERVAL_MS : backoffMs(COMPARISON_BACKOFF, held.length - 1))
  );
}

function compareAt(time: number, now: number): DetectionStep {
  return now >= time ? { action: "compare" } : { action: "wait", until: time };
}

/** Returns undefined once all the deciding connect probes have gone unanswered. */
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

function probeConnectUntil(until: number, { connectProbes, askedAt }: Readonly<Evidence>, now: number): DetectionStep {
  const connectAt = (connectProbes.at(-1) ?? askedAt) + CONNECT_PROBE_INTERVAL_MS;
  return now >= connectAt ? { action: "connect" } : { action: "wait", until: Math.min(until, connectAt) };
}
