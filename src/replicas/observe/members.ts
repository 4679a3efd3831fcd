// Who the replicas are, and which of them answer.
import { hasStatusCode } from "../../api/errors.js";
import { TransportError } from "../../api/transport-error.js";
import { REPLICA_LOOKUPS } from "../../apiservers/discovery/lookups.js";
import { MAX_REPLICAS, nameFromCertificate } from "../../apiservers/discovery/membership.js";
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { codeOf, messageOf } from "../../base/errors.js";
import type { Session } from "../../kube/session.js";
import type { Reading, ReplicaState } from "../report.js";
import { type Certificate, DirectClient, READY_TIMEOUT_MS } from "./direct-client.js";

export interface Member {
  readonly line: DirectClient;
  readonly name: string;
  readonly address: string;
  /** The `kubernetes` endpoints name it. */
  readonly isListed: boolean;
  readonly state: ReplicaState;
  /** Why it is not ready. */
  readonly reason: string;
  readonly rejectsCredentials: boolean;
  readonly certificate: Certificate | undefined;
  /** The address that it gives as its own. */
  readonly advertised: string | undefined;
}

export interface MemberList {
  readonly members: readonly Member[];
  readonly listed: Reading<readonly Endpoint[]>;
}

export class Members {
  private readonly lines = new Map<string, DirectClient>();

  constructor(private readonly session: Session) {}

  /** `known` are replicas to look for even if they are no longer listed, with the names that they had. */
  async call(known: readonly { endpoint: Endpoint; name?: string }[]): Promise<MemberList> {
    const listed = await this.readEndpoints();
    const seeds = this.session.apiservers.filter(({ isSeed }) => isSeed);
    const addressesOf = (endpoints: readonly Endpoint[]): Set<string> => new Set(endpoints.map(formatEndpoint));
    const [inList, expected] = [addressesOf(listed.value ?? []), addressesOf(known.map(({ endpoint }) => endpoint))];
    const endpoints = [
      ...(listed.value ?? []).slice(0, MAX_REPLICAS),
      ...[...known, ...seeds].map(({ endpoint }) => endpoint),
    ];
    const all = await Promise.all(
      this.linesTo(endpoints).map(async (line) => ({
        line,
        address: line.address,
        isListed: inList.has(line.address),
        ...(await knock(line)),
      })),
    );

    // A seed may be only a door to a replica, as a load balancer is. It then shows a replica's certificate and gives a replica's
    // address as its own, though not always the same one's.
    const isDoor = (each: (typeof all)[number]): boolean =>
      !each.isListed &&
      (each.state === "unreachable"
        ? !expected.has(each.address) && inList.size > 0
        : all.some((other) => other.isListed && other.certificate?.fingerprint === each.certificate?.fingerprint) &&
          all.some((other) => other.isListed && other.advertised === each.advertised));
    const replicas = all
      .filter((each) => !isDoor(each))
      .sort((a, b) => a.address.localeCompare(b.address, "en", { numeric: true }));
    const dnsNames = ({ certificate }: (typeof all)[number]): string[] =>
      certificate?.names.filter((name) => /^[a-z][\w.-]*$/i.test(name)) ?? [];
    const names = replicas.map(
      (each) =>
        nameFromCertificate(dnsNames(each), replicas.filter((other) => other !== each).map(dnsNames)) ??
        known.find(({ endpoint }) => formatEndpoint(endpoint) === each.address)?.name,
    );
    const isUnique = (name: string | undefined): name is string =>
      names.filter((other) => other === name).length === 1 && name !== undefined;
    return {
      listed,
      members: replicas.map((each, index) => ({ ...each, name: [names[index]].find(isUnique) ?? each.address })),
    };
  }

  close(): void {
    this.linesTo([]);
  }

  private linesTo(endpoints: readonly Endpoint[]): DirectClient[] {
    const wanted = new Map(endpoints.map((endpoint) => [formatEndpoint(endpoint), endpoint]));
    for (const [address, line] of this.lines) if (!wanted.has(address) && this.lines.delete(address)) line.close();
    for (const [address, endpoint] of wanted)
      if (!this.lines.has(address)) this.lines.set(address, new DirectClient(this.session, endpoint));
    return [...this.lines.values()];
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
      unknown:
        "only the servers given are compared: finding the others needs the permission to get endpoints/kubernetes in default",
    };
  }
}

async function knock(line: DirectClient): Promise<Omit<Member, "line" | "name" | "address" | "isListed">> {
  const nothing = { rejectsCredentials: false, certificate: undefined, advertised: undefined };
  const certificate = await line
    .certificate()
    .catch((error: unknown) => (codeOf(error) === "ABORT_ERR" ? "no answer" : messageOf(error)));
  if (typeof certificate === "string") return { ...nothing, state: "unreachable", reason: certificate };
  try {
    const options = { timeoutMs: READY_TIMEOUT_MS };
    const [first, root] = await Promise.all([
      line.ask("/readyz", options),
      line.readJson<{ serverAddressByClientCIDRs?: { serverAddress: string }[] }>("/api", "", options),
    ]);
    const rejectsCredentials = first.status === 401;
    const { status, body } = rejectsCredentials ? await line.ask("/readyz", { ...options, anonymously: true }) : first;
    const failing = Array.from(body.matchAll(/^\[-\](\S+) failed/gm), ([, check]) => check).slice(0, 3);
    const health =
      status >= 500
        ? { state: "unready" as const, reason: `/readyz fails: ${failing.join(", ")}` }
        : { state: "ready" as const, reason: "" };
    return {
      ...health,
      rejectsCredentials,
      certificate,
      advertised: root.value?.serverAddressByClientCIDRs?.[0]?.serverAddress,
    };
  } catch (error) {
    const isUntrusted = error instanceof TransportError && error.failure === "untrusted";
    return { ...nothing, certificate, state: isUntrusted ? "untrusted" : "unreachable", reason: messageOf(error) };
  }
}
