// Runs the proxy's own Plan over a snapshot, and returns its decisions with their reasons. It does no I/O.
import { type NodeObject, type ServiceObject, ZONE_LABEL } from "../../api/objects.js";
import { formatEndpoint } from "../../base/address.js";
import { FAMILIES } from "../../base/subnet.js";
import type { RoutingContext } from "../routing/backends.js";
import type { Frontend } from "../routing/frontends.js";
import { Plan } from "../routing/plan.js";
import { ipsOf, type OwnNode, readNode } from "../watch/node.js";
import { readService, type Service } from "../watch/service.js";
import { readSlice, type Slice } from "../watch/slice.js";
import { describeChoice, routeFor } from "./describe-choice.js";
import { findingsOf } from "./findings/findings.js";
import { installedProxies, type InstalledProxy } from "./installed-proxy.js";
import type { Snapshot } from "./snapshot/snapshot.js";
import { trafficSharesOf } from "./traffic-shares.js";
import { CLIENTS, type Explanation, type PortExplanation, type RouteExplanation } from "./types.js";

/** The placeholders stand in for the ClusterIPs and NodePorts that the apiserver has not yet allocated to a manifest. */
const PLACEHOLDERS = { IPv4: "192.0.2.0", IPv6: "2001:db8::", nodePort: 65535 };

export interface ExplainRequest {
  readonly node: { readonly name: string; readonly chosenBecause: string };
  /** `proxy` overrides what the snapshot's DaemonSets say of the proxy. */
  readonly proxy: Partial<InstalledProxy>;
  /** If it is set, only this port or NodePort is explained. */
  readonly port: number | undefined;
  readonly allNodes: boolean;
}

/** Returns the snapshot's Nodes by name or, if it has none, those that its endpoints name. */
export function nodesOf({ nodes, slices }: Snapshot): NodeObject[] {
  const implied = slices
    .flatMap(({ endpoints }) => endpoints ?? [])
    .flatMap(({ nodeName: name, zone }) =>
      name ? [{ metadata: { name, labels: zone ? { [ZONE_LABEL]: zone } : undefined } }] : [],
    );
  const byName = new Map(
    (nodes.length > 0 ? nodes : implied).map((node: NodeObject) => [node.metadata.name ?? "", node]),
  );
  const { compare } = new Intl.Collator("en", { numeric: true });
  return [...byName].sort(([a], [b]) => compare(a, b)).map(([, node]) => node);
}

export interface Evaluation {
  readonly explanation: Omit<Explanation, "kernel">;
  /** The node's kernel should hold these frontends. */
  readonly frontends: readonly Frontend[];
  readonly proxy: InstalledProxy;
}

export function evaluate(snapshot: Snapshot, request: ExplainRequest): Evaluation {
  const nodes = new Map(nodesOf(snapshot).map((object) => [object.metadata.name, readNode(object)]));
  const node = nodes.get(request.node.name) ?? readNode({ metadata: { name: request.node.name } });
  const context: RoutingContext = { node, labelsOf: (name) => nodes.get(name)?.labels };
  const installedOn = installedProxies(snapshot);
  const proxyOn = (each: OwnNode): InstalledProxy => {
    const isOverridden = each === node || request.proxy.detectsPodsIn === undefined;
    const found = installedOn(each);
    if (!isOverridden || !request.proxy.kind) return found;
    return {
      ...found,
      findings: found.kind === request.proxy.kind ? found.findings : [],
      ...request.proxy,
      isAssumed: false,
    };
  };
  const service = readService(withPlaceholders(snapshot));
  const asSeenOn = (each: OwnNode): Service =>
    proxyOn(each).kind === "kubemoor" ? service : { ...service, topology: undefined };
  const slices = snapshot.slices.map(readSlice);

  const proxy = proxyOn(node);
  const plan = planOf(snapshot, asSeenOn(node), slices, context, proxy);
  const frontends = plan.frontendsOf(service.key).filter((frontend) => !plan.ownership.conflictOf(frontend));
  const skipped = plan.skipped.get(service.key) ?? [];
  const allNodes = request.allNodes
    ? [...nodes.values()].map((each) => ({ node: each, service: asSeenOn(each) }))
    : undefined;

  const ports = plan
    .frontendsOf(service.key)
    .filter(
      ({ kind, port, servicePort }) =>
        kind === "ClusterIP" && [undefined, port, servicePort.nodePort].includes(request.port),
    )
    .map(({ servicePort, family, backends }): PortExplanation => {
      const isSame = (frontend: Frontend): boolean =>
        frontend.servicePort === servicePort && frontend.family === family;
      return {
        name: servicePort.name,
        protocol: servicePort.protocol.toUpperCase(),
        port: servicePort.port,
        family: `IPv${family}`,
        routes: frontends.filter(isSame).flatMap((frontend) => routesOf(frontend, context, proxy)),
        allNodes: allNodes && trafficSharesOf(backends, context, allNodes),
      };
    });
  const explanation = {
    service: service.key,
    node: { ...request.node, zone: node.labels[ZONE_LABEL] ?? null },
    proxy: { kind: proxy.kind, because: proxy.because },
    ports,
    findings: findingsOf({ snapshot, service, frontends, context, proxy, skipped }),
  };
  return { explanation, frontends, proxy };
}

function planOf(
  { otherServices, apiSlices, nodes, drainedReplicas = [] }: Snapshot,
  service: Service,
  slices: readonly Slice[],
  context: RoutingContext,
  { servesExternalIps }: InstalledProxy,
): Plan {
  const plan = new Plan(context.node, FAMILIES, servesExternalIps);
  plan.setLabels(context.labelsOf);
  const nodeIps = new Set(nodes.flatMap(ipsOf));
  plan.setNodeAddresses((ip) => nodeIps.has(ip));
  // An invalid topology annotation has a finding of its own, so the plan need not list it among what is skipped.
  for (const each of [...otherServices.map(readService), { ...service, topologyError: undefined }])
    plan.changeService(undefined, each);
  const others = apiSlices.map(readSlice).filter((slice) => slice.service !== service.key);
  for (const slice of [...slices, ...others]) plan.changeSlice(undefined, slice);
  plan.reserveApiserverAddresses(drainedReplicas.map((endpoint) => ({ ...endpoint, isDrained: true })));
  plan.recompute();
  return plan;
}

function withPlaceholders({ service, slices, isLive }: Snapshot): ServiceObject {
  if (isLive) return service;
  const { type, clusterIP, clusterIPs, ports } = service.spec ?? {};
  const families = (["IPv4", "IPv6"] as const).filter((family) =>
    slices.some(({ addressType }) => addressType === family),
  );
  const placeholders = (families.length > 0 ? families : (["IPv4"] as const)).map((family) => PLACEHOLDERS[family]);
  const hasNodePorts = !clusterIP && (type === "NodePort" || type === "LoadBalancer");
  return {
    ...service,
    spec: {
      ...service.spec,
      clusterIPs: clusterIPs?.length ? clusterIPs : clusterIP ? [clusterIP] : placeholders,
      ports: ports?.map((port, index) => ({
        ...port,
        nodePort: port.nodePort ?? (hasNodePorts ? PLACEHOLDERS.nodePort - index : undefined),
      })),
    },
  };
}

function routesOf(frontend: Frontend, context: RoutingContext, { detectsPodsIn }: InstalledProxy): RouteExplanation[] {
  const { host = "", port, service } = frontend;
  const isPlaceholder = host
    ? Object.values(PLACEHOLDERS).includes(host)
    : port > PLACEHOLDERS.nodePort - service.ports.length;
  return CLIENTS.map((client) => ({
    front: frontend.kind,
    address: isPlaceholder ? null : formatEndpoint({ host, port }),
    client,
    allowedSources: frontend.allowed ?? null,
    ...describeChoice(frontend, routeFor(frontend, client, detectsPodsIn.includes(frontend.family)).choice, context),
  }));
}
