// How a replica's health changes. These functions do no I/O and read no clock: replica.ts carries out their effects.
import { MINUTE, SECOND } from "../../base/time/clock.js";
import { type HealthState, isOut } from "../picker/order.js";
import type { ProbeKind, ProbeResult, ReadKind } from "./probe.js";
import {
  assessmentOf,
  type Latency,
  type Objection,
  type ObjectionTopic,
  type ProbeSchedule,
  type ReplicaHealth,
  type RoutineProbe,
  slowAfterMs,
} from "./state.js";
import type { Symptom } from "./symptom.js";

/** A replica that was ejected must serve a read faster than this, plus its round trips, to come back. */
const RECOVERED_READ_MS = SECOND;
/** A replica that is still too busy gets this much extra rest, or a fleet's probes alone could keep it so. */
const STILL_BUSY_PAUSE_MS = 30 * SECOND;
/** An apiserver finishes its requests within this time of closing its port. */
const STOPPED_LIMIT_MS = 60 * SECOND;
/** /readyz may repeat a failure of etcd for this long after reads work again. */
const STALE_READYZ_MS = 3 * SECOND;
/** Two false alarms within this time suggest that clients fail where a small read on a warm connection does not. */
const REPEATED_ALARM_MS = 30 * SECOND;
/** A large read costs a TLS handshake, so clients whose requests are simply slow cause no more than one in this time. */
const LARGE_READ_INTERVAL_MS = MINUTE;
const LATENCY_SMOOTHING = 0.3;
const NODE_SHUT_DOWN = "it refuses connections, and so does etcd on its host, so it can finish no request";

interface ProbeAnswered {
  readonly type: "probe answered";
  readonly id: number;
  readonly result: ProbeResult;
  /** The probe had to open a connection, which took this long. That is no part of the replica's latency. */
  readonly handshakeMs?: number;
}

interface Ejected {
  readonly type: "ejected";
  readonly reason: string;
  readonly symptom: Symptom;
  readonly isOverloaded: boolean;
  readonly mustServe: ReadKind;
}

export type HealthEvent =
  | { readonly type: "probe sent"; readonly id: number; readonly kind: ProbeKind; readonly stretch: number }
  | ProbeAnswered
  | { readonly type: "probe overdue" }
  /** A probe, a dial or a client's request that began at `since` has had no answer. */
  | { readonly type: "slow"; readonly since: number }
  | { readonly type: "recheck wanted" }
  | { readonly type: "objection"; readonly topic: ObjectionTopic; readonly objection: Objection | undefined }
  /** etcd's port on the replica's host was open, and now refuses connections. */
  | { readonly type: "etcd port closed" }
  /** "read served" and "read missed" say how the replica did as another's reference. */
  | { readonly type: "read served" }
  | { readonly type: "read missed"; readonly since: number; readonly reason: string }
  // The last three come from failure detection.
  | { readonly type: "suspected"; readonly reason: string }
  | { readonly type: "detection answered"; readonly result: ProbeResult }
  | Ejected;

export type HealthEffect =
  | { readonly type: "start detection"; readonly since: number; readonly readKind: ReadKind }
  | { readonly type: "reconsider detection" | "ping again" }
  | { readonly type: "probe"; readonly kind: ReadKind }
  | { readonly type: "record slow read" | "record etcd failure" | "record etcd return" }
  | { readonly type: "reset connections"; readonly cause: ResetCause };

/** A replica that rejects our credentials may still serve clients that have another kind. The controller asks for a `containment`. */
export type ResetCause = "failure" | "credentials" | "containment";

/** What a transition must know of the replica's place in the pool. */
export interface PoolView {
  readonly now: number;
  readonly isInUse: boolean;
  readonly hasConnections: boolean;
  readonly hasProbeBudget: boolean;
  /** Another replica is not out. */
  readonly hasAlternative: boolean;
}

export interface Transition {
  readonly health: ReplicaHealth;
  readonly effects?: readonly HealthEffect[];
}

export function transition(before: ReplicaHealth, event: HealthEvent, view: PoolView): Transition {
  const next = handle(before, event, view);
  const hasChanged = assessmentOf(next.health).state !== assessmentOf(before).state;
  const health = hasChanged ? { ...next.health, since: view.now } : next.health;
  const hasEtcdReturned = before.lacksEtcd && !health.lacksEtcd && health.established.state === "healthy";
  return {
    health,
    effects: hasEtcdReturned ? [...(next.effects ?? []), { type: "record etcd return" }] : next.effects,
  };
}

function handle(health: ReplicaHealth, event: HealthEvent, view: PoolView): Transition {
  switch (event.type) {
    case "probe sent": {
      const probe = { id: event.id, kind: event.kind, sentAt: view.now, isOverdue: false };
      return {
        health: scheduled({ ...health, probe }, { from: view.now, stretch: event.stretch, isRecheckWanted: false }),
      };
    }
    case "probe answered":
      return health.probe?.id === event.id ? probeAnswered(health, health.probe, event, view) : { health };
    case "probe overdue":
      return health.probe ? probeOverdue(health, health.probe, view) : { health };
    case "slow":
      return view.hasProbeBudget ? startDetection(health, event.since, view) : { health };
    case "recheck wanted":
      return { health: scheduled(health, { isRecheckWanted: true }) };
    case "objection":
      return objected(health, event.topic, event.objection);
    case "etcd port closed":
      return health.established.state === "stopped"
        ? resetIfUseful(establish(health, "stopped", NODE_SHUT_DOWN), "failure", view)
        : { health };
    case "read served":
      return { health: servedRead(health, view) };
    case "read missed": {
      const next = startDetection(health, event.since, view);
      return { ...next, health: suspect(next.health, event.reason) };
    }
    case "suspected":
      return { health: suspect(health, event.reason) };
    case "detection answered":
      return detectionAnswered(health, event.result, view);
    case "ejected": {
      const reset = { detection: undefined, probe: undefined, isReady: false, mustServe: event.mustServe };
      const cause = { wasOverloaded: event.isOverloaded, ejectedFor: event.symptom };
      const ejected = scheduled({ ...health, ...reset, ...cause }, { from: view.now });
      return {
        health: establish(ejected, "down", event.reason),
        effects: [{ type: "reset connections", cause: "failure" }],
      };
    }
  }
}

function suspect(health: ReplicaHealth, suspicion: string): ReplicaHealth {
  return isOut(health.established.state) || !health.detection
    ? health
    : { ...health, detection: { ...health.detection, suspicion } };
}

/** Connections to another cluster are reset even if they have nowhere else to go. */
function objected(before: ReplicaHealth, topic: ObjectionTopic, objection: Objection | undefined): Transition {
  const health = { ...before, objections: { ...before.objections, [topic]: objection } };
  const isNewlyForeign = objection?.state === "foreign" && before.objections[topic]?.state !== "foreign";
  return { health, effects: isNewlyForeign ? [{ type: "reset connections", cause: "failure" }] : [] };
}

/** A read through etcd shows its return sooner than /readyz does. */
function servedRead(before: ReplicaHealth, { now }: PoolView): ReplicaHealth {
  if (!before.lacksEtcd || !before.isOtherwiseReady || before.established.state !== "unready") return before;
  return establish({ ...before, clearedAt: { ...before.clearedAt, read: now } }, "healthy", "it serves reads");
}

function probeAnswered(before: ReplicaHealth, probe: RoutineProbe, event: ProbeAnswered, view: PoolView): Transition {
  const { result, handshakeMs = 0 } = event;
  const [isServed, tookMs] = [result.kind === "served", view.now - probe.sentAt];
  const isLate = isServed && tookMs > slowAfterMs(before) && before.latency !== undefined;
  const health = {
    ...scheduled(before, { probes: before.schedule.probes + 1 }),
    ...(probe.kind === "readiness" && {
      isReady: isServed,
      wasProbeLate: isLate,
      etcdFailure: result.failingForMs && !result.failsOtherChecks ? result.detail : undefined,
    }),
    probe: undefined,
    isSilent: result.kind === "silent",
    // Latency is noted even during failure detection, or a distant replica's every probe would start that.
    latency: isServed ? withSample(before.latency, tookMs - handshakeMs, view.now) : before.latency,
  };
  const next = judgeProbe(health, probe, result, view);
  return result.failingForMs ? { ...next, effects: [{ type: "record etcd failure" }, ...(next.effects ?? [])] } : next;
}

function judgeProbe(before: ReplicaHealth, probe: RoutineProbe, result: ProbeResult, view: PoolView): Transition {
  const tookMs = view.now - probe.sentAt;
  const health = result.kind === "failed" && result.failingForMs ? withoutEtcd(before, result, view) : before;
  if (health.detection) {
    // A busy client's first probe is often slow. Ignoring its answer would put off discovery until the next.
    const { state } = health.established;
    const isNews = result.kind === "served" && (state === "unchecked" || (state === "unready" && health.lacksEtcd));
    return {
      health: isNews ? establish(health, "healthy", result.detail) : health,
      effects: probe.kind === "readiness" ? [{ type: "reconsider detection" }] : [],
    };
  }

  switch (result.kind) {
    case "served":
      if (health.mustServe && probe.kind === "readiness")
        return { health, effects: [{ type: "probe", kind: health.mustServe }] };
      if (health.mustServe && tookMs > RECOVERED_READ_MS + slowAfterMs(health)) return stillBusy(health, view);
      return { health: establish(health.mustServe ? recovered(health) : health, "healthy", result.detail) };
    case "busy":
      return health.mustServe ? stillBusy(health, view) : { health: establish(health, "healthy", result.detail) };
    case "failed":
    case "silent": {
      const { failingForMs = 0 } = result;
      // One that says itself that it has lost etcd gets no new client, so only its present ones are worth the reads.
      if (health.lacksEtcd && !view.isInUse) return { health };
      return startDetection(health, probe.sentAt - Math.max(0, failingForMs - tookMs), view);
    }
    default:
      return acceptResult(health, result, view);
  }
}

function withoutEtcd(
  health: ReplicaHealth,
  { detail, failsOtherChecks }: ProbeResult,
  { now }: PoolView,
): ReplicaHealth {
  if (isOut(health.established.state) || now - health.clearedAt.read < STALE_READYZ_MS) return health;
  return { ...establish(health, "unready", detail), lacksEtcd: true, isOtherwiseReady: !failsOtherChecks };
}

/** An overdue probe starts failure detection even when the probe budget is spent. */
function probeOverdue(before: ReplicaHealth, probe: RoutineProbe, view: PoolView): Transition {
  const health = { ...before, probe: { ...probe, isOverdue: true }, isReady: false, isSilent: true };
  return health.detection ? { health, effects: [{ type: "ping again" }] } : startDetection(health, probe.sentAt, view);
}

/** A replica that is out and unused has no connection left to lose, so routine probes are enough for it. */
function startDetection(health: ReplicaHealth, since: number, view: PoolView, readKind: ReadKind = "read"): Transition {
  if (health.detection || (isOut(health.established.state) && !view.isInUse)) return { health };
  // A wait that outlasted a served read says nothing of the replica, and must not shorten its time.
  const from = since <= health.clearedAt.read ? view.now : since;
  return {
    health: { ...health, detection: { readKind } },
    effects: [{ type: "start detection", since: from, readKind }],
  };
}

function detectionAnswered(before: ReplicaHealth, result: ProbeResult, view: PoolView): Transition {
  const { readKind = "read", suspicion } = before.detection ?? {};
  // An overdue probe may be stuck on one dead connection, and no other would be sent while we wait for it.
  const ended = { ...before, detection: undefined, probe: before.probe?.isOverdue ? undefined : before.probe };
  if (result.kind !== "served" && result.kind !== "busy") return acceptResult(ended, result, view);
  const cleared = { ...ended, clearedAt: { ...ended.clearedAt, [readKind]: view.now } };
  if (cleared.lacksEtcd) return { health: result.throughEtcd ? servedRead(cleared, view) : cleared };
  if (suspicion !== undefined) return { health: cleared, effects: [{ type: "record slow read" }] };
  if (result.kind !== "served" || cleared.established.state !== "healthy") return { health: cleared };
  // A prompt read stands in for a routine probe, so that false alarms add little to the cost at rest.
  const health = scheduled(cleared, { from: view.now });
  return readKind === "read" && isLargeReadDue(before, view)
    ? startDetection(health, view.now, view, "large read")
    : { health };
}

/** A small read has just been served at once. If clients or probes keep going unanswered all the same, that proves too little. */
function isLargeReadDue({ clearedAt, probe }: ReplicaHealth, { now, hasProbeBudget }: PoolView): boolean {
  if (!hasProbeBudget || now - clearedAt.read > REPEATED_ALARM_MS) return false;
  return Boolean(probe?.isOverdue) || now - clearedAt["large read"] >= LARGE_READ_INTERVAL_MS;
}

/** Takes a result that needs no second opinion. None resets connections at once, since a replica that is shutting down may finish its requests. */
function acceptResult(before: ReplicaHealth, result: ProbeResult, view: PoolView): Transition {
  const { kind, detail, confirmAfterMs = 0 } = result;
  const hasLasted = (state: HealthState, ms: number): boolean =>
    before.established.state === state && view.now - before.since >= ms;
  switch (kind) {
    case "unready":
    case "untrusted":
      return { health: establish(before, kind, detail) };
    case "shutting down":
      return { health: establish(before, "draining", detail) };
    case "unauthorized": {
      const health = establish(before, kind, detail);
      const isDue = hasLasted(kind, confirmAfterMs) && !health.wasReset;
      return isDue ? resetIfUseful(health, "credentials", view) : { health };
    }
    case "refused": {
      if (hasLasted("stopped", STOPPED_LIMIT_MS)) return resetIfUseful(before, "failure", view);
      return {
        health: hasLasted("stopped", 0) ? before : establish({ ...before, wasOverloaded: false }, "stopped", detail),
      };
    }
    default:
      return { health: before };
  }
}

function resetIfUseful(
  health: ReplicaHealth,
  cause: ResetCause,
  { hasConnections, hasAlternative }: PoolView,
): Transition {
  if (!hasConnections || !hasAlternative) return { health };
  return { health: { ...health, wasReset: true }, effects: [{ type: "reset connections", cause }] };
}

/** The last /readyz may have been late only because it waited for the fault to end. */
function recovered(health: ReplicaHealth): ReplicaHealth {
  return { ...health, mustServe: undefined, wasProbeLate: false };
}

/** The first slow read may only have been waiting for the fault to end, so the pause begins with the second. */
function stillBusy(health: ReplicaHealth, { now }: PoolView): Transition {
  const { slowReads, from } = health.schedule;
  return {
    health: scheduled(health, { slowReads: slowReads + 1, from: slowReads > 0 ? now + STILL_BUSY_PAUSE_MS : from }),
  };
}

function establish(health: ReplicaHealth, state: HealthState, reason: string): ReplicaHealth {
  const counted =
    state === health.established.state
      ? health
      : scheduled({ ...health, wasReset: false }, { probes: 0, slowReads: 0 });
  return { ...counted, established: { state, reason }, lacksEtcd: false };
}

function scheduled(health: ReplicaHealth, change: Partial<ProbeSchedule>): ReplicaHealth {
  return { ...health, schedule: { ...health.schedule, ...change } };
}

function withSample(latency: Latency | undefined, ms: number, now: number): Latency {
  const { smoothedMs = ms, leastMs = ms } = latency ?? {};
  return {
    smoothedMs: smoothedMs + LATENCY_SMOOTHING * (ms - smoothedMs),
    leastMs: Math.min(leastMs, ms),
    measuredAt: now,
  };
}
