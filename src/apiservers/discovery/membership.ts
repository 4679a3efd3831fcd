// Works out the pool's members from the seeds, DNS, the endpoints and the state file. It does no I/O.
import { isIP } from "node:net";
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { compareText } from "../../base/text.js";
import { HOUR } from "../../base/time/clock.js";
import type { Context } from "../../kubeconfig/load.js";
import type { PersistedState } from "./state-file.js";

/** The endpoints list the live replicas, and not all the members. A replica is kept through a long weekend's repair. */
export const FORGET_AFTER_MS = 7 * 24 * HOUR;
/** `lastListed` is only brought up to date this often, to spare the flash of small machines. */
const LAST_LISTED_PRECISION_MS = 6 * HOUR;
/** The limit is far more replicas than any control plane has, and bounds the probing whatever the endpoints or DNS say. */
export const MAX_REPLICAS = 32;

export type DiscoverySource = "seed" | "dns" | "endpoints" | "memory" | "hint";

export interface RosterEntry {
  readonly endpoint: Endpoint;
  readonly sources: readonly DiscoverySource[];
  /** The DNS name of the seed that led to this address. */
  readonly knownAs?: string;
  readonly rememberedName?: string;
  readonly fallback: boolean;
}

export interface MembershipInputs {
  readonly seeds: readonly Endpoint[];
  /** Hints are addresses that were suggested while no other address served. */
  readonly hints?: readonly Endpoint[];
  /** A proxy resolves names itself, and may know or allow only the name. */
  readonly isProxied?: boolean;
  readonly persisted: PersistedState;
  /** Addresses in the latest endpoints list. */
  readonly listed: ReadonlySet<string>;
  /** Whether the address leads back to this process, and so would loop. */
  isOurs(endpoint: Endpoint): boolean;
}

/** The seeds are the servers given, else the kubeconfig's list, else its one server. */
export function chooseSeeds(given: readonly Endpoint[], context: Context | undefined): readonly Endpoint[] {
  if (given.length > 0 || !context) return given;
  return context.servers.length > 0 ? context.servers : [context.server];
}

export interface Membership {
  readonly members: readonly RosterEntry[];
  /** What is remembered was learned from other seeds, and may be about another cluster. */
  readonly isMemoryUnrelated: boolean;
}

export function membersOf({ seeds, hints = [], isProxied, persisted, listed, isOurs }: MembershipInputs): Membership {
  const members = new Map<string, Omit<RosterEntry, "fallback">>();
  const add = (endpoint: Endpoint, source: DiscoverySource, more: Partial<RosterEntry> = {}): void => {
    const before = members.get(formatEndpoint(endpoint));
    if (isOurs(endpoint) || (source !== "seed" && !before && members.size >= 2 * MAX_REPLICAS)) return;
    members.set(formatEndpoint(endpoint), {
      endpoint,
      ...more,
      ...before,
      sources: [...new Set([...(before?.sources ?? []), source])],
    });
  };
  for (const seed of seeds) {
    if (isIP(seed.host) || isProxied) add(seed, "seed");
    const records = Object.hasOwn(persisted.names, seed.host) ? persisted.names[seed.host] : undefined;
    for (const host of records?.slice(0, MAX_REPLICAS) ?? [])
      add({ host, port: seed.port }, "dns", { knownAs: seed.host });
  }
  for (const { ip: host, port, name } of persisted.replicas) {
    add({ host, port }, listed.has(formatEndpoint({ host, port })) ? "endpoints" : "memory", { rememberedName: name });
  }
  for (const hint of hints.slice(0, MAX_REPLICAS)) if (!members.has(formatEndpoint(hint))) add(hint, "hint");

  const isAdvertised = ({ sources }: Pick<RosterEntry, "sources">): boolean =>
    sources.includes("endpoints") || sources.includes("memory");
  const all = [...members.values()];
  // A node that was reset and given new seeds may remember another cluster, whose replicas look healthy until there is a CA.
  const related =
    seeds.some((seed) => persisted.seeds.includes(formatEndpoint(seed))) ||
    all.some((member) => isAdvertised(member) && member.sources.length > 1);
  if (listed.size === 0 && persisted.seeds.length > 0 && seeds.length > 0 && !related) {
    return { members: all.map((member) => ({ ...member, fallback: isAdvertised(member) })), isMemoryUnrelated: true };
  }

  const advertised = all.filter(isAdvertised).length;
  // An address that no replica advertises leads to several, as the old load balancer's does. But where the replicas all
  // advertise the load balancer's address, it is that one address which is the fallback, and the seeds that are the replicas.
  const oneSharedAddress =
    advertised === 1 && all.filter((member) => !isAdvertised(member) && member.sources.includes("seed")).length >= 2;
  const isFallback = (member: Pick<RosterEntry, "sources">): boolean =>
    advertised > 0 && isAdvertised(member) === oneSharedAddress;
  return { members: all.map((member) => ({ ...member, fallback: isFallback(member) })), isMemoryUnrelated: false };
}

/** Takes in a list from the endpoints. `isServing` keeps a replica that works though it is not listed. */
export function learn(
  persisted: PersistedState,
  listed: readonly Endpoint[],
  now: number,
  isServing: (address: string) => boolean,
): PersistedState {
  // The last apiserver to stop leaves the list empty, which says nothing about membership.
  if (listed.length === 0) return persisted;
  const replicas = new Map(
    persisted.replicas.map((each) => [formatEndpoint({ host: each.ip, port: each.port }), each]),
  );
  const ageOf = ({ lastListed }: { lastListed: string }): number => now - Date.parse(lastListed);

  for (const endpoint of listed) {
    const before = replicas.get(formatEndpoint(endpoint));
    if (before && Math.abs(ageOf(before)) < LAST_LISTED_PRECISION_MS) continue;
    replicas.set(formatEndpoint(endpoint), {
      ...before,
      ip: endpoint.host,
      port: endpoint.port,
      lastListed: new Date(now).toISOString(),
    });
  }
  const current = new Set(listed.map(formatEndpoint));
  const kept = [...replicas]
    .filter(([address, each]) => ageOf(each) < FORGET_AFTER_MS || isServing(address))
    .toSorted(([a, one], [b, other]) => Number(current.has(b)) - Number(current.has(a)) || ageOf(one) - ageOf(other))
    .slice(0, MAX_REPLICAS);
  return {
    ...persisted,
    replicas: kept.toSorted(([a], [b]) => compareText(a, b)).map(([, each]) => each),
    listed: [...current].toSorted().slice(0, MAX_REPLICAS),
  };
}

/** kubeadm puts a node's name in its certificate. It is the one name there that no other replica has. */
export function nameFromCertificate(
  own: readonly string[],
  others: readonly (readonly string[])[],
): string | undefined {
  const distinct = own.filter(
    (name) =>
      !isIP(name) &&
      !name.includes("*") &&
      !/^(kubernetes(\.default\b.*)?|localhost)$/.test(name) &&
      !others.some((names) => names.includes(name)),
  );
  // Until another certificate has been seen, a shared name cannot be told from its own, but is usually longer.
  return distinct.toSorted((a, b) => a.split(".").length - b.split(".").length)[0];
}
