import type { DiscoverySource } from "../apiservers/discovery/membership.js";
import type { HealthState } from "../apiservers/picker/order.js";
import type { ApiserverPool } from "../apiservers/pool.js";
import type { StatusSource } from "../daemon/admin-client.js";
import type { Problem } from "../daemon/problems.js";
import type { Relay } from "./relay/relay.js";

/** What `kubemoor status -o json` prints. It only ever gains fields. */
export interface BalancerStatus {
  readonly version: string;
  readonly startedAt: string;
  /** Some replica is healthy. */
  readonly ready: boolean;
  readonly listen: readonly string[];
  readonly seeds: readonly string[];
  readonly connections: { readonly open: number; readonly limit: number };
  readonly replicas: readonly ReplicaStatus[];
  /** Null without --service-ip. */
  readonly serviceIp: ServiceIpStatus | null;
  readonly problems: readonly Problem[];
}

export interface ReplicaStatus {
  readonly name: string;
  readonly address: string;
  readonly state: HealthState;
  readonly since: string;
  readonly reason: string;
  readonly learnedFrom: readonly DiscoverySource[];
  /** New connections go to it. */
  readonly inUse: boolean;
  readonly local: boolean;
  readonly fallback: boolean;
  readonly drained: boolean;
  readonly latencyMs: number | null;
  /** Through the listener. */
  readonly connections: number;
}

export interface ServiceIpStatus {
  /** Null while `auto` has not learned it. */
  readonly address: string | null;
  readonly state: "active" | "waiting" | "failed";
  readonly reason: string;
  /** The replica that the rule sends new connections to. */
  readonly target: string | null;
  readonly wakesIdlePods: boolean;
}

export function describeReplicas(pool: ApiserverPool, relay: Relay): ReplicaStatus[] {
  return pool.picker.order
    .map((replica, rank) => ({
      name: replica.name,
      address: replica.address,
      state: replica.state,
      since: new Date(Date.now() - (performance.now() - replica.since)).toISOString(),
      reason: replica.reason,
      learnedFrom: pool.memberOf(replica)?.sources ?? [],
      inUse: rank === 0,
      local: replica.local,
      fallback: replica.fallback,
      drained: replica.drained,
      latencyMs: replica.latencyMs === undefined ? null : Number(replica.latencyMs.toFixed(1)),
      connections: relay.connectionsTo(replica).length,
    }))
    .toSorted((a, b) => a.address.localeCompare(b.address, "en", { numeric: true }));
}

export const BALANCER_STATUS: StatusSource<BalancerStatus> = {
  daemon: "balancer",
  field: "replicas",
  flags: "--admin-listen or --config",
};
