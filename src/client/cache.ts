import type { KubernetesObject } from "../api/calls.js";
import { isEvent, type ListWatchUpdate } from "../failover/watch/list-watch.js";
import type { Staleness, StalenessTracker } from "../failover/watch/staleness.js";
import type { Store } from "../failover/watch/store.js";
import type { Cache, CacheOptions } from "./types.js";

export class WatchCache<T extends KubernetesObject> implements Cache<T> {
  hasSynced = false;
  readonly synced: Promise<void>;
  readonly done: Promise<void>;
  private failure: { readonly cause: unknown } | undefined;

  /** `updates` keeps `store` current, and ends without an error once `stop` is called. */
  constructor(
    updates: AsyncIterable<ListWatchUpdate<T>>,
    private readonly store: Store<T>,
    private readonly staleness: StalenessTracker,
    private readonly stop: () => void,
    onChange: CacheOptions<T>["onChange"],
  ) {
    let onSynced = (): void => {};
    const firstSync = new Promise<void>((resolve) => (onSynced = resolve));
    this.done = (async () => {
      for await (const update of updates) {
        if (isEvent(update)) onChange?.(update);
        if (update.type !== "SYNCED") continue;
        this.hasSynced = true;
        onSynced();
      }
    })();
    this.synced = Promise.race([
      firstSync,
      this.done.then(() => Promise.reject(new DOMException("the cache was closed before it had synced", "AbortError"))),
    ]);
    // A program may await either promise or neither. It still hears of a failure, at its next read.
    this.done.catch((cause: unknown) => (this.failure = { cause }));
    this.synced.catch(() => {});
  }

  get stale(): Staleness | undefined {
    return this.staleness.current;
  }

  get(name: string, namespace?: string): T | undefined {
    if (this.failure) throw this.failure.cause;
    return this.store.get(name, namespace);
  }

  list(): T[] {
    if (this.failure) throw this.failure.cause;
    return this.store.list();
  }

  async close(): Promise<void> {
    this.stop();
    await this.done.catch(() => {});
  }
}
