// Chooses a node's address, with no I/O. It never breaks a tie by order or by number: two equal candidates are an error.
import { FAMILIES, familiesOf, type Family, familyOf } from "../../base/subnet.js";
import type { HostNetwork } from "../host-network.js";
import { isAnchored } from "./anchor.js";
import {
  type AddressCandidate,
  type AddressFilters,
  type AddressOrigin,
  candidatesOf,
  type SavedAddress,
  whyNotSelected,
  whyUnusable,
} from "./candidates.js";
import { type AddressDoubt, doubtsAbout } from "./doubts.js";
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
  /** The list of addresses is empty if any wanted family has none. */
  readonly addresses: readonly string[];
  readonly candidates: readonly CandidateResult[];
  readonly failure: string | undefined;
  readonly doubts: readonly AddressDoubt[];
  /** One of the addresses reaches an apiserver directly, or by a route other than the default. */
  readonly isAnchored: boolean;
}

export function chooseAddresses(
  network: HostNetwork,
  selector: AddressSelector,
  saved: readonly SavedAddress[],
): AddressChoice {
  const all = candidatesOf(network);
  // A choice whose inputs are unknown may be one that these rule out.
  const previous = saved.filter(({ ip }) => !all.some((each) => each.ip === ip && whyNotSelected(each, selector)));
  const rank = (family: Family, first?: AddressCandidate): Ranking =>
    rankCandidates(all, {
      family,
      egress: egressRouteOf(family, network, all),
      filters: selector,
      previous: previous.find(({ ip }) => familyOf(ip) === family),
      first,
    });
  const keepsFamilies = selector.family.length === 0 && (previous.length > 1 || previous[0]?.link !== undefined);
  const [primary, secondary] = keepsFamilies ? previous.map(({ ip }) => familyOf(ip)) : selector.family;
  const families = primary ? [primary] : familiesToTry(network, selector, previous);
  const tried = families.map((family) => rank(family));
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
    doubts: winners.flatMap((winner) => doubtsAbout(winner, { network, filters: selector, families, previous })),
    isAnchored: winners.some((winner) => isAnchored(winner, network)),
  };
}

function familiesToTry(
  { servers }: HostNetwork,
  { subnet }: AddressSelector,
  previous: readonly SavedAddress[],
): readonly Family[] {
  const hints = subnet.wanted.length > 0 ? subnet.wanted : servers.flatMap(({ ip }) => ip ?? []);
  const families = hints.length > 0 ? familiesOf(hints) : FAMILIES;
  return previous[0] && familyOf(previous[0].ip) === 6 ? families.toReversed() : families;
}
