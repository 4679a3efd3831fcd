// Says why a winner may not be the address that the machine will have once its network is up.
import { type Family, familyOf, inAnySubnet, isRoutable } from "../../base/subnet.js";
import type { Link } from "../../kernel/links.js";
import type { HostNetwork } from "../host-network.js";
import { isAnchored, isInServersSubnet } from "./anchor.js";
import {
  type AddressCandidate,
  type AddressFilters,
  fitsAny,
  isLoopbackLike,
  roleOf,
  type SavedAddress,
} from "./candidates.js";

/** Loading a tunnel's kernel module makes a link such as sit0, which stays down for good. */
const IDLE_KINDS = /^(sit|ipip|ip6tnl|(ip6)?(gre|gretap|erspan)|ifb)$/;

export interface AddressDoubt {
  readonly reason: string;
  /** How long the doubt is worth waiting on: not at all, for --settle, or for the whole of --wait. */
  readonly wait: "none" | "settle" | "all";
  /** A flag that removes a doubt which waiting does not. A choice with such a doubt is used, and never saved. */
  readonly remedy?: string | undefined;
}

export interface ChoiceContext {
  readonly network: HostNetwork;
  readonly filters: AddressFilters;
  /** The first address could be of any of these families. */
  readonly families: readonly Family[];
  readonly previous: readonly SavedAddress[];
}

export function doubtsAbout(winner: AddressCandidate, circumstances: ChoiceContext): AddressDoubt[] {
  const { families, previous } = circumstances;
  if (previous.some(({ ip }) => ip === winner.ip)) return [];
  const missing =
    previous.find(({ ip }) => familyOf(ip) === familyOf(winner.ip)) ?? (families.length > 1 ? previous[0] : undefined);
  const doubts: AddressDoubt[] = [];
  if (missing) {
    const remedy = missing.link && !replacesLease(winner, missing) ? "--forget once" : undefined;
    doubts.push({ reason: `${missing.ip}, which was chosen before, may come back`, wait: "settle", remedy });
  }
  if (missing?.link) return doubts;

  if (winner.origin === "SLAAC") doubts.push({ reason: `a DHCPv6 lease may follow ${winner.ip}`, wait: "settle" });
  if (familyOf(winner.ip) === 6 && families.length > 1)
    doubts.push({ reason: "an IPv4 address may follow", wait: "settle", remedy: "--family ipv6" });
  const late = lateLinkDoubt(winner, circumstances, missing !== undefined);
  if (late) doubts.push(late);
  return doubts;
}

/** A new lease ends the old one. Any other address may only be a neighbour of the saved one, which is late. */
function replacesLease({ origin }: AddressCandidate, missing: SavedAddress): boolean {
  return origin !== "static" && origin === missing.origin;
}

/** Returns a doubt about a link that is down or has no address, unless the winner is right whatever address that link gets. */
function lateLinkDoubt(
  winner: AddressCandidate,
  { network, filters }: ChoiceContext,
  isSavedMissing: boolean,
): AddressDoubt | undefined {
  const isSelected =
    filters.vpn || filters.interface.wanted.length > 0 || inAnySubnet(winner.ip, filters.subnet.wanted);
  if (isSelected || isInServersSubnet(winner, network)) return undefined;
  const hasOwnRoute = isAnchored(winner, network);
  const isLate = ({ isUp, kind = "", addresses }: Link): boolean =>
    isUp ? !addresses.some(({ ip }) => isRoutable(ip)) : !hasOwnRoute && !IDLE_KINDS.test(kind);
  const lateLinks = network.links.filter(
    (link) =>
      isLate(link) &&
      !link.isPort &&
      !roleOf(link) &&
      !isLoopbackLike(link) &&
      !fitsAny(link.name, filters.interface.excluded),
  );
  const late = lateLinks.find(({ hasCarrier }) => hasCarrier) ?? lateLinks.find(({ isUp }) => isUp) ?? lateLinks[0];
  if (!late) return undefined;
  // A spare port has no carrier either, so such a link delays a boot only if the apiservers may well be behind it.
  const isWorthWaiting = late.hasCarrier || (network.servers.length > 0 && !hasOwnRoute);
  return {
    reason: `${late.name} ${late.isUp ? "has no address yet" : "is down"}, and may be the better link`,
    wait: isSavedMissing && late.isUp ? "all" : isWorthWaiting ? "settle" : "none",
    remedy: `--interface ${winner.link.name}`,
  };
}
