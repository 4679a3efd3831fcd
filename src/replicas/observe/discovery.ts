// What one replica serves, and in which version it stores each resource.
import { createHash } from "node:crypto";
import { groupBy, mapConcurrently } from "../../base/collections.js";
import type { Reading } from "../report.js";
import { CONNECTIONS, type DirectClient } from "./direct-client.js";

/** From 1.35 a replica merges its peers' lists into its own, unless it is asked not to. */
const AGGREGATED = [
  "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList;profile=nopeer",
  "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
].join();
const PERMISSION = "read discovery (the system:discovery role)";
const USUAL_VERSIONS = ["v1", "v2", "v3"].flatMap((major) =>
  ["", "beta1", "beta2", "beta3", "alpha1", "alpha2", "alpha3"].map((stage) => major + stage),
);

export interface Served {
  /** Changes whenever the rest does. */
  readonly tag: string;
  /** The resources of each group version, the preferred version first. */
  readonly resources: ReadonlyMap<string, readonly string[]>;
}

interface Aggregated {
  items?: {
    metadata?: { name?: string };
    versions?: { version: string; freshness?: string; resources?: { resource: string }[] }[];
  }[];
}

interface ResourceList {
  resources?: { name: string; kind: string; storageVersionHash?: string }[];
}

export async function readServed(line: DirectClient): Promise<Reading<Served>> {
  const read = (path: string): Promise<Reading<Aggregated & { etag?: string }>> =>
    line.read(path, PERMISSION, ({ body, etag }) => ({ ...(JSON.parse(body) as Aggregated), etag }), {
      accept: AGGREGATED,
    });
  const [core, groups] = await Promise.all([read("/api"), read("/apis")]);
  if (!core.value || !groups.value) return { unknown: core.unknown ?? groups.unknown ?? "" };
  const entries = [...(core.value.items ?? []), ...(groups.value.items ?? [])].flatMap(({ metadata, versions = [] }) =>
    // Stale means that this replica cannot reach the aggregated server behind it.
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
  return { value: { tag: `${core.value.etag}${groups.value.etag}`, resources: new Map(entries) } };
}

export function groupOf(groupVersion: string): string {
  return groupVersion.includes("/") ? (groupVersion.split("/")[0] ?? "") : "";
}

/** As kubectl writes it: `deployments.apps`. */
export function qualified(resource: string, groupVersion: string): string {
  return [resource, groupOf(groupVersion)].filter(Boolean).join(".");
}

export function pathOf(groupVersion: string): string {
  return `/${groupOf(groupVersion) ? "apis" : "api"}/${groupVersion.split("/").map(encodeURIComponent).join("/")}`;
}

/** By qualified resource. Only the older form of discovery has it, at one request for each group. */
export async function readStorageVersions(
  line: DirectClient,
  { resources }: Pick<Served, "resources">,
): Promise<Reading<Record<string, string>>> {
  const everywhere = [...resources].flatMap(([groupVersion, names]) =>
    names.map((name) => ({ groupVersion, name: qualified(name, groupVersion) })),
  );
  const needed = new Set(groupBy(everywhere, ({ name }) => name).map(([first]) => first.groupVersion));
  const lists = await mapConcurrently([...needed], CONNECTIONS, async (groupVersion) => ({
    groupVersion,
    list: await line.readJson<ResourceList>(pathOf(groupVersion), PERMISSION),
  }));
  // A group may have been deleted meanwhile, and an aggregated one may be down. Neither stores anything here.
  const failure = lists.find(({ list }) => list.unknown && !/answered (404|503)$/.test(list.unknown))?.list.unknown;
  if (failure) return { unknown: failure };
  const pairs = lists.flatMap(({ groupVersion, list }) =>
    (list.value?.resources ?? []).flatMap(({ name, kind, storageVersionHash: hash }) =>
      hash && !name.includes("/")
        ? [[qualified(name, groupVersion), versionBehind(hash, groupVersion, kind)] as const]
        : [],
    ),
  );
  return { value: Object.fromEntries(pairs) };
}

/** The hash is of group/version/kind, so a few guesses undo it. The result must depend on the hash alone, or replicas would seem to differ. */
function versionBehind(hash: string, groupVersion: string, kind: string): string {
  const hashOf = (version: string): string =>
    createHash("sha256")
      .update(`${groupOf(groupVersion)}/${version}/${kind}`)
      .digest()
      .subarray(0, 8)
      .toString("base64");
  return USUAL_VERSIONS.find((version) => hashOf(version) === hash) ?? hash;
}
