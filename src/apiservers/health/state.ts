// What a node knows of one replica's health, as an immutable value. transitions.ts says how it changes.
import { type HealthState, isOut } from "../picker/order.js";
import { SLOW_AFTER_MS } from "./decision.js";
import type { ProbeKind, ReadKind } from "./probe.js";
import { recheckInterval } from "./schedule.js";
import type { Symptom } from "./symptom.js";

/** The quickest probe stands for the round trip. A slow first probe must not delay failure detection by more than this. */
const MAX_ROUND_TRIP_MS = 500;
/** A probe that is unanswered for this long is overdue. It outlasts the 2 s for which /readyz waits on etcd. */
const OVERDUE_MS = 2500;
/** Pings and /readyz skip an apiserver's queues, but not a shortage of CPU. While they are late, the next may take this many times as long. */
const LATE_ANSWER_FACTOR = 4;
/** Whatever happens to its connections, a replica is not probed more often than this. */
const MIN_PROBE_GAP_MS = 500;

export interface Assessment {
  readonly state: HealthState;
  readonly reason: string;
}

/** Something that probes cannot see, and that is held against a replica however well it answers them. */
export interface Objection extends Assessment {
  /** The replica must not be used even as a last resort. */
  readonly isBarring?: boolean;
}

export type ObjectionTopic = "cluster" | "certificate";

export interface ReplicaHealth {
  /** What the probes last established. Failure detection may show the replica as suspect instead. */
  readonly established: Assessment;
  readonly objections: Readonly<Partial<Record<ObjectionTopic, Objection>>>;
  /** When the state that `assessmentOf` gives last changed. */
  readonly since: number;
  /** `detection` is set while failure detection runs, and has a `suspicion` once the replica has proved slow. */
  readonly detection: { readonly readKind: ReadKind; readonly suspicion?: string } | undefined;
  /** When failure detection last ended because the replica served each kind of read. */
  readonly clearedAt: Readonly<Record<ReadKind, number>>;
  /** The routine probe in flight. */
  readonly probe: RoutineProbe | undefined;
  readonly schedule: ProbeSchedule;
  readonly latency: Latency | undefined;
  /** The latest /readyz passed, and the next is not overdue. */
  readonly isReady: boolean;
  /** The latest /readyz failed these checks, which are all etcd's. Unlike `lacksEtcd`, it is kept for a replica that is out too. */
  readonly etcdFailure: string | undefined;
  /** The latest probe is overdue, or was never answered. */
  readonly isSilent: boolean;
  /** /readyz has failed its etcd check, and the replica has not served since. */
  readonly lacksEtcd: boolean;
  /** No check of that /readyz failed but etcd's. */
  readonly isOtherwiseReady: boolean;
  /** The replica's connections have been reset since its established state last changed. */
  readonly wasReset: boolean;
  /** The latest /readyz passed, but slowly. */
  readonly wasProbeLate: boolean;
  /** The replica was ejected. /readyz cannot bring it back, since that stays quick on an apiserver too busy to read. */
  readonly mustServe: ReadKind | undefined;
  /** The replica was last ejected for being slow while its /readyz passed, and has not restarted since. */
  readonly wasOverloaded: boolean;
  /** The replica was last ejected for this symptom. */
  readonly ejectedFor: Symptom | undefined;
}

export interface RoutineProbe {
  /** The id tells this probe's answer from that of a probe that was given up. */
  readonly id: number;
  readonly kind: ProbeKind;
  readonly sentAt: number;
  readonly isOverdue: boolean;
}

export interface ProbeSchedule {
  /** The gap to the next probe counts from this time. */
  readonly from: number;
  /** A random factor near 1, so that a fleet's probes do not fall into step. */
  readonly stretch: number;
  /** A client's connection was refused or broke since the last probe. */
  readonly isRecheckWanted: boolean;
  /** Both counts start again when the established state changes. A slow read is one that was too slow for a recovery. */
  readonly probes: number;
  readonly slowReads: number;
}

export interface Latency {
  readonly smoothedMs: number;
  readonly leastMs: number;
  readonly measuredAt: number;
}

export function uncheckedHealth(now: number): ReplicaHealth {
  return {
    established: { state: "unchecked", reason: "it has not been probed yet" },
    objections: {},
    since: now,
    detection: undefined,
    clearedAt: { read: -Infinity, "large read": -Infinity },
    probe: undefined,
    schedule: { from: -Infinity, stretch: 1, isRecheckWanted: false, probes: 0, slowReads: 0 },
    latency: undefined,
    isReady: false,
    isSilent: false,
    etcdFailure: undefined,
    lacksEtcd: false,
    isOtherwiseReady: false,
    wasReset: false,
    wasProbeLate: false,
    mustServe: undefined,
    wasOverloaded: false,
    ejectedFor: undefined,
  };
}

/** The state that the picker and `status` see. */
export function assessmentOf({ established, detection, objections }: ReplicaHealth): Assessment {
  const probed: Assessment =
    detection?.suspicion === undefined ? established : { state: "suspect", reason: detection.suspicion };
  if (isOut(probed.state)) return probed;
  // A replica is asked to prove itself only once it is healthy, and until then its own state says more.
  const isTooEarly =
    objections.cluster?.state === "unproven" && (probed.state === "unready" || probed.state === "suspect");
  return (isTooEarly ? undefined : objections.cluster) ?? objections.certificate ?? probed;
}

/** /readyz goes on failing for a moment after etcd is back. */
export function etcdFailureOf({ established, etcdFailure }: ReplicaHealth): string | undefined {
  return established.state === "healthy" ? undefined : etcdFailure;
}

export function roundTripMs({ latency }: ReplicaHealth): number {
  return Math.min(MAX_ROUND_TRIP_MS, latency?.leastMs ?? 0);
}

/** How long an answer may take before it counts as slow. */
export function slowAfterMs(health: ReplicaHealth): number {
  // A long path's delay varies. The usual delay is believed only up to twice the least, since a busy replica adds to it.
  return SLOW_AFTER_MS + 2 * Math.min(health.latency?.smoothedMs ?? 0, 2 * roundTripMs(health));
}

/** A first probe must not take a long path for a slow replica. That would spend the probe budget of every distant node as it starts. */
export function probeSlowAfterMs(health: ReplicaHealth): number {
  return health.latency ? slowAfterMs(health) : MAX_ROUND_TRIP_MS;
}

/** How long a replica that is short of CPU may take over a ping or /readyz. It is 0 for any other. */
export function lateAnswerMs({ wasProbeLate, latency }: ReplicaHealth): number {
  return wasProbeLate && latency ? LATE_ANSWER_FACTOR * latency.smoothedMs : 0;
}

/** An overdue probe starts failure detection whatever that costs, which an overloaded replica must not get from every node. */
export function overdueAfterMs(health: ReplicaHealth): number {
  return Math.max(OVERDUE_MS, lateAnswerMs(health));
}

/** `restIntervalMs` is the gap that the probe budget allows a healthy replica. */
export function nextProbeAt({ established: { state }, schedule }: ReplicaHealth, restIntervalMs: number): number {
  const { from, stretch, isRecheckWanted, probes } = schedule;
  // Every client's dial to a replica that is out fails, and that is no news.
  if (isRecheckWanted && !isOut(state)) return from + MIN_PROBE_GAP_MS;
  if (state === "healthy") return from + stretch * restIntervalMs;
  return from + stretch * Math.min(restIntervalMs, recheckInterval(state, isRecheckWanted ? 0 : probes));
}
