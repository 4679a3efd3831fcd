// Says why a winner may not be the address that the machine will have once its network is up.
import { type Family, familyOf, inAnySubnet, isRoutable } from "../../base/subnet.js";
import type { Link } from "../../kernel/links.js";
import type { HostNetwork } from "../host-network.js";
import {
  type AddressCandidate,
  type AddressFilters,
  fitsAny,
  isLoopbackLike,
  roleOf,
  type SavedAddress,
  subnetOf,
} from "./candidates.js";

export interface AddressDoubt {
  readonly reason: string;
  /** How long the doubt is worth waiting on: not at all, for --settle, or for the whole of --wait. */
  readonly wait: "none" | "settle" | "all";
  /** A flag that removes a doubt which waiting does not. A choice with such a doubt is used, and never saved. */
  readonly remedy?: string;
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
  if (missing) doubts.push({ reason: `${missing.ip}, which was chosen before, may come back`, wait: "settle" });
  if (missing?.link) return doubts;

  if (winner.origin === "SLAAC") doubts.push({ reason: `a DHCPv6 lease may follow ${winner.ip}`, wait: "settle" });
  if (familyOf(winner.ip) === 6 && families.length > 1)
    doubts.push({ reason: "an IPv4 address may follow", wait: "settle", remedy: "--family ipv6" });
  const late = lateLink(winner, circumstances);
  if (late) {
    // A spare port has no carrier, and must not delay every boot.
    const wait = missing ? "all" : late.hasCarrier ? "settle" : "none";
    const reason = `${late.name} has no address yet, and may be the better link`;
    doubts.push({ reason, wait, remedy: `--interface ${winner.link.name}` });
  }
  return doubts;
}

/** Returns a link that is up and has no address, unless the winner is right whatever address that link gets. */
function lateLink(winner: AddressCandidate, { network, filters }: ChoiceContext): Link | undefined {
  const isDirect = network.servers.some(({ ip }) => ip && inAnySubnet(ip, [subnetOf(winner)]));
  const isSelected =
    filters.vpn || filters.interface.wanted.length > 0 || inAnySubnet(winner.ip, filters.subnet.wanted);
  if (isSelected || isDirect) return undefined;
  const unaddressed = network.links.filter(
    (link) =>
      link.isUp &&
      !link.isPort &&
      !roleOf(link) &&
      !isLoopbackLike(link) &&
      !fitsAny(link.name, filters.interface.excluded) &&
      !link.addresses.some(({ ip }) => isRoutable(ip)),
  );
  return unaddressed.find(({ hasCarrier }) => hasCarrier) ?? unaddressed[0];
}
