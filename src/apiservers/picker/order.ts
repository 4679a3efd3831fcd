// Which replica a node uses. A node keeps all its connections on one replica, its home, drawn at random: a fleet then
// spreads evenly however few connections each node has, and each node has only one replica to watch closely.

/** From best to worst as a place for a new connection. */
export const HEALTH_STATES = [
  "healthy",
  "unchecked",
  "suspect",
  "unready",
  "draining",
  "stopped",
  "down",
  "untrusted",
] as const;
export type HealthState = (typeof HEALTH_STATES)[number];

export interface Pickable {
  readonly state: HealthState;
  /** It is not itself a replica: a load balancer, say. */
  readonly fallback: boolean;
  /** An operator has asked clients to keep off it. It is still better than one that does not serve. */
  readonly drained?: boolean;
  /** It runs on this machine, and so has the version that this node was built for. */
  readonly local: boolean;
  /** This node's random taste for it. */
  readonly rank: number;
  /** When a node that settled elsewhere may move to it. */
  readonly returnAt: number;
}

/** States that a node moves house for. Doubts only divert new connections, so that a false alarm moves nobody. */
export function isOut(state: HealthState): boolean {
  return HEALTH_STATES.indexOf(state) >= HEALTH_STATES.indexOf("draining");
}

/** Whether nothing is known against a replica. */
export function mayServe(state: HealthState): boolean {
  return state === "healthy" || state === "unchecked";
}

/** The order in which to dial. Every replica is in it, since a bad one beats none. */
export function dialOrder<T extends Pickable>(all: readonly T[], preferred: T | undefined): T[] {
  // At start-up, another replica's first answer coming a moment sooner is no reason to pass over home.
  const tier = (each: T): number =>
    each === preferred && each.state === "unchecked" ? 0 : HEALTH_STATES.indexOf(each.state);
  return all.toSorted(
    (a, b) => tier(a) - tier(b) || Number(b === preferred) - Number(a === preferred) || byPreference(a, b),
  );
}

export function choosePreferred<T extends Pickable>(
  all: readonly T[],
  preferred: T | undefined,
  now: number,
): T | undefined {
  const best = dialOrder(all, undefined)[0];
  if (!preferred || !all.includes(preferred)) return best;
  if (!best || isOut(best.state)) return preferred;
  if (isOut(preferred.state)) return best;
  if (best.state !== "healthy" || byPreference(best, preferred) >= 0) return preferred;
  return best.returnAt <= now || (preferred.drained && !best.drained) ? best : preferred;
}

function byPreference(a: Pickable, b: Pickable): number {
  const drained = Number(a.drained ?? false) - Number(b.drained ?? false);
  return drained || Number(a.fallback) - Number(b.fallback) || Number(b.local) - Number(a.local) || a.rank - b.rank;
}
