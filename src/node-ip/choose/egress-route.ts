import type { Family } from "../../base/subnet.js";
import type { KernelRoute, Link } from "../../kernel/links.js";
import type { HostNetwork } from "../host-network.js";
import { type AddressCandidate, roleOf } from "./candidates.js";

/** The egress route is how this machine reaches the apiservers or, if none is given, its best default route. */
export interface EgressRoute {
  readonly routes: readonly (KernelRoute & { readonly to?: string })[];
  /** This completes "the link ...". */
  readonly description: string;
}

export function egressRouteOf(
  family: Family,
  { servers, defaultRoutes, links }: HostNetwork,
  all: readonly AddressCandidate[],
): EgressRoute {
  const holderOf = (ip: string | undefined): Link | undefined => all.find((candidate) => candidate.ip === ip)?.link;
  // A VIP that is announced by BGP sits on loopback or a dummy link, which leads nowhere.
  const informative = servers.filter(({ ip }) => holderOf(ip)?.name !== "lo" && holderOf(ip)?.kind !== "dummy");
  if (informative.length > 0) {
    const routes = informative.flatMap(({ ip, route }) => {
      // The route to this machine's own apiserver is through loopback, so the link that holds its address stands for it.
      const own = holderOf(ip);
      return own
        ? [{ link: own.name, gateway: undefined, source: undefined, to: ip }]
        : route
          ? [{ ...route, to: ip }]
          : [];
    });
    const unresolved = informative.every(({ ip }) => !ip)
      ? ` (${informative[0]?.name} resolves to nothing, or only to loopback)`
      : "";
    return { routes, description: `that reaches the apiservers${unresolved}` };
  }
  const real = defaultRoutes.filter(
    (route) => route.family === family && !links.some((link) => link.name === route.link && roleOf(link)),
  );
  const least = Math.min(...real.map(({ metric }) => metric));
  return { routes: real.filter(({ metric }) => metric === least), description: "with the best default route" };
}

/** Counts the egress routes that use a candidate's link. An address on loopback counts if a route has it as its source. */
export function routesUsing({ link, ip }: AddressCandidate, { routes }: EgressRoute): number {
  return routes.filter((route) => route.link === link.name || (route.source === ip && link.name === "lo")).length;
}
