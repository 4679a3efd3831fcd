import { hasStatusCode } from "../../api/errors.js";
import { messageOf } from "../../base/errors.js";
import { type Clock, HOUR, MINUTE } from "../../base/time/clock.js";
import type { Problems } from "../../daemon/problems.js";
import type { ApiClient } from "../../kube/api-client.js";
import { NODE_LEASES } from "../../kube/own-objects.js";

const RECOUNT_MS = HOUR;
/** The permission may be granted a moment after the one to follow drains. */
const RETRY_MS = { first: MINUTE / 6, longest: HOUR };

/** Counts the Nodes by their Leases. A kubelet may list no Node but its own. */
export class FleetSize {
  value: number | undefined;
  private dueAt = -Infinity;
  private retryMs = RETRY_MS.first;

  constructor(
    private readonly api: ApiClient,
    private readonly clock: Clock,
    private readonly problems: Problems,
  ) {}

  async countIfDue(): Promise<void> {
    if (this.clock.now() < this.dueAt) return;
    try {
      const page = await this.api.get<{ items: unknown[]; metadata: { remainingItemCount?: number } }>(NODE_LEASES, {
        query: { limit: 1 },
      });
      this.value = page.items.length + (page.metadata.remainingItemCount ?? 0);
      this.dueAt = this.clock.now() + RECOUNT_MS;
      this.problems.set("fleet size", undefined);
    } catch (error) {
      this.dueAt = this.clock.now() + this.retryMs;
      this.retryMs = Math.min(RETRY_MS.longest, 2 * this.retryMs);
      const cause = hasStatusCode(error, 403)
        ? "this node may not list their Leases; run kubemoor adopt cluster"
        : messageOf(error);
      if (this.value === undefined)
        this.problems.set(
          "fleet size",
          `the Nodes cannot be counted, so this node's reports come as late as in the largest cluster: ${cause}`,
        );
    }
  }
}
