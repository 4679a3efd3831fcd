// What a program must hear of even if it has given no log.
import { messageOf } from "../base/errors.js";
import { systemClock } from "../base/time/clock.js";
import type { Log } from "../daemon/log.js";
import { Problems } from "../daemon/problems.js";
import { StalenessTracker } from "../failover/watch/staleness.js";
import type { ConnectOptions } from "./types.js";

/** A warning may name its object, so the texts that have been seen are forgotten past this many. */
const MAX_REMEMBERED = 1000;

export function warningLog({ log, onWarning }: Pick<ConnectOptions, "log" | "onWarning">): Log {
  return {
    info: (fields, message) => log?.info(fields, message),
    warn(fields, message) {
      if (onWarning) onWarning(message);
      else if (log) log.warn(fields, message);
      else process.emitWarning(message, "KubemoorWarning");
    },
  };
}

/** An apiserver repeats a deprecation with every response, which would flood a log. */
export function oncePerText(log: Log): (message: string) => void {
  const seen = new Set<string>();
  return (message) => {
    if (seen.has(message)) return;
    if (seen.size >= MAX_REMEMBERED) seen.clear();
    seen.add(message);
    log.warn({}, message);
  };
}

/** Returns a tracker that warns while the watch of `path` may be missing changes. */
export function warnWhileStale(log: Log, path: string): StalenessTracker {
  const problems = new Problems(log);
  return new StalenessTracker(systemClock, (staleness) => {
    const message = staleness && `the watch of ${path} may be missing changes: ${messageOf(staleness.cause)}`;
    problems.set("watch", message, { since: staleness?.since });
  });
}

export function warnOfRelist(log: Log, path: string): (cause: Error) => void {
  return ({ message }) =>
    log.warn({}, `${path} was listed again, so its changes since the last event are merged: ${message}`);
}
