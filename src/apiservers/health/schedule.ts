// How often a node probes, within a budget that a control plane can afford from thousands of nodes.
import { type Backoff, backoffMs } from "../../base/time/backoff.js";
import { SECOND } from "../../base/time/clock.js";
import type { HealthState } from "../picker/order.js";

/** A node sends this many requests a second at rest, in all. That leaves room for jitter under 0.5. */
const BUDGET_PER_SECOND = 0.48;
export const DISCOVERY_INTERVAL_MS = 45 * SECOND;
/** If a node's only apiserver is replaced between two reads of the endpoints, nobody is left to tell it of the new one. */
const SOLE_REPLICA_DISCOVERY_INTERVAL_MS = 10 * SECOND;
/** An apiserver closes a connection that is idle for 90 s, and a new one would cost it a TLS handshake. */
const STANDBY_INTERVAL_MS = 75 * SECOND;
/**
 * With the time that failure detection takes, a replica that dies under idle watches is left within 7 s. This overrides the budget.
 * A loss of etcd can take 8.5 s: if a readiness probe polls /readyz too, the apiserver's cached result hides the loss for up to 3 s.
 */
const MAX_IN_USE_INTERVAL_MS = 4.6 * SECOND;
/** While etcd is down for all, /readyz is the cheap way to learn of its return: it repeats a cached result, and skips the queues. */
export const ETCD_OUTAGE_INTERVAL_MS = SECOND;
/** A replica that fails every request cannot be told from a good one through TLS, so busy clients earn a probe for this many requests. */
export const REQUESTS_PER_PROBE = 5;
export const PROBE_JITTER = 0.04;

/** A replica that is not healthy is probed again soon, and then less and less often. */
const RECHECK_BACKOFF: Backoff = { firstMs: SECOND, maxMs: 4 * SECOND };
const SLOWER_RECHECKS: Partial<Record<HealthState, Backoff>> = {
  // The replica may be struggling, and every node is probing it.
  down: { ...RECHECK_BACKOFF, maxMs: 10 * SECOND },
  // Each failed handshake is a line in the apiserver's log.
  untrusted: { ...RECHECK_BACKOFF, maxMs: 30 * SECOND },
  // So is each 401, and each costs the other replicas a request.
  unauthorized: { ...RECHECK_BACKOFF, maxMs: 15 * SECOND },
};

export interface ReplicaCounts {
  readonly inUse: number;
  readonly standby: number;
}

export function discoveryInterval(replicas: number): number {
  return replicas === 1 ? SOLE_REPLICA_DISCOVERY_INTERVAL_MS : DISCOVERY_INTERVAL_MS;
}

/** `otherIntervalMs` is that of one more request, for which the budget must also pay. */
export function restInterval(
  isInUse: boolean,
  { inUse, standby }: ReplicaCounts,
  otherIntervalMs: number = Infinity,
): number {
  if (!isInUse) return STANDBY_INTERVAL_MS;
  const spent = standby / STANDBY_INTERVAL_MS + 1 / discoveryInterval(inUse + standby) + 1 / otherIntervalMs;
  const left = BUDGET_PER_SECOND / SECOND - spent;
  return left > 0 ? Math.min(MAX_IN_USE_INTERVAL_MS, inUse / left) : MAX_IN_USE_INTERVAL_MS;
}

export function recheckInterval(state: HealthState, rechecks: number): number {
  return backoffMs(SLOWER_RECHECKS[state] ?? RECHECK_BACKOFF, rechecks);
}
