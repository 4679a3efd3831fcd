import type { KubernetesObject } from "../api/calls.js";
import { hasStatusCode } from "../api/errors.js";
import { messageOf } from "../base/errors.js";
import { AbortScope } from "../base/signals.js";
import { type Backoff, backoffMs } from "../base/time/backoff.js";
import { SECOND, sleep } from "../base/time/clock.js";
import type { Problems } from "../daemon/problems.js";
import type { FailoverClient } from "../failover/client.js";
import { listAndWatch, type ListWatchLimits } from "../failover/watch/list-watch.js";
import { type ListSettings, METADATA_ONLY } from "../failover/list.js";
import { DEFAULT_STALL_TIMEOUT_MS } from "../failover/watch/stall.js";
import { type Staleness, StalenessTracker } from "../failover/watch/staleness.js";
import { Store } from "../failover/watch/store.js";

/** One page of a list gets a minute. A control plane that all its nodes return to at once is slow, and asking again makes it slower. */
const PAGE_TIMEOUT_MS = 60 * SECOND;
/** A refusal lasts until somebody grants a permission or installs an API. */
export const REFUSAL_BACKOFF: Backoff = { firstMs: 200, maxMs: 30 * SECOND, spread: 0.5 };

export interface InformerOptions<T> extends ListSettings<T> {
  /** The collection's name in messages, such as "Services". */
  readonly what: string;
  readonly problems: Problems;
  /** Traffic may be wrong while this copy is out of date. */
  readonly affectsTraffic?: boolean;
  /** An interruption of the watch becomes a problem after this long. */
  readonly staleAfterMs?: number;
  /** A refusal with one of these codes is no problem: 404 from a cluster without this API, or 403 from one that withholds it. */
  readonly optional?: readonly number[];
  /** The pause after a refusal. */
  readonly refusalBackoff?: Backoff;
  readonly watch?: Partial<Pick<ListWatchLimits<T>, "backoff" | "relistMs" | "stallTimeoutMs" | "startFromCache">>;
  readonly metadataOnly?: boolean;
  onChange(before: T | undefined, after: T | undefined): void;
  /** `onSettled` is called after each list, and after each refusal. */
  onSettled?(): void;
}

/** A daemon's copy of a collection. It never gives up, and keeps the objects that it has while it cannot get newer ones. */
export class Informer<T extends KubernetesObject> {
  hasSynced = false;
  /** The collection has been listed, or the apiserver has refused to list it. */
  isSettled = false;
  /** Why the last list or watch ended, until a list succeeds. */
  failure: unknown;
  private readonly store = new Store<T>();
  private readonly scope: AbortScope;
  private readonly staleness: StalenessTracker;

  constructor(
    private readonly client: FailoverClient,
    private readonly path: string,
    private readonly options: InformerOptions<T>,
  ) {
    this.scope = new AbortScope(client.closed);
    this.staleness = new StalenessTracker(client.clock, (each) => this.report(each), options.staleAfterMs);
    this.store.onChange = (before, after) => options.onChange(before, after);
    void this.run();
  }

  get(name: string, namespace?: string): T | undefined {
    return this.store.get(name, namespace);
  }

  /** The copy may be out of date, and a problem says why. */
  get isStale(): boolean {
    return this.staleness.current !== undefined;
  }

  list(): T[] {
    return this.store.list();
  }

  close(): void {
    this.scope.abort();
    this.scope.release();
    this.staleness.close();
    this.report(undefined);
  }

  private async run(): Promise<void> {
    const { metadataOnly, keep, protobuf, pageSize, watch, refusalBackoff = REFUSAL_BACKOFF } = this.options;
    const { clock, random } = this.client;
    const { signal } = this.scope;
    const timeouts = { timeoutMs: PAGE_TIMEOUT_MS, stallTimeoutMs: DEFAULT_STALL_TIMEOUT_MS };
    const { staleness } = this;
    const listing = { keep, protobuf, pageSize, ...(metadataOnly && METADATA_ONLY) };
    const limits = { signal, staleness, endsOnDrain: true, ...listing, ...timeouts, ...watch };

    for (let failures = 0; !signal.aborted; failures++) {
      try {
        for await (const update of listAndWatch(this.client, this.path, this.store, limits)) {
          if (update.type === "SYNCED") this.settle(undefined);
          // A list alone does not count: where only the watch is refused, the pause must go on growing.
          else if (update.type === "WATCHING") failures = 0;
        }
      } catch (error) {
        if (signal.aborted) break;
        this.settle(error);
      }
      // The pause rejects only when the informer is closed, which ends the loop.
      await sleep(clock, backoffMs(refusalBackoff, failures, random), signal).catch(() => {});
    }
    staleness.close();
  }

  private settle(failure: unknown): void {
    const { optional = [], onSettled } = this.options;
    this.failure = failure;
    this.isSettled = true;
    this.hasSynced ||= failure === undefined;
    if (hasStatusCode(failure, ...optional)) this.staleness.resumed();
    else if (failure !== undefined) this.staleness.failed(failure);
    onSettled?.();
  }

  private report(staleness: Staleness | undefined): void {
    const { what, problems, affectsTraffic } = this.options;
    const message = staleness && `cannot watch ${what}: ${messageOf(staleness.cause)}`;
    problems.set(what, message, { affectsTraffic, since: staleness?.since });
  }
}
