import type { Collected } from "./collector.js";
import type { Member } from "./observe/members.js";
import { isIgnored, type ReplicaSummary, type Report, type TopicSummary } from "./report.js";

export function summarise({ members, observations, checks }: Collected, ignore: readonly string[]): Report {
  const kept = checks.map((check) => ({
    ...check,
    findings: check.findings.filter((finding) => !isIgnored(finding, ignore)),
  }));
  const findings = kept.flatMap((check) => check.findings);
  const topics = kept.map(({ topic, findings: own, unknown: unread }): TopicSummary => {
    const unknown = observations.length > 0 || topic === "reachability" ? unread : ["no replica is ready"];
    return { topic, state: own.length > 0 ? "differs" : unknown.length > 0 ? "unknown" : "agrees", unknown };
  });
  const replicas = members.map((member) =>
    summariseOne(
      member,
      observations.find(({ address }) => address === member.address),
    ),
  );
  return { ok: findings.length === 0, replicas, findings, topics };
}

function summariseOne(
  { name, address, state, certificate }: Member,
  seen: Collected["observations"][number] | undefined,
): ReplicaSummary {
  const [version, exposed] = [seen?.version.value, seen?.exposed.value];
  const count = (amount: number | undefined, what: string): string | undefined =>
    amount === undefined ? undefined : `${amount} ${what}`;
  const files = Object.entries(exposed?.configurations ?? {}).filter(([, hash]) => hash !== "none");
  const facts = {
    reachability: state,
    cluster: seen?.clusterId.value?.slice(0, 8),
    version: version && version.binary + (version.emulated === `1.${version.minor}` ? "" : ` as ${version.emulated}`),
    "feature-gates": count(exposed && Object.values(exposed.gates).filter((value) => value === "on").length, "on"),
    apis: count(seen?.served.value && [...seen.served.value.resources.values()].flat().length, "served"),
    "storage-versions": count(seen?.storage.value && Object.keys(seen.storage.value).length, "stored"),
    certificates: certificate && `until ${certificate.notAfter.slice(0, 10)}`,
    "service-account-keys": seen?.keyIds.value?.map((id) => id.slice(0, 8)).join(),
    configuration: files.map(([kind, hash]) => `${kind} ${hash.slice(0, 6)}`).join(", ") || undefined,
    "service-range": seen?.range.value,
  };
  return { name, address, state, facts };
}
