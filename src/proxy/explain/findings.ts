// The usual reasons why a Service does not route as its owner expects. Each check is a function of the same facts.
import { labelOf, type NodeObject, ZONE_LABEL } from "../../api/objects.js";
import { listSome } from "../../base/text.js";
import { isReady, type Viewpoint } from "../choice.js";
import type { Front } from "../fronts.js";
import { PROXY_NAME_LABEL, type Service } from "../service.js";
import { type Backend, SERVICE_NAME_LABEL } from "../slice.js";
import { KEYS_ANNOTATION, labelKeys } from "../topology.js";
import type { InstalledProxy } from "./installed-proxy.js";
import type { Snapshot } from "./snapshot.js";
import type { Finding } from "./types.js";

const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";
/** The older annotation wins if both are there. */
const AUTO_ANNOTATIONS = ["service.kubernetes.io/topology-aware-hints", "service.kubernetes.io/topology-mode"];
const CONTROL_PLANE_LABELS = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
/** The most that Auto lets an endpoint take, against an even share. */
const AUTO_OVERLOAD = 1.2;
const MAX_NAMED = 3;

export interface Case {
  readonly snapshot: Snapshot;
  /** As it was written, whichever proxy reads it. */
  readonly service: Service;
  readonly fronts: readonly Front[];
  readonly view: Viewpoint;
  readonly proxy: InstalledProxy;
  /** What the proxy leaves out. */
  readonly skipped: readonly string[];
}

type Check = (facts: Case) => Iterable<Finding>;

const finding = (id: string, message: string, remedy: string): Finding => ({ id, message, remedy });

export function findingsOf(facts: Case): Finding[] {
  const routing = facts.fronts.length > 0 ? [endpoints, unknownNodes, topologyKeys, hints, localPolicy] : [];
  const checks: Check[] = [notProxied, selector, ...routing, removedField, leftOut];
  const all = [...checks.flatMap((check) => [...check(facts)]), ...facts.proxy.findings];
  return [...new Map(all.map((each) => [each.message, each])).values()];
}

function* notProxied({ snapshot: { service } }: Case): Iterable<Finding> {
  const owner = service.metadata.labels?.[PROXY_NAME_LABEL];
  if (service.spec?.type === "ExternalName")
    yield finding(
      "external-name",
      `It is only a DNS alias for ${service.spec.externalName}, so no proxy routes it.`,
      "Explain the Service behind that name, if there is one.",
    );
  else if ([service.spec?.clusterIP, service.spec?.clusterIPs?.[0]].includes("None"))
    yield finding(
      "headless",
      "It is headless: clients get its pods' addresses from DNS, so no policy, hint or topology key applies.",
      "To have it routed, create it again without clusterIP: None.",
    );
  else if (owner !== undefined)
    yield finding(
      "another-proxy",
      `Its label ${PROXY_NAME_LABEL} hands it to another proxy, "${owner}".`,
      "Remove the label if no such proxy runs.",
    );
}

function* selector({ snapshot: { service, pods } }: Case): Iterable<Finding> {
  const wanted = Object.entries(service.spec?.selector ?? {})
    .map((pair) => pair.join("="))
    .join();
  if (!wanted || !pods) return;
  if (pods.length === 0)
    yield finding(
      "selector-matches-nothing",
      `No pod in ${service.metadata.namespace} has the labels ${wanted}.`,
      `Compare the selector with kubectl get pods -n ${service.metadata.namespace} --show-labels.`,
    );
  const offered = pods
    .flatMap(({ spec }) => [...(spec?.containers ?? []), ...(spec?.initContainers ?? [])])
    .flatMap(({ ports = [] }) => ports.flatMap(({ name, protocol = "TCP" }) => (name ? [`${name}/${protocol}`] : [])));
  for (const { targetPort, protocol = "TCP" } of pods.length > 0 ? (service.spec?.ports ?? []) : []) {
    if (typeof targetPort !== "string" || offered.includes(`${targetPort}/${protocol}`)) continue;
    yield finding(
      "port-name-matches-nothing",
      `No pod has a port named ${targetPort}/${protocol}; they have ${some(offered) || "no named ports"}.`,
      "Make targetPort a container port's name, or a number.",
    );
  }
}

function* endpoints({ snapshot: { service, slices, pods, isLive }, fronts }: Case): Iterable<Finding> {
  const hasSelector = Object.keys(service.spec?.selector ?? {}).length > 0;
  const listing = slices.filter((slice) => slice.endpoints?.length);
  if (slices.length === 0 && !isLive)
    return yield finding(
      "no-slices",
      "The files hold no EndpointSlice for it, so its endpoints are not known.",
      "Add the output of kubectl get endpointslices,nodes -o yaml.",
    );
  if (listing.length === 0 && !hasSelector)
    return yield finding(
      "no-endpoints",
      "It has no selector, and no EndpointSlice lists an endpoint for it.",
      `Give it a selector, or a slice with the label ${SERVICE_NAME_LABEL}=${service.metadata.name}.`,
    );
  if (listing.length === 0 && pods?.length !== 0)
    return yield finding(
      "no-endpoints",
      "No EndpointSlice lists an endpoint for it.",
      "Check that its selector matches running pods, and that kube-controller-manager runs.",
    );

  const offered = listing
    .flatMap(({ ports }) => ports ?? [])
    .map(({ name = "", protocol = "TCP" }) => `"${name}"/${protocol}`);
  for (const { servicePort, backends } of listing.length > 0 ? fronts : []) {
    const wanted = `"${servicePort.name}"/${servicePort.protocol.toUpperCase()}`;
    if (!offered.includes(wanted) && !(hasSelector && pods))
      yield finding(
        "port-name-matches-nothing",
        `No EndpointSlice has a port named ${wanted}; they have ${some(offered) || "none"}.`,
        hasSelector
          ? "Make targetPort a container port's name, or a number."
          : "Give the slice's port the name and protocol of the Service's.",
      );
    if (backends.length > 0 && !backends.some(isReady))
      yield finding(
        "none-ready",
        "None of its endpoints is ready.",
        "Look at the pods' readiness probes with kubectl describe pod.",
      );
  }
}

function* unknownNodes({ snapshot, service, fronts }: Case): Iterable<Finding> {
  const backends = fronts.flatMap((front) => front.backends);
  const matters = labelKeys(service.topology).length > 0 || backends.some(({ forZones }) => forZones);
  if (snapshot.nodes.length === 0 && backends.length > 0 && matters)
    yield finding(
      "no-nodes",
      "The Nodes' labels are not known, and the routing depends on them, so what is shown may be wrong.",
      snapshot.isLive ? "Use credentials that may list Nodes." : "Add the output of kubectl get nodes -o yaml.",
    );
}

function* topologyKeys({
  service: { topology, topologyFault },
  proxy,
  view,
  fronts,
  snapshot,
}: Case): Iterable<Finding> {
  if (topologyFault)
    yield finding(
      "invalid-annotation",
      `${topologyFault}, so it is routed as if it had no topology annotations.`,
      "Correct the annotation.",
    );
  if (!topology) return;
  if (proxy.kind === "kube-proxy")
    return yield finding(
      "annotation-has-no-effect",
      `${view.node.name} runs stock kube-proxy, on which ${KEYS_ANNOTATION} has no effect.`,
      "Run kubemoor proxy, or use trafficDistribution or internalTrafficPolicy: Local.",
    );
  if (proxy.isAssumed && snapshot.isLive)
    yield finding(
      "proxy-assumed",
      `Nothing shows that ${view.node.name} runs kubemoor proxy, and under any other ${KEYS_ANNOTATION} has no effect.`,
      "Run kubemoor status on the node, and give --proxy.",
    );
  const hosts = fronts.flatMap(({ backends }) => backends.flatMap(({ node }) => node ?? []));
  for (const key of snapshot.nodes.length > 0 ? labelKeys(topology) : []) {
    const bare = [view.node.name, ...hosts].filter((name) => labelOf(view.labelsOf?.(name), key) === undefined);
    if (bare.length > 0)
      yield finding(
        "node-without-label",
        `The label ${key} is missing on ${some(bare)}, where that key matches nothing.`,
        `Check the key's spelling, or run kubectl label node ${bare[0]} ${key}=VALUE.`,
      );
  }
  if (fronts.some(({ kind, route }) => kind === "ClusterIP" && route.choice.rule === "local"))
    yield finding(
      "keys-overridden",
      "internalTrafficPolicy is Local, which overrides the topology keys at the ClusterIP.",
      "Set it to Cluster, so that the keys decide.",
    );
}

function* hints({ snapshot, service, fronts, view: { node }, proxy }: Case): Iterable<Finding> {
  const { metadata, spec } = snapshot.service;
  const isAuto = /^[aA]uto$/.test(
    AUTO_ANNOTATIONS.map((name) => metadata.annotations?.[name]).find((value) => value !== undefined) ?? "",
  );
  const asker = isAuto
    ? "topology-mode Auto"
    : spec?.trafficDistribution && `trafficDistribution ${spec.trafficDistribution}`;
  if (service.topology && proxy.kind === "kubemoor") {
    if (asker)
      yield finding("hints-overridden", `The topology keys replace the hints of ${asker}.`, "Keep one of the two.");
    return;
  }
  if (isAuto && spec?.trafficDistribution)
    yield finding(
      "auto-overrides-distribution",
      "The topology-mode annotation overrides trafficDistribution.",
      "Remove the annotation.",
    );

  const zone = labelOf(node.labels, ZONE_LABEL);
  for (const { backends, route } of fronts.filter(({ kind }) => kind === "ClusterIP")) {
    const ready = backends.filter(isReady);
    if (ready.length === 0 || route.choice.rule !== "anywhere") continue;
    for (const level of ["forNodes", "forZones"] as const) {
      const bare = ready.filter((backend) => !backend[level]);
      if (bare.length > 0 && bare.length < ready.length)
        yield finding(
          "endpoint-without-hint",
          `${some(bare.map((each) => `${each.host} on ${each.node ?? "no node"}`))} has no ${level} hint, which turns those hints off for every endpoint.`,
          `The controller hints only endpoints that have a node with the label ${ZONE_LABEL}; label that node.`,
        );
    }
    const hasHints = ready.some(({ forZones }) => forZones);
    if (snapshot.nodes.length === 0) continue;
    if ((asker || hasHints) && !zone)
      yield finding(
        "node-without-zone",
        `${node.name} has no zone label, so it ignores zone hints.`,
        `Run kubectl label node ${node.name} ${ZONE_LABEL}=ZONE.`,
      );
    else if (ready.every(({ forZones }) => forZones))
      yield finding(
        "no-hint-for-zone",
        `No endpoint is hinted for zone ${zone}, so ${node.name} uses them all.`,
        "Run a pod in that zone, as topologySpreadConstraints would.",
      );
    if (hasHints || !asker) continue;
    const cause = isAuto && spec?.selector ? whyAutoIsOff(ready, snapshot.nodes) : undefined;
    if (cause) yield cause;
    else if (!ready.some(({ forNodes }) => forNodes))
      yield finding(
        "no-hints",
        `${asker} has given no endpoint a hint.`,
        `Hints need a selector, a running kube-controller-manager, and ${ZONE_LABEL} on the pods' nodes.`,
      );
  }
}

/** The EndpointSlice controller's own conditions, in its order. */
function whyAutoIsOff(ready: readonly Backend[], nodes: readonly NodeObject[]): Finding | undefined {
  const counted = nodes.filter(
    ({ metadata, status }) =>
      CONTROL_PLANE_LABELS.every((label) => metadata.labels?.[label] === undefined) &&
      status?.conditions?.some(({ type, status: holds }) => type === "Ready" && holds === "True"),
  );
  const zoneless = [
    ...counted.flatMap(({ metadata }) => (metadata.labels?.[ZONE_LABEL] ? [] : (metadata.name ?? []))),
    ...ready.flatMap(({ node, zone }) => (zone ? [] : (node ?? []))),
  ];
  const cpuByZone = new Map<string | undefined, number>();
  for (const { metadata, status } of counted) {
    const [zone, cpu] = [metadata.labels?.[ZONE_LABEL], String(status?.allocatable?.cpu)];
    cpuByZone.set(zone, (cpuByZone.get(zone) ?? 0) + parseFloat(cpu) / (cpu.endsWith("m") ? 1000 : 1));
  }
  const [zones, endpointCount] = [cpuByZone.size, ready.length];
  const instead = "trafficDistribution: PreferClose, which has no such condition";
  if (zoneless.length > 0)
    return finding(
      "node-without-zone",
      `Auto gives no hints while any ready worker or endpoint's node has no zone label, as ${some(zoneless)} has not.`,
      `Run kubectl label node ${zoneless[0]} ${ZONE_LABEL}=ZONE.`,
    );
  if (zones < 2)
    return finding(
      "too-few-zones",
      `Auto needs ready workers in two zones, and there are ${zones}.`,
      `Use ${instead}.`,
    );
  const allCpu = [...cpuByZone.values()].reduce((sum, cpu) => sum + cpu);
  const needed = [...cpuByZone.values()].reduce(
    (sum, cpu) => sum + Math.ceil((endpointCount * cpu) / allCpu / AUTO_OVERLOAD),
    0,
  );
  if (endpointCount >= zones && !(needed > endpointCount)) return undefined;
  const why =
    endpointCount < zones
      ? "that is fewer than one for each"
      : "they cannot be shared out within 20% of each zone's CPU";
  return finding(
    "too-few-endpoints-for-auto",
    `Auto gives no hints for ${endpointCount} ready endpoints in ${zones} zones: ${why}.`,
    `Run about ${3 * zones} pods, or use ${instead}.`,
  );
}

function* localPolicy({ fronts, proxy, view }: Case): Iterable<Finding> {
  for (const { kind, route, insideRoute, family } of fronts) {
    if (route.choice.backends.length > 0 || route.choice.otherwise !== "drop") continue;
    if (kind === "ClusterIP")
      yield finding(
        "no-local-endpoint",
        `internalTrafficPolicy is Local and ${view.node.name} has no endpoint, so its pods' connections hang.`,
        `Run a pod on every node, or use ${KEYS_ANNOTATION}: "kubernetes.io/hostname, *" to fall back.`,
      );
    else if (insideRoute && !proxy.detectsPodsIn.includes(family))
      yield finding(
        "pods-not-detected",
        "The proxy cannot tell pods from outside clients, so externalTrafficPolicy Local drops their connections too.",
        "Give it the pods' subnets, with clusterCIDR or --cluster-cidr.",
      );
  }
}

function* removedField({ snapshot: { service } }: Case): Iterable<Finding> {
  const texts = [JSON.stringify(service.spec ?? {}), service.metadata.annotations?.[LAST_APPLIED] ?? ""];
  const keys = /"topologyKeys":\s*\[([^\]]+)\]/.exec(texts.join())?.[1]?.replaceAll('"', "").replaceAll(",", ", ");
  if (keys)
    yield finding(
      "topology-keys-field",
      "Its manifest has spec.topologyKeys, which Kubernetes removed in 1.22 and does not store.",
      `Remove it. Under kubemoor proxy, the annotation ${KEYS_ANNOTATION}: "${keys}" does the same.`,
    );
}

function* leftOut({ skipped, snapshot, service }: Case): Iterable<Finding> {
  for (const reason of skipped.filter((each) => !service.topologyFault || !each.includes(service.topologyFault)))
    yield finding("skipped", `Part of it is skipped: ${reason}.`, "Correct or remove that address.");
  if (snapshot.unreadable.length > 0)
    yield finding(
      "not-readable",
      `These credentials may not read ${snapshot.unreadable.toSorted().join(", ")}, so this may be incomplete.`,
      "Use credentials that may.",
    );
}

const some = (names: readonly string[]): string => listSome(names, MAX_NAMED);
