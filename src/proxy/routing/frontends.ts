// A frontend is one address and port of a Service, together with where this node sends a connection to it.
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { type Family, familyOf, inAnySubnet, isSubnetOfAll, subnetOfOne } from "../../base/subnet.js";
import type { OwnNode } from "../watch/node.js";
import type { Protocol, Service, ServicePort } from "../watch/service.js";
import { type Backend, MergedSlices, type Slice } from "../watch/slice.js";
import { type BackendChoice, chooseInCluster, chooseOnNode, type RoutingContext } from "./backends.js";

export type FrontendKind = "ClusterIP" | "LoadBalancer" | "ExternalIP" | "NodePort";

/** A masquerade mode says which clients' source address is replaced by the node's, so that replies come back through it. */
export type Masquerade = "as-configured" | "always" | "unless-pod" | "never";

/** A Service with more endpoints than this, counted once for each port, is cheaper to change through a pool. */
const MAX_UNPOOLED_ENDPOINTS = 100;

/** The routes that hold the same pool have the same addresses as backends, each route with one port for all of them. */
export interface BackendPool {
  /** The name stays the same when the addresses change. */
  readonly name: string;
}

export interface FrontendRoute {
  readonly choice: BackendChoice;
  readonly masquerade: Masquerade;
  /** Only a large Service's routes have a pool. */
  readonly pool: BackendPool | undefined;
}

interface PortEndpoints {
  readonly backends: readonly Backend[];
  readonly pools: Readonly<Record<"inCluster" | "onNode", BackendPool>> | undefined;
}

export interface Frontend {
  readonly service: Service;
  readonly servicePort: ServicePort;
  readonly kind: FrontendKind;
  readonly family: Family;
  /** The host is undefined for a NodePort, which is served on every address in --nodeport-addresses. */
  readonly host: string | undefined;
  readonly port: number;
  readonly route: FrontendRoute;
  /** With externalTrafficPolicy Local, pods and the node itself take this route instead. */
  readonly insideRoute: FrontendRoute | undefined;
  /** Only these subnets may connect, if loadBalancerSourceRanges is set. */
  readonly allowed: readonly string[] | undefined;
  /** `backends` has all the port's backends, chosen or not. */
  readonly backends: readonly Backend[];
  /** The frontend was routed for this node. */
  readonly node: OwnNode;
  /** The frontend is on the API's shared address, and all its backends are apiservers. */
  readonly leadsToApiservers?: true;
}

/** Only one Service can own the frontend with a given id. */
export function frontendId(protocol: Protocol, { host, port }: Endpoint): string {
  return `${formatEndpoint({ host, port })}/${protocol.toUpperCase()}`;
}

export function nodePortId(protocol: Protocol, port: number, family: Family): string {
  return `IPv${family} NodePort ${port}/${protocol.toUpperCase()}`;
}

export function idOf({ servicePort: { protocol }, host, port, family }: Frontend): string {
  return host === undefined ? nodePortId(protocol, port, family) : frontendId(protocol, { host, port });
}

export function frontendsOf(service: Service, slices: readonly Slice[], context: RoutingContext): Frontend[] {
  const frontends: Frontend[] = [];
  for (const clusterIp of service.clusterIps) {
    const endpointsOf = endpointsByPort(service, new MergedSlices(slices, familyOf(clusterIp)));
    for (const port of service.ports)
      frontends.push(...frontendsOfPort(service, port, clusterIp, endpointsOf(port), context));
  }
  if (service.externalIps.length + service.loadBalancerIps.length === 0) return frontends;
  // If an externalIP repeats a load balancer's IP, the load balancer's frontend is kept, and with it the source ranges.
  return [...new Map(frontends.toReversed().map((frontend) => [idOf(frontend), frontend])).values()].reverse();
}

/** Ports that the same slices serve have the same addresses, and so share their pools. */
function endpointsByPort(service: Service, merged: MergedSlices): (port: ServicePort) => PortEndpoints {
  if (merged.size * service.ports.length <= MAX_UNPOOLED_ENDPOINTS)
    return (port) => ({ backends: merged.backendsOf(port), pools: undefined });
  const poolsBySlices = new Map<string, PortEndpoints["pools"]>();
  return (port) => {
    const [numbers, backends] = [merged.numbersOf(port), merged.backendsOf(port)];
    if (new Set(numbers.filter(Boolean)).size > 1) return { backends, pools: undefined };
    const [servedBy, name] = [numbers.map(Boolean).join(), `${service.key} ${port.name}`];
    if (!poolsBySlices.has(servedBy))
      poolsBySlices.set(servedBy, { inCluster: { name }, onNode: { name: `${name} on this node` } });
    return { backends, pools: poolsBySlices.get(servedBy) };
  };
}

function frontendsOfPort(
  service: Service,
  servicePort: ServicePort,
  clusterIp: string,
  { backends, pools }: PortEndpoints,
  context: RoutingContext,
): Frontend[] {
  const family = familyOf(clusterIp);
  const ofFamily = (ips: readonly string[]): string[] => ips.filter((ip) => familyOf(ip) === family);
  const anywhere = chooseInCluster(backends, service.topology, context);
  const inCluster = (masquerade: Masquerade): FrontendRoute => ({
    choice: anywhere,
    masquerade,
    pool: pools?.inCluster,
  });
  const onNode = (masquerade: Masquerade): FrontendRoute => ({
    choice: chooseOnNode(backends, context),
    masquerade,
    pool: pools?.onNode,
  });

  const internal = (service.internalPolicy === "Local" ? onNode : inCluster)("as-configured");
  // Policy Local keeps an outside client's address. Inside clients bypass the load balancer, which would have avoided a
  // node with no endpoint, so they may use any endpoint.
  const isLocal = service.externalPolicy === "Local";
  const external = isLocal ? onNode("never") : inCluster("always");
  const inside = isLocal ? inCluster("unless-pod") : undefined;
  const vips = ofFamily(service.loadBalancerIps);
  const allowed = isOpenIn(family, service)
    ? undefined
    : allowedSources(ofFamily(service.sourceRanges), vips, context.node);

  const frontend = (kind: FrontendKind, host: string | undefined, port: number = servicePort.port): Frontend => ({
    service,
    servicePort,
    kind,
    family,
    host,
    port,
    route: kind === "ClusterIP" ? internal : external,
    insideRoute: kind === "ClusterIP" ? undefined : inside,
    allowed: kind === "LoadBalancer" ? allowed : undefined,
    backends,
    node: context.node,
  });
  return [
    frontend("ClusterIP", clusterIp),
    ...vips.map((ip) => frontend("LoadBalancer", ip)),
    ...ofFamily(service.externalIps).map((ip) => frontend("ExternalIP", ip)),
    ...(servicePort.nodePort ? [frontend("NodePort", undefined, servicePort.nodePort)] : []),
  ];
}

/** Ranges of one IP family close the other, unless they let everyone in, as the 0.0.0.0/0 that many charts write does. */
export function isOpenIn(family: Family, { sourceRanges }: Service): boolean {
  if (sourceRanges.some((range) => familyOf(range) === family)) return false;
  return sourceRanges.length === 0 || sourceRanges.some(isSubnetOfAll);
}

/** A node that holds the load balancer's address uses it as the source of its own connections to it. */
function allowedSources(ranges: readonly string[], vips: readonly string[], node: OwnNode): string[] {
  return [...ranges, ...(node.ips.some((ip) => inAnySubnet(ip, ranges)) ? vips.map(subnetOfOne) : [])];
}
