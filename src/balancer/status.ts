import type { Episode } from "../api/annotations/history.js";
import type { DiscoverySource } from "../apiservers/discovery/membership.js";
import type { Replica } from "../apiservers/health/replica.js";
import { assessmentOf, etcdFailureOf } from "../apiservers/health/state.js";
import { type HealthState, isOut } from "../apiservers/picker/order.js";
import type { ApiserverPool } from "../apiservers/pool.js";
import type { StatusSource } from "../daemon/admin-client.js";
import type { Problem } from "../daemon/problems.js";
import type { DrainsStatus } from "../kube/drains.js";
import type { Relay } from "./relay/relay.js";
import type { EpisodeLog } from "./report/episodes.js";
import { compareText } from "../base/text.js";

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
  /** `serviceIp` is null without --service-ip. */
  readonly serviceIp: ServiceIpStatus | null;
  /** `virtualAddress` is null without --virtual-address. */
  readonly virtualAddress: VirtualAddressStatus | null;
  readonly drains: DrainsStatus;
  /** The history holds the outages and drains that this node has seen, oldest first. */
  readonly history: readonly Episode[];
  readonly problems: readonly Problem[];
}

export interface VirtualAddressStatus {
  readonly address: string;
  /** keepalived has given the address to this node. */
  readonly isHeld: boolean;
  /** The address is about to move, so its connections are being closed, and new ones must wait. */
  readonly isLeaving: boolean;
  readonly connections: number;
  readonly limit: number;
}

export interface ReplicaStatus {
  readonly name: string;
  readonly address: string;
  readonly state: HealthState;
  readonly since: string;
  readonly reason: string;
  readonly learnedFrom: readonly DiscoverySource[];
  /** New connections go to this replica. */
  readonly inUse: boolean;
  readonly local: boolean;
  readonly fallback: boolean;
  readonly drained: boolean;
  readonly latencyMs: number | null;
  /** When a probe last added to `latencyMs`. A replica that is not in use is probed only every 75 s. */
  readonly latencyMeasuredAt: string | null;
  /** The count covers the connections through the listener, and not those through the ClusterIP. */
  readonly connections: number;
}

export interface ServiceIpStatus {
  /** The address is null while `auto` has not learned it. */
  readonly address: string | null;
  readonly state: "active" | "waiting" | "failed";
  readonly reason: string;
  /** The replica that the rule sends new connections to. It is null while no replica is healthy. */
  readonly target: string | null;
  readonly wakesIdlePods: boolean;
}

/** A host that has no route to the ClusterIP reports the problem under this topic. */
export const ROUTE_TOPIC = "ClusterIP route";

export function describeReplicas(pool: ApiserverPool, relay: Relay, log: EpisodeLog): ReplicaStatus[] {
  const dateOf = (time: number): string => new Date(Date.now() - (performance.now() - time)).toISOString();
  return pool.picker.order
    .map((replica, index) => {
      const { name, address, state, drained, attributes, health } = replica;
      const { latency } = health;
      return {
        name,
        address,
        state,
        since: dateOf(health.since),
        reason: explainState(replica, log.outageOf(replica)),
        learnedFrom: pool.roster.memberAt(address)?.sources ?? [],
        inUse: index === 0,
        local: attributes.local,
        fallback: attributes.fallback,
        drained,
        latencyMs: latency ? Number(latency.smoothedMs.toFixed(1)) : null,
        latencyMeasuredAt: latency ? dateOf(latency.measuredAt) : null,
        connections: relay.connectionsTo(replica).length,
      };
    })
    .toSorted((a, b) => compareText(a.address, b.address));
}

/** A replica that has lost etcd is soon restarted, and then only refuses connections. One that is out may since have fallen silent. */
export function explainState({ health }: Replica, outage: Episode | undefined): string {
  const { state, reason } = assessmentOf(health);
  const etcdFailure = etcdFailureOf(health);
  if (etcdFailure) return state === "down" ? `${etcdFailure}; ${reason}` : etcdFailure;
  if (health.isSilent && isOut(state) && state !== "down")
    return `it no longer answers at all; at first, ${outage?.reason ?? reason}`;
  return outage && outage.state !== state ? `${reason}; at first, ${outage.reason}` : reason;
}

export const BALANCER_STATUS: StatusSource<BalancerStatus> = {
  daemon: "balancer",
  field: "replicas",
  remedy:
    "on a node, start it with systemctl start kubemoor-balancer or install it with kubemoor adopt node, or give its address with --admin-listen or --config",
  stuckRemedy: "If that lasts, run systemctl restart kubemoor-balancer.",
};
