// Which replica a node uses. A node keeps all its connections on one preferred replica, drawn at random. A fleet then
// spreads evenly however few connections each node has, and each node has only one replica to probe closely.

/** The states go from best to worst as a place for a new connection. `draining` means that the apiserver is shutting down. */
export const HEALTH_STATES = [
  "healthy",
  "unchecked",
  "suspect",
  "unready",
  "draining",
  "unproven",
  "unauthorized",
  "stopped",
  "down",
  "untrusted",
  "foreign",
] as const;
export type HealthState = (typeof HEALTH_STATES)[number];

export interface Pickable {
  readonly state: HealthState;
  readonly attributes: {
    /** The address is not a replica's own. It may be a load balancer's. */
    readonly fallback: boolean;
    /** An operator has asked clients to keep off the replica. It is still better than one that does not serve. */
    readonly drained?: boolean;
    /** The replica runs on this machine, and so is never older than this node's kubelet. */
    readonly local: boolean;
  };
  /** A random rank, fixed per node, spreads a fleet over equal replicas. */
  readonly rank: number;
  /** From this time, a node that prefers another replica may move to this one. */
  readonly returnAt: number;
}

/** A node stops preferring a replica that is out. Milder states only divert new connections, so a false alarm moves nobody. */
export function isOut(state: HealthState): boolean {
  return HEALTH_STATES.indexOf(state) >= HEALTH_STATES.indexOf("draining");
}

/** Whether nothing is known against a replica. */
export function mayServe(state: HealthState): boolean {
  return state === "healthy" || state === "unchecked";
}

/** The order in which to dial. Every replica is in it, since a bad one beats none. */
export function dialOrder<T extends Pickable>(all: readonly T[], preferred: T | undefined): T[] {
  // At start-up, another replica's first answer coming a moment sooner is no reason to pass over the preferred one.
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
  return best.returnAt <= now || (preferred.attributes.drained && !best.attributes.drained) ? best : preferred;
}

function byPreference(a: Pickable, b: Pickable): number {
  const differ = (attribute: keyof Pickable["attributes"]): number =>
    Number(a.attributes[attribute] ?? false) - Number(b.attributes[attribute] ?? false);
  return differ("drained") || differ("fallback") || -differ("local") || a.rank - b.rank;
}
