// Remembers which replicas have run on through a restore of etcd, until each has restarted.
import type { Replica } from "../apiservers/health/replica.js";
import type { Picker } from "../apiservers/picker/picker.js";

/** Which history a replica's watch cache holds, as far as etcd shows. */
export type CachedHistory = "lost" | "current" | "unknown";

interface Mark {
  /** The prober had lost this many connections when the cache was last seen to hold the lost history. */
  readonly connectionsLost: number | undefined;
  readonly askAgain: () => Promise<CachedHistory>;
}

export class LostHistories {
  private readonly marks = new Map<Replica, Mark>();

  constructor(picker: Picker) {
    picker.on("removed", (replica) => this.marks.delete(replica));
    picker.on("state", (replica) => {
      // A replica that is merely down may be frozen or cut off, and then keeps its cache.
      if (replica.state === "stopped" || replica.state === "draining") this.marks.delete(replica);
    });
  }

  has(replica: Replica): boolean {
    return this.marks.has(replica);
  }

  note(replica: Replica, askAgain: Mark["askAgain"]): void {
    this.marks.set(replica, { connectionsLost: replica.prober.connectionsLost, askAgain });
  }

  /**
   * Finds the restarts that no probe saw. A restart loses a connection and leaves a cache that agrees with etcd. Neither
   * is proof alone: networks lose connections too, and a later write can cover the difference in a cache.
   */
  async review(): Promise<void> {
    const reviewOne = async ([replica, mark]: [Replica, Mark]): Promise<void> => {
      const { connectionsLost } = replica.prober;
      if (connectionsLost === mark.connectionsLost) return;
      const history = await mark.askAgain();
      if (this.marks.get(replica) !== mark) return;
      if (history === "current") this.marks.delete(replica);
      if (history === "lost") this.marks.set(replica, { ...mark, connectionsLost });
    };
    await Promise.all([...this.marks].map(reviewOne));
  }
}
