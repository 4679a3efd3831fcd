// Makes the member list: which replicas exist, and which of them answer.
import { hasStatusCode } from "../../api/errors.js";
import { REPLICA_LOOKUPS } from "../../apiservers/discovery/lookups.js";
import { MAX_REPLICAS, nameFromCertificate } from "../../apiservers/discovery/membership.js";
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import type { Session } from "../../kube/session.js";
import { DirectClient } from "./direct-client.js";
import { type MemberHealth, probeMember } from "./probe.js";
import { needsPermission, type Reading } from "./reading.js";

export interface Member extends MemberHealth {
  readonly client: DirectClient;
  readonly name: string;
  readonly address: string;
  /** The `kubernetes` endpoints list this address. */
  readonly isListed: boolean;
}

type UnnamedMember = Omit<Member, "name">;

export interface KnownReplica {
  readonly endpoint: Endpoint;
  readonly name?: string;
  /** This is the replica's Service range, as learned before the Event that shows it expired. */
  readonly range?: { readonly startedAt: number; readonly value: string };
}

export interface MemberList {
  readonly members: readonly Member[];
  /** These are the addresses in the `kubernetes` endpoints. */
  readonly listed: Reading<readonly Endpoint[]>;
}

/** Holds a direct client for each replica, and keeps its connections from one member list to the next. */
export class MemberLister {
  private readonly clients = new Map<string, DirectClient>();

  constructor(private readonly session: Session) {}

  /** `known` are replicas to look for even if they are no longer listed, with the names that they had. */
  async list(known: readonly KnownReplica[]): Promise<MemberList> {
    const listed = await this.readEndpoints();
    const seeds = this.session.apiservers.filter(({ isSeed }) => isSeed);
    const addressesOf = (endpoints: readonly Endpoint[]): Set<string> => new Set(endpoints.map(formatEndpoint));
    const [inList, expected] = [addressesOf(listed.value ?? []), addressesOf(known.map(({ endpoint }) => endpoint))];
    const endpoints = [
      ...(listed.value ?? []).slice(0, MAX_REPLICAS),
      ...[...known, ...seeds].map(({ endpoint }) => endpoint),
    ];
    const all = await Promise.all(
      this.keepClientsFor(endpoints).map(async (client) => ({
        client,
        address: client.address,
        isListed: inList.has(client.address),
        ...(await probeMember(client)),
      })),
    );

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
    this.keepClientsFor([]);
  }

  /** Opens a direct client for each new endpoint, and closes those of all other endpoints. */
  private keepClientsFor(endpoints: readonly Endpoint[]): DirectClient[] {
    const wanted = new Map(endpoints.map((endpoint) => [formatEndpoint(endpoint), endpoint]));
    for (const [address, client] of this.clients)
      if (!wanted.has(address) && this.clients.delete(address)) client.close();
    for (const [address, endpoint] of wanted)
      if (!this.clients.has(address)) this.clients.set(address, new DirectClient(this.session, endpoint));
    return [...this.clients.values()];
  }

  private async readEndpoints(): Promise<MemberList["listed"]> {
    for (const { path, parse } of REPLICA_LOOKUPS) {
      try {
        return { value: parse(await this.session.api.get(path)) };
      } catch (error) {
        if (!hasStatusCode(error, 403, 404)) throw error;
      }
    }
    return {
      unknown: `replicas other than the given servers cannot be discovered: ${needsPermission("get endpoints/kubernetes in default")}`,
    };
  }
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
