// Reduces a Service to what routing needs. Every address and number in the result has been validated.
import { type ObjectReference, referenceTo, type ServiceObject } from "../../api/objects.js";
import { canonicalSubnet, isRoutable, storedIp } from "../../base/subnet.js";
import { readTopology, type Topology } from "./topology.js";

export const PROXY_NAME_LABEL = "service.kubernetes.io/service-proxy-name";
const DEFAULT_AFFINITY_SECONDS = 10_800;
const MAX_AFFINITY_SECONDS = 86_400;

export type Protocol = "tcp" | "udp" | "sctp";
export type TrafficPolicy = "Cluster" | "Local";

export interface ServicePort {
  readonly name: string;
  readonly protocol: Protocol;
  readonly port: number;
  readonly nodePort: number | undefined;
}

export interface Service {
  readonly metadata: ObjectReference;
  /** The key is `namespace/name`. */
  readonly key: string;
  readonly createdAt: string;
  readonly ports: readonly ServicePort[];
  /** There is one ClusterIP for each family. With none, the Service is not proxied. */
  readonly clusterIps: readonly string[];
  readonly externalIps: readonly string[];
  readonly loadBalancerIps: readonly string[];
  /** The load balancer has these IPs too, but their traffic must reach the load balancer itself, or nobody. */
  readonly unservedIps: readonly string[];
  readonly sourceRanges: readonly string[];
  readonly internalPolicy: TrafficPolicy;
  readonly externalPolicy: TrafficPolicy;
  readonly affinitySeconds: number | undefined;
  readonly healthCheckPort: number | undefined;
  readonly topology: Topology | undefined;
  /** The error says what is wrong with the topology annotations. */
  readonly topologyError: string | undefined;
  /** There is one reason for each invalid address, port or source range. */
  readonly skipReasons: readonly string[];
}

export function isPort(value: number | undefined): value is number {
  return value !== undefined && Number.isInteger(value) && value >= 1 && value <= 65535;
}

export function readProtocol(text: string = "TCP"): Protocol | undefined {
  return (["tcp", "udp", "sctp"] as const).find((protocol) => protocol.toUpperCase() === text);
}

export function readService({ metadata, spec = {}, status }: ServiceObject): Service {
  const skipReasons: string[] = [];
  const keepValid = <In, Out>(
    items: readonly In[],
    read: (item: In) => Out | undefined,
    why: (item: In) => string,
  ): Out[] => items.flatMap((item) => read(item) ?? (skipReasons.push(why(item)), []));
  const addresses = (what: string, texts: readonly string[]): string[] =>
    keepValid(texts, frontendAddress, (text) => `its ${what} ${JSON.stringify(text)} is not a routable IP address`);

  const isProxied = spec.type !== "ExternalName" && metadata.labels?.[PROXY_NAME_LABEL] === undefined;
  const clusterIps = (spec.clusterIPs ?? [spec.clusterIP ?? ""]).filter((ip) => isProxied && ip !== "None" && ip);
  const ingress = status?.loadBalancer?.ingress ?? [];
  const vips = ingress.flatMap(({ ip, ipMode = "VIP" }) => (ip && ipMode === "VIP" ? [ip] : []));
  const ranges = spec.loadBalancerSourceRanges ?? [];
  const sourceRanges = keepValid(
    ranges,
    canonicalSubnet,
    (text) => `its loadBalancerSourceRanges entry ${JSON.stringify(text)} is not a CIDR`,
  );
  // Skipping all of loadBalancerSourceRanges would open the load balancer to everyone, so its IPs are skipped instead.
  const hasNoValidRange = ranges.length > 0 && sourceRanges.length === 0;
  const { topology, error: topologyError } = readTopology(metadata.annotations);
  const externalPolicy = spec.externalTrafficPolicy === "Local" ? "Local" : "Cluster";

  return {
    metadata: referenceTo(metadata),
    key: `${metadata.namespace}/${metadata.name}`,
    createdAt: metadata.creationTimestamp ?? "",
    ports: keepValid(spec.ports ?? [], readPort, ({ port }) => `its port ${port} has an invalid number or protocol`),
    clusterIps: addresses("ClusterIP", clusterIps),
    externalIps: addresses("externalIP", spec.externalIPs ?? []),
    loadBalancerIps: addresses("load balancer IP", hasNoValidRange ? [] : vips),
    unservedIps: ingress.flatMap(({ ip = "" }) => ((hasNoValidRange || !vips.includes(ip)) && storedIp(ip)) || []),
    sourceRanges,
    internalPolicy: spec.internalTrafficPolicy === "Local" ? "Local" : "Cluster",
    externalPolicy,
    affinitySeconds: spec.sessionAffinity === "ClientIP" ? affinitySeconds(spec) : undefined,
    healthCheckPort:
      externalPolicy === "Local" && isPort(spec.healthCheckNodePort) ? spec.healthCheckNodePort : undefined,
    topology,
    topologyError,
    skipReasons,
  };
}

type ServiceSpec = NonNullable<ServiceObject["spec"]>;

function readPort({
  name = "",
  protocol: text,
  port,
  nodePort,
}: NonNullable<ServiceSpec["ports"]>[0]): ServicePort | undefined {
  const protocol = readProtocol(text);
  return protocol && isPort(port)
    ? { name, protocol, port, nodePort: isPort(nodePort) ? nodePort : undefined }
    : undefined;
}

/** The API lets a load balancer's status name 127.0.0.1, which would capture this node's own local traffic. */
function frontendAddress(text: string): string | undefined {
  const ip = storedIp(text);
  return ip && isRoutable(ip) ? ip : undefined;
}

function affinitySeconds({ sessionAffinityConfig }: ServiceSpec): number {
  const seconds = sessionAffinityConfig?.clientIP?.timeoutSeconds ?? 0;
  return seconds >= 1 ? Math.min(Math.floor(seconds), MAX_AFFINITY_SECONDS) : DEFAULT_AFFINITY_SECONDS;
}
