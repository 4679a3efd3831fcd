import { messageOf } from "../base/errors.js";
import { systemClock } from "../base/time/clock.js";
import type { Log } from "../daemon/log.js";
import { Problems } from "../daemon/problems.js";
import { StalenessTracker } from "../failover/watch/staleness.js";

/** Returns a tracker that warns through the caller's log while the watch of `path` may be missing changes. */
export function warnWhileStale(log: Log, path: string): StalenessTracker {
  const problems = new Problems(log);
  return new StalenessTracker(systemClock, (staleness) => {
    const message = staleness && `the watch of ${path} may be missing changes: ${messageOf(staleness.cause)}`;
    problems.set("watch", message, { since: staleness?.since });
  });
}
