import { watchFrom, isTransient, MAX_WATCH_BACKOFF_MS, type WatchLimits } from "./resumable-watch.js";
import { ApiError } from "../api/errors.js";
import type { FailoverClient } from "./client.js";
import { listAll, type ListSettings } from "./list.js";
import type { Store } from "./store.js";
import { backOffMs, pause } from "../base/signals.js";
import type { KubernetesObject, WatchEvent } from "../client/types.js";

/** LISTED comes before the events that a list gives, and SYNCED after them. */
export type ListWatchUpdate<T> = WatchEvent<T> | { readonly type: "LISTED" | "SYNCED" };

export function isEvent<T>(update: { readonly type: string } | WatchEvent<T>): update is WatchEvent<T> {
  return update.type === "ADDED" || update.type === "MODIFIED" || update.type === "DELETED";
}

/** Lists and then watches, and lists again whenever the history needed is gone. `mirror` takes each event just before it is yielded. */
export async function* listAndWatch<T extends KubernetesObject>(
  client: FailoverClient,
  path: string,
  store: Store<T>,
  limits: WatchLimits & ListSettings<T>,
): AsyncGenerator<ListWatchUpdate<T>, never> {
  for (let failures = 0; ; failures++) {
    try {
      // With no version given, a list is read through etcd, so a lagging replica cannot take us back in time.
      const { items, resourceVersion } = await listAll<T>(client, path, limits);
      yield { type: "LISTED" };
      // The array is emptied, or it would pin the first version of every object for as long as the watch lasts.
      for (const event of store.difference(items.splice(0))) {
        limits.signal.throwIfAborted();
        store.apply(event);
        yield event;
      }
      yield { type: "SYNCED" };

      for await (const change of watchFrom<T>(client, path, resourceVersion, limits)) {
        if (change.type !== "OPENED") failures = 0;
        if (!isEvent(change)) continue;
        const event = limits.keep ? { ...change, object: limits.keep(change.object as never) } : change;
        store.apply(event);
        yield event;
      }
    } catch (error) {
      if (!isTransient(error) && !(error instanceof ApiError && error.code === 410)) throw error;
    }
    await pause(backOffMs(failures, MAX_WATCH_BACKOFF_MS), limits.signal);
  }
}
