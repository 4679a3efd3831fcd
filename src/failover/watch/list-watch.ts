import type { KubernetesObject, WatchEvent } from "../../api/calls.js";
import { hasStatusCode } from "../../api/errors.js";
import { referenceTo } from "../../api/objects.js";
import { withQuery } from "../../api/request-path.js";
import { jitter } from "../../base/time/clock.js";
import type { FailoverClient } from "../client.js";
import { listAll, type ListSettings } from "../list.js";
import { listFromCache } from "./cached-list.js";
import { HistoryReplacedError, positionAfter } from "./history.js";
import { isTransient, pauseBeforeRetry, reportingRetries, watchFrom, type WatchLimits } from "./resumable-watch.js";
import { blameForStall, UnverifiableWatchError } from "./stall.js";
import type { Store } from "./store.js";

/** Nodes that started together must not all list together. */
const RELIST_SPREAD = 0.2;

export interface ListWatchLimits<T> extends WatchLimits, ListSettings<T> {
  /** The collection is listed again about this often, even if the watch seems fine. */
  readonly relistMs?: number | undefined;
  /** The first list may come from a watch cache. */
  readonly startFromCache?: boolean | undefined;
  /** Hears why the collection was listed again, before the events that the new list gives. */
  readonly onRelist?: ((cause: Error) => void) | undefined;
}

/** LISTED comes before the events that a list gives, and SYNCED after them. WATCHING says that a replica has accepted the watch. */
export type ListWatchUpdate<T> = WatchEvent<T> | { readonly type: "LISTED" | "SYNCED" | "WATCHING" };

export function isEvent<T>(update: { readonly type: string } | WatchEvent<T>): update is WatchEvent<T> {
  return update.type === "ADDED" || update.type === "MODIFIED" || update.type === "DELETED";
}

/** Lists and then watches, and lists again whenever the history needed is gone. `store` takes each event just before it is yielded. */
export async function* listAndWatch<T extends KubernetesObject>(
  client: FailoverClient,
  path: string,
  store: Store<T>,
  given: ListWatchLimits<T>,
): AsyncGenerator<ListWatchUpdate<T>, never> {
  const { staleness } = given;
  const findDifference = (version: string): Promise<string | undefined> =>
    compareAt(client, path, version, store, given);
  const limits = { ...reportingRetries(given), findDifference };
  let unverified: UnverifiableWatchError | undefined;
  let relistCause: Error | undefined;
  for (let failures = 0; ; failures++) {
    try {
      const cached = limits.startFromCache && store.isNew ? await listFromCache(client, path, limits) : undefined;
      // With no version given, a list is read through etcd, so a lagging replica cannot take us back in time.
      const list = cached ?? (await listAll<T>(client, path, { ...limits, isCostly: true }));
      const position = { ...positionAfter(list), isFromCache: cached !== undefined };
      store.isNew = false;
      if (relistCause) limits.onRelist?.(relistCause);
      relistCause = undefined;
      yield { type: "LISTED" };
      // The arrays are emptied, or they would pin the first version of every object for as long as the watch lasts.
      const missed = store.difference(list.items.splice(0));
      const stall = unverified && missed.length > 0 && blameForStall(client, unverified.streamReplica);
      if (stall) staleness?.failed(stall);
      unverified = undefined;
      for (const event of missed.splice(0)) {
        limits.signal.throwIfAborted();
        store.apply(event);
        yield event;
      }
      staleness?.listed();
      yield { type: "SYNCED" };

      const durationMs = limits.relistMs && jitter(limits.relistMs, RELIST_SPREAD, client.random);
      for await (const change of watchFrom<T>(client, path, position, limits, durationMs)) {
        if (change.type === "OPENED") yield { type: "WATCHING" };
        else failures = 0;
        if (!isEvent(change)) continue;
        const event = limits.keep ? { ...change, object: limits.keep(change.object as never) } : change;
        store.apply(event);
        yield event;
      }
      failures = 0;
    } catch (error) {
      if (!isTransient(error) && !hasStatusCode(error, 410)) throw error;
      if (!store.isNew) relistCause ??= error as Error;
      if (error instanceof UnverifiableWatchError) unverified = error;
      if (error instanceof HistoryReplacedError) staleness?.failed(error);
      else staleness?.interrupted(error);
    }
    await pauseBeforeRetry(client, failures, limits);
  }
}

/** `store` must be at `version` when this is called. Only the objects' versions are kept of the list. */
async function compareAt<T extends KubernetesObject>(
  client: FailoverClient,
  path: string,
  version: string,
  store: Store<T>,
  limits: ListWatchLimits<T>,
): Promise<string | undefined> {
  const then = store.copy();
  const keep = ({ metadata = {} }: KubernetesObject): KubernetesObject => ({ metadata: referenceTo(metadata) });
  const exact = withQuery(path, { resourceVersion: version, resourceVersionMatch: "Exact" });
  const { items, resourceVersion } = await listAll(client, exact, { ...limits, keep, isCostly: true });
  // An aggregated API may ignore the version.
  return resourceVersion === version ? then.difference(items)[0]?.object.metadata?.name : undefined;
}
