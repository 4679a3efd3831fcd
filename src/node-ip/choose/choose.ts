// Chooses a node's address, with no I/O. It never breaks a tie by order or by number: two equal candidates are an error.
import { FAMILIES, familiesOf, type Family, familyOf, inAnySubnet, isRoutable } from "../../base/subnet.js";
import type { HostNetwork } from "../host-network.js";
import {
  type AddressCandidate,
  type AddressFilters,
  type AddressOrigin,
  candidatesOf,
  roleOf,
  subnetOf,
  whyUnusable,
} from "./candidates.js";
import { egressRouteOf } from "./egress-route.js";
import { rankCandidates, type Ranking } from "./ranking.js";

export interface AddressSelector extends AddressFilters {
  /**
   * This is one family, or a pair in order. If it is empty, a previous pair is kept. Failing that the family is that of
   * --subnet or of the apiservers, and IPv4 is tried first.
   */
  readonly family: readonly Family[];
}

export interface CandidateResult {
  readonly address: string;
  readonly prefixLength: number;
  readonly link: string;
  readonly origin: AddressOrigin;
  readonly chosen: boolean;
  readonly why: string;
}

export interface AddressChoice {
  /** This is empty if any wanted family has no address. */
  readonly addresses: readonly string[];
  readonly candidates: readonly CandidateResult[];
  readonly failure: string | undefined;
  /** This says why a better address may be about to appear. */
  readonly reasonToWait: string | undefined;
}

export function chooseAddresses(
  network: HostNetwork,
  selector: AddressSelector,
  previous: readonly string[],
): AddressChoice {
  const all = candidatesOf(network);
  const rank = (family: Family, first?: AddressCandidate): Ranking =>
    rankCandidates(all, { family, egress: egressRouteOf(family, network, all), filters: selector, previous, first });
  const [primary, secondary] =
    selector.family.length === 0 && previous.length > 1 ? previous.map(familyOf) : selector.family;
  const tried = (primary ? [primary] : familiesToTry(network, selector, previous)).map((family) => rank(family));
  // A tie in one family must be settled by a person, and not by moving on to the other.
  const decided = tried.find(({ winner, isTied }) => winner || isTied);
  const rankings = [...(decided ? [decided] : tried), ...(secondary ? [rank(secondary, decided?.winner)] : [])];

  const failure = rankings.find(({ winner }) => !winner)?.failure;
  const winners = failure ? [] : rankings.flatMap(({ winner }) => winner ?? []);
  const reasons = new Map(rankings.flatMap((each) => [...each.reasons]));
  const results = all.map((candidate) => ({
    address: candidate.ip,
    prefixLength: candidate.prefixLength,
    link: candidate.link.name,
    origin: candidate.origin,
    chosen: winners.includes(candidate),
    why:
      reasons.get(candidate) ??
      whyUnusable(candidate) ??
      `no IPv${familyOf(candidate.ip)} address is being chosen; --family asks for one`,
  }));
  return {
    addresses: winners.map(({ ip }) => ip),
    candidates: results.sort(
      (a, b) =>
        Number(b.chosen) - Number(a.chosen) ||
        `${a.link} ${a.address}`.localeCompare(`${b.link} ${b.address}`, "en", { numeric: true }),
    ),
    failure,
    reasonToWait: winners.map((winner) => whyWait(winner, network, selector, previous)).find(Boolean),
  };
}

function familiesToTry(
  { servers }: HostNetwork,
  { subnet }: AddressSelector,
  previous: readonly string[],
): readonly Family[] {
  const hints = subnet.wanted.length > 0 ? subnet.wanted : servers.flatMap(({ ip }) => ip ?? []);
  const families = hints.length > 0 ? familiesOf(hints) : FAMILIES;
  return previous[0] && familyOf(previous[0]) === 6 ? families.toReversed() : families;
}

function whyWait(
  winner: AddressCandidate,
  network: HostNetwork,
  selector: AddressSelector,
  previous: readonly string[],
): string | undefined {
  if (previous.includes(winner.ip)) return undefined;
  const expected = previous.find((ip) => !candidatesOf(network).some((each) => each.ip === ip && !whyUnusable(each)));
  if (expected) return `${expected}, which was chosen before, may come back`;
  if (winner.origin === "SLAAC") return `a DHCPv6 lease may follow ${winner.ip}`;
  if (
    familyOf(winner.ip) === 6 &&
    familiesToTry(network, selector, previous).length > 1 &&
    selector.family.length === 0
  )
    return "an IPv4 address may follow";
  const isDirect = network.servers.some(({ ip }) => ip && inAnySubnet(ip, [subnetOf(winner)]));
  const unaddressed = network.links.find(
    (link) =>
      link.hasCarrier &&
      !link.isPort &&
      !roleOf(link) &&
      link.name !== "lo" &&
      !link.addresses.some(({ ip }) => isRoutable(ip)),
  );
  return unaddressed && !isDirect && selector.interface.wanted.length === 0
    ? `${unaddressed.name} has no address yet, and may be the better link`
    : undefined;
}
