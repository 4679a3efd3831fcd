import type { Replica } from "../apiservers/health/replica.js";
import { isOut } from "../apiservers/picker/order.js";
import type { Cancel } from "../base/time/clock.js";
import { FailoverClient } from "./client.js";

/**
 * A client for a watch that every node keeps open and that no caller waits for. It must add nothing to an outage, so it
 * uses only healthy replicas, sends no hedge, and never makes a replica count as in use.
 */
export class BackgroundClient extends FailoverClient {
  override replicas(): readonly Replica[] {
    return super.replicas().filter(({ state }) => state === "healthy");
  }

  override hedgeAfterMs(): undefined {
    return undefined;
  }

  override holdForWatch(): Cancel {
    return () => {};
  }

  /** A suspect replica keeps the watch. One that is out loses it, since an open watch would hold up its shutdown. */
  override shouldMoveWatch({ state }: Replica): boolean {
    return isOut(state);
  }
}
