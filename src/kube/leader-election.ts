import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import type { ObjectMeta } from "../api/objects.js";
import { PeriodicTask } from "../base/time/periodic-task.js";
import { Timer, SECOND, systemClock } from "../base/time/clock.js";
import { messageOf } from "../base/errors.js";
import type { Problems } from "../daemon/log.js";
import { ApiError } from "../api/errors.js";
import { microTime } from "./events.js";
import type { Cluster } from "../client/types.js";

export const LEASE_NAME = "kubemoor-controller";
export const LEASE_NAMESPACE = "kube-system";
const LEASES = `/apis/coordination.k8s.io/v1/namespaces/${LEASE_NAMESPACE}/leases`;

/** The leader steps down after this share of the lease without a renewal, well before another may take it. */
const RENEW_DEADLINE_SHARE = 2 / 3;
/** As Kubernetes' own controllers: every 2 s for a lease of 15 s. */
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

/** Leader election on a Lease. A lease expires by how long we have seen it unchanged, so machines' clocks need not agree. */
export class LeaderElection {
  isLeader = false;
  private readonly identity = `${hostname()}_${randomUUID()}`;
  private seen: { readonly lease: Lease; readonly at: number } | undefined;
  private readonly deadline = new Timer(systemClock);
  private readonly task = new PeriodicTask(systemClock, () => this.turn());

  constructor(
    private readonly api: Cluster,
    private readonly leaseMs: number,
    private readonly problems: Problems,
    private readonly onChange: (isLeader: boolean) => void,
  ) {}

  start(): void {
    void this.task.run();
  }

  /** Gives the lease up, so that the next leader need not wait for it to expire. */
  async stop(): Promise<void> {
    await this.task.stop();
    this.become(false);
    const lease = this.seen?.lease;
    if (lease?.spec?.holderIdentity !== this.identity) return;
    await this.api
      .replace(`${LEASES}/${LEASE_NAME}`, { ...lease, spec: { ...lease.spec, holderIdentity: "" } })
      .catch(() => {});
  }

  private async turn(): Promise<number> {
    const startedAt = performance.now();
    try {
      const holds = await this.takeOrRenew();
      const leftMs = startedAt + this.leaseMs * RENEW_DEADLINE_SHARE - performance.now();
      if (holds) this.deadline.set(leftMs, () => this.become(false));
      this.become(holds && leftMs > 0);
      this.problems.set("election", undefined);
    } catch (error) {
      const wasBeaten = error instanceof ApiError && error.code === 409;
      if (!wasBeaten)
        this.problems.set("election", `cannot use Lease ${LEASE_NAMESPACE}/${LEASE_NAME}: ${messageOf(error)}`);
    }
    return this.leaseMs * RETRY_SHARE;
  }

  private async takeOrRenew(): Promise<boolean> {
    const options = { timeoutMs: (this.leaseMs * RENEW_DEADLINE_SHARE) / 2 };
    const lease = await this.api.get<Lease>(`${LEASES}/${LEASE_NAME}`, options).catch((error: unknown) => {
      if (error instanceof ApiError && error.code === 404) return undefined;
      throw error;
    });
    if (lease && lease.metadata.resourceVersion !== this.seen?.lease.metadata.resourceVersion)
      this.seen = { lease, at: performance.now() };
    const { holderIdentity, leaseDurationSeconds = 0, leaseTransitions = -1, acquireTime } = lease?.spec ?? {};
    const isOurs = holderIdentity === this.identity;
    if (holderIdentity && !isOurs && performance.now() < (this.seen?.at ?? 0) + leaseDurationSeconds * SECOND)
      return false;

    const now = microTime(new Date());
    const spec = {
      holderIdentity: this.identity,
      leaseDurationSeconds: Math.ceil(this.leaseMs / SECOND),
      renewTime: now,
      acquireTime: isOurs ? acquireTime : now,
      leaseTransitions: leaseTransitions + Number(!isOurs),
    };
    const written = await (lease
      ? this.api.replace<Lease>(`${LEASES}/${LEASE_NAME}`, { ...lease, spec }, options)
      : this.api.create<Lease>(LEASES, { metadata: { name: LEASE_NAME }, spec }, options));
    this.seen = { lease: written, at: performance.now() };
    return true;
  }

  private become(isLeader: boolean): void {
    if (!isLeader) this.deadline.clear();
    if (isLeader === this.isLeader) return;
    this.isLeader = isLeader;
    this.onChange(isLeader);
  }
}
