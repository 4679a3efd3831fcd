import { MINUTE } from "../../base/time/clock.js";
import { type HealthState, mayServe } from "../picker/order.js";

/** Fifteen minutes outlast a reboot or an upgrade of a control-plane node. */
const STALE_AFTER_MS = 15 * MINUTE;

interface Seed {
  readonly address: string;
  readonly state: HealthState;
  readonly health: { readonly since: number };
}

/** A running process has discovered the replicas and needs no seed, so nothing else shows that the next one could not start. */
export function describeStaleSeeds(
  seeds: readonly Seed[],
  listed: ReadonlySet<string>,
  now: number,
): string | undefined {
  const stale = seeds
    .filter(
      ({ address, state, health }) => !listed.has(address) && !mayServe(state) && now - health.since > STALE_AFTER_MS,
    )
    .map(({ address }) => address);
  if (stale.length === 0) return undefined;
  return `${stale.length} of ${seeds.length} seeds have not served for 15 minutes, and are not in the kubernetes endpoints: ${stale.sort().join(", ")}. If the control plane has moved, give --server its new addresses, since a new node or pod starts from the seeds`;
}
