// Makes the member list: which replicas exist, and which of them answer.
import { hasStatusCode } from "../../api/errors.js";
import { REPLICA_LOOKUPS } from "../../apiservers/discovery/lookups.js";
import { MAX_REPLICAS, nameFromCertificate } from "../../apiservers/discovery/membership.js";
import { distinctEndpoints, type Endpoint, formatEndpoint } from "../../base/address.js";
import type { ApiClient } from "../../kube/api-client.js";
import type { Session } from "../../kube/session.js";
import { DirectClient } from "./direct-client.js";
import { type MemberHealth, probeMember } from "./probe.js";
import { mapReading, needsPermission, type Reading } from "./reading.js";

export interface Member extends MemberHealth {
  readonly client: DirectClient;
  readonly name: string;
  readonly address: string;
  /** The `kubernetes` endpoints list this address. */
  readonly isListed: boolean;
}

type UnnamedMember = Omit<Member, "name">;
type ProbedMember = Omit<UnnamedMember, "isListed">;

export interface KnownReplica {
  readonly endpoint: Endpoint;
  readonly name?: string;
  /** This is the replica's Service range, as learned before the Event that shows it expired. */
  readonly range?: { readonly startedAt: number; readonly value: string };
}

export interface MemberList {
  readonly members: readonly Member[];
  /** These are the addresses in the `kubernetes` endpoints, of every etcd if the replicas have split. */
  readonly listed: Reading<readonly Endpoint[]>;
}

/** Holds a direct client for each replica, and keeps its connections from one member list to the next. */
export class MemberLister {
  private readonly clients = new Map<string, DirectClient>();

  constructor(private readonly session: Session) {}

  /**
   * `known` are replicas to look for even if they are no longer listed, with the names that they had. `candidates` count only
   * if they are ready, as one is that has left the endpoints because it runs on another etcd.
   */
  async list(known: readonly KnownReplica[], candidates: readonly Endpoint[] = []): Promise<MemberList> {
    const own = await readEndpoints(this.session.api);
    // A pod's in-cluster address is never a replica's own, so it stands in only where no endpoints can be read.
    const seeds = this.session.apiservers.filter(({ isSeed, isInCluster }) => isSeed && !(isInCluster && own.value));
    const given = [...known, ...seeds].map(({ endpoint }) => endpoint);
    const { listed, probed } = await this.probeAll(own, [...given, ...candidates]);
    const [inList, expected] = [addressesOf(listed.value ?? []), addressesOf(known.map(({ endpoint }) => endpoint))];
    const all = probed
      .map((member) => ({ ...member, isListed: inList.has(member.address) }))
      .filter(({ address, isListed, state }) => isListed || state === "ready" || addressesOf(given).has(address));

    // A seed that does not answer is reported only if it was expected, or if no endpoints say which replicas exist.
    const isReplica = (member: UnnamedMember): boolean =>
      member.isListed ||
      (member.state === "unreachable"
        ? expected.has(member.address) || inList.size === 0
        : !isLoadBalancer(member, all));
    const replicas = all.filter(isReplica).sort((a, b) => a.address.localeCompare(b.address, "en", { numeric: true }));
    return { listed, members: withNames(replicas, known) };
  }

  close(): void {
    this.closeClientsBut(new Set());
  }

  /** Endpoints name only the replicas of their own etcd. So a replica that is ready and not listed is asked for its own. */
  private async probeAll(
    listed: MemberList["listed"],
    others: readonly Endpoint[],
  ): Promise<{ listed: MemberList["listed"]; probed: ProbedMember[] }> {
    const probed = await this.probe([...(listed.value ?? []).slice(0, MAX_REPLICAS), ...others]);
    const inList = addressesOf(listed.value ?? []);
    const unlisted = probed.filter(({ state, address }) => listed.value && state === "ready" && !inList.has(address));
    const listedElsewhere = (await Promise.all(unlisted.map(({ client }) => endpointsSeenBy(client)))).flat();
    const isNew = (endpoint: Endpoint): boolean => !probed.some(({ address }) => address === formatEndpoint(endpoint));
    probed.push(...(await this.probe(listedElsewhere.filter(isNew).slice(0, MAX_REPLICAS))));
    this.closeClientsBut(new Set(probed.map(({ address }) => address)));
    return { listed: mapReading(listed, (here) => distinctEndpoints([...here, ...listedElsewhere])), probed };
  }

  private probe(endpoints: readonly Endpoint[]): Promise<ProbedMember[]> {
    return Promise.all(
      distinctEndpoints(endpoints).map(async (endpoint) => {
        const address = formatEndpoint(endpoint);
        const client = this.clients.get(address) ?? new DirectClient(this.session, endpoint);
        this.clients.set(address, client);
        return { client, address, ...(await probeMember(client)) };
      }),
    );
  }

  private closeClientsBut(wanted: ReadonlySet<string>): void {
    for (const [address, client] of this.clients)
      if (!wanted.has(address) && this.clients.delete(address)) client.close();
  }
}

export async function readEndpoints(api: ApiClient): Promise<MemberList["listed"]> {
  for (const { path, parse } of REPLICA_LOOKUPS) {
    try {
      return { value: parse(await api.get(path)).addresses };
    } catch (error) {
      if (!hasStatusCode(error, 403, 404)) throw error;
    }
  }
  return {
    unknown: `replicas other than the given servers cannot be discovered: ${needsPermission("get endpoints/kubernetes in default")}`,
  };
}

function addressesOf(endpoints: readonly Endpoint[]): Set<string> {
  return new Set(endpoints.map(formatEndpoint));
}

/** A replica whose endpoints cannot be read is simply reported as unlisted. */
async function endpointsSeenBy(client: DirectClient): Promise<readonly Endpoint[]> {
  for (const { path, parse } of REPLICA_LOOKUPS) {
    const { value } = await client.read(path, "get endpoints/kubernetes", ({ body }) => parse(JSON.parse(body)));
    if (value) return value.addresses;
  }
  return [];
}

/**
 * A seed may be a load balancer in front of the replicas. It then shows a listed replica's certificate and advertises a listed
 * replica's address, though not always the same replica's.
 */
function isLoadBalancer({ certificate, advertised }: UnnamedMember, all: readonly UnnamedMember[]): boolean {
  const listed = all.filter(({ isListed }) => isListed);
  return (
    listed.some((other) => other.certificate?.fingerprint === certificate?.fingerprint) &&
    listed.some((other) => other.advertised === advertised)
  );
}

/** A replica is named for the DNS name that only its certificate has, else as it was named before, else by its address. */
function withNames(replicas: readonly UnnamedMember[], known: readonly KnownReplica[]): Member[] {
  const dnsNames = ({ certificate }: UnnamedMember): string[] =>
    certificate?.names.filter((name) => /^[a-z][\w.-]*$/i.test(name)) ?? [];
  const names = replicas.map(
    (each) =>
      nameFromCertificate(dnsNames(each), replicas.filter((other) => other !== each).map(dnsNames)) ??
      known.find(({ endpoint }) => formatEndpoint(endpoint) === each.address)?.name,
  );
  return replicas.map((each, index) => {
    const name = names[index];
    const isUnique = name !== undefined && names.indexOf(name) === names.lastIndexOf(name);
    return { ...each, name: isUnique ? name : each.address };
  });
}
