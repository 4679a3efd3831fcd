// Turns what the collector found into the report, without the findings that are ignored.
import type { Collected } from "./collector.js";
import { CONVERSION_OF_LISTS } from "./observe/metrics-text.js";
import type { ObservedReplica } from "./observe/observe.js";
import { isIgnored } from "./ignore.js";
import type { ProbedReplica } from "./observe/replica-list.js";
import type { ReplicaSummary, Report, TopicSummary } from "./report.js";

export function summarise(
  { members, observations, results }: Omit<Collected, "etcds">,
  ignore: readonly string[],
): Report {
  const kept = results.map((result) => ({
    ...result,
    findings: result.findings.filter((finding) => !isIgnored(finding, ignore)),
  }));
  const findings = kept.flatMap((result) => result.findings);
  const topics = kept.map(({ topic, findings: own, unknown: unread }): TopicSummary => {
    const unknown = observations.length > 0 || topic === "reachability" ? unread : ["no replica is ready"];
    return { topic, state: own.length > 0 ? "differs" : unknown.length > 0 ? "unknown" : "agrees", unknown };
  });
  const replicas = members.map((member) =>
    summariseReplica(
      member,
      observations.find(({ address }) => address === member.address),
    ),
  );
  return { ok: findings.length === 0, replicas, findings, topics };
}

function summariseReplica(
  { name, address, state, certificate }: ProbedReplica,
  observed: ObservedReplica | undefined,
): ReplicaSummary {
  const [version, metrics] = [observed?.version.value, observed?.metrics.value];
  const count = (amount: number | undefined, what: string): string | undefined =>
    amount === undefined ? undefined : `${amount} ${what}`;
  const files = Object.entries(metrics?.configurations ?? {}).filter(([, hash]) => hash !== "none");
  const flags = observed?.flags.value;
  const unavailable = metrics && Object.values(metrics.apiServices).filter((each) => each === "unavailable");
  const facts = {
    reachability: state,
    cluster: observed?.clusterId.value?.slice(0, 8),
    version: version && version.binary + (version.emulated === `1.${version.minor}` ? "" : ` as ${version.emulated}`),
    "feature-gates": count(metrics && Object.values(metrics.gates).filter((value) => value === "on").length, "on"),
    apis: count(observed?.served.value && [...observed.served.value.resources.values()].flat().length, "served"),
    flags: count(flags && Object.keys(flags.all ?? flags.given ?? {}).length, flags?.all ? "known" : "given"),
    "aggregated-apis": count(unavailable?.length || undefined, "unavailable"),
    webhooks: count(
      metrics && [...metrics.webhooks.keys()].filter((each) => each !== CONVERSION_OF_LISTS).length,
      "called",
    ),
    "client-cas": count(observed?.clientCas.value?.length, "accepted"),
    "storage-versions": count(observed?.storage.value && Object.keys(observed.storage.value).length, "stored"),
    certificates: certificate && `until ${certificate.notAfter.slice(0, 10)}`,
    "service-account-keys": observed?.keyIds.value?.map((id) => id.slice(0, 8)).join(),
    configuration: files.map(([kind, hash]) => `${kind} ${hash.slice(0, 6)}`).join(", ") || undefined,
    "service-range": observed?.range.value,
  };
  return { name, address, state, facts };
}
