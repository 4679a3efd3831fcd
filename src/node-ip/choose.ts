// Chooses a node's address from a survey. It never breaks a tie by order or by number: two equal candidates are an error.
import { FAMILIES, familiesOf, type Family, familyOf, inAnySubnet, isRoutable } from "../base/subnet.js";
import {
  type AddressCandidate,
  type AddressFilters,
  candidatesOf,
  type Origin,
  roleOf,
  subnetOf,
  whyUnusable,
} from "./candidates.js";
import { egressRouteOf } from "./egress-route.js";
import type { HostNetwork } from "./host-network.js";
import { rankCandidates, type Ranking } from "./ranking.js";

export interface AddressSelector extends AddressFilters {
  /** One, or a pair in order. With none, a remembered pair, else that of the apiservers or of --subnet, else IPv4 if there is one. */
  readonly family: readonly Family[];
}

export interface CandidateResult {
  readonly address: string;
  readonly prefixLength: number;
  readonly link: string;
  readonly origin: Origin;
  readonly chosen: boolean;
  readonly why: string;
}

export interface AddressChoice {
  /** Empty if any wanted family has none. */
  readonly addresses: readonly string[];
  readonly verdicts: readonly CandidateResult[];
  readonly failure: string | undefined;
  /** Why a better address may be about to appear. */
  readonly doubt: string | undefined;
}

export function chooseAddresses(
  survey: HostNetwork,
  selector: AddressSelector,
  remembered: readonly string[],
): AddressChoice {
  const all = candidatesOf(survey.links);
  const hold = (family: Family, first?: AddressCandidate): Ranking =>
    rankCandidates(all, { family, egress: egressRouteOf(family, survey, all), selection: selector, remembered, first });
  const [primary, secondary] =
    selector.family.length === 0 && remembered.length > 1 ? remembered.map(familyOf) : selector.family;
  const tried = (primary ? [primary] : familiesToTry(survey, selector, remembered)).map((family) => hold(family));
  // A tie in one family must be settled by a person, and not by moving on to the other.
  const decided = tried.find(({ winner, isTied }) => winner || isTied);
  const contests = [...(decided ? [decided] : tried), ...(secondary ? [hold(secondary, decided?.winner)] : [])];

  const failure = contests.find(({ winner }) => !winner)?.failure;
  const winners = failure ? [] : contests.flatMap(({ winner }) => winner ?? []);
  const reasons = new Map(contests.flatMap((each) => [...each.reasons]));
  const verdicts = all.map((candidate) => ({
    address: candidate.ip,
    prefixLength: candidate.prefixLength,
    link: candidate.link.name,
    origin: candidate.origin,
    chosen: winners.includes(candidate),
    why:
      reasons.get(candidate) ?? whyUnusable(candidate) ?? `IPv${familyOf(candidate.ip)} is not asked for with --family`,
  }));
  return {
    addresses: winners.map(({ ip }) => ip),
    verdicts: verdicts.sort(
      (a, b) =>
        Number(b.chosen) - Number(a.chosen) ||
        `${a.link} ${a.address}`.localeCompare(`${b.link} ${b.address}`, "en", { numeric: true }),
    ),
    failure,
    doubt: winners.map((winner) => doubtAbout(winner, survey, selector, remembered)).find(Boolean),
  };
}

function familiesToTry(
  { servers }: HostNetwork,
  { subnet }: AddressSelector,
  remembered: readonly string[],
): readonly Family[] {
  const hints = subnet.wanted.length > 0 ? subnet.wanted : servers.flatMap(({ ip }) => ip ?? []);
  const families = hints.length > 0 ? familiesOf(hints) : FAMILIES;
  return remembered[0] && familyOf(remembered[0]) === 6 ? families.toReversed() : families;
}

function doubtAbout(
  winner: AddressCandidate,
  survey: HostNetwork,
  selector: AddressSelector,
  remembered: readonly string[],
): string | undefined {
  if (remembered.includes(winner.ip)) return undefined;
  const awaited = remembered.find(
    (ip) => !candidatesOf(survey.links).some((each) => each.ip === ip && !whyUnusable(each)),
  );
  if (awaited) return `${awaited}, which was chosen before, may come back`;
  if (winner.origin === "SLAAC") return `a DHCPv6 lease may follow ${winner.ip}`;
  if (
    familyOf(winner.ip) === 6 &&
    familiesToTry(survey, selector, remembered).length > 1 &&
    selector.family.length === 0
  )
    return "an IPv4 address may follow";
  const isDirect = survey.servers.some(({ ip }) => ip && inAnySubnet(ip, [subnetOf(winner)]));
  const bare = survey.links.find(
    (link) =>
      link.hasCarrier &&
      !link.isPort &&
      !roleOf(link) &&
      link.name !== "lo" &&
      !link.addresses.some(({ ip }) => isRoutable(ip)),
  );
  return bare && !isDirect && selector.interface.wanted.length === 0
    ? `${bare.name} has no address yet, and may be the better link`
    : undefined;
}
