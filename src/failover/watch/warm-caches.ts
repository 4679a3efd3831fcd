// A replica starts to cache a custom resource only when it is first asked for one. Until then it keeps no history, and a watch
// that moved there would get 410 Gone. So each replica is asked before it is needed.
import { parameterOf, withQuery } from "../../api/request-path.js";
import type { Replica } from "../../apiservers/health/replica.js";
import { AbortScope } from "../../base/signals.js";
import { type Cancel, MINUTE, SECOND, systemClock } from "../../base/time/clock.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import type { CallLimits } from "../call.js";
import type { FailoverClient } from "../client.js";

/** A change of the CRD's spec ends every replica's cache, so the question is repeated. */
const INTERVAL_MS = MINUTE;
/** The answer is not needed, and a replica that takes this long has received the question. */
const ANSWER_TIMEOUT_MS = 5 * SECOND;

/** Keeps every healthy replica caching the collection, until the returned function is called. */
export function keepCachesWarm(client: FailoverClient, path: string, { headers }: CallLimits): Cancel {
  // A CRD's group must have a dot in its name.
  if (!/^\/apis\/[^/]*\./.test(path)) return () => {};
  // A selector for one name costs one read of a key. The caller's own selector may be all that RBAC allows.
  const question = withQuery(path, {
    limit: 1,
    fieldSelector: parameterOf(path, "fieldSelector") ?? "metadata.name=-",
  });
  const stopped = new AbortController();
  const ask = async (replica: Replica): Promise<void> => {
    if (replica.state !== "healthy") return;
    const scope = new AbortScope(stopped.signal);
    const cancelTimeout = systemClock.after(ANSWER_TIMEOUT_MS, () => scope.abort());
    try {
      const request = { path: question, headers, signal: scope.signal };
      const response = await client.transport
        .channelFor(replica, "read")
        .send(await client.credentials.current(), request);
      await response.toArray();
    } catch {
      // The watch reports what the caller would notice: a replica that fails, and a list that a cold cache makes necessary.
    } finally {
      cancelTimeout();
      scope.release();
    }
  };
  const task = new PeriodicTask(systemClock, async () => {
    await Promise.all(client.picker.order.map(ask));
    return INTERVAL_MS;
  });
  const onState = (replica: Replica): void => void ask(replica);
  client.picker.on("state", onState);
  void task.run();
  return () => {
    client.picker.off("state", onState);
    stopped.abort();
    void task.stop();
  };
}
