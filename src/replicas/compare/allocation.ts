// Service addresses and node ports, which every replica allocates from one pool. It does no I/O.
import { groupBy } from "../../base/collections.js";
import { canonicalSubnet, inAnySubnet, storedIp } from "../../base/subnet.js";
import { HOUR, MINUTE, SECOND } from "../../base/time/clock.js";
import type { Observation } from "../observe/observe.js";
import type { Allocations, RangeEvent } from "../observe/shared-objects.js";
import type { Checked, Finding, Reading } from "../report.js";
import { unknownsOf } from "./compare.js";

/** A Service and its IPAddress are two writes, and the apiserver's own repair waits as long. */
const SETTLED_MS = MINUTE;
/** A replica complains of its range this soon after it starts. */
const COMPLAINT_WITHIN_MS = 2 * MINUTE;
/** Replicas that started this close together cannot be told apart by time. */
const SAME_START_MS = 3 * SECOND;
/** The default of --event-ttl. */
const EVENT_LIFE_MS = HOUR;
export const CLUSTERS_RANGE = "the cluster's";

export function checkAllocation(
  { services, ipAddresses, serviceCidrs }: Allocations,
  replicas: readonly Observation[],
  now: number,
): Checked {
  const finding = (subject: string, values: Finding["values"], consequence: string, remedy: string): Finding => ({
    topic: "allocation",
    subject,
    values,
    replicas: [],
    consequence,
    remedy,
  });
  const isSettled = (created: string = ""): boolean => !(now - Date.parse(created) < SETTLED_MS);
  const all = (services.value ?? []).map(({ metadata, spec = {} }) => ({
    key: `${metadata.namespace}/${metadata.name}`,
    isSettled: isSettled(metadata.creationTimestamp),
    ips: (spec.clusterIPs ?? []).flatMap((ip) => storedIp(ip) ?? []),
    ports: [
      ...new Set([...(spec.ports ?? []).map(({ nodePort }) => nodePort), spec.healthCheckNodePort].filter(Boolean)),
    ],
  }));
  const claims = all.flatMap(({ key, ips, ports }) =>
    [...ips.map((ip) => `ClusterIP ${ip}`), ...ports.map((port) => `node port ${port}`)].map((what) => ({ key, what })),
  );
  const findings = groupBy(claims, ({ what }) => what)
    .filter((same) => same.length > 1)
    .map((same) =>
      finding(
        same[0].what,
        Object.fromEntries(same.map(({ key }) => [key, "has it"])),
        "Only one of these Services gets its traffic.",
        "Delete the newer Service and create it again.",
      ),
    );

  const subnets = serviceCidrs.value?.flatMap(
    ({ spec }) => spec?.cidrs?.flatMap((cidr) => canonicalSubnet(cidr) ?? []) ?? [],
  );
  const recorded = ipAddresses.value && new Set(ipAddresses.value.map(({ metadata }) => storedIp(metadata.name ?? "")));
  for (const { key, ip, isSettled: isOld } of all.flatMap((each) =>
    each.ips.map((address) => ({ ...each, ip: address })),
  )) {
    if (subnets && !inAnySubnet(ip, subnets))
      findings.push(
        finding(
          `ClusterIP ${ip}`,
          { [key]: "is outside every ServiceCIDR" },
          "The network may not route it, and apiservers log errors over it.",
          "Add a ServiceCIDR that holds it, or create the Service again.",
        ),
      );
    else if (isOld && recorded?.has(ip) === false)
      findings.push(
        finding(
          `ClusterIP ${ip}`,
          { [key]: "has no IPAddress" },
          "The address can be given to a second Service.",
          "Look for ipallocator-repair errors in the apiservers' logs.",
        ),
      );
  }
  const used = new Set(all.flatMap(({ ips }) => ips));
  for (const { metadata, spec } of services.value ? (ipAddresses.value ?? []) : []) {
    if (
      spec?.parentRef?.resource === "services" &&
      isSettled(metadata.creationTimestamp) &&
      !used.has(storedIp(metadata.name ?? "") ?? "")
    )
      findings.push(
        finding(
          `IPAddress ${metadata.name}`,
          { [`${spec.parentRef.namespace}/${spec.parentRef.name}`]: "does not use it" },
          "The address has leaked, and no Service can have it.",
          "Delete the IPAddress.",
        ),
      );
  }
  // The bitmap of node ports is not in the API, so a leak shows only once a replica's own repair has counted it.
  const leaky = replicas.filter(({ exposed }) => exposed.value?.leakedNodePorts);
  const mended = Object.fromEntries(leaky.map(({ name }) => [name, "has mended some since it started"]));
  const leaks = finding(
    "node port leaks",
    mended,
    "Something interrupts the creation or deletion of Services.",
    "Look for etcd errors in its log. The count ends with a restart.",
  );
  if (leaky.length > 0) findings.push({ ...leaks, replicas: Object.keys(mended) });
  return {
    topic: "allocation",
    findings,
    unknown: [services, ipAddresses, serviceCidrs].flatMap(({ unknown }) => unknown ?? []),
  };
}

/**
 * A replica with another range says so just once, in an Event that does not name it, so it is matched by its time of start.
 * `areAllHere` is false if some replica could not be observed.
 */
export function rangeOf(
  replica: Observation,
  all: readonly Observation[],
  events: Reading<readonly RangeEvent[]>,
  areAllHere: boolean,
): Reading<string> {
  const startOf = ({ exposed }: Observation): number => exposed.value?.startedAt ?? NaN;
  if (!events.value || Number.isNaN(startOf(replica)))
    return { unknown: events.unknown ?? replica.exposed.unknown ?? "it does not say when it started" };
  for (const { message = "", lastTimestamp = "" } of events.value) {
    const at = Date.parse(lastTimestamp) + SECOND;
    const [, clusters, range] = /\[([^\]]*)\].*\[([^\]]*)\]$/.exec(message) ?? [];
    const earlier = all.filter((each) => startOf(each) <= at && at - startOf(each) < COMPLAINT_WITHIN_MS);
    const suspects = earlier.filter((each) => Math.max(...earlier.map(startOf)) - startOf(each) < SAME_START_MS);
    // In a new cluster, those that lose the race to create the ServiceCIDR complain of an empty one.
    if (!clusters || !suspects.includes(replica)) continue;
    // One that is away, or has restarted since, may have been the author.
    if (!areAllHere || !all.every((each) => startOf(each) <= at))
      return { unknown: `it, or a replica that has since stopped, had the range ${range}` };
    return { value: `${suspects.length > 1 ? "perhaps " : ""}${range}` };
  }
  return replica.now - startOf(replica) < EVENT_LIFE_MS
    ? { value: CLUSTERS_RANGE }
    : { unknown: "it would have said so only in an Event, which has expired; the controller keeps these" };
}

export function checkRanges(ranges: readonly (Reading<string> & { readonly name: string })[]): Checked {
  const wrong = ranges.filter(({ value }) => value !== undefined && value !== CLUSTERS_RANGE).map(({ name }) => name);
  const finding: Finding = {
    topic: "service-range",
    subject: "--service-cluster-ip-range",
    values: Object.fromEntries(ranges.flatMap(({ name, value }) => (value ? [[name, value]] : []))),
    replicas: wrong,
    consequence:
      "If the default ServiceCIDR or the kubernetes Service is ever deleted, this replica makes it again at the wrong address.",
    remedy: "Give it the range of ServiceCIDR kubernetes.",
  };
  return { topic: "service-range", findings: wrong.length > 0 ? [finding] : [], unknown: unknownsOf(ranges) };
}
