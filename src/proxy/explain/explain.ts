// Runs the proxy's own plan over a snapshot, and returns its decisions with their reasons. It does no I/O.
import { type NodeObject, type ServiceObject, ZONE_LABEL } from "../../api/objects.js";
import { formatEndpoint } from "../../base/address.js";
import { FAMILIES } from "../../base/subnet.js";
import type { Viewpoint } from "../routing/backends.js";
import { type Frontend, frontendsOf } from "../routing/frontends.js";
import { Plan } from "../routing/plan.js";
import { type OwnNode, readNode } from "../watch/node.js";
import { readService, type Service } from "../watch/service.js";
import { type Backend, readSlice, type Slice } from "../watch/slice.js";
import { describeChoice, outcomeOf, placeOf, routeFor } from "./decision.js";
import { findingsOf } from "./findings.js";
import { installedProxies, type InstalledProxy } from "./installed-proxy.js";
import type { Snapshot } from "./snapshot.js";
import { CLIENTS, type Explanation, type PortExplanation, type RouteExplanation, type Spread } from "./types.js";

/** Stand-ins for what the apiserver has yet to allocate to a manifest. */
const UNALLOCATED = { IPv4: "192.0.2.0", IPv6: "2001:db8::", nodePort: 65535 };

export interface ExplainRequest {
  readonly node: { readonly name: string; readonly chosenBecause: string };
  /** What is known of the proxy beyond the snapshot. */
  readonly proxy: Partial<InstalledProxy>;
  /** Only this port or NodePort. */
  readonly port: number | undefined;
  readonly allNodes: boolean;
}

/** The snapshot's Nodes. If it has none, those that its endpoints name. */
export function nodesOf({ nodes, slices }: Snapshot): NodeObject[] {
  const implied = slices
    .flatMap(({ endpoints }) => endpoints ?? [])
    .flatMap(({ nodeName: name, zone }) =>
      name ? [{ metadata: { name, labels: zone ? { [ZONE_LABEL]: zone } : undefined } }] : [],
    );
  const byName = new Map(
    (nodes.length > 0 ? nodes : implied).map((node: NodeObject) => [node.metadata.name ?? "", node]),
  );
  return [...byName].sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true })).map(([, node]) => node);
}

export interface Worked {
  readonly explanation: Omit<Explanation, "kernel">;
  /** Those that the node's kernel should hold. */
  readonly frontends: readonly Frontend[];
  readonly proxy: InstalledProxy;
}

export function explain(snapshot: Snapshot, question: ExplainRequest): Worked {
  const nodes = new Map(nodesOf(snapshot).map((object) => [object.metadata.name, readNode(object)]));
  const node = nodes.get(question.node.name) ?? readNode({ metadata: { name: question.node.name } });
  const viewFrom = (each: OwnNode): Viewpoint => ({ node: each, labelsOf: (name) => nodes.get(name)?.labels });
  const installedOn = installedProxies(snapshot);
  const proxyOn = (each: OwnNode): InstalledProxy => {
    const isAnswered = each === node || question.proxy.detectsPodsIn === undefined;
    const found = installedOn(each);
    if (!isAnswered || !question.proxy.kind) return found;
    return {
      ...found,
      findings: found.kind === question.proxy.kind ? found.findings : [],
      ...question.proxy,
      isAssumed: false,
    };
  };
  const service = readService(allocated(snapshot));
  const asSeenOn = (each: OwnNode): Service =>
    proxyOn(each).kind === "kubemoor" ? service : { ...service, topology: undefined };
  const slices = snapshot.slices.map(readSlice);

  const [view, proxy] = [viewFrom(node), proxyOn(node)];
  const plan = planOf(snapshot, asSeenOn(node), slices, view);
  const frontends = plan.frontendsOf(service.key).filter((frontend) => !plan.ownership.whyLost(frontend));
  const skipped = plan.skipped.get(service.key) ?? [];
  const everywhere = question.allNodes
    ? [...nodes.values()].map((each) => ({ view: viewFrom(each), service: asSeenOn(each) }))
    : undefined;

  const ports = plan
    .frontendsOf(service.key)
    .filter(
      ({ kind, port, servicePort }) =>
        kind === "ClusterIP" && [undefined, port, servicePort.nodePort].includes(question.port),
    )
    .map(({ servicePort, family, backends }): PortExplanation => {
      const isSame = (frontend: Frontend): boolean =>
        frontend.servicePort === servicePort && frontend.family === family;
      const choose = (each: { view: Viewpoint; service: Service }): Frontend | undefined =>
        frontendsOf(each.service, slices, each.view).find(isSame);
      return {
        name: servicePort.name,
        protocol: servicePort.protocol.toUpperCase(),
        port: servicePort.port,
        family: `IPv${family}`,
        routes: frontends.filter(isSame).flatMap((frontend) => routesOf(frontend, view, proxy)),
        allNodes: everywhere && spreadOf(backends, view, everywhere, choose),
      };
    });
  const explanation = {
    service: service.key,
    node: { ...question.node, zone: node.labels[ZONE_LABEL] ?? null },
    proxy: { kind: proxy.kind, because: proxy.because },
    ports,
    findings: findingsOf({ snapshot, service, frontends, view, proxy, skipped }),
  };
  return { explanation, frontends, proxy };
}

function planOf({ rivals, apiSlices }: Snapshot, service: Service, slices: readonly Slice[], view: Viewpoint): Plan {
  const plan = new Plan(view.node, FAMILIES);
  plan.setLabels(view.labelsOf);
  for (const each of [...rivals.map(readService), service]) plan.changeService(undefined, each);
  const others = apiSlices.map(readSlice).filter((slice) => slice.service !== service.key);
  for (const slice of [...slices, ...others]) plan.changeSlice(undefined, slice);
  plan.protect([]);
  plan.settle();
  return plan;
}

function allocated({ service, slices, isLive }: Snapshot): ServiceObject {
  if (isLive) return service;
  const { type, clusterIP, clusterIPs, ports } = service.spec ?? {};
  const families = (["IPv4", "IPv6"] as const).filter((family) =>
    slices.some(({ addressType }) => addressType === family),
  );
  const standIns = (families.length > 0 ? families : (["IPv4"] as const)).map((family) => UNALLOCATED[family]);
  const hasNodePorts = !clusterIP && (type === "NodePort" || type === "LoadBalancer");
  return {
    ...service,
    spec: {
      ...service.spec,
      clusterIPs: clusterIPs?.length ? clusterIPs : clusterIP ? [clusterIP] : standIns,
      ports: ports?.map((port, index) => ({
        ...port,
        nodePort: port.nodePort ?? (hasNodePorts ? UNALLOCATED.nodePort - index : undefined),
      })),
    },
  };
}

function routesOf(frontend: Frontend, view: Viewpoint, { detectsPodsIn }: InstalledProxy): RouteExplanation[] {
  const { host = "", port, service } = frontend;
  const isStandIn = host
    ? Object.values(UNALLOCATED).includes(host)
    : port > UNALLOCATED.nodePort - service.ports.length;
  return CLIENTS.map((client) => ({
    front: frontend.kind,
    address: isStandIn ? null : formatEndpoint({ host, port }),
    client,
    allowedSources: frontend.allowed ?? null,
    ...describeChoice(frontend, routeFor(frontend, client, detectsPodsIn.includes(frontend.family)).choice, view),
  }));
}

function spreadOf<Place extends { view: Viewpoint }>(
  backends: readonly Backend[],
  view: Viewpoint,
  places: readonly Place[],
  clusterIpAt: (place: Place) => Frontend | undefined,
): Spread {
  const shares = new Map<string, number>();
  const nodes = places.flatMap((place) => {
    const choice = clusterIpAt(place)?.route.choice;
    if (!choice) return [];
    const sendsTo = choice.backends.map(formatEndpoint);
    for (const address of sendsTo) shares.set(address, (shares.get(address) ?? 0) + 1 / sendsTo.length / places.length);
    const { name, labels } = place.view.node;
    return [{ name, zone: labels[ZONE_LABEL] ?? null, outcome: outcomeOf(choice), rule: choice.rule, sendsTo }];
  });
  return {
    nodes,
    endpoints: backends.map((backend) => ({
      ...placeOf(backend, view),
      share: shares.get(formatEndpoint(backend)) ?? 0,
    })),
    unservedShare: nodes.filter(({ sendsTo }) => sendsTo.length === 0).length / Math.max(1, nodes.length),
  };
}
