// Ranks one family's addresses: it drops those that are ruled out, and then applies each preference in order.
import ipaddr from "ipaddr.js";
import { type Family, familyOf, inAnySubnet } from "../../base/subnet.js";
import {
  type AddressCandidate,
  type AddressFilters,
  describeFilters,
  isSingle,
  roleOf,
  type SavedAddress,
  subnetOf,
  whyNotSelected,
  whyUnsuitable,
  whyUnusable,
} from "./candidates.js";
import { type EgressRoute, routesUsing } from "./egress-route.js";

export interface RankingInputs {
  readonly family: Family;
  readonly egress: EgressRoute;
  readonly filters: AddressFilters;
  /** `previous` is the family's address that was chosen before. */
  readonly previous: SavedAddress | undefined;
  /** `first` is the first address of a dual-stack pair, if the second is being chosen. */
  readonly first: AddressCandidate | undefined;
}

export interface Ranking {
  readonly winner?: AddressCandidate;
  readonly failure?: string;
  readonly isTied?: boolean;
  readonly reasons: ReadonlyMap<AddressCandidate, string>;
}

interface Preference {
  readonly holds: (candidate: AddressCandidate) => number | boolean;
  /** `because` completes "lost to an address that ...". */
  readonly because: string;
}

export function rankCandidates(all: readonly AddressCandidate[], inputs: RankingInputs): Ranking {
  const candidates = all.filter(({ ip }) => familyOf(ip) === inputs.family);
  const isAnyLinkAllowed = allowsAnyLink(candidates, inputs);
  const reasons = new Map<AddressCandidate, string>();
  const eliminate = (whyLost: (each: AddressCandidate) => string | undefined): AddressCandidate[] => {
    for (const each of candidates) {
      const why = reasons.get(each) ?? whyLost(each);
      if (why) reasons.set(each, why);
    }
    return candidates.filter((each) => !reasons.has(each));
  };

  let left = eliminate((each) => whyIneligible(each, isAnyLinkAllowed, inputs));
  for (const { holds, because } of preferences(candidates, inputs)) {
    const best = Math.max(...left.map((each) => Number(holds(each))));
    left = eliminate((each) => (Number(holds(each)) < best ? `lost to an address that ${because}` : undefined));
  }

  const ips = [...new Set(left.map(({ ip }) => ip))].sort();
  const [winner] = left.toSorted((a, b) => a.link.name.localeCompare(b.link.name));
  if (!winner) return { reasons, failure: whyNone(isAnyLinkAllowed, inputs) };
  const single = candidates.find((each) => mayBeOwnSingle(each, winner, inputs));
  if (single) {
    for (const each of [single, ...left]) reasons.set(each, "tied");
    const remedy = `choose it with --subnet ${single.ip}, or rule it out with --subnet '!${single.ip}'`;
    return { reasons, isTied: true, failure: `nothing tells whether ${single.ip} is a floating VIP; ${remedy}` };
  }
  eliminate(() => (ips.length > 1 ? "tied" : whyWon(winner, isAnyLinkAllowed, inputs)));
  if (ips.length === 1) return { reasons, winner };
  return {
    reasons,
    isTied: true,
    failure: `nothing tells ${ips.join(" from ")}; choose with --subnet ${ips[0]}, or with --interface`,
  };
}

/** People give a machine a static /128 beside an address from SLAAC, and so does kube-vip. */
function mayBeOwnSingle(candidate: AddressCandidate, winner: AddressCandidate, inputs: RankingInputs): boolean {
  const { link, origin, flags } = candidate;
  if (winner.origin !== "SLAAC" || inputs.previous?.link || winner.ip === inputs.previous?.ip) return false;
  const isPlainSingle =
    origin === "static" && isSingle(candidate) && !flags.includes("nodad") && !flags.includes("deprecated");
  return link === winner.link && isPlainSingle && !whyUnusable(candidate) && !whyNotSelected(candidate, inputs.filters);
}

/** The egress route's link is required, unless the user has selected something else or excluded all that is on it. */
function allowsAnyLink(candidates: readonly AddressCandidate[], { family, egress, filters }: RankingInputs): boolean {
  const { vpn, interface: links, subnet } = filters;
  if (vpn || links.wanted.length > 0 || subnet.wanted.some((each) => familyOf(each) === family)) return true;
  const onEgress = candidates.filter(
    (each) => routesUsing(each, egress) > 0 && !whyUnusable(each) && !whyUnsuitable(each, filters),
  );
  return onEgress.length > 0 && onEgress.every((each) => whyNotSelected(each, { ...filters, slaac: true }));
}

function whyIneligible(
  candidate: AddressCandidate,
  isAnyLinkAllowed: boolean,
  { egress, filters, previous, first }: RankingInputs,
): string | undefined {
  const ruledOut = whyUnusable(candidate) ?? whyNotSelected(candidate, filters);
  if (ruledOut) return ruledOut;
  // The previous choice is kept even if it now looks like a VIP, unless its link is a VPN's or a CNI's.
  if (previous?.ip === candidate.ip) return roleOf(candidate.link) && whyUnsuitable(candidate, filters);
  if (previous?.link) return whyUnsuitable(candidate, filters) ?? whyNoSuccessor(candidate, previous);
  const isOnAllowedLink = isAnyLinkAllowed || routesUsing(candidate, egress) > 0 || candidate.link === first?.link;
  return whyUnsuitable(candidate, filters) ?? (isOnAllowedLink ? undefined : `not on the link ${egress.description}`);
}

/** A link that is late must not move the node to another, and nor must a VIP or SLAAC that comes before the link's lease. */
function whyNoSuccessor(candidate: AddressCandidate, { ip, link, origin }: SavedAddress): string | undefined {
  if (candidate.link.name !== link) return `not on ${link}, where ${ip} was chosen before`;
  if (candidate.origin === "SLAAC" && origin !== "SLAAC") return `made by SLAAC, and ${ip} was not`;
  return candidate.origin === "static" && isSingle(candidate)
    ? `may be a floating VIP that came before ${ip}`
    : undefined;
}

function preferences(
  candidates: readonly AddressCandidate[],
  { egress, previous, first }: RankingInputs,
): Preference[] {
  const hops = egress.routes.flatMap(({ gateway, to }) => gateway ?? to ?? []);
  // A DHCPv6 lease is a /128, and lies in the subnet of another address.
  const nearSubnets = candidates.map(subnetOf).filter((subnet) => hops.some((hop) => inAnySubnet(hop, [subnet])));
  // By itself the kernel takes an address of the route's link, near the next hop or else the first. Any other source was configured.
  const isConfiguredSource = ({ ip, link }: AddressCandidate): boolean =>
    egress.routes.some(
      (route) =>
        route.source === ip &&
        (route.link !== link.name || (familyOf(ip) === 4 && nearSubnets.length > 0 && !inAnySubnet(ip, nearSubnets))),
    );
  return [
    { holds: ({ ip }) => ip === previous?.ip, because: "was chosen before" },
    { holds: ({ link }) => link === first?.link, because: `is on the same link as ${first?.ip}` },
    { holds: (each) => routesUsing(each, egress), because: `is on the link ${egress.description}` },
    { holds: isConfiguredSource, because: "the route has as its source" },
    { holds: ({ ip }) => inAnySubnet(ip, nearSubnets), because: "is in the next hop's subnet" },
    { holds: ({ origin }) => origin !== "SLAAC", because: "is not made by SLAAC" },
    { holds: ({ origin }) => origin === "static", because: "is static" },
    { holds: ({ flags }) => !flags.includes("nodad"), because: "was not added the way a VIP is, with nodad" },
    { holds: ({ ip }) => ["private", "uniqueLocal"].includes(ipaddr.parse(ip).range()), because: "is private" },
  ];
}

function whyWon(
  winner: AddressCandidate,
  isAnyLinkAllowed: boolean,
  { egress, previous, first }: RankingInputs,
): string {
  if (previous?.ip === winner.ip) return "chosen before, and still here; --forget chooses again";
  if (previous?.link) return `on the link where ${previous.ip} was chosen before`;
  if (egress.routes.some(({ link }) => link === winner.link.name)) return `on the link ${egress.description}`;
  if (routesUsing(winner, egress) > 0) return `the source address of the link ${egress.description}`;
  return isAnyLinkAllowed ? "it matches --subnet, --interface and --vpn" : `on the same link as ${first?.ip}`;
}

function whyNone(isAnyLinkAllowed: boolean, inputs: RankingInputs): string {
  const { family, previous } = inputs;
  return previous?.link
    ? `no usable IPv${family} address is on ${previous.link}, where ${previous.ip} was chosen before; if the node has moved to another link, run this with --forget`
    : `no usable IPv${family} address ${whereSought(isAnyLinkAllowed, inputs)}`;
}

function whereSought(isAnyLinkAllowed: boolean, { egress: { routes, description }, filters }: RankingInputs): string {
  if (isAnyLinkAllowed) return `matches ${describeFilters(filters)}`;
  return routes.length > 0 ? `is on the link ${description}` : `was found: there is no link ${description}`;
}
