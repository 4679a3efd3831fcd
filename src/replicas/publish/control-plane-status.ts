// Turns a report into the ControlPlane's status. It does no I/O, and the same report gives the same status.
import type { ControlPlane, PastDifference, PublishedFinding } from "../../api/kubemoor.js";
import type { Condition } from "../../api/objects.js";
import { listSome } from "../../base/text.js";
import { MINUTE } from "../../base/time/clock.js";
import { parseDuration } from "../../base/time/duration.js";
import { describeFinding, type Finding, type Report, type Topic } from "../report.js";
import { type PublishedReplicaStatus, timestamp } from "./replica-status.js";
import { checkSpec } from "./spec.js";

/** The default of `spec.gracePeriod` is long enough to upgrade three control-plane nodes by hand. */
const DEFAULT_GRACE_MS = 15 * MINUTE;
/** The limit keeps the object small when two versions differ in dozens of gates. */
const MAX_FINDINGS = 100;
const MAX_NAMED = 3;
const MAX_HISTORY = 30;
const MAX_HISTORY_CHARS = 300;

/** Each condition of the ControlPlane sums up these topics. */
const CONDITIONS: Readonly<Record<string, readonly (Topic | "spec")[]>> = {
  ReplicasReachable: ["reachability"],
  OneCluster: ["cluster"],
  VersionsAgree: ["version"],
  FeatureGatesAgree: ["feature-gates"],
  FlagsAgree: ["flags"],
  APIsAgree: ["apis"],
  AggregatedAPIsReachable: ["aggregated-apis"],
  WebhooksReachable: ["webhooks"],
  StorageVersionsAgree: ["storage-versions"],
  CertificatesValid: ["certificates"],
  ClientCAsAgree: ["client-cas"],
  ServiceAccountKeysAgree: ["service-account-keys"],
  ConfigurationsAgree: ["configuration", "decryption"],
  WatchCachesFresh: ["watch-caches"],
  AllocationsValid: ["allocation", "service-range"],
  SpecSatisfied: ["spec"],
};
/** A replica keeps what it has of these topics while it is away. */
const LASTING_TOPICS: readonly string[] = [
  ...["version", "feature-gates", "flags", "apis", "storage-versions"],
  ...["client-cas", "service-account-keys", "configuration"],
];
/** A rolling upgrade makes the replicas differ on these topics for a while. */
const UPGRADE_TOPICS: readonly string[] = ["version", "feature-gates", "apis", "storage-versions", "spec"];

export function controlPlaneStatus(
  { metadata, spec = {}, status: before }: ControlPlane,
  report: Report,
  replicas: readonly PublishedReplicaStatus[],
  now: number,
): NonNullable<ControlPlane["status"]> {
  const ready = replicas.filter(({ state }) => state === "ready");
  const away = replicas.filter(({ state }) => state !== "ready").map(({ name }) => `${name} is away`);
  const againstSpec = checkSpec(spec, replicas);
  const allFindings = [...report.findings.map(toPublished), ...againstSpec.findings];
  const unknownIn = (topic: string): readonly string[] =>
    topic === "spec" ? againstSpec.unknown : (report.topics.find((each) => each.topic === topic)?.unknown ?? []);

  const previous = (type: string): Condition | undefined => before?.conditions?.find((each) => each.type === type);
  const graceMs = spec.gracePeriod ? parseDuration(spec.gracePeriod) : DEFAULT_GRACE_MS;
  const isWithinGrace = (type: string): boolean =>
    (previous(type)?.status === "False" ? now - Date.parse(previous(type)?.lastTransitionTime ?? "") : 0) < graceMs;
  const isUpgrading = allFindings.some(({ topic }) => topic === "version") && isWithinGrace("VersionsAgree");
  /** A finding that `spec.gracePeriod` still excuses has this as its condition's reason, and is not listed. */
  const graceReason = ({ topic, subject }: PublishedFinding): string | undefined => {
    if (topic === "reachability")
      return subject !== "credentials" && isWithinGrace("ReplicasReachable") ? "Restarting" : undefined;
    return isUpgrading && UPGRADE_TOPICS.includes(topic) ? "Upgrading" : undefined;
  };

  const condition = (type: string, topics: readonly string[]): Condition => {
    const own = allFindings.filter(({ topic }) => topics.includes(topic));
    // A Service range that is no longer known has not become wrong, and would otherwise be unknown on every long-running cluster.
    const unknown = topics.filter((topic) => topic !== "service-range").flatMap(unknownIn);
    // A difference has not ended because the replica that has it has stopped.
    const isUnsettled = previous(type)?.status !== "True" && topics.some((topic) => LASTING_TOPICS.includes(topic));
    const judge = (): [status: string, reason: string | undefined, lines: readonly string[]] => {
      const [first] = own;
      if (first)
        return [
          "False",
          own.every(graceReason) ? graceReason(first) : "Differs",
          own.map(({ message }) => `(${message})`),
        ];
      if (unknown.length > 0) return ["Unknown", "NotReadable", unknown];
      return isUnsettled && away.length > 0 ? ["Unknown", "ReplicaAway", away] : ["True", "Agrees", []];
    };
    const [status, reason, lines] = judge();
    const lastTransitionTime = previous(type)?.status === status ? previous(type)?.lastTransitionTime : timestamp(now);
    return {
      type,
      status,
      reason,
      message: listSome(lines, MAX_NAMED),
      lastTransitionTime,
      observedGeneration: metadata.generation,
    };
  };
  const findings = allFindings.filter((each) => !graceReason(each));
  const [version, ...otherVersions] = new Set(ready.map((each) => each.version));
  const commonToAll = (items: (status: PublishedReplicaStatus) => string[] | undefined): string[] | undefined => {
    const [first, ...others] = ready
      .flatMap((each) => [items(each)].filter((list) => list !== undefined))
      .map((list) => new Set(list));
    return first && [...first].filter((item) => others.every((set) => set.has(item))).sort();
  };
  const conditions = Object.entries(CONDITIONS).map(([type, topics]) => condition(type, topics));
  return {
    replicas: replicas.length,
    readyReplicas: ready.length,
    version: otherVersions.length === 0 ? version : undefined,
    featureGates: commonToAll(({ featureGates: gates }) => gates && Object.keys(gates).filter((gate) => gates[gate])),
    apis: commonToAll(
      ({ apis }) =>
        apis && Object.entries(apis).flatMap(([groupVersion, names]) => names.map((name) => `${groupVersion}/${name}`)),
    ),
    findingCount: findings.length,
    findings: findings.slice(0, MAX_FINDINGS),
    conditions,
    history: recordDifferences(before?.history ?? [], conditions, now),
  };
}

/** Events last an hour, and the night is longer. */
function recordDifferences(
  before: readonly PastDifference[],
  conditions: readonly Condition[],
  now: number,
): PastDifference[] {
  const differing = conditions.filter(({ reason }) => reason === "Differs");
  const hasEnded = ({ condition, until }: PastDifference): boolean =>
    !until && conditions.find(({ type }) => type === condition)?.status === "True";
  const begun = differing
    .filter(({ type }) => !before.some(({ condition, until }) => condition === type && !until))
    .map(({ type, message = "" }) => ({
      condition: type,
      message: message.slice(0, MAX_HISTORY_CHARS),
      since: timestamp(now),
    }));
  return [...before.map((each) => (hasEnded(each) ? { ...each, until: timestamp(now) } : each)), ...begun].slice(
    -MAX_HISTORY,
  );
}

function toPublished(finding: Finding): PublishedFinding {
  const { topic, subject, replicas, remedy } = finding;
  // Why a replica does not answer varies from one try to the next, and must not cause a write each time.
  const isVolatile = subject === "unreachable" || subject === "unready";
  return {
    topic,
    subject,
    replicas: [...replicas],
    message: isVolatile ? `${replicas.join()} is ${subject}` : describeFinding(finding),
    remedy,
  };
}
