// A frontend is one address and port of a Service, together with where this node sends a connection to it.
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { type Family, familyOf, inAnySubnet, subnetOfOne } from "../../base/subnet.js";
import type { OwnNode } from "../watch/node.js";
import type { Protocol, Service, ServicePort } from "../watch/service.js";
import { type Backend, backendsOf, type Slice } from "../watch/slice.js";
import { type BackendChoice, chooseInCluster, chooseOnNode, type RoutingContext } from "./backends.js";

export type FrontendKind = "ClusterIP" | "LoadBalancer" | "ExternalIP" | "NodePort";

/** This says which clients' source address is replaced by the node's, so that replies come back through it. */
export type Masquerade = "as-configured" | "always" | "unless-pod" | "never";

export interface FrontendRoute {
  readonly choice: BackendChoice;
  readonly masquerade: Masquerade;
}

export interface Frontend {
  readonly service: Service;
  readonly servicePort: ServicePort;
  readonly kind: FrontendKind;
  readonly family: Family;
  /** This is undefined for a NodePort, which is served on every address in --nodeport-addresses. */
  readonly host: string | undefined;
  readonly port: number;
  readonly route: FrontendRoute;
  /** With externalTrafficPolicy Local, pods and the node itself take this route instead. */
  readonly insideRoute: FrontendRoute | undefined;
  /** Only these subnets may connect, if loadBalancerSourceRanges is set. */
  readonly allowed: readonly string[] | undefined;
  /** These are all the port's backends, chosen or not. */
  readonly backends: readonly Backend[];
  /** The frontend was routed for this node. */
  readonly node: OwnNode;
  /** It is on the API's shared address, and all its backends are apiservers. */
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
  const frontends = service.clusterIps.flatMap((clusterIp) =>
    service.ports.flatMap((port) => frontendsOfPort(service, port, clusterIp, slices, context)),
  );
  if (service.externalIps.length + service.loadBalancerIps.length === 0) return frontends;
  // If an externalIP repeats a load balancer's IP, the load balancer's frontend is kept, and with it the source ranges.
  return [...new Map(frontends.toReversed().map((frontend) => [idOf(frontend), frontend])).values()].reverse();
}

function frontendsOfPort(
  service: Service,
  servicePort: ServicePort,
  clusterIp: string,
  slices: readonly Slice[],
  context: RoutingContext,
): Frontend[] {
  const family = familyOf(clusterIp);
  const ofFamily = (ips: readonly string[]): string[] => ips.filter((ip) => familyOf(ip) === family);
  const backends = backendsOf(slices, servicePort, family);
  const [inCluster, onNode] = [
    chooseInCluster(backends, service.topology, context),
    chooseOnNode(backends, context.node),
  ];

  const internal: FrontendRoute = {
    choice: service.internalPolicy === "Local" ? onNode : inCluster,
    masquerade: "as-configured",
  };
  // Policy Local keeps an outside client's address. Inside clients bypass the load balancer, which would have avoided a
  // node with no endpoint, so they may use any endpoint.
  const [external, inside]: [FrontendRoute, FrontendRoute?] =
    service.externalPolicy === "Local"
      ? [
          { choice: onNode, masquerade: "never" },
          { choice: inCluster, masquerade: "unless-pod" },
        ]
      : [{ choice: inCluster, masquerade: "always" }];
  const vips = ofFamily(service.loadBalancerIps);
  const allowed = allowedSources(ofFamily(service.sourceRanges), vips, context.node);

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

/** A node that holds the load balancer's address uses it as the source of its own connections to it. */
function allowedSources(ranges: readonly string[], vips: readonly string[], node: OwnNode): string[] | undefined {
  if (ranges.length === 0) return undefined;
  return [...ranges, ...(node.ips.some((ip) => inAnySubnet(ip, ranges)) ? vips.map(subnetOfOne) : [])];
}
