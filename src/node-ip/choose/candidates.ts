// Lists a machine's addresses as candidates, and says what rules a candidate out.
import { familyOf, inAnySubnet, isRoutable } from "../../base/subnet.js";
import { fitsPattern } from "../../base/text.js";
import type { Link, LinkAddress } from "../../kernel/links.js";
import type { HostNetwork } from "../host-network.js";

const VPN_KINDS = /^(tun|wireguard|xfrm|vti6?|ovpn.*)$/;
const VPN_NAMES = /^(tailscale|wg|tun\d|tap\d|zt|nebula|wt\d|kubespan|ipsec)/;
const CNI_NAMES =
  /^(docker|br-[\da-f]{12}$|podman|cni|cbr|flannel|cali|tunl|vxlan[.-]|wireguard\.cali|wg-v6\.cali|cilium|lxc|lxd|incus|virbr|weave|kube-|nodelocaldns|ovn|antrea|genev|veth)/;

export interface AddressFilters {
  /** An address must be in one that is wanted, if any is, and in none that is excluded. */
  readonly subnet: FilterList;
  /** The interface filters are link names, in which * stands for anything. */
  readonly interface: FilterList;
  readonly vpn: boolean;
  readonly slaac: boolean;
}

export interface FilterList {
  readonly wanted: readonly string[];
  readonly excluded: readonly string[];
}

export type AddressOrigin = "static" | "DHCP" | "SLAAC";

/** An address that was chosen before. Releases before 0.3.0 saved no link and no origin. */
export interface SavedAddress {
  readonly ip: string;
  readonly link?: string | undefined;
  readonly origin?: AddressOrigin | undefined;
}

export interface AddressCandidate extends LinkAddress {
  readonly link: Link;
  readonly origin: AddressOrigin;
  /** The address is on a macvlan, and this ordinary link has another in the same subnet. */
  readonly shadows: Link | undefined;
  /** The kernel sends from this address to an apiserver. */
  readonly reachesServer: boolean;
}

export function candidatesOf({ links, servers }: HostNetwork): AddressCandidate[] {
  const linkAround = (ip: string): Link | undefined =>
    links.find(
      (link) => !isMacvlan(link) && link.addresses.some((each) => each.ip !== ip && inAnySubnet(ip, [subnetOf(each)])),
    );
  return links.flatMap((link) =>
    link.addresses.map((address) => ({
      ...address,
      link,
      origin: originOf(address),
      shadows: isMacvlan(link) && isRoutable(address.ip) ? linkAround(address.ip) : undefined,
      reachesServer: servers.some(({ ip, route }) => route?.source === address.ip && ip !== address.ip),
    })),
  );
}

/** A host that speaks BGP keeps its own /32 on such a link, which leads nowhere. So does a VIP that is announced by BGP. */
export function isLoopbackLike({ name, kind }: Link): boolean {
  return name === "lo" || kind === "dummy";
}

/** keepalived gives the links that it makes for virtual MAC addresses these names. */
export function isVrrpLink({ name }: Link): boolean {
  return /^vrrp6?\./.test(name);
}

function isMacvlan({ kind }: Link): boolean {
  return kind === "macvlan" || kind === "ipvlan";
}

export function roleOf({ name, kind = "" }: Link): "CNI" | "VPN" | undefined {
  if (CNI_NAMES.test(name)) return "CNI";
  return VPN_KINDS.test(kind) || VPN_NAMES.test(name) ? "VPN" : undefined;
}

/** Gives the flags that select addresses, as the user would have typed them. */
export function describeFilters({ subnet, interface: links, vpn }: AddressFilters): string {
  const flag = (name: string, { wanted, excluded }: FilterList): string[] => {
    const values = [...wanted, ...excluded.map((each) => `!${each}`)];
    return values.length > 0 ? [`${name} ${values.join()}`] : [];
  };
  return [...flag("--subnet", subnet), ...flag("--interface", links), ...(vpn ? ["--vpn"] : [])].join(" and ");
}

/** Applies the user's selector, which overrides even the previous choice. */
export function whyNotSelected(
  { ip, link, origin }: AddressCandidate,
  { subnet, interface: links, vpn, slaac }: AddressFilters,
): string | undefined {
  if (inAnySubnet(ip, subnet.excluded)) return "excluded by --subnet";
  const subnets = subnet.wanted.filter((each) => familyOf(each) === familyOf(ip));
  if (subnets.length > 0 && !inAnySubnet(ip, subnets)) return "not in --subnet";
  if (fitsAny(link.name, links.excluded)) return "excluded by --interface";
  if (links.wanted.length > 0 && !fitsAny(link.name, links.wanted)) return "not on --interface";
  if (vpn && roleOf(link) !== "VPN") return "not on a VPN, which --vpn asks for";
  return !slaac && origin === "SLAAC" ? "made by SLAAC, which --no-slaac rules out" : undefined;
}

/** Returns why no program could use the address now. */
export function whyUnusable({ ip, link, flags }: AddressCandidate): string | undefined {
  if (!isRoutable(ip)) return /^(127\.|::1$)/.test(ip) ? "loopback" : "link-local";
  if (!link.isUp) return "its link is down";
  if (flags.includes("dadfailed")) return "duplicate address detection found it on another machine";
  return flags.includes("tentative") ? "tentative: duplicate address detection has not finished" : undefined;
}

/** Returns why it would be a poor node address. Selecting the link by name, or the address alone, overrides the guesses. */
export function whyUnsuitable(
  candidate: AddressCandidate,
  { subnet, interface: links, vpn }: AddressFilters,
): string | undefined {
  const { ip, link, flags } = candidate;
  if (flags.includes("temporary")) return "temporary: it is replaced every day or so";
  if (flags.includes("deprecated")) return "deprecated";
  const role = roleOf(link);
  const isNamed = role === "VPN" ? vpn || fitsAny(link.name, links.wanted) : links.wanted.includes(link.name);
  if (role && !isNamed)
    return `on a ${role} link; ${role === "VPN" ? "--vpn or " : ""}--interface ${link.name} allows it`;
  const sign = signOfVip(candidate);
  const isSelectedAlone = subnet.wanted.some((each) => /\/(32|128)$/.test(each) && each.split("/")[0] === ip);
  const isOwnLinkNamed = links.wanted.includes(link.name) && (candidate.shadows !== undefined || isVrrpLink(link));
  return sign && !isSelectedAlone && !isOwnLinkNamed ? `probably a floating VIP: ${sign}` : undefined;
}

/** keepalived, kube-vip and Pacemaker add their address beside the machine's own, in one of these ways. */
function signOfVip(candidate: AddressCandidate): string | undefined {
  const { ip, link, origin, flags, isAlias, shadows, reachesServer } = candidate;
  if (origin !== "static") return undefined;
  if (isVrrpLink(link)) return "keepalived made its link";
  if (shadows) return `it is on a ${link.kind} in the subnet of ${shadows.name}`;
  const others = link.addresses.filter(
    (other) => other.ip !== ip && familyOf(other.ip) === familyOf(ip) && isRoutable(other.ip),
  );
  const isLeased = (other: LinkAddress): boolean => originOf(other) === "DHCP";
  if (isSingle(candidate) && others.some((other) => !isSingle(other) || isLeased(other)))
    return `a /${candidate.prefixLength} beside the link's own address`;
  if (familyOf(ip) === 4 && others.some((other) => isLeased(other) && inAnySubnet(ip, [subnetOf(other)])))
    return "set by hand in a subnet where this machine has a lease";
  // Some hosting providers put a machine's private network on the public link, under a label.
  const isOwnNetwork = reachesServer && !others.some((other) => inAnySubnet(ip, [subnetOf(other)]));
  if (isAlias && !isOwnNetwork && others.some((other) => !other.isAlias)) return "it has an alias label";
  // If the primary is itself a labelled VIP that came first, the secondary is the machine's own.
  const isBehindAlias = !isAlias && others.length > 0 && others.every((other) => other.isAlias);
  return flags.includes("secondary") && !isBehindAlias ? "the kernel holds it as a secondary" : undefined;
}

export function subnetOf({ ip, prefixLength }: LinkAddress): string {
  return `${ip}/${prefixLength}`;
}

export function isSingle({ ip, prefixLength }: LinkAddress): boolean {
  return prefixLength === (familyOf(ip) === 4 ? 32 : 128);
}

/** DHCPv6 leases a single address, and SLAAC makes one in a /64. */
function originOf(address: LinkAddress): AddressOrigin {
  if (address.flags.includes("mngtmpaddr") || address.flags.includes("temporary")) return "SLAAC";
  if (!address.flags.includes("dynamic")) return "static";
  return familyOf(address.ip) === 4 || isSingle(address) ? "DHCP" : "SLAAC";
}

export function fitsAny(name: string, patterns: readonly string[]): boolean {
  return patterns.some((pattern) => fitsPattern(name, pattern));
}
