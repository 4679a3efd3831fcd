import type { KubernetesObject, WatchEvent } from "../api/calls.js";
import { AbortScope } from "../base/signals.js";
import { type Log, silentLog } from "../daemon/log.js";
import { isEvent, listAndWatch, type ListWatchUpdate } from "../failover/watch/list-watch.js";
import { DEFAULT_STALL_TIMEOUT_MS } from "../failover/watch/stall.js";
import type { StalenessTracker } from "../failover/watch/staleness.js";
import { Store } from "../failover/watch/store.js";
import { ApiClient, checkedTimeout, DEFAULT_TIMEOUT_MS, limitsOf, withSelectors } from "../kube/api-client.js";
import { Session } from "../kube/session.js";
import { findContext } from "../kubeconfig/find.js";
import { WatchCache } from "./cache.js";
import { parseServers } from "./servers.js";
import { warnWhileStale } from "./stale-warning.js";
import type { Cache, CacheOptions, Cluster, ConnectOptions, WatchOptions } from "./types.js";

export async function openCluster(options: ConnectOptions): Promise<Cluster> {
  const timeoutMs = checkedTimeout("timeoutMs", options.timeoutMs ?? DEFAULT_TIMEOUT_MS);
  const servers = parseServers(options.servers);
  const paths = [options.kubeconfig ?? []].flat();
  const context = await findContext(paths, options.context, "set KUBECONFIG, or pass the kubeconfig option");
  const { discover, log = silentLog } = options;
  return new ConnectedCluster(await Session.toContext(context, servers, { discover, log }), timeoutMs, log);
}

/** Its fields are truly private, so that logging a cluster cannot print a token. */
class ConnectedCluster extends ApiClient implements Cluster {
  readonly #session: Session;
  readonly #timeoutMs: number;
  readonly #log: Log;

  constructor(session: Session, timeoutMs: number, log: Log) {
    super(session.client, timeoutMs);
    this.#session = session;
    this.#timeoutMs = timeoutMs;
    this.#log = log;
  }

  async *watch<T extends KubernetesObject>(
    path: string,
    options: WatchOptions = {},
  ): AsyncGenerator<WatchEvent<T>, void> {
    for await (const update of this.#updates(
      path,
      new Store<T>(),
      warnWhileStale(this.#log, path),
      options,
      undefined,
    )) {
      if (isEvent(update)) yield update;
    }
  }

  cache<T extends KubernetesObject>(path: string, options: CacheOptions<T> = {}): Cache<T> {
    const [store, staleness, stop] = [new Store<T>(), warnWhileStale(this.#log, path), new AbortController()];
    return new WatchCache(
      this.#updates(path, store, staleness, options, stop.signal),
      store,
      staleness,
      () => stop.abort(),
      options.onChange,
    );
  }

  close(): Promise<void> {
    return this.#session.close();
  }

  /** Being closed or stopped ends it quietly. The caller's own signal throws, as it does everywhere in Node. */
  async *#updates<T extends KubernetesObject>(
    path: string,
    store: Store<T>,
    staleness: StalenessTracker,
    options: WatchOptions,
    stopped: AbortSignal | undefined,
  ): AsyncGenerator<ListWatchUpdate<T>, void> {
    const target = withSelectors(path, options);
    if (/[?&](resourceVersion|watch|sendInitialEvents)=/.test(target))
      throw new TypeError("a watch starts from what exists now, and sets watch and resourceVersion itself");
    const stallTimeoutMs = checkedTimeout("stallTimeoutMs", options.stallTimeoutMs ?? DEFAULT_STALL_TIMEOUT_MS);
    const limits = { ...limitsOf(options, this.#timeoutMs), stallTimeoutMs, staleness, pageSize: options.pageSize };
    const { client } = this.#session;
    const scope = new AbortScope(options.signal, client.closed, stopped);
    try {
      yield* listAndWatch(client, target, store, { ...limits, signal: scope.signal });
    } catch (error) {
      if (!client.closed.aborted && !stopped?.aborted) throw error;
    } finally {
      staleness.close();
      scope.release();
    }
  }
}
