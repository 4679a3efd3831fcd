import { EventEmitter } from "node:events";
import { containmentInForce } from "../api/annotations/containment.js";
import { readMaintenance } from "../api/annotations/maintenance.js";
import { readReportRequest, type ReportRequest } from "../api/annotations/report-request.js";
import type { KubernetesObject } from "../api/calls.js";
import { hasStatusCode } from "../api/errors.js";
import { isForgotten, replicaObjectName, REPLICAS, REPORT_REQUEST_NAME } from "../api/kubemoor.js";
import type { ObjectMeta } from "../api/objects.js";
import { withQuery } from "../api/request-path.js";
import type { ApiserverPool } from "../apiservers/pool.js";
import type { Endpoint } from "../base/address.js";
import { messageOf } from "../base/errors.js";
import type { Backoff } from "../base/time/backoff.js";
import { type Cancel, MINUTE, SECOND } from "../base/time/clock.js";
import type { Log } from "../daemon/log.js";
import type { Problems } from "../daemon/problems.js";
import type { FailoverClient } from "../failover/client.js";
import { openBackgroundClient } from "./background.js";
import { Informer } from "./informer.js";

const DRAINED_REPLICAS = withQuery(REPLICAS, { fieldSelector: "spec.drained=true" });
const WHAT = "drained APIServerReplicas";
/** A list is read through etcd, so a replica that is drained for its stale cache cannot hide that for longer than this. */
const RELIST_MS = 5 * MINUTE;
/** The backoff is spread widely, since every node loses its watch at once. No pause is over 30 s. */
const WATCH_BACKOFF: Backoff = { firstMs: SECOND, maxMs: 15 * SECOND, spread: 0.9 };
/** A balancer that is refused asks again within 30 s. A refusal costs an apiserver less than the probe that it replaces. */
export const EAGER_RETRY: Backoff = { firstMs: SECOND, maxMs: 25 * SECOND, spread: 0.15 };
/** Most other clients will never be given the permission. Their first pauses are as short, since a replica that is starting refuses everyone. */
export const RARE_RETRY: Backoff = { ...EAGER_RETRY, maxMs: 5 * MINUTE };
/** The refusals of a replica that is starting must not end a drain. */
const REFUSED_FOR_GOOD_MS = MINUTE;
/** Forty-five seconds outlast the longest pause of the watch, so that the pause alone is never reported. */
const STALE_AFTER_MS = 45 * SECOND;

export interface DrainCause {
  /** The words of a cause follow "was drained". */
  readonly words: string;
  /** The replica is wrong, so even its busy clients must leave. */
  readonly isContained: boolean;
}

export interface KnownDrains {
  /** The sets hold names of APIServerReplicas. A forgotten replica has `spec.drained` too, so that one watch finds both. */
  readonly drained: ReadonlySet<string>;
  readonly forgotten: ReadonlySet<string>;
  readonly causes: ReadonlyMap<string, DrainCause>;
  readonly reportRequest: ReportRequest | undefined;
  /** The refusal is the 401, 403 or 404 that the last try got. */
  readonly refusal: unknown;
}

/** Follows which APIServerReplicas have `spec.drained` set. */
export class DrainWatcher {
  private readonly informer: Informer<KubernetesObject>;
  private deniedSince = Infinity;

  constructor(
    private readonly client: FailoverClient,
    problems: Problems,
    refusalBackoff: Backoff,
    private readonly onChange: (drains: KnownDrains) => void,
  ) {
    this.informer = new Informer(client, DRAINED_REPLICAS, {
      what: WHAT,
      problems,
      metadataOnly: true,
      // Discovery already reports credentials that are rejected.
      optional: [401, 403, 404],
      refusalBackoff,
      staleAfterMs: STALE_AFTER_MS,
      // The collection may be quiet for longer than a watch lasts, so silence is no sign of a stall.
      watch: { backoff: WATCH_BACKOFF, relistMs: RELIST_MS, stallTimeoutMs: 2 * RELIST_MS },
      onChange: () => this.publish(),
      onSettled: () => this.settled(),
    });
  }

  close(): void {
    this.informer.close();
  }

  private settled(): void {
    // Other failures, and rejected credentials, say nothing about which replicas are drained.
    const isDenied = hasStatusCode(this.informer.failure, 403, 404);
    this.deniedSince = isDenied ? Math.min(this.deniedSince, this.client.clock.now()) : Infinity;
    this.publish();
  }

  private publish(): void {
    const { failure } = this.informer;
    const isGivenUp = this.client.clock.now() - this.deniedSince >= REFUSED_FOR_GOOD_MS;
    const all = isGivenUp ? [] : this.informer.list().map(({ metadata = {} }) => metadata);
    const request = all.find(({ name }) => name === REPORT_REQUEST_NAME);
    const namesOf = (forgotten: boolean): Set<string> =>
      new Set(all.filter((each) => each !== request && isForgotten(each) === forgotten).map(({ name = "" }) => name));
    const drained = namesOf(false);
    this.onChange({
      drained,
      causes: new Map(all.flatMap((each) => (drained.has(each.name ?? "") ? [[each.name ?? "", causeOf(each)]] : []))),
      forgotten: namesOf(true),
      reportRequest: request && readReportRequest(request),
      refusal: hasStatusCode(failure, 401, 403, 404) ? failure : undefined,
    });
  }
}

function causeOf(metadata: ObjectMeta): DrainCause {
  const [containment, maintenance] = [containmentInForce(metadata), readMaintenance(metadata)];
  if (containment) return { words: `by the controller, because ${containment.reason}`, isContained: true };
  const work = maintenance?.stage === "shutdown" ? "for a shutdown" : "for maintenance";
  return { words: maintenance ? work : "by an operator", isContained: false };
}

export interface DrainsStatus {
  readonly isFollowed: boolean;
  /** The reason says why drains are not followed, and is empty while they are. */
  readonly reason: string;
}

interface DrainsOptions {
  readonly expectsDrains: boolean;
  readonly log: Log;
  readonly problems: Problems;
}

/** Keeps a pool told of drains, from when it has credentials and a healthy replica. */
export class Drains extends EventEmitter<{ "report request": [ReportRequest]; change: [] }> {
  private causes: KnownDrains["causes"] = new Map();
  private reason = "they are read once there are credentials and a healthy replica";
  private wasRefused = false;
  private lastAskedAt: string | undefined;
  private watcher: DrainWatcher | undefined;
  private closeClient: Cancel | undefined;

  constructor(
    private readonly pool: ApiserverPool,
    private readonly options: DrainsOptions,
  ) {
    super();
  }

  get status(): DrainsStatus {
    const reason = this.reason || (this.options.problems.list().find(({ topic }) => topic === WHAT)?.message ?? "");
    return { isFollowed: reason === "", reason };
  }

  /** Returns undefined for a replica that is not drained. */
  causeAt(endpoint: Endpoint): DrainCause | undefined {
    return this.causes.get(replicaObjectName(endpoint));
  }

  follow(): void {
    const { pool, options } = this;
    const { client, close } = openBackgroundClient(pool);
    const retry = options.expectsDrains ? EAGER_RETRY : RARE_RETRY;
    this.closeClient = close;
    pool.picker.on("order", () => {
      if (client.closed.aborted || !pool.isServing || !pool.identity?.anonymous) return;
      this.watcher ??= new DrainWatcher(client, options.problems, retry, (drains) => this.take(drains));
    });
  }

  close(): void {
    this.watcher?.close();
    this.closeClient?.();
  }

  private take({ drained, forgotten, causes, reportRequest, refusal }: KnownDrains): void {
    this.causes = causes;
    this.pool.roster.setDrained(drained);
    this.pool.roster.setForgotten(forgotten);
    this.emit("change");
    this.reason = refusal === undefined ? "" : describeRefusal(refusal);
    if (this.options.expectsDrains) this.noteRefusal(refusal !== undefined);
    if (!reportRequest || reportRequest.askedAt === this.lastAskedAt) return;
    this.lastAskedAt = reportRequest.askedAt;
    this.emit("report request", reportRequest);
  }

  private noteRefusal(isRefused: boolean): void {
    if (isRefused === this.wasRefused) return;
    this.wasRefused = isRefused;
    this.pool.picker.otherRequestIntervalMs = isRefused ? EAGER_RETRY.maxMs : Infinity;
    this.options.log.info({}, isRefused ? `drains are not followed: ${this.reason}` : "drains are followed now");
  }
}

function describeRefusal(refusal: unknown): string {
  if (hasStatusCode(refusal, 401)) return messageOf(refusal);
  const cause = hasStatusCode(refusal, 404)
    ? "kubemoor's CRDs are not installed"
    : "this node may not list and watch apiserverreplicas";
  return `${cause}; run kubemoor adopt cluster, or apply kubemoor manifests crds rbac`;
}
