// How often a node probes, within a budget that a control plane can afford from thousands of nodes.
import { SECOND } from "../../base/time/clock.js";
import type { HealthState } from "../picker/order.js";

/** Requests a second, for everything that a node sends at rest. It leaves room for jitter under 0.5. */
const BUDGET_PER_SECOND = 0.48;
export const DISCOVERY_INTERVAL_MS = 45 * SECOND;
/** An apiserver closes a connection that is idle for 90 s, and a new one would cost it a TLS handshake. */
const STANDBY_INTERVAL_MS = 75 * SECOND;
/** With the time a verdict takes, a replica that dies under idle watches is left within 7 s. This overrides the budget. */
const MAX_IN_USE_INTERVAL_MS = 4.6 * SECOND;
export const PROBE_JITTER = 0.04;

const FIRST_RECHECK_MS = SECOND;
const MAX_RECHECK_MS: Partial<Record<HealthState, number>> = {
  // It may be struggling, and every node is asking.
  down: 10 * SECOND,
  // Each failed handshake is a line in its log.
  untrusted: 30 * SECOND,
};
const MAX_OTHER_RECHECK_MS = 4 * SECOND;

export interface ReplicaCounts {
  readonly inUse: number;
  readonly standby: number;
}

export function restInterval(isInUse: boolean, { inUse, standby }: ReplicaCounts): number {
  if (!isInUse) return STANDBY_INTERVAL_MS;
  const left = BUDGET_PER_SECOND / SECOND - standby / STANDBY_INTERVAL_MS - 1 / DISCOVERY_INTERVAL_MS;
  return left > 0 ? Math.min(MAX_IN_USE_INTERVAL_MS, inUse / left) : MAX_IN_USE_INTERVAL_MS;
}

export function recheckInterval(state: HealthState, rechecks: number): number {
  return Math.min(MAX_RECHECK_MS[state] ?? MAX_OTHER_RECHECK_MS, FIRST_RECHECK_MS * 2 ** rechecks);
}
