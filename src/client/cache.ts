import type { KubernetesObject } from "../api/calls.js";
import type { ListWatchUpdate } from "../failover/watch/list-watch.js";
import type { Staleness, StalenessTracker } from "../failover/watch/staleness.js";
import type { Store } from "../failover/watch/store.js";
import { CacheIndex } from "./cache-index.js";
import type { Cache, CacheEvent, CacheOptions } from "./types.js";

export class WatchCache<T extends KubernetesObject> implements Cache<T> {
  hasSynced = false;
  readonly synced: Promise<void>;
  readonly done: Promise<void>;
  private failure: { readonly cause: unknown } | undefined;
  private hasEnded = false;
  private readonly stopped = new AbortController();
  private readonly indexes: ReadonlyMap<string, CacheIndex<T>>;
  /** The array is replaced and never changed, so a handler that is added during an event does not get it twice. */
  private subscriptions: readonly { readonly handler: (event: CacheEvent<T>) => unknown }[] = [];

  /** The updates keep `store` current, and end without an error once their signal aborts. */
  constructor(
    updatesUntil: (stopped: AbortSignal) => AsyncIterable<ListWatchUpdate<T>>,
    private readonly store: Store<T>,
    private readonly staleness: StalenessTracker,
    { onChange, indexes = {} }: CacheOptions<T>,
  ) {
    this.indexes = new Map(Object.entries(indexes).map(([name, indexer]) => [name, new CacheIndex(indexer)]));
    if (onChange) this.subscribe(onChange);
    store.onChange = (old, _, event) => this.changed({ ...event, old });

    let onSynced = (): void => {};
    const firstSync = new Promise<void>((resolve) => (onSynced = resolve));
    this.done = (async () => {
      for await (const { type } of updatesUntil(this.stopped.signal)) {
        if (this.failure) throw this.failure.cause;
        if (type !== "SYNCED") continue;
        this.hasSynced = true;
        onSynced();
      }
      this.hasEnded = true;
      if (this.failure) throw this.failure.cause;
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

  byIndex(name: string, value: string): T[] {
    if (this.failure) throw this.failure.cause;
    const index = this.indexes.get(name);
    if (!index) throw new TypeError(`this cache has no index ${name}; give it in the cache's option indexes`);
    return index.get(value);
  }

  subscribe(handler: (event: CacheEvent<T>) => unknown): () => void {
    for (const object of this.list()) this.failIfRejected(handler({ type: "ADDED", object, old: undefined }));
    const subscription = { handler };
    this.subscriptions = [...this.subscriptions, subscription];
    return () => void (this.subscriptions = this.subscriptions.filter((each) => each !== subscription));
  }

  async close(): Promise<void> {
    this.stopped.abort();
    await this.done.catch(() => {});
  }

  /** The program's error is kept from the watch, which could take it for one of its own and try again. */
  private changed(event: CacheEvent<T>): void {
    try {
      for (const index of this.indexes.values()) {
        if (event.old) index.remove(event.old);
        if (event.type !== "DELETED") index.add(event.object);
      }
      for (const { handler } of this.subscriptions) this.failIfRejected(handler(event));
    } catch (cause) {
      this.fail(cause);
    }
  }

  /** An async handler is not awaited, so that a slow one cannot make the cache stale. */
  private failIfRejected(result: unknown): void {
    if (result !== undefined) Promise.resolve(result).catch((cause: unknown) => this.fail(cause));
  }

  /** Closing the cluster makes a handler's calls reject, and that is no failure of a cache which has ended. */
  private fail(cause: unknown): void {
    if (this.hasEnded) return;
    this.failure ??= { cause };
    this.stopped.abort();
  }
}
