// Everything that is asked of one ready replica.
import type { ObjectMeta } from "../../api/objects.js";
import { mapReading, type Reading } from "../report.js";
import { readServed, readStorageVersions, type Served } from "./discovery.js";
import type { Member } from "./members.js";
import { type Exposed, readExposed } from "./metrics-text.js";

export interface Version {
  readonly binary: string;
  /** As major.minor. */
  readonly emulated: string;
  readonly minor: number;
}

export interface Apis {
  readonly served: Reading<Served>;
  readonly storage: Reading<Readonly<Record<string, string>>>;
}

export interface Observation extends Member, Apis {
  readonly version: Reading<Version>;
  readonly exposed: Reading<Exposed>;
  readonly keyIds: Reading<readonly string[]>;
  readonly clusterId: Reading<string>;
  /** Its own clock, in milliseconds since 1970. */
  readonly now: number;
}

/** `reuse` may supply the storage versions, which are costly with many CRDs. */
export async function observe(
  member: Member,
  reuse: (served: Served, startedAt: number | undefined) => Apis["storage"] | undefined,
): Promise<Observation> {
  const { line, rejectsCredentials } = member;
  const exposing = line.read("/metrics", "get /metrics (the system:monitoring role)", ({ body }) => readExposed(body));
  const [version, exposed, keys, system, apis] = await Promise.all([
    line.read("/version", "get /version", ({ body, at }) => ({ ...readVersion(body), at }), {
      anonymously: rejectsCredentials,
    }),
    exposing,
    line.readJson<{ keys?: { kid?: string }[] }>(
      "/openid/v1/jwks",
      "get /openid/v1/jwks (the system:service-account-issuer-discovery role)",
    ),
    line.readJson<{ metadata: ObjectMeta }>("/api/v1/namespaces/kube-system", "get namespaces/kube-system"),
    observeApis(member, async (served) => reuse(served, (await exposing).value?.startedAt)),
  ]);
  return {
    ...member,
    ...apis,
    version,
    exposed,
    keyIds: mapReading(keys, (set) => set.keys?.map(({ kid = "" }) => kid).sort() ?? []),
    clusterId: mapReading(system, ({ metadata }) => metadata.uid ?? ""),
    now: version.value?.at || Date.now(),
  };
}

export async function observeApis(
  { line }: Member,
  reuse?: (served: Served) => Promise<Apis["storage"] | undefined>,
): Promise<Apis> {
  const served = await readServed(line);
  return {
    served,
    storage:
      served.unknown === undefined
        ? ((await reuse?.(served.value)) ?? (await readStorageVersions(line, served.value)))
        : served,
  };
}

function readVersion(body: string): Version {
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
