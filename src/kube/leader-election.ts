import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { hasStatusCode } from "../api/errors.js";
import type { ObjectMeta } from "../api/objects.js";
import { messageOf } from "../base/errors.js";
import { type Clock, SECOND, Timer } from "../base/time/clock.js";
import { PeriodicTask } from "../base/time/periodic-task.js";
import type { Problems } from "../daemon/problems.js";
import type { ApiClient } from "./api-client.js";
import { microTime } from "./events.js";
import type { LeaseName } from "./own-objects.js";

/** The leader steps down after this share of the lease without a renewal, well before another may take it. */
const RENEW_DEADLINE_SHARE = 2 / 3;
/** Kubernetes' own controllers also try every 2 s for a lease of 15 s. */
const RETRY_SHARE = 2 / 15;

interface Lease {
  metadata: ObjectMeta;
  spec?: {
    holderIdentity?: string;
    leaseDurationSeconds?: number;
    acquireTime?: string;
    renewTime?: string;
    leaseTransitions?: number;
  };
}

export interface ElectionOptions {
  readonly api: Pick<ApiClient, "get" | "create" | "replace">;
  readonly lease: LeaseName;
  /** The identity goes into `spec.holderIdentity`, and no other candidate may have it. */
  readonly identity: string;
  readonly leaseMs: number;
  readonly clock: Clock;
  readonly problems: Problems;
  onChange(isLeader: boolean): void;
}

/** Two candidates may run on one host. */
export function newCandidateIdentity(): string {
  return `${hostname()}_${randomUUID()}`;
}

/** Leader election on a Lease. A Lease expires by how long we have seen it unchanged, so machines' clocks need not agree. */
export class LeaderElection {
  isLeader = false;
  private seen: { readonly lease: Lease; readonly at: number } | undefined;
  private readonly collection: string;
  private readonly path: string;
  private readonly renewDeadline: Timer;
  private readonly task: PeriodicTask;

  constructor(private readonly options: ElectionOptions) {
    const { lease, clock } = options;
    this.collection = `/apis/coordination.k8s.io/v1/namespaces/${lease.namespace}/leases`;
    this.path = `${this.collection}/${lease.name}`;
    this.renewDeadline = new Timer(clock);
    this.task = new PeriodicTask(clock, () => this.attempt());
  }

  start(): void {
    void this.task.run();
  }

  /** Gives the Lease up, so that the next leader need not wait for it to expire. */
  async stop(): Promise<void> {
    await this.task.stop();
    this.become(false);
    const lease = this.seen?.lease;
    if (lease?.spec?.holderIdentity !== this.options.identity) return;
    // The Lease expires by itself, so a longer wait would gain nothing.
    const limits = { timeoutMs: this.options.leaseMs };
    await this.options.api
      .replace(this.path, { ...lease, spec: { ...lease.spec, holderIdentity: "" } }, limits)
      .catch((error: unknown) => this.report(error));
  }

  private async attempt(): Promise<number> {
    const { clock, leaseMs, problems } = this.options;
    const startedAt = clock.now();
    try {
      const holds = await this.acquireOrRenew();
      const leftMs = startedAt + leaseMs * RENEW_DEADLINE_SHARE - clock.now();
      if (holds) this.renewDeadline.set(leftMs, () => this.become(false));
      this.become(holds && leftMs > 0);
      problems.set("election", undefined);
    } catch (error) {
      this.report(error);
    }
    return leaseMs * RETRY_SHARE;
  }

  private async acquireOrRenew(): Promise<boolean> {
    const { api, clock, leaseMs, identity } = this.options;
    // The read and the write share the time until the renew deadline.
    const limits = { timeoutMs: (leaseMs * RENEW_DEADLINE_SHARE) / 2 };
    const lease = await api.get<Lease>(this.path, limits).catch((error: unknown) => {
      if (hasStatusCode(error, 404)) return undefined;
      throw error;
    });
    if (lease && lease.metadata.resourceVersion !== this.seen?.lease.metadata.resourceVersion)
      this.seen = { lease, at: clock.now() };
    const { holderIdentity, leaseDurationSeconds = 0, leaseTransitions = -1, acquireTime } = lease?.spec ?? {};
    const isOurs = holderIdentity === identity;
    if (holderIdentity && !isOurs && clock.now() < (this.seen?.at ?? 0) + leaseDurationSeconds * SECOND) return false;

    const now = microTime(new Date(clock.wallTime()));
    const spec = {
      holderIdentity: identity,
      leaseDurationSeconds: Math.ceil(leaseMs / SECOND),
      renewTime: now,
      acquireTime: isOurs ? acquireTime : now,
      leaseTransitions: leaseTransitions + Number(!isOurs),
    };
    const written = await (lease
      ? api.replace<Lease>(this.path, { ...lease, spec }, limits)
      : api.create<Lease>(this.collection, { metadata: { name: this.options.lease.name }, spec }, limits));
    this.seen = { lease: written, at: clock.now() };
    return true;
  }

  private report(error: unknown): void {
    // A conflict means only that another candidate wrote first.
    if (hasStatusCode(error, 409)) return;
    const { lease, problems } = this.options;
    problems.set("election", `cannot use Lease ${lease.namespace}/${lease.name}: ${messageOf(error)}`);
  }

  private become(isLeader: boolean): void {
    if (!isLeader) this.renewDeadline.clear();
    if (isLeader === this.isLeader) return;
    this.isLeader = isLeader;
    this.options.onChange(isLeader);
  }
}
