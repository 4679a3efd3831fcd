// Decides what keepalived is told of this node's claim to the virtual address. The address must leave a holder that cannot serve,
// but not during an outage of the whole control plane, whose start and end each node notices at a different moment.
import type { HealthState } from "../apiservers/picker/order.js";
import { type Clock, SECOND } from "../base/time/clock.js";

/** The holder keeps its claim for this long without a healthy replica. By then an idle node has found its own replica bad too. */
export const HOLDER_GRACE_MS = 10 * SECOND;
/** A node claims the address only once it has served for this long. By then the holder has probed a recovered replica twice. */
export const SERVING_FOR_MS = 20 * SECOND;
/** When the replica in use fails, the others count as healthy until they are probed, which takes up to this long. */
const STANDBY_DOUBT_MS = 8 * SECOND;

interface WithState {
  readonly state: HealthState;
}

export class Candidacy {
  private isServing = false;
  /** Bad certificates are the same from every node, and the holder's open connections are all that still works. */
  private areMostUntrusted = false;
  /** A balancer that has just started gets the holder's grace too. */
  private changedAt: number;
  private inUse: WithState | undefined;
  private doubtedAt = -Infinity;

  constructor(private readonly clock: Pick<Clock, "now">) {
    this.changedAt = clock.now();
  }

  /** If this node holds the address, no other should take it. */
  get shouldKeep(): boolean {
    return this.isServing || this.areMostUntrusted || this.clock.now() - this.changedAt < HOLDER_GRACE_MS;
  }

  /** This node should take the address from a holder that should not keep it. */
  get shouldTake(): boolean {
    const now = this.clock.now();
    return this.isServing && now - this.changedAt >= SERVING_FOR_MS && now - this.doubtedAt >= STANDBY_DOUBT_MS;
  }

  /** `order` has every replica, with the one in use first. */
  update(order: readonly WithState[]): void {
    const now = this.clock.now();
    const healthy = order.find(({ state }) => state === "healthy");
    if (this.inUse && this.inUse.state !== "healthy") this.doubtedAt = now;
    if (this.isServing !== (healthy !== undefined)) this.changedAt = now;
    this.isServing = healthy !== undefined;
    this.inUse = healthy;
    this.areMostUntrusted = order.filter(({ state }) => state === "untrusted").length > order.length / 2;
  }
}
