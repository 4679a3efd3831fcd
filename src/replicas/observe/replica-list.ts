// Makes the list of replicas: which replicas exist, and which of them answer.
import { hasStatusCode } from "../../api/errors.js";
import { REPLICA_LOOKUPS } from "../../apiservers/discovery/lookups.js";
import { MAX_REPLICAS, nameFromCertificate } from "../../apiservers/discovery/membership.js";
import { distinctEndpoints, type Endpoint, formatEndpoint, isLoopback } from "../../base/address.js";
import { compareText } from "../../base/text.js";
import type { ApiClient } from "../../kube/api-client.js";
import { inClusterAddress } from "../../kube/hints.js";
import type { Session } from "../../kube/session.js";
import { DirectClient } from "./direct-client.js";
import { type ProbeFindings, probeReplica } from "./probe.js";
import { mapReading, needsPermission, type Reading } from "../../api/reading.js";

export interface ProbedReplica extends ProbeFindings {
  readonly client: DirectClient;
  readonly name: string;
  readonly address: string;
  /** The `kubernetes` endpoints list this address. */
  readonly isListed: boolean;
}

/** A replica to look for even if the endpoints do not list it. */
export interface ExpectedReplica {
  readonly endpoint: Endpoint;
  readonly name?: string;
  /** The replica's Service range is kept as it was learned before the Event that shows it expired. */
  readonly range?: { readonly startedAt: number; readonly value: string };
}

export interface ReplicaList {
  readonly members: readonly ProbedReplica[];
  /** The listed addresses are those in the `kubernetes` endpoints, of every etcd if the replicas have split. */
  readonly listed: Reading<readonly Endpoint[]>;
}

/** Holds a direct client for each replica, and keeps its connections from one list of replicas to the next. */
export class ReplicaLister {
  private readonly clients = new Map<string, DirectClient>();

  constructor(private readonly session: Session) {}

  /**
   * `known` are replicas to look for even if they are no longer listed, with the names that they had. `candidates` count only
   * if they answer, as one does that has left the endpoints because it has lost its etcd, or runs on another.
   */
  async list(known: readonly ExpectedReplica[], candidates: readonly Endpoint[] = []): Promise<ReplicaList> {
    const own = await readEndpoints(this.session.api);
    // A pod's in-cluster address is never a replica's own, so it stands in only where no endpoints can be read.
    const passedOver = addressesOf(own.value ? inClusterAddress() : []);
    const { picker, roster } = this.session.pool;
    const seeds = picker.order.filter(({ address }) => roster.isSeed(address) && !passedOver.has(address));
    const given = [...known, ...seeds].map(({ endpoint }) => endpoint);
    const { listed, probed } = await this.probeAll(own, [...given, ...candidates]);
    const [inList, expected] = [addressesOf(listed.value ?? []), addressesOf(known.map(({ endpoint }) => endpoint))];
    const all = probed
      .map((member) => ({ ...member, isListed: inList.has(member.address) }))
      .filter(
        ({ address, isListed, state }) =>
          isListed || state === "ready" || state === "unready" || addressesOf(given).has(address),
      );

    // A seed that does not answer is reported only if it was expected, or if no endpoints say which replicas exist.
    const isReplica = (member: ProbedReplica): boolean =>
      member.isListed ||
      (member.state === "unreachable"
        ? expected.has(member.address) || inList.size === 0
        : !isLoadBalancer(member, all) && (expected.has(member.address) || !leadsToUnlisted(member, inList)));
    const replicas = all.filter(isReplica).sort(byAddress);
    return { listed, members: withNames(replicas, known) };
  }

  /** Probes every address that the session knows, for when the endpoints cannot be read. */
  async listKnown(known: readonly ExpectedReplica[]): Promise<ProbedReplica[]> {
    const { order } = this.session.pool.picker;
    const probed = await this.probe([...known, ...order].map(({ endpoint }) => endpoint));
    // The node's balancer shows the certificate of the replica behind it.
    const own = probed.filter(({ client }) => !isLoopback(client.endpoint.host));
    return withNames((own.length > 0 ? own : probed).sort(byAddress), known);
  }

  close(): void {
    this.closeClientsBut(new Set());
  }

  /** Endpoints name only the replicas of their own etcd. So a replica that is ready and not listed is asked for its own. */
  private async probeAll(
    listed: ReplicaList["listed"],
    others: readonly Endpoint[],
  ): Promise<{ listed: ReplicaList["listed"]; probed: ProbedReplica[] }> {
    const probed = await this.probe([...(listed.value ?? []).slice(0, MAX_REPLICAS), ...others]);
    const inList = addressesOf(listed.value ?? []);
    const unlisted = probed.filter(({ state, address }) => listed.value && state === "ready" && !inList.has(address));
    const listedElsewhere = (await Promise.all(unlisted.map(({ client }) => endpointsSeenBy(client)))).flat();
    const isNew = (endpoint: Endpoint): boolean => !probed.some(({ address }) => address === formatEndpoint(endpoint));
    probed.push(...(await this.probe(listedElsewhere.filter(isNew).slice(0, MAX_REPLICAS))));
    this.closeClientsBut(new Set(probed.map(({ address }) => address)));
    return { listed: mapReading(listed, (here) => distinctEndpoints([...here, ...listedElsewhere])), probed };
  }

  private probe(endpoints: readonly Endpoint[]): Promise<ProbedReplica[]> {
    return Promise.all(
      distinctEndpoints(endpoints).map(async (endpoint) => {
        const address = formatEndpoint(endpoint);
        const client = this.clients.get(address) ?? new DirectClient(this.session, endpoint);
        this.clients.set(address, client);
        return { client, address, name: address, isListed: false, ...(await probeReplica(client)) };
      }),
    );
  }

  private closeClientsBut(wanted: ReadonlySet<string>): void {
    for (const [address, client] of this.clients)
      if (!wanted.has(address) && this.clients.delete(address)) client.close();
  }
}

export async function readEndpoints(api: ApiClient): Promise<ReplicaList["listed"]> {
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

function byAddress(a: ProbedReplica, b: ProbedReplica): number {
  return compareText(a.address, b.address);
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
function isLoadBalancer({ certificate, advertised }: ProbedReplica, all: readonly ProbedReplica[]): boolean {
  const listed = all.filter(({ isListed }) => isListed);
  return (
    listed.some((other) => other.certificate?.fingerprint === certificate?.fingerprint) &&
    listed.some((other) => other.advertised === advertised)
  );
}

/** A virtual IP answers as its holder, which gives its own address. That holder need not be in the endpoints. */
function leadsToUnlisted({ address, advertised }: ProbedReplica, listed: ReadonlySet<string>): boolean {
  const isIp = /^([\d.]+|\[.+\]):\d+$/.test(advertised ?? "");
  return isIp && listed.size > 0 && advertised !== address && !listed.has(advertised ?? "");
}

/** A replica is named for the DNS name that only its certificate has, else as it was named before, else by its address. */
function withNames(replicas: readonly ProbedReplica[], known: readonly ExpectedReplica[]): ProbedReplica[] {
  const dnsNames = ({ certificate }: ProbedReplica): string[] =>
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
