import { inAnySubnet } from "../../base/subnet.js";
import type { KernelRoute } from "../../kernel/links.js";
import type { HostNetwork } from "../host-network.js";
import { type AddressCandidate, subnetOf } from "./candidates.js";

export function isInServersSubnet(candidate: AddressCandidate, { servers }: HostNetwork): boolean {
  return servers.some(({ ip }) => ip && inAnySubnet(ip, [subnetOf(candidate)]));
}

/**
 * An anchored address reaches an apiserver directly, or by a route other than the default. A default route leads to every
 * address, so it does not show that its link is the one meant for the cluster.
 */
export function isAnchored(candidate: AddressCandidate, network: HostNetwork): boolean {
  const isDefault = ({ link, gateway }: KernelRoute): boolean =>
    network.defaultRoutes.some((each) => each.link === link && each.gateway === gateway);
  // The kernel still uses the default route of a link that has lost its carrier, but that route is not listed.
  const isLive = ({ link }: KernelRoute): boolean =>
    link !== "lo" && network.links.some(({ name, hasCarrier }) => name === link && hasCarrier);
  const isOwn = ({ link, source }: KernelRoute): boolean => link === candidate.link.name || source === candidate.ip;
  return (
    isInServersSubnet(candidate, network) ||
    network.servers.some(({ route }) => route && isLive(route) && isOwn(route) && !isDefault(route))
  );
}
