// Finds why a Service's topology hints are missing, or are not used.
import { labelOf, type NodeObject, ZONE_LABEL } from "../../../api/objects.js";
import { isReady } from "../../routing/backends.js";
import type { Backend } from "../../watch/slice.js";
import type { ServiceFinding } from "../types.js";
import { finding, type FindingInputs, listNames } from "./inputs.js";

/** The older annotation wins if both are there. */
const AUTO_ANNOTATIONS = ["service.kubernetes.io/topology-aware-hints", "service.kubernetes.io/topology-mode"];
const CONTROL_PLANE_LABELS = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
/** Under topology-mode Auto, an endpoint may take at most this multiple of an even share. */
const AUTO_OVERLOAD = 1.2;

export function* hints({
  snapshot,
  service,
  frontends,
  context: { node },
  proxy,
}: FindingInputs): Iterable<ServiceFinding> {
  const { metadata, spec } = snapshot.service;
  const isAuto = /^[aA]uto$/.test(
    AUTO_ANNOTATIONS.map((name) => metadata.annotations?.[name]).find((value) => value !== undefined) ?? "",
  );
  const hintSource = isAuto
    ? "topology-mode Auto"
    : spec?.trafficDistribution && `trafficDistribution ${spec.trafficDistribution}`;
  if (service.topology && proxy.kind === "kubemoor") {
    if (hintSource)
      yield finding(
        "hints-overridden",
        `The topology keys replace the hints of ${hintSource}.`,
        "Remove either the topology keys or the setting that asks for hints.",
      );
    return;
  }
  if (isAuto && spec?.trafficDistribution)
    yield finding(
      "auto-overrides-distribution",
      "The topology-mode annotation overrides trafficDistribution.",
      "Remove the annotation.",
    );

  const zone = labelOf(node.labels, ZONE_LABEL);
  for (const { backends, route } of frontends.filter(({ kind }) => kind === "ClusterIP")) {
    const ready = backends.filter(isReady);
    if (ready.length === 0 || route.choice.rule !== "anywhere") continue;
    for (const level of ["forNodes", "forZones"] as const) {
      const lacking = ready.filter((backend) => !backend[level]);
      if (lacking.length > 0 && lacking.length < ready.length)
        yield finding(
          "endpoint-without-hint",
          `${listNames(lacking.map((each) => `${each.host} on ${each.node ?? "no node"}`))} has no ${level} hint, which turns those hints off for every endpoint.`,
          `The controller hints only endpoints that have a node with the label ${ZONE_LABEL}; label that node.`,
        );
    }
    const hasHints = ready.some(({ forZones }) => forZones);
    if (snapshot.nodes.length === 0) continue;
    if ((hintSource || hasHints) && !zone)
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
    if (hasHints || !hintSource) continue;
    const cause = isAuto && spec?.selector ? whyAutoIsOff(ready, snapshot.nodes) : undefined;
    if (cause) yield cause;
    else if (!ready.some(({ forNodes }) => forNodes))
      yield finding(
        "no-hints",
        `${hintSource} has given no endpoint a hint.`,
        `Hints need a selector, a running kube-controller-manager, and ${ZONE_LABEL} on the pods' nodes.`,
      );
  }
}

/** Repeats the EndpointSlice controller's own conditions, in its order. */
function whyAutoIsOff(ready: readonly Backend[], nodes: readonly NodeObject[]): ServiceFinding | undefined {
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
      `topology-mode Auto gives no hints until every ready worker and endpoint's node has a zone label. It is missing on ${listNames(zoneless)}.`,
      `Run kubectl label node ${zoneless[0]} ${ZONE_LABEL}=ZONE.`,
    );
  if (zones < 2)
    return finding(
      "too-few-zones",
      `topology-mode Auto needs ready workers in two zones, and there are ${zones}.`,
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
      ? "that is fewer than one for each zone"
      : "they cannot be shared out within 20% of each zone's CPU";
  return finding(
    "too-few-endpoints-for-auto",
    `topology-mode Auto gives no hints for ${endpointCount} ready endpoints in ${zones} zones: ${why}.`,
    `Run about ${3 * zones} pods, or use ${instead}.`,
  );
}
