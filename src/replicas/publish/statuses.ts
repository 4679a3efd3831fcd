// A survey as the statuses of our API objects. It does no I/O, and the same facts give the same statuses.
import type { ApiServerReplica, ControlPlane, PublishedFinding } from "../../api/kubemoor.js";
import type { Condition } from "../../api/objects.js";
import { storedIp } from "../../base/subnet.js";
import { listSome } from "../../base/text.js";
import { MINUTE } from "../../base/time/clock.js";
import { parseDuration } from "../../base/time/duration.js";
import type { Collected } from "../collector.js";
import { hasName } from "../compare/certificates.js";
import type { Member } from "../observe/members.js";
import { describeFinding, type Finding, type Report, type Topic } from "../report.js";

/** Long enough to upgrade three control-plane nodes by hand. */
const DEFAULT_GRACE_MS = 15 * MINUTE;
/** Keeps the object small when two versions differ in dozens of gates. */
const MAX_FINDINGS = 100;
const MAX_NAMED = 3;

const CONDITIONS: Readonly<Record<string, readonly (Topic | "spec")[]>> = {
  ReplicasReachable: ["reachability"],
  OneCluster: ["cluster"],
  VersionsAgree: ["version"],
  FeatureGatesAgree: ["feature-gates"],
  APIsAgree: ["apis"],
  StorageVersionsAgree: ["storage-versions"],
  CertificatesValid: ["certificates"],
  ServiceAccountKeysAgree: ["service-account-keys"],
  ConfigurationsAgree: ["configuration"],
  WatchCachesFresh: ["watch-caches"],
  AllocationsValid: ["allocation", "service-range"],
  SpecSatisfied: ["spec"],
};
/** What an upgrade makes differ, for a while. */
const UPGRADED: readonly string[] = ["version", "feature-gates", "apis", "storage-versions", "spec"];

type PublishedReplicaStatus = NonNullable<ApiServerReplica["status"]>;
type ObservedReplica = Collected["observations"][number];

/** One that does not answer keeps what was last known of it. */
export function replicaStatus(
  member: Member,
  seen: ObservedReplica | undefined,
  before: PublishedReplicaStatus | undefined,
  now: number,
): PublishedReplicaStatus {
  const { name, state, certificate } = member;
  const since = before?.state === state ? before.since : timestamp(now);
  const common = {
    name,
    state,
    since,
    certificate: certificate
      ? { issuer: certificate.issuer, notAfter: certificate.notAfter, names: [...certificate.names] }
      : before?.certificate,
  };
  if (!seen) return { ...before, ...common };
  const exposed = seen.exposed.value;
  return {
    ...common,
    startedAt: exposed?.startedAt === undefined ? undefined : timestamp(exposed.startedAt),
    version: seen.version.value?.binary,
    emulatedVersion: seen.version.value?.emulated,
    featureGates:
      exposed && Object.fromEntries(Object.entries(exposed.gates).map(([gate, value]) => [gate, value === "on"])),
    apis:
      seen.served.value &&
      Object.fromEntries(
        Array.from(seen.served.value.resources, ([groupVersion, names]) => [groupVersion, [...names]]),
      ),
    storageVersions: seen.storage.value,
    serviceAccountKeys: seen.keyIds.value && [...seen.keyIds.value],
    configurations: exposed?.configurations,
    serviceRange: seen.range.value,
  };
}

export function controlPlaneStatus(
  { metadata, spec = {}, status: before }: ControlPlane,
  report: Report,
  replicas: readonly PublishedReplicaStatus[],
  now: number,
): NonNullable<ControlPlane["status"]> {
  const ready = replicas.filter(({ state }) => state === "ready");
  const wanted = departuresFromSpec(spec, ready);
  const departures = [...report.findings.map(departureOf), ...wanted.departures];
  const unknownIn = (topic: string): readonly string[] =>
    topic === "spec" ? wanted.unknown : (report.topics.find((each) => each.topic === topic)?.unknown ?? []);

  const previous = (type: string): Condition | undefined => before?.conditions?.find((each) => each.type === type);
  const graceMs = spec.gracePeriod ? parseDuration(spec.gracePeriod) : DEFAULT_GRACE_MS;
  const isYoung = (type: string): boolean =>
    (previous(type)?.status === "False" ? now - Date.parse(previous(type)?.lastTransitionTime ?? "") : 0) < graceMs;
  const isUpgrading = departures.some(({ topic }) => topic === "version") && isYoung("VersionsAgree");
  const excuse = ({ topic, subject }: PublishedFinding): string | undefined => {
    if (topic === "reachability")
      return subject !== "credentials" && isYoung("ReplicasReachable") ? "Restarting" : undefined;
    return isUpgrading && UPGRADED.includes(topic) ? "Upgrading" : undefined;
  };

  const condition = (type: string, topics: readonly string[]): Condition => {
    const own = departures.filter(({ topic }) => topics.includes(topic));
    // A range that is no longer known has not become wrong, and would otherwise be unknown on every long-running cluster.
    const unknown = topics.filter((topic) => topic !== "service-range").flatMap(unknownIn);
    const [status, reason, lines] =
      own.length > 0
        ? [
            "False",
            own.every(excuse) ? excuse(own[0] as PublishedFinding) : "Differs",
            own.map(({ message }) => `(${message})`),
          ]
        : unknown.length > 0
          ? ["Unknown", "NotReadable", unknown]
          : ["True", "Agrees", []];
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
  const findings = departures.filter((each) => !excuse(each));
  const [version, ...otherVersions] = new Set(ready.map((each) => each.version));
  const everywhere = (items: (status: PublishedReplicaStatus) => string[] | undefined): string[] | undefined => {
    const [first, ...others] = ready
      .flatMap((each) => [items(each)].filter((list) => list !== undefined))
      .map((list) => new Set(list));
    return first && [...first].filter((item) => others.every((set) => set.has(item))).sort();
  };
  return {
    replicas: replicas.length,
    readyReplicas: ready.length,
    version: otherVersions.length === 0 ? version : undefined,
    featureGates: everywhere(({ featureGates: gates }) => gates && Object.keys(gates).filter((gate) => gates[gate])),
    apis: everywhere(
      ({ apis }) =>
        apis && Object.entries(apis).flatMap(([groupVersion, names]) => names.map((name) => `${groupVersion}/${name}`)),
    ),
    findingCount: findings.length,
    findings: findings.slice(0, MAX_FINDINGS),
    conditions: Object.entries(CONDITIONS).map(([type, topics]) => condition(type, topics)),
  };
}

function departureOf(finding: Finding): PublishedFinding {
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

function departuresFromSpec(
  spec: NonNullable<ControlPlane["spec"]>,
  ready: readonly PublishedReplicaStatus[],
): { departures: PublishedFinding[]; unknown: string[] } {
  const rules: [subject: string, holds: (status: PublishedReplicaStatus) => boolean | undefined][] = [
    ...Object.entries(spec.featureGates ?? {}).map(([gate, on]): (typeof rules)[number] => [
      `${gate}=${on}`,
      ({ featureGates }) => featureGates && (featureGates[gate] ?? false) === on,
    ]),
    ...(spec.certificateNames ?? []).map((name): (typeof rules)[number] => [
      `certificate name ${name}`,
      ({ certificate }) => certificate && hasName(certificate.names, storedIp(name) ?? name),
    ]),
  ];
  const prefix = spec.version?.replace(/^v/, "").split(".");
  if (prefix)
    rules.push([
      `version ${spec.version}`,
      ({ version }) =>
        version ? prefix.every((part, index) => version.slice(1).split(/[.+-]/)[index] === part) : undefined,
    ]);

  const namesWhere = (holds: (typeof rules)[number][1], result: boolean | undefined): string[] =>
    ready.filter((each) => holds(each) === result).map(({ name }) => name);
  return {
    departures: rules.flatMap(([subject, holds]) => {
      const replicas = namesWhere(holds, false);
      return replicas.length > 0
        ? [
            {
              topic: "spec",
              subject,
              replicas,
              message: `${subject} does not hold on ${replicas.join(", ")}`,
              remedy: "Change those replicas, or the spec.",
            },
          ]
        : [];
    }),
    unknown: rules.flatMap(([subject, holds]) =>
      namesWhere(holds, undefined).map((name) => `${subject} cannot be read on ${name}`),
    ),
  };
}

/** The API keeps whole seconds. */
function timestamp(ms: number): string {
  return new Date(ms).toISOString().replace(/\.\d+Z$/, "Z");
}
