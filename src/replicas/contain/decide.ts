// Decides which replicas the controller drains, and which of its own drains it ends. It does no I/O.
import type { Containment } from "../../api/annotations/containment.js";
import { HOUR, MINUTE } from "../../base/time/clock.js";
import { formatDuration } from "../../base/time/duration.js";

/** Each trial that fails costs some clients half a minute of errors, so the pauses double from the first to the longest. */
const FIRST_PAUSE_MS = MINUTE;
const LONGEST_PAUSE_MS = HOUR;
/** A trial in which the replica has had no call for this long is over. */
const TRIAL_MS = HOUR;

export type ReplicaFault = Pick<Containment, "topic" | "subject" | "reason">;

export interface JudgedReplica {
  readonly name: string;
  readonly isReady: boolean;
  readonly isDrained: boolean;
  readonly isInMaintenance: boolean;
  readonly record: Containment | undefined;
  /** The replica is shown to have this fault now, and alone. */
  readonly fault: ReplicaFault | undefined;
  /** What has been seen of the fault in `record`. A replica's own node goes on calling it while it is drained. */
  readonly recordedFault: "cured" | "lasts" | "unknown";
}

export interface ContainmentChange {
  readonly name: string;
  readonly drained: boolean;
  readonly record: Containment | null;
  /** The Event is undefined for a change that only keeps the record. */
  readonly event?: { readonly reason: "Drained" | "OnTrial" | "Undrained"; readonly note: string };
}

export interface ContainmentPlan {
  readonly changes: readonly ContainmentChange[];
  /** Each says why a replica with a fault keeps its clients. */
  readonly refusals: readonly string[];
}

/** `replicas` are all that are known, ready or not. */
export function planContainment(replicas: readonly JudgedReplica[], isOn: boolean, now: number): ContainmentPlan {
  const changes = replicas.flatMap((replica) => reviewRecord(replica, isOn, now) ?? []);
  const refusals: string[] = [];
  const drained = new Set(replicas.filter(({ isDrained }) => isDrained).map(({ name }) => name));
  for (const { name, fault, record, isDrained } of replicas) {
    if (!fault || isDrained || !isOn || changes.some((change) => change.name === name)) continue;
    const obstacle = whyNotDrain(name, replicas, drained);
    if (obstacle) refusals.push(`${name} is not drained, although ${fault.reason}: ${obstacle}`);
    else {
      drained.add(name);
      changes.push(drain(name, fault, record ? record.trials + 1 : 0, now));
    }
  }
  return { changes, refusals };
}

export function pauseAfter(trials: number): number {
  return Math.min(LONGEST_PAUSE_MS, FIRST_PAUSE_MS * 2 ** trials);
}

function whyNotDrain(name: string, all: readonly JudgedReplica[], drained: ReadonlySet<string>): string | undefined {
  if (2 * (drained.size + 1) >= all.length) return `only a minority of the ${all.length} replicas may be drained`;
  const isAnotherFit = all.some(
    (other) => other.name !== name && other.isReady && !other.fault && !drained.has(other.name),
  );
  return isAnotherFit ? undefined : "no other replica is ready, sound and not drained";
}

function drain(name: string, fault: ReplicaFault, trials: number, now: number): ContainmentChange {
  const until =
    fault.topic === "cluster"
      ? "until it shares the others' etcd"
      : `and gets a trial in ${formatDuration(pauseAfter(trials))}`;
  return {
    name,
    drained: true,
    record: { ...fault, since: new Date(now).toISOString(), trials, isOnTrial: false },
    event: { reason: "Drained", note: `${name} is drained because ${fault.reason}, ${until}` },
  };
}

function reviewRecord(replica: JudgedReplica, isOn: boolean, now: number): ContainmentChange | undefined {
  const { name, record, isDrained, recordedFault, fault } = replica;
  if (!record || replica.isInMaintenance) return undefined;
  const [since, ageMs] = [new Date(now).toISOString(), now - Date.parse(record.since)];
  if (record.isOnTrial) {
    // A drain during a trial is somebody else's.
    const isOver = isDrained || (!fault && (recordedFault === "cured" || ageMs >= TRIAL_MS));
    return isOver ? { name, drained: isDrained, record: null } : undefined;
  }
  const trial = { name, drained: false, record: { ...record, since, isOnTrial: true } };
  // Somebody has edited the drain away.
  if (!isDrained) return trial;
  const undrain = (why: string): ContainmentChange => ({
    name,
    drained: false,
    record: null,
    event: { reason: "Undrained", note: `${name} is no longer drained, since ${why}` },
  });
  if (!isOn) return undrain("the ControlPlane's spec turns containment off");
  if (!replica.isReady || fault?.topic === "cluster") return undefined;
  if (recordedFault === "cured") return undrain(`the fault has ended (${record.reason})`);
  if (record.topic === "cluster" || recordedFault === "lasts" || ageMs < pauseAfter(record.trials)) return undefined;
  return {
    ...trial,
    event: {
      reason: "OnTrial",
      note: `${name} gets clients again for a trial; it was drained because ${record.reason}`,
    },
  };
}
