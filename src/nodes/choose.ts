// Chooses a node's address from a survey. It never breaks a tie by order or by number: two equal candidates are an error.
import ipaddr from "ipaddr.js";
import { FAMILIES, familiesOf, type Family, familyOf, inAnySubnet, isRoutable } from "../base/subnet.js";
import type { Link, Route } from "../kernel/links.js";
import {
  type Candidate,
  candidatesOf,
  type Origin,
  roleOf,
  type Selection,
  subnetOf,
  whyNotSelected,
  whyUnfit,
  whyUnusable,
} from "./candidates.js";
import type { Survey } from "./survey.js";

export interface Wishes extends Selection {
  /** One, or a pair in order. With none, a remembered pair, else that of the apiservers or of --subnet, else IPv4 if there is one. */
  readonly family: readonly Family[];
}

export interface Verdict {
  readonly address: string;
  readonly prefixLength: number;
  readonly link: string;
  readonly origin: Origin;
  readonly chosen: boolean;
  readonly why: string;
}

export interface Outcome {
  /** Empty if any wanted family has none. */
  readonly addresses: readonly string[];
  readonly verdicts: readonly Verdict[];
  readonly failure: string | undefined;
  /** Why a better address may be about to appear. */
  readonly doubt: string | undefined;
}

/** The links that lead to the cluster, and how. */
interface Way {
  readonly routes: readonly (Route & { readonly to?: string })[];
  /** Completes "the link ...". */
  readonly description: string;
}

interface Preference {
  readonly holds: (candidate: Candidate) => number | boolean;
  /** Completes "lost to X, which ...". */
  readonly because: string;
}

export function chooseAddresses(survey: Survey, wishes: Wishes, remembered: readonly string[]): Outcome {
  const all = candidatesOf(survey.links);
  const attempt = (families: readonly Family[]): Contest[] =>
    families.reduce<Contest[]>(
      (done, family) => [...done, contest(family, all, survey, wishes, remembered, done[0]?.winner)],
      [],
    );
  const singles = familiesToTry(survey, wishes, remembered).map((family) => attempt([family]));
  // A tie in the first family must be settled by a person, and not by moving on to the second.
  const wanted = wishes.family.length === 0 && remembered.length > 1 ? remembered.map(familyOf) : wishes.family;
  const contests =
    wanted.length > 0 ? attempt(wanted) : (singles.find(([each]) => each?.winner || each?.isTied) ?? singles.flat());

  const failure = contests.find(({ winner }) => !winner)?.failure;
  const winners = failure ? [] : contests.flatMap(({ winner }) => winner ?? []);
  const reasons = new Map(contests.flatMap((each) => [...each.reasons]));
  const verdicts = all.map((candidate) => ({
    ...{
      address: candidate.ip,
      prefixLength: candidate.prefixLength,
      link: candidate.link.name,
      origin: candidate.origin,
    },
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
    doubt: winners.map((winner) => doubtAbout(winner, survey, wishes, remembered)).find(Boolean),
  };
}

interface Contest {
  readonly winner?: Candidate;
  readonly failure?: string;
  readonly isTied?: boolean;
  readonly reasons: ReadonlyMap<Candidate, string>;
}

function contest(
  family: Family,
  all: readonly Candidate[],
  survey: Survey,
  wishes: Wishes,
  remembered: readonly string[],
  first: Candidate | undefined,
): Contest {
  const way = wayOf(family, survey, all);
  const stepsOn = ({ link, ip }: Candidate): number =>
    way.routes.filter((route) => route.link === link.name || (route.source === ip && link.name === "lo")).length;
  const onWay = all.filter(
    (each) => familyOf(each.ip) === family && stepsOn(each) > 0 && !whyUnusable(each) && !whyUnfit(each, wishes),
  );
  const isWayExcluded = onWay.length > 0 && onWay.every((each) => whyNotSelected(each, { ...wishes, slaac: true }));
  const isSelecting =
    wishes.vpn ||
    wishes.interface.wanted.length > 0 ||
    wishes.subnet.wanted.some((each) => familyOf(each) === family) ||
    isWayExcluded;
  const whyOut = (each: Candidate): string | undefined =>
    whyUnusable(each) ??
    whyNotSelected(each, wishes) ??
    (remembered.includes(each.ip) && !(roleOf(each.link) && whyUnfit(each, wishes))
      ? undefined
      : (whyUnfit(each, wishes) ??
        (isSelecting || stepsOn(each) > 0 || each.link === first?.link
          ? undefined
          : `not on the link ${way.description}`)));

  const reasons = new Map<Candidate, string>();
  let left = all
    .filter(({ ip }) => familyOf(ip) === family)
    .filter((each) => {
      const why = whyOut(each);
      return why === undefined || (reasons.set(each, why), false);
    });
  const hops = way.routes.flatMap(({ gateway, to }) => gateway ?? to ?? []);
  // A DHCPv6 lease is a /128, and lies in the subnet of another address.
  const nearSubnets = all.map(subnetOf).filter((subnet) => hops.some((hop) => inAnySubnet(hop, [subnet])));
  const preferences: Preference[] = [
    { holds: ({ ip }) => remembered.includes(ip), because: "was chosen before" },
    { holds: ({ link }) => link === first?.link, because: `is on the same link as ${first?.ip}` },
    { holds: stepsOn, because: `is on the link ${way.description}` },
    {
      holds: (each) => inAnySubnet(each.ip, nearSubnets),
      because: "is in the next hop's subnet",
    },
    { holds: ({ origin }) => origin !== "SLAAC", because: "is not made by SLAAC" },
    { holds: ({ origin }) => origin === "static", because: "is static" },
    { holds: ({ flags }) => !flags.includes("nodad"), because: "was not added the way a VIP is, with nodad" },
    { holds: ({ ip }) => ["private", "uniqueLocal"].includes(ipaddr.parse(ip).range()), because: "is private" },
  ];
  for (const { holds, because } of preferences) {
    const best = Math.max(...left.map((each) => Number(holds(each))));
    const ahead = left.filter((each) => Number(holds(each)) === best);
    for (const each of left) if (!ahead.includes(each)) reasons.set(each, `lost to an address that ${because}`);
    left = ahead;
  }

  const ips = [...new Set(left.map(({ ip }) => ip))].sort();
  const [winner] = left.toSorted((a, b) => a.link.name.localeCompare(b.link.name));
  if (!winner)
    return {
      reasons,
      failure: `no usable IPv${family} address ${isSelecting ? "fits the selection" : way.routes.length > 0 ? `is on the link ${way.description}` : `was found: there is no link ${way.description}`}`,
    };
  if (ips.length > 1) {
    for (const each of left) reasons.set(each, "tied");
    return {
      reasons,
      isTied: true,
      failure: `nothing tells ${ips.join(" from ")}; choose with --subnet ${ips[0]}, or with --interface`,
    };
  }
  const grounds =
    stepsOn(winner) > 0
      ? `on the link ${way.description}`
      : isSelecting
        ? "it fits the selection"
        : `on the same link as ${first?.ip}`;
  for (const each of left)
    reasons.set(
      each,
      remembered.includes(winner.ip) ? "chosen before, and still here; --forget chooses afresh" : grounds,
    );
  return { reasons, winner };
}

function wayOf(family: Family, { servers, defaultRoutes, links }: Survey, all: readonly Candidate[]): Way {
  const holderOf = (ip: string | undefined): Link | undefined => all.find((candidate) => candidate.ip === ip)?.link;
  // A VIP that is announced by BGP sits on loopback or a dummy link, which leads nowhere.
  const telling = servers.filter(({ ip }) => holderOf(ip)?.name !== "lo" && holderOf(ip)?.kind !== "dummy");
  if (telling.length > 0) {
    const routes = telling.flatMap(({ ip, route }) => {
      // The route to this machine's own apiserver is through loopback, so the link that holds its address stands for it.
      const own = holderOf(ip);
      return own
        ? [{ link: own.name, gateway: undefined, source: undefined, to: ip }]
        : route
          ? [{ ...route, to: ip }]
          : [];
    });
    const unresolved = telling.every(({ ip }) => !ip)
      ? ` (${telling[0]?.name} resolves to nothing, or only to loopback)`
      : "";
    return { routes, description: `that reaches the apiservers${unresolved}` };
  }
  const real = defaultRoutes.filter(
    (route) => route.family === family && !links.some((link) => link.name === route.link && roleOf(link)),
  );
  const least = Math.min(...real.map(({ metric }) => metric));
  return { routes: real.filter(({ metric }) => metric === least), description: "with the best default route" };
}

function familiesToTry({ servers }: Survey, { subnet }: Wishes, remembered: readonly string[]): readonly Family[] {
  const hints = subnet.wanted.length > 0 ? subnet.wanted : servers.flatMap(({ ip }) => ip ?? []);
  const families = hints.length > 0 ? familiesOf(hints) : FAMILIES;
  return remembered[0] && familyOf(remembered[0]) === 6 ? families.toReversed() : families;
}

function doubtAbout(
  winner: Candidate,
  survey: Survey,
  wishes: Wishes,
  remembered: readonly string[],
): string | undefined {
  if (remembered.includes(winner.ip)) return undefined;
  const awaited = remembered.find(
    (ip) => !candidatesOf(survey.links).some((each) => each.ip === ip && !whyUnusable(each)),
  );
  if (awaited) return `${awaited}, which was chosen before, may come back`;
  if (winner.origin === "SLAAC") return `a DHCPv6 lease may follow ${winner.ip}`;
  if (familyOf(winner.ip) === 6 && familiesToTry(survey, wishes, remembered).length > 1 && wishes.family.length === 0)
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
  return bare && !isDirect && wishes.interface.wanted.length === 0
    ? `${bare.name} has no address yet, and may be the better link`
    : undefined;
}
