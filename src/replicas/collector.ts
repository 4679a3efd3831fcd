import type { Endpoint } from "../base/address.js";
import { HOUR, MINUTE } from "../base/time/clock.js";
import type { Session } from "../kube/session.js";
import { checkAllocation, checkRanges, rangeOf } from "./compare/allocation.js";
import { compareApis } from "./compare/apis.js";
import { checkCaches } from "./compare/caches.js";
import { checkCertificates } from "./compare/certificates.js";
import { APIS, compare, COMPARISONS, STORAGE_VERSIONS } from "./compare/compare.js";
import { checkComponents } from "./compare/components.js";
import { checkReachability } from "./compare/reachability.js";
import { checkTokens } from "./compare/tokens.js";
import { type Member, Members } from "./observe/members.js";
import { type Observation, observe } from "./observe/observe.js";
import {
  type Allocations,
  IDENTITY_LEASES,
  readAllocations,
  readLeases,
  readRangeEvents,
  SERVICES,
} from "./observe/shared-objects.js";
import { type Checked, describeFinding, type Reading, TOPICS } from "./report.js";

export const DEFAULT_FORGET_AFTER_MS = HOUR;
/** Listing every Service is heavy in a large cluster, and what it finds is not urgent. */
const ALLOCATIONS_KEPT_MS = 5 * MINUTE;
const CRD_LIST_TIMEOUT_MS = MINUTE / 4;

export interface KnownReplica {
  readonly endpoint: Endpoint;
  readonly name?: string;
  /** What was learned of its Service range while its Event lasted. */
  readonly range?: { readonly startedAt: number; readonly value: string };
}

export interface CollectOptions {
  readonly known: readonly KnownReplica[];
  readonly forgetAfterMs?: number;
  readonly probe?: boolean;
  readonly components?: boolean;
}

export interface Collected {
  readonly members: readonly Member[];
  readonly observations: readonly (Observation & { readonly range: Reading<string> })[];
  readonly checks: readonly Checked[];
}

/** Looks at every replica and compares them. Used again, it skips the costly reads whose results cannot have changed. */
export class Collector {
  private readonly members: Members;
  private storage = new Map<string, { readonly key: string; readonly versions: Observation["storage"] }>();
  private allocations:
    { readonly value: Allocations; readonly at: number; readonly suspects: ReadonlySet<string> } | undefined;

  constructor(private readonly session: Session) {
    this.members = new Members(session);
  }

  async survey({
    known,
    forgetAfterMs = DEFAULT_FORGET_AFTER_MS,
    probe,
    components,
  }: CollectOptions): Promise<Collected> {
    const { api, serverName } = this.session;
    const memberList = await this.members.call(known);
    const [observed, leases, events, allocations] = await Promise.all([
      this.observeAll(memberList.members.filter(({ state }) => state === "ready")),
      readLeases(api),
      readRangeEvents(api),
      this.readAllocations(),
    ]);
    const now = observed[0]?.now ?? Date.now();
    const reachability = checkReachability(memberList, leases, now, forgetAfterMs);
    const observations = observed.map((each) => {
      const earlier = known.find(({ endpoint }) => endpoint.host === each.line.endpoint.host)?.range;
      const range = rangeOf(each, observed, events, reachability.findings.length === 0);
      return {
        ...each,
        range:
          range.unknown && earlier && earlier.startedAt === each.exposed.value?.startedAt
            ? { value: earlier.value }
            : range,
      };
    });
    const apiService = allocations.value.services.value?.find(
      ({ metadata }) => metadata.namespace === "default" && metadata.name === "kubernetes",
    );
    const usedNames = [serverName, ...(apiService?.spec?.clusterIPs ?? [])];
    const isOneCluster = new Set(observed.flatMap(({ clusterId }) => clusterId.value ?? [])).size <= 1;

    const [apiChecks, ...others] = await Promise.all([
      compareApis(observed),
      // Two clusters' versions have nothing to do with each other.
      isOneCluster
        ? checkCaches(observed, { [IDENTITY_LEASES]: leases, [SERVICES]: allocations.value.services })
        : { topic: "watch-caches" as const, findings: [], unknown: ["the replicas are not one cluster"] },
      ...(probe ? [checkTokens(observed)] : []),
      ...(components ? [checkComponents(api, observed)] : []),
    ]);
    const allocation = checkAllocation(allocations.value, observed, now - (performance.now() - allocations.at));
    const checks = [
      reachability,
      ...COMPARISONS.filter((each) => each !== APIS && each !== STORAGE_VERSIONS).map((each) =>
        compare(each, observed),
      ),
      checkCertificates(memberList.members, usedNames, now),
      checkRanges(observations.map(({ name, range }) => ({ name, ...range }))),
      {
        ...allocation,
        findings: allocation.findings.filter(
          (each) => each.replicas.length > 0 || allocations.suspects.has(describeFinding(each)),
        ),
      },
      ...apiChecks,
      ...others,
    ];
    // A replica that is compared only with itself has agreed with nothing.
    const blind = memberList.listed.unknown && observed.length < 2 ? [memberList.listed.unknown] : [];
    return {
      members: memberList.members,
      observations,
      checks: checks
        .map((check) => ({ ...check, unknown: [...new Set([...check.unknown, ...blind])] }))
        .sort((a, b) => TOPICS.indexOf(a.topic) - TOPICS.indexOf(b.topic)),
    };
  }

  close(): void {
    this.members.close();
  }

  /** A CRD's storage version can change with no change to discovery's tag, so the CRDs' versions are part of the key. */
  private async observeAll(ready: readonly Member[]): Promise<Observation[]> {
    const crds = this.storage.size > 0 ? await this.crdVersions() : undefined;
    const keyOf = (tag: string | undefined, startedAt: number | undefined): string =>
      JSON.stringify([crds, tag, startedAt]);
    const observed = await Promise.all(
      ready.map((member) =>
        observe(member, ({ tag }, startedAt) => {
          const kept = this.storage.get(member.address);
          return crds !== undefined && kept?.key === keyOf(tag, startedAt) && kept.versions.value
            ? kept.versions
            : undefined;
        }),
      ),
    );
    const isSettled = compare(STORAGE_VERSIONS, observed).findings.length === 0;
    const entries = observed.map(
      ({ address, served, exposed, storage }) =>
        [
          address,
          { key: isSettled ? keyOf(served.value?.tag, exposed.value?.startedAt) : "", versions: storage },
        ] as const,
    );
    this.storage = new Map(entries);
    return observed;
  }

  private async crdVersions(): Promise<string | undefined> {
    const path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    return (await this.session.listResourceVersions(path, CRD_LIST_TIMEOUT_MS).catch(() => undefined))?.join();
  }

  private async readAllocations(): Promise<NonNullable<Collector["allocations"]>> {
    const at = performance.now();
    if (this.allocations && at - this.allocations.at < ALLOCATIONS_KEPT_MS) return this.allocations;
    const read = async (): Promise<{ value: Allocations; suspects: Set<string> }> => {
      const value = await readAllocations(this.session.api);
      return { value, suspects: new Set(checkAllocation(value, [], Date.now()).findings.map(describeFinding)) };
    };
    // The lists are not one snapshot, so a Service that is deleted between them looks like a leak, but only once.
    const first = await read();
    const { value } = first.suspects.size > 0 ? await read() : first;
    return (this.allocations = { at, value, suspects: first.suspects });
  }
}
