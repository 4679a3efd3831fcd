// Ends a command's wait for the API when the replicas themselves say why none will answer.
import type { ApiserverPool } from "../apiservers/pool.js";
import { describeLostEtcd } from "../apiservers/vetting/shared-fault.js";
import { SECOND, systemClock } from "../base/time/clock.js";
import { PeriodicTask } from "../base/time/periodic-task.js";

/** /readyz has failed only after 2 s without etcd, and an election is over well within this much more. */
const CONFIRMED_AFTER_MS = 3 * SECOND;
/** A look costs no request. */
const LOOK_MS = 100;

export class LostQuorumError extends Error {}

/** The pool probes every address that it knows directly, which needs no etcd. */
export async function unlessQuorumIsLost<T>({ picker }: ApiserverPool, work: Promise<T>): Promise<T> {
  let lostAt = Infinity;
  let giveUp: (error: Error) => void;
  const lost = new Promise<never>((_, reject) => (giveUp = reject));
  const looking = new PeriodicTask(systemClock, async () => {
    const isLost =
      !picker.order.some(({ mayServe }) => mayServe) && picker.order.some(({ health }) => health.lacksEtcd);
    lostAt = isLost ? Math.min(lostAt, systemClock.now()) : Infinity;
    if (systemClock.now() - lostAt >= CONFIRMED_AFTER_MS) giveUp(new LostQuorumError(describeLostEtcd(picker.order)));
    return LOOK_MS;
  });
  void looking.run();
  return Promise.race([work, lost]).finally(() => looking.stop());
}
