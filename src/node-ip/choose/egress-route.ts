import { type Family, familyOf, isRoutable } from "../../base/subnet.js";
import type { KernelRoute } from "../../kernel/links.js";
import type { HostNetwork } from "../host-network.js";
import { type AddressCandidate, isLoopbackLike, isVrrpLink, roleOf } from "./candidates.js";

/** The egress route is how this machine reaches the apiservers or, if none is given, its best default route. */
export interface EgressRoute {
  /** With `borrowsSource`, the route's link has no address, so the kernel sends from another link's. */
  readonly routes: readonly (KernelRoute & { readonly to?: string; readonly borrowsSource?: boolean })[];
  /** The description completes "the link ...". */
  readonly description: string;
}

export function egressRouteOf(
  family: Family,
  { servers, defaultRoutes, links }: HostNetwork,
  all: readonly AddressCandidate[],
): EgressRoute {
  const holderOf = (ip: string | undefined): AddressCandidate | undefined => all.find((each) => each.ip === ip);
  const isUnnumbered = (link: string): boolean =>
    !all.some((each) => each.link.name === link && familyOf(each.ip) === family && isRoutable(each.ip));
  // A VIP on a link of its own says nothing of the way to the cluster.
  const informative = servers.filter(({ ip }) => {
    const holder = holderOf(ip);
    return !holder || holder.shadows || !(isLoopbackLike(holder.link) || isVrrpLink(holder.link));
  });
  if (informative.length > 0) {
    const routes = informative.flatMap(({ ip, route }): EgressRoute["routes"] => {
      // The route to this machine's own apiserver is through loopback, so the link that holds its address stands for it.
      const own = holderOf(ip);
      if (own) return [{ link: (own.shadows ?? own.link).name, gateway: undefined, source: undefined, to: ip }];
      // A VIP's macvlan has a route to the subnet too, which the kernel may prefer.
      const shadowed = all.find(
        (each) => each.link.name === route?.link && each.origin === "static" && each.shadows,
      )?.shadows;
      if (route && shadowed) return [{ ...route, link: shadowed.name, source: undefined, to: ip }];
      return route ? [{ ...route, to: ip }] : [];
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
  const best = real.filter(({ metric }) => metric === least);
  const routes = best.map((route) => ({ ...route, borrowsSource: !route.source && isUnnumbered(route.link) }));
  return { routes, description: "with the best default route" };
}

/** Counts the egress routes that leave by a candidate's link, or send from its address. */
export function routesUsing({ link, ip }: AddressCandidate, { routes }: EgressRoute): number {
  const uses = ({ link: out, source, borrowsSource }: EgressRoute["routes"][0]): boolean =>
    out === link.name || source === ip || (borrowsSource === true && isLoopbackLike(link));
  return routes.filter(uses).length;
}
