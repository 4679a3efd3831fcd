import type { Replica } from "../apiservers/health/replica.js";
import type { Picker } from "../apiservers/picker/picker.js";
import { type Cancel, type Clock, type Random, SECOND } from "../base/time/clock.js";
import type { Drains } from "../kube/drains.js";

/** A fleet hears of a drain in one instant, and its clients must not all reconnect in the next. */
const SPREAD_MS = 10 * SECOND;

/** Resets the connections to a replica that the controller has drained for being wrong, once this node has a better one. */
export class Evictor {
  private readonly evictions = new Map<Replica, Cancel>();

  constructor(
    private readonly picker: Picker,
    private readonly drains: Pick<Drains, "causeAt" | "on">,
    private readonly clock: Clock,
    private readonly random: Random,
  ) {
    picker.on("order", () => this.review());
    drains.on("change", () => this.review());
  }

  close(): void {
    for (const cancel of this.evictions.values()) cancel();
  }

  private review(): void {
    const { picker, evictions } = this;
    const [best] = picker.usable;
    const isContained = ({ endpoint }: Replica): boolean => this.drains.causeAt(endpoint)?.isContained ?? false;
    const due = best?.state === "healthy" && !isContained(best) ? picker.order.filter(isContained) : [];
    // A replica that was the last resort for a while has new clients, and is due again afterwards.
    for (const [replica, cancel] of evictions) if (!due.includes(replica) && evictions.delete(replica)) cancel();
    for (const replica of due.filter((each) => !evictions.has(each)))
      evictions.set(
        replica,
        this.clock.after(SPREAD_MS * this.random(), () => picker.emit("reset", replica, "containment")),
      );
  }
}
