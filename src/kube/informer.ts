import { SECOND } from "../base/time/clock.js";
import { messageOf } from "../base/errors.js";
import type { Problems } from "../daemon/log.js";
import { DEFAULT_STALL_TIMEOUT_MS } from "../failover/resumable-watch.js";
import { ApiError } from "../api/errors.js";
import type { FailoverClient } from "../failover/client.js";
import type { ListSettings } from "../failover/list.js";
import { Store } from "../failover/store.js";
import { backOffMs, pause, AbortScope } from "../base/signals.js";
import type { KubernetesObject } from "../client/types.js";
import { listAndWatch } from "../failover/list-watch.js";

/** For a page of a list. A control plane that all its nodes return to at once is slow, and asking again makes it slower. */
const PAGE_TIMEOUT_MS = 60 * SECOND;
/** A refusal lasts until somebody grants a right or installs an API. */
const MAX_REFUSAL_BACKOFF_MS = 30 * SECOND;
export const METADATA_ONLY = {
  headers: { accept: "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1" },
  streamHeaders: { accept: "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1" },
};

export interface InformerOptions<T> extends ListSettings<T> {
  /** What problems call it, such as "Services". */
  readonly what: string;
  readonly problems: Problems;
  /** Refusals that are no problem: 404 from a cluster without this API, or 403 from one that withholds it. */
  readonly optional?: readonly number[];
  /** The longest pause after a refusal. */
  readonly retryMs?: number;
  readonly metadataOnly?: boolean;
  onChange(before: T | undefined, after: T | undefined): void;
  /** After each list, and after each refusal. */
  onSettled?(): void;
}

/** A daemon's copy of a collection. It never gives up, and keeps what it has for as long as it can get no better. */
export class Informer<T extends KubernetesObject> {
  hasSynced = false;
  /** It has been listed, or the apiserver has said no. */
  isSettled = false;
  /** The status code with which the apiserver last said no, until it says yes. */
  refusal: number | undefined;
  private readonly store = new Store<T>();
  private readonly scope: AbortScope;

  constructor(
    private readonly client: FailoverClient,
    private readonly path: string,
    private readonly options: InformerOptions<T>,
  ) {
    this.scope = new AbortScope(client.closed);
    void this.followForever();
  }

  get(name: string, namespace?: string): T | undefined {
    return this.store.get(name, namespace);
  }

  list(): T[] {
    return this.store.list();
  }

  close(): void {
    this.scope.abort();
    this.scope.release();
    this.options.problems.set(this.options.what, undefined);
  }

  private async followForever(): Promise<void> {
    const { what, problems, optional, metadataOnly, keep, pageSize, onChange, onSettled } = this.options;
    const { signal } = this.scope;
    const timeouts = { timeoutMs: PAGE_TIMEOUT_MS, stallTimeoutMs: DEFAULT_STALL_TIMEOUT_MS };
    const limits = { signal, keep, pageSize, ...timeouts, ...(metadataOnly && METADATA_ONLY) };
    this.store.onChange = onChange;

    for (let failures = 0; !signal.aborted; failures++) {
      try {
        for await (const update of listAndWatch(this.client, this.path, this.store, limits)) {
          if (update.type !== "SYNCED") continue;
          this.hasSynced = this.isSettled = true;
          this.refusal = undefined;
          problems.set(what, undefined);
          onSettled?.();
        }
      } catch (error) {
        if (signal.aborted) return;
        this.refusal = error instanceof ApiError ? error.code : undefined;
        problems.set(
          what,
          optional?.includes(this.refusal ?? 0) ? undefined : `cannot watch ${what}: ${messageOf(error)}`,
        );
        this.isSettled = true;
        onSettled?.();
      }
      await pause(backOffMs(failures + 3, this.options.retryMs ?? MAX_REFUSAL_BACKOFF_MS), signal).catch(() => {});
    }
  }
}
