// Reads from discovery what one replica serves, and in which version it stores each resource.
import { createHash } from "node:crypto";
import { groupBy, mapConcurrently } from "../../base/collections.js";
import { type DirectClient, MAX_CONNECTIONS } from "./direct-client.js";
import type { Reading } from "../../api/reading.js";

/** From 1.35 a replica merges its peers' lists into its own, unless it is asked not to. */
const ACCEPT_AGGREGATED = [
  "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList;profile=nopeer",
  "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
].join();
const PERMISSION = "read discovery (the system:discovery role)";
const USUAL_VERSIONS = ["v1", "v2", "v3"].flatMap((major) =>
  ["", "beta1", "beta2", "beta3", "alpha1", "alpha2", "alpha3"].map((stage) => major + stage),
);

export interface ServedApis {
  /** The tag joins the ETags of /api and /apis, so it changes whenever `resources` does. */
  readonly etag: string;
  /** The keys are group versions, with each group's preferred version first. */
  readonly resources: ReadonlyMap<string, readonly string[]>;
}

interface AggregatedDiscovery {
  items?: {
    metadata?: { name?: string };
    versions?: { version: string; freshness?: string; resources?: { resource: string }[] }[];
  }[];
}

interface ResourceList {
  resources?: { name: string; kind: string; storageVersionHash?: string }[];
}

export async function readServed(client: DirectClient): Promise<Reading<ServedApis>> {
  const read = (path: string): Promise<Reading<AggregatedDiscovery & { etag?: string }>> =>
    client.read(path, PERMISSION, ({ body, etag }) => ({ ...(JSON.parse(body) as AggregatedDiscovery), etag }), {
      accept: ACCEPT_AGGREGATED,
    });
  const [core, groups] = await Promise.all([read("/api"), read("/apis")]);
  if (!core.value || !groups.value) return { unknown: core.unknown ?? groups.unknown ?? "" };
  const entries = [...(core.value.items ?? []), ...(groups.value.items ?? [])].flatMap(({ metadata, versions = [] }) =>
    // A `freshness` of Stale means that this replica cannot reach the aggregated server behind it.
    versions
      .filter(({ freshness }) => freshness !== "Stale")
      .map(
        ({ version, resources = [] }) =>
          [
            [metadata?.name, version].filter(Boolean).join("/"),
            resources.map(({ resource }) => resource).sort(),
          ] as const,
      ),
  );
  return { value: { etag: `${core.value.etag}${groups.value.etag}`, resources: new Map(entries) } };
}

function groupOf(groupVersion: string): string {
  return groupVersion.includes("/") ? (groupVersion.split("/")[0] ?? "") : "";
}

/** Names a resource as kubectl does, as in `deployments.apps`. */
export function qualified(resource: string, groupVersion: string): string {
  return [resource, groupOf(groupVersion)].filter(Boolean).join(".");
}

export function pathOf(groupVersion: string): string {
  return `/${groupOf(groupVersion) ? "apis" : "api"}/${groupVersion.split("/").map(encodeURIComponent).join("/")}`;
}

/** The keys are qualified resources. Only unaggregated discovery has `storageVersionHash`, at one request for each group. */
export async function readStorageVersions(
  client: DirectClient,
  { resources }: Pick<ServedApis, "resources">,
): Promise<Reading<Record<string, string>>> {
  const served = [...resources].flatMap(([groupVersion, names]) =>
    names.map((name) => ({ groupVersion, name: qualified(name, groupVersion) })),
  );
  const needed = new Set(groupBy(served, ({ name }) => name).map(([first]) => first.groupVersion));
  const lists = await mapConcurrently([...needed], MAX_CONNECTIONS, async (groupVersion) => ({
    groupVersion,
    list: await client.readJson<ResourceList>(pathOf(groupVersion), PERMISSION),
  }));
  // A group may have been deleted meanwhile, and an aggregated one may be down. Neither stores anything here.
  const failure = lists.find(({ list }) => list.unknown && list.status !== 404 && list.status !== 503)?.list.unknown;
  if (failure) return { unknown: failure };
  const pairs = lists.flatMap(({ groupVersion, list }) =>
    (list.value?.resources ?? []).flatMap(({ name, kind, storageVersionHash: hash }) =>
      hash && !name.includes("/")
        ? [[qualified(name, groupVersion), versionFromHash(hash, groupVersion, kind)] as const]
        : [],
    ),
  );
  return { value: Object.fromEntries(pairs) };
}

/** `storageVersionHash` is a hash of group/version/kind, so a few guesses find the version. The result must depend on the hash alone, or replicas would seem to differ. */
function versionFromHash(hash: string, groupVersion: string, kind: string): string {
  const hashOf = (version: string): string =>
    createHash("sha256")
      .update(`${groupOf(groupVersion)}/${version}/${kind}`)
      .digest()
      .subarray(0, 8)
      .toString("base64");
  return USUAL_VERSIONS.find((version) => hashOf(version) === hash) ?? hash;
}
