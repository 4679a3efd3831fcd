// Drives one comparison: it lists the replicas, reads each one (observe/), and compares them topic by topic (compare/).
import type { Endpoint } from "../base/address.js";
import { groupBy } from "../base/collections.js";
import { HOUR, MINUTE, SECOND } from "../base/time/clock.js";
import type { Session } from "../kube/session.js";
import { checkAggregatedApis, isExplainedBy } from "./compare/aggregated-apis.js";
import { checkAllocation } from "./compare/allocation.js";
import { checkCaches } from "./compare/caches.js";
import { checkCertificates } from "./compare/certificates.js";
import { compare } from "./compare/compare.js";
import { CLUSTERS, COMPARISONS, STORAGE_VERSIONS } from "./compare/comparisons.js";
import { checkComponents } from "./compare/components.js";
import { checkDecryption } from "./compare/decryption.js";
import { compareEtcds, type EtcdComparison, newestLeases } from "./compare/etcd.js";
import { compareFlags } from "./compare/flags.js";
import { checkReachability } from "./compare/reachability.js";
import { checkRanges, rangeOf } from "./compare/service-range.js";
import { checkTokens } from "./compare/tokens.js";
import { WebhookEvidence } from "./compare/webhooks.js";
import { compareApis } from "./lasting-api-differences.js";
import { readCaches } from "./observe/caches.js";
import { readComponentGates } from "./observe/components.js";
import { listApiserverPods } from "./observe/flags.js";
import { readLeaseViews } from "./observe/lease-views.js";
import { type ExpectedReplica, type ProbedReplica, ReplicaLister } from "./observe/replica-list.js";
import { type ObservedReplica, observe, readMetrics } from "./observe/observe.js";
import {
  type Allocations,
  IDENTITY_LEASES,
  kubernetesServiceIn,
  readAllocations,
  readLeases,
  readRangeEvents,
  SERVICES,
} from "./observe/shared-objects.js";
import { tryTokens } from "./observe/tokens.js";
import { describeFinding, type TopicResult, TOPICS } from "./report.js";
import { checkWebhooks, type ReachOptions } from "./webhook-reach.js";

/** An hour is the default of the ControlPlane's `spec.forgetAfter`. */
export const DEFAULT_FORGET_AFTER_MS = HOUR;
/** Listing every Service is heavy in a large cluster, and what it finds is not urgent. */
const ALLOCATIONS_KEPT_MS = 5 * MINUTE;
/** The list of CRDs only saves work, so a slow one is given up, and the storage versions are read in full. */
const CRD_LIST_TIMEOUT_MS = 15 * SECOND;

export interface CollectOptions extends ReachOptions {
  readonly known: readonly ExpectedReplica[];
  /** Candidates are looked at too, and count only if they answer. */
  readonly candidates?: readonly Endpoint[];
  readonly forgetAfterMs?: number;
  readonly components?: boolean;
}

interface CachedAllocations {
  readonly value: Allocations;
  /** The allocations were read at this value of `performance.now()`. */
  readonly at: number;
  /** The first of two reads gave these findings. Only a finding that both reads give is reported. */
  readonly firstFindings: ReadonlySet<string>;
}

export interface Collected {
  readonly members: readonly ProbedReplica[];
  readonly observations: readonly ObservedReplica[];
  readonly results: readonly TopicResult[];
  /** The comparison is undefined unless the replicas' etcds could be compared. */
  readonly etcds: EtcdComparison | undefined;
}

/** Reads every replica and compares them. When it is used again, it skips the costly reads whose results cannot have changed. */
export class Collector {
  readonly webhooks = new WebhookEvidence();
  private readonly lister: ReplicaLister;
  /** The keys are the replicas' addresses. An entry is reused for as long as its `key` stays the same. */
  private storage = new Map<string, { readonly key: string; readonly versions: ObservedReplica["storage"] }>();
  private allocations: CachedAllocations | undefined;

  constructor(private readonly session: Session) {
    this.lister = new ReplicaLister(session);
  }

  async collect(options: CollectOptions): Promise<Collected> {
    const { known, candidates, forgetAfterMs = DEFAULT_FORGET_AFTER_MS, probe, components } = options;
    const { api, serverName } = this.session;
    const replicaList = await this.lister.list(known, candidates);
    const ready = replicaList.members.filter(({ state }) => state === "ready");
    const [observed, unready, leaseViews, sharedLeases, events, allocations] = await Promise.all([
      this.observeAll(ready),
      readUnready(replicaList.members),
      readLeaseViews(ready.length > 1 ? ready : []),
      readLeases(api),
      readRangeEvents(api),
      this.readAllocations(),
    ]);
    const clusters = compare(CLUSTERS, observed);
    // Two clusters' resourceVersions have nothing to do with each other.
    const etcds = compareEtcds(clusters.findings.length === 0 ? leaseViews : []);
    const splitFindings = [...clusters.findings, ...etcds.findings];
    const split = splitFindings.length > 0 ? ["the replicas do not share one etcd"] : [];
    if (split.length > 0) this.allocations = undefined;
    // What is published through a replica that has diverged reaches nobody else.
    const diverged = ready.filter(({ name }) => etcds.diverged.includes(name));
    this.session.pool.roster.setAvoided(new Set(diverged.map(({ address }) => address)));
    const leases = etcds.findings.length > 0 ? { value: newestLeases(leaseViews) } : sharedLeases;

    const now = observed[0]?.now ?? Date.now();
    const reachability = checkReachability(replicaList, leases, now, forgetAfterMs);
    const observations = observed.map((each) => {
      const earlier = known.find(({ endpoint }) => endpoint.host === each.client.endpoint.host)?.range;
      const range = rangeOf(each, observed, events, reachability.findings.length === 0);
      return {
        ...each,
        range:
          range.unknown && earlier && earlier.startedAt === each.metrics.value?.startedAt
            ? { value: earlier.value }
            : range,
      };
    });
    const usedNames = [serverName, ...(kubernetesServiceIn(allocations.value.services)?.spec?.clusterIPs ?? [])];

    const aggregated = checkAggregatedApis(observed);
    const [apiResults, ...others] = await Promise.all([
      compareApis(observed, (finding) => isExplainedBy(aggregated, finding)),
      checkWebhooks(api, this.webhooks, observed, options),
      split.length === 0
        ? readCaches(observed, { [IDENTITY_LEASES]: leases, [SERVICES]: allocations.value.services }).then(checkCaches)
        : { topic: "watch-caches" as const, findings: [], unknown: split },
      ...(probe ? [tryTokens(observed).then(checkTokens)] : []),
      ...(components ? [readComponentGates(api).then((gates) => checkComponents(gates, observed))] : []),
    ]);
    const allocation = checkAllocation(allocations.value, observed, now - (performance.now() - allocations.at));
    const results = [
      reachability,
      { ...clusters, findings: splitFindings, unknown: [...clusters.unknown, ...etcds.unknown] },
      ...COMPARISONS.map((each) => compare(each, observed)),
      compareFlags(observed),
      aggregated,
      checkDecryption([...observed, ...unready]),
      checkCertificates(replicaList.members, usedNames, now),
      checkRanges(observations.map(({ name, range }) => ({ name, ...range }))),
      {
        ...allocation,
        unknown: [...allocation.unknown, ...split],
        findings: allocation.findings.filter(
          (each) => each.replicas.length > 0 || allocations.firstFindings.has(describeFinding(each)),
        ),
      },
      ...apiResults,
      ...others,
    ];
    // A replica that is compared only with itself has agreed with nothing.
    const alone = replicaList.listed.unknown && observed.length < 2 ? [replicaList.listed.unknown] : [];
    return {
      members: replicaList.members,
      observations,
      results: groupBy(results, ({ topic }) => topic)
        .map((same) => ({
          topic: same[0].topic,
          findings: same.flatMap(({ findings }) => findings),
          unknown: [...new Set([...same.flatMap(({ unknown }) => unknown), ...alone])],
        }))
        .sort((a, b) => TOPICS.indexOf(a.topic) - TOPICS.indexOf(b.topic)),
      etcds: clusters.findings.length === 0 ? etcds : undefined,
    };
  }

  close(): void {
    this.lister.close();
  }

  /** A CRD's storage version can change with no change to discovery's ETag, so the CRDs' resourceVersions are part of the key. */
  private async observeAll(ready: readonly ProbedReplica[]): Promise<ObservedReplica[]> {
    const crds = this.storage.size > 0 ? await this.crdVersions() : undefined;
    const keyOf = (etag: string | undefined, startedAt: number | undefined): string =>
      JSON.stringify([crds, etag, startedAt]);
    const pods = listApiserverPods(this.session.api);
    const observed = await Promise.all(
      ready.map((member) =>
        observe(member, pods, ({ etag }, startedAt) => {
          const kept = this.storage.get(member.address);
          return crds !== undefined && kept?.key === keyOf(etag, startedAt) && kept.versions.value
            ? kept.versions
            : undefined;
        }),
      ),
    );
    const doAllAgree = compare(STORAGE_VERSIONS, observed).findings.length === 0;
    const entries = observed.map(
      ({ address, served, metrics, storage }) =>
        [
          address,
          { key: doAllAgree ? keyOf(served.value?.etag, metrics.value?.startedAt) : "", versions: storage },
        ] as const,
    );
    this.storage = new Map(entries);
    return observed;
  }

  private async crdVersions(): Promise<string | undefined> {
    const path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    const crds = await this.session.listMetadata(path, CRD_LIST_TIMEOUT_MS).catch(() => undefined);
    return crds?.map(({ resourceVersion }) => resourceVersion).join();
  }

  private async readAllocations(): Promise<CachedAllocations> {
    const at = performance.now();
    if (this.allocations && at - this.allocations.at < ALLOCATIONS_KEPT_MS) return this.allocations;
    const read = async (): Promise<{ value: Allocations; findings: Set<string> }> => {
      const value = await readAllocations(this.session.api);
      return { value, findings: new Set(checkAllocation(value, [], Date.now()).findings.map(describeFinding)) };
    };
    // The lists are not one snapshot, so a Service that is deleted between them looks like a leak, but only once.
    const first = await read();
    const { value } = first.findings.size > 0 ? await read() : first;
    return (this.allocations = { at, value, firstFindings: first.findings });
  }
}

/** A replica that starts without a key is never ready, and only its metrics say why. */
async function readUnready(members: readonly ProbedReplica[]): Promise<Pick<ObservedReplica, "name" | "metrics">[]> {
  const unready = members.filter(({ state }) => state === "unready");
  const read = await Promise.all(
    unready.map(async (member) => ({ name: member.name, metrics: await readMetrics(member) })),
  );
  return read.filter(({ metrics }) => metrics.value);
}
