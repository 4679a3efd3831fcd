// No Service may capture an apiserver's address. But the API's shared address may be a LoadBalancer Service's, and must then work.
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { compareText } from "../../base/text.js";
import type { Service } from "../watch/service.js";
import type { Slice } from "../watch/slice.js";
import type { RoutingContext } from "./backends.js";
import { type Frontend, frontendId, frontendsOf, idOf } from "./frontends.js";

/** The proxy reaches the API at this address. */
export interface ApiAddress extends Endpoint {
  /** No replica has advertised it, so it may be a load balancer's. */
  readonly isShared?: boolean;
  /** The replica is drained, and another that is not drained serves this node. */
  readonly isDrained?: boolean;
}

export interface ApiserverAddresses {
  readonly replicas: readonly Endpoint[];
  readonly shared: readonly Endpoint[];
  readonly drained: readonly Endpoint[];
}

/** `service` and `slices` are those of default/kubernetes. */
export function classifyAddresses(
  known: readonly ApiAddress[],
  service: Service | undefined,
  slices: readonly Slice[],
): ApiserverAddresses {
  const listed = slices.flatMap(({ endpoints, ports }) =>
    endpoints.flatMap(({ host }) => ports.map(({ port }) => ({ host, port }))),
  );
  const sorted = (all: readonly Endpoint[]): Endpoint[] =>
    [...new Map(all.map(({ host, port }) => [formatEndpoint({ host, port }), { host, port }]))]
      // In a pod the ClusterIP is a seed, but it is no replica's own address.
      .filter(([, { host }]) => !service?.clusterIps.includes(host))
      .sort(([a], [b]) => compareText(a, b))
      .map(([, endpoint]) => endpoint);
  const replicas = sorted([...known.filter(({ isShared }) => !isShared), ...listed]);
  const shared = sorted(known.filter((each) => !includes(replicas, each)));
  return { replicas, shared, drained: sorted(known.filter(({ isDrained }) => isDrained)) };
}

/** `slices` are those of default/kubernetes. A drained replica stays if no other is ready. */
export function withoutDrainedReplicas(slices: readonly Slice[], { drained }: ApiserverAddresses): readonly Slice[] {
  const narrowed = slices.map((slice) => ({
    ...slice,
    endpoints: slice.endpoints.filter(({ host }) => !slice.ports.some(({ port }) => includes(drained, { host, port }))),
  }));
  return narrowed.some(({ endpoints }) => endpoints.some(({ ready }) => ready)) ? narrowed : slices;
}

export function idsOf(endpoints: readonly Endpoint[]): Set<string> {
  return new Set(endpoints.map((endpoint) => frontendId("tcp", endpoint)));
}

/**
 * A frontend from status.loadBalancer.ingress on a shared address is routed to those of its endpoints that are apiservers, if it
 * has any. The rest are left out, and do not disqualify it, since a new replica may reach its slices before the kubernetes Service's.
 */
export function routeToApiservers(
  frontend: Frontend,
  slices: readonly Slice[],
  { replicas, shared }: ApiserverAddresses,
  context: RoutingContext,
): Frontend {
  if (frontend.kind !== "LoadBalancer" || !idsOf(shared).has(idOf(frontend))) return frontend;
  const trusted = slices.map((slice) => ({
    ...slice,
    endpoints: slice.endpoints.filter(({ host }) => replicas.some((replica) => replica.host === host)),
  }));
  const narrowed = frontendsOf(frontend.service, trusted, context).find((each) => idOf(each) === idOf(frontend));
  const leadsToApiservers =
    narrowed?.backends.length && narrowed.backends.every((backend) => includes(replicas, backend));
  if (!leadsToApiservers) return frontend;
  // The Service's pools have all of its endpoints.
  const insideRoute = narrowed.insideRoute && { ...narrowed.insideRoute, pool: undefined };
  return { ...narrowed, route: { ...narrowed.route, pool: undefined }, insideRoute, leadsToApiservers: true };
}

function includes(all: readonly Endpoint[], { host, port }: Endpoint): boolean {
  return all.some((each) => each.host === host && each.port === port);
}
