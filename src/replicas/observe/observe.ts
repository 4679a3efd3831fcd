// Reads everything that is compared from one ready replica.
import type { ObjectMeta, PodObject } from "../../api/objects.js";
import { readServed, readStorageVersions, type ServedApis } from "./discovery.js";
import { readFlags, type ReplicaFlags } from "./flags.js";
import type { ProbedReplica } from "./replica-list.js";
import { type ComponentMetrics, readComponentMetrics } from "./metrics-text.js";
import { mapReading, type Reading } from "../../api/reading.js";

interface ApiserverVersion {
  readonly binary: string;
  /** The emulated version is that of --emulated-version, as major.minor. */
  readonly emulated: string;
  readonly minor: number;
}

export interface ObservedApis {
  readonly served: Reading<ServedApis>;
  readonly storage: Reading<Readonly<Record<string, string>>>;
}

export interface ObservedReplica extends ProbedReplica, ObservedApis {
  readonly version: Reading<ApiserverVersion>;
  readonly metrics: Reading<ComponentMetrics>;
  readonly flags: Reading<ReplicaFlags>;
  readonly clientCas: Reading<readonly string[]>;
  readonly keyIds: Reading<readonly string[]>;
  readonly clusterId: Reading<string>;
  /** No replica says its Service range, so compare/service-range.ts works it out. */
  readonly range: Reading<string>;
  /** The time is by the replica's own clock, in milliseconds since 1970. */
  readonly now: number;
}

/** `reuse` may supply the storage versions, which are costly with many CRDs. */
export async function observe(
  member: ProbedReplica,
  pods: Promise<Reading<readonly PodObject[]>>,
  reuse: (served: ServedApis, startedAt: number | undefined) => ObservedApis["storage"] | undefined,
): Promise<ObservedReplica> {
  const { client, rejectsCredentials } = member;
  const readingMetrics = readMetrics(member);
  const [version, metrics, flags, clientCas, keys, system, apis] = await Promise.all([
    client.read("/version", "get /version", ({ body, at }) => ({ ...readVersion(body), at }), {
      anonymously: rejectsCredentials,
    }),
    readingMetrics,
    readFlags(client, pods),
    client.clientCas(),
    client.readJson<{ keys?: { kid?: string }[] }>(
      "/openid/v1/jwks",
      "get /openid/v1/jwks (the system:service-account-issuer-discovery role)",
    ),
    client.readJson<{ metadata: ObjectMeta }>("/api/v1/namespaces/kube-system", "get namespaces/kube-system"),
    observeApis(member, async (served) => reuse(served, (await readingMetrics).value?.startedAt)),
  ]);
  return {
    ...member,
    ...apis,
    version,
    metrics,
    flags,
    clientCas,
    keyIds: mapReading(keys, (set) => set.keys?.map(({ kid = "" }) => kid).sort() ?? []),
    clusterId: mapReading(system, ({ metadata }) => metadata.uid ?? ""),
    range: { unknown: "it has not been worked out" },
    now: version.value?.at || Date.now(),
  };
}

export function readMetrics({ client }: ProbedReplica): Promise<Reading<ComponentMetrics>> {
  return client.read("/metrics", "get /metrics (the system:monitoring role)", ({ body }) => readComponentMetrics(body));
}

export async function observeApis(
  { client }: ProbedReplica,
  reuse?: (served: ServedApis) => Promise<ObservedApis["storage"] | undefined>,
): Promise<ObservedApis> {
  const served = await readServed(client);
  return {
    served,
    storage:
      served.unknown === undefined
        ? ((await reuse?.(served.value)) ?? (await readStorageVersions(client, served.value)))
        : served,
  };
}

function readVersion(body: string): ApiserverVersion {
  const {
    gitVersion = "",
    major = "",
    minor = "",
    emulationMajor,
    emulationMinor,
  } = JSON.parse(body) as Record<string, string | undefined>;
  // Some distributions write the minor version as "34+".
  return {
    binary: gitVersion,
    emulated: `${emulationMajor || major}.${parseInt(emulationMinor || minor)}`,
    minor: parseInt(minor),
  };
}
