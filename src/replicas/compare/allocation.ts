// Checks the ClusterIPs and node ports, which every replica allocates from one pool. It does no I/O.
import type { ServiceObject } from "../../api/objects.js";
import { groupBy } from "../../base/collections.js";
import { canonicalSubnet, inAnySubnet, storedIp } from "../../base/subnet.js";
import { MINUTE } from "../../base/time/clock.js";
import type { ObservedReplica } from "../observe/observe.js";
import type { Allocations } from "../observe/shared-objects.js";
import type { Finding, TopicResult } from "../report.js";

/** A Service and its IPAddress are two writes, and the apiserver's own repair waits as long. */
const SETTLED_MS = MINUTE;

/** A ServiceAllocation is what one Service has been allocated. */
interface ServiceAllocation {
  readonly key: string;
  readonly created: string | undefined;
  readonly ips: readonly string[];
  readonly nodePorts: readonly (number | undefined)[];
}

export function checkAllocation(
  allocations: Allocations,
  replicas: readonly ObservedReplica[],
  now: number,
): TopicResult {
  const { services, ipAddresses, serviceCidrs } = allocations;
  const all = (services.value ?? []).map(allocationOf);
  return {
    topic: "allocation",
    findings: [
      ...findDuplicates(all),
      ...findUnrecordedIps(all, allocations, now),
      ...(services.value ? findLeakedIps(all, allocations, now) : []),
      ...findLeakedNodePorts(replicas),
    ],
    unknown: [services, ipAddresses, serviceCidrs].flatMap(({ unknown }) => unknown ?? []),
  };
}

function allocationOf({ metadata, spec = {} }: ServiceObject): ServiceAllocation {
  const nodePorts = [...(spec.ports ?? []).map(({ nodePort }) => nodePort), spec.healthCheckNodePort];
  return {
    key: `${metadata.namespace}/${metadata.name}`,
    created: metadata.creationTimestamp,
    ips: (spec.clusterIPs ?? []).flatMap((ip) => storedIp(ip) ?? []),
    nodePorts: [...new Set(nodePorts.filter(Boolean))],
  };
}

function findDuplicates(services: readonly ServiceAllocation[]): Finding[] {
  const uses = services.flatMap(({ key, ips, nodePorts }) =>
    [...ips.map((ip) => `ClusterIP ${ip}`), ...nodePorts.map((port) => `node port ${port}`)].map((subject) => ({
      key,
      subject,
    })),
  );
  return groupBy(uses, ({ subject }) => subject)
    .filter((same) => same.length > 1)
    .map((same) =>
      finding(
        same[0].subject,
        Object.fromEntries(same.map(({ key }) => [key, "has it"])),
        "Only one of these Services gets the traffic for that address or port.",
        "Delete the newer Service and create it again.",
      ),
    );
}

/** Finds the ClusterIPs that no ServiceCIDR holds, or that no IPAddress reserves. */
function findUnrecordedIps(
  services: readonly ServiceAllocation[],
  { ipAddresses, serviceCidrs }: Allocations,
  now: number,
): Finding[] {
  const subnets = serviceCidrs.value?.flatMap(
    ({ spec }) => spec?.cidrs?.flatMap((cidr) => canonicalSubnet(cidr) ?? []) ?? [],
  );
  const recorded = ipAddresses.value && new Set(ipAddresses.value.map(({ metadata }) => storedIp(metadata.name ?? "")));
  return services.flatMap(({ key, ips, created }) =>
    ips.flatMap((ip) => {
      if (subnets && !inAnySubnet(ip, subnets))
        return finding(
          `ClusterIP ${ip}`,
          { [key]: "is outside every ServiceCIDR" },
          "The network may not route that ClusterIP, and apiservers log errors about it.",
          "Add a ServiceCIDR that holds the ClusterIP, or create the Service again.",
        );
      if (isSettled(created, now) && recorded?.has(ip) === false)
        return finding(
          `ClusterIP ${ip}`,
          { [key]: "has no IPAddress" },
          "The address can be given to a second Service.",
          "Look for ipallocator-repair errors in the apiservers' logs.",
        );
      return [];
    }),
  );
}

function findLeakedIps(services: readonly ServiceAllocation[], { ipAddresses }: Allocations, now: number): Finding[] {
  const used = new Set(services.flatMap(({ ips }) => ips));
  return (ipAddresses.value ?? []).flatMap(({ metadata, spec }) =>
    spec?.parentRef?.resource === "services" &&
    isSettled(metadata.creationTimestamp, now) &&
    !used.has(storedIp(metadata.name ?? "") ?? "")
      ? finding(
          `IPAddress ${metadata.name}`,
          { [`${spec.parentRef.namespace}/${spec.parentRef.name}`]: "does not use it" },
          "The address has leaked, and no Service can have it.",
          "Delete the IPAddress.",
        )
      : [],
  );
}

/** The bitmap of node ports is not in the API, so a leak shows only once a replica's own repair loop has counted it. */
function findLeakedNodePorts(replicas: readonly ObservedReplica[]): Finding[] {
  const names = replicas.filter(({ metrics }) => metrics.value?.leakedNodePorts).map(({ name }) => name);
  if (names.length === 0) return [];
  const leaks = finding(
    "node port leaks",
    Object.fromEntries(names.map((name) => [name, "has repaired leaked node ports since it started"])),
    "Something has interrupted the creation or deletion of Services, perhaps long ago.",
    "Look for etcd errors in that kube-apiserver's log. This finding lasts until it restarts.",
  );
  return [{ ...leaks, replicas: names }];
}

/** An object with no valid creationTimestamp counts as old. */
function isSettled(created: string | undefined, now: number): boolean {
  return !(now - Date.parse(created ?? "") < SETTLED_MS);
}

function finding(subject: string, values: Finding["values"], consequence: string, remedy: string): Finding {
  return { topic: "allocation", subject, values, replicas: [], consequence, remedy };
}
