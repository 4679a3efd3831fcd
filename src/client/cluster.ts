import { checkOptions } from "../api/call-options.js";
import type { KubernetesObject, WatchEvent, WriteOptions } from "../api/calls.js";
import { AbortScope } from "../base/signals.js";
import { foregroundClock } from "../base/time/clock.js";
import { formatDuration } from "../base/time/duration.js";
import type { Log } from "../daemon/log.js";
import { isEvent, listAndWatch, type ListWatchUpdate } from "../failover/watch/list-watch.js";
import { DEFAULT_STALL_TIMEOUT_MS } from "../failover/watch/stall.js";
import type { StalenessTracker } from "../failover/watch/staleness.js";
import { Store } from "../failover/watch/store.js";
import { keepCachesWarm } from "../failover/watch/warm-caches.js";
import { ApiClient, type CallDefaults, checkedTimeout, collectionPath, limitsOf } from "../kube/api-client.js";
import { Session } from "../kube/session.js";
import { updateObject } from "../kube/update.js";
import { findContext } from "../kubeconfig/find.js";
import { WatchCache } from "./cache.js";
import { lead } from "./lead.js";
import { CACHE_OPTIONS, callDefaultsOf, CONNECT_OPTIONS, CRD_WAIT_OPTIONS, WATCH_OPTIONS } from "./options.js";
import { parseServers } from "./servers.js";
import type {
  Cache,
  CacheOptions,
  Cluster,
  ConnectOptions,
  CrdWaitOptions,
  LeadOptions,
  WatchOptions,
} from "./types.js";
import { oncePerText, warningLog, warnOfRelist, warnWhileStale } from "./warnings.js";

export async function openCluster(options: ConnectOptions): Promise<Cluster> {
  checkOptions("connect", options, CONNECT_OPTIONS);
  const warnings = warningLog(options);
  const defaults = { ...callDefaultsOf(options), onWarning: options.onWarning ?? oncePerText(warnings) };
  const servers = parseServers(options.servers);
  const paths = [options.kubeconfig ?? []].flat();
  const context = await findContext(paths, options.context, "set KUBECONFIG, or pass the kubeconfig option");
  const { discover, log } = options;
  const session = await Session.toContext(context, servers, { discover, log });
  return new ConnectedCluster(session, defaults, warnings, servers.length > 0 || context.servers.length > 0);
}

/** Its fields are truly private, so that logging a cluster cannot print a token. */
class ConnectedCluster extends ApiClient implements Cluster {
  readonly #session: Session;
  readonly #defaults: CallDefaults;
  readonly #warnings: Log;
  readonly #areServersGiven: boolean;

  constructor(session: Session, defaults: CallDefaults, warnings: Log, areServersGiven: boolean) {
    super(session.client, defaults);
    this.#session = session;
    this.#defaults = defaults;
    this.#warnings = warnings;
    this.#areServersGiven = areServersGiven;
  }

  async update<T extends object>(
    path: string,
    change: (current: T) => T | Promise<T>,
    options: WriteOptions = {},
  ): Promise<T> {
    return updateObject(this, path, change, { ...options, timeoutMs: limitsOf(options, this.#defaults).timeoutMs });
  }

  async *watch<T extends object>(path: string, options: WatchOptions = {}): AsyncGenerator<WatchEvent<T>, void> {
    checkOptions("watch", options, WATCH_OPTIONS);
    const staleness = warnWhileStale(this.#warnings, path);
    for await (const update of this.#updates(path, new Store<T>(), staleness, options)) {
      if (isEvent(update)) yield update;
    }
  }

  cache<T extends object>(path: string, options: CacheOptions<T> = {}): Cache<T> {
    checkOptions("cache", options, CACHE_OPTIONS);
    const store = new Store<T>();
    const staleness = warnWhileStale(this.#warnings, path);
    const updatesUntil = (stopped: AbortSignal): AsyncIterable<ListWatchUpdate<T>> =>
      this.#updates(path, store, staleness, options, stopped);
    return new WatchCache(updatesUntil, store, staleness, options);
  }

  lead(options: LeadOptions, work: (term: AbortSignal) => Promise<void>): Promise<void> {
    return lead({ api: this, closed: this.#session.client.closed, log: this.#warnings }, options, work);
  }

  async waitForCrd(name: string, options: CrdWaitOptions = {}): Promise<void> {
    checkOptions("waitForCrd", options, CRD_WAIT_OPTIONS);
    const { timeoutMs } = limitsOf(options, this.#defaults);
    const deadline = foregroundClock.now() + timeoutMs;
    // Comparing replicas takes much code that most programs never need.
    const [{ parseWaitTarget }, { waitForReplicas }] = await Promise.all([
      import("../replicas/wait-targets.js"),
      import("../replicas/wait.js"),
    ]);
    const missing = await waitForReplicas(this.#session, {
      targets: [parseWaitTarget(`crd/${name}`)],
      deadline,
      signal: options.signal,
      areServersGiven: this.#areServersGiven,
      serversOption: "the servers option",
    });
    if (missing.length > 0)
      throw new Error(`CRD ${name} is not served everywhere after ${formatDuration(timeoutMs)}: ${missing.join("; ")}`);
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
    stopped?: AbortSignal,
  ): AsyncGenerator<ListWatchUpdate<T>, void> {
    const target = collectionPath(path, options);
    if (/[?&](resourceVersion|watch|sendInitialEvents)=/.test(target))
      throw new TypeError("a watch starts from what exists now, and sets watch and resourceVersion itself");
    const { pageSize, onRelist = warnOfRelist(this.#warnings, path) } = options;
    const stallTimeoutMs = checkedTimeout("stallTimeoutMs", options.stallTimeoutMs ?? DEFAULT_STALL_TIMEOUT_MS);
    const limits = { ...limitsOf(options, this.#defaults), stallTimeoutMs, staleness, pageSize, onRelist };
    const { client } = this.#session;
    const scope = new AbortScope(options.signal, client.closed, stopped);
    const stopWarming = keepCachesWarm(client, target, limits);
    try {
      yield* listAndWatch(client, target, store, { ...limits, signal: scope.signal });
    } catch (error) {
      if (!client.closed.aborted && !stopped?.aborted) throw error;
    } finally {
      stopWarming();
      staleness.close();
      scope.release();
    }
  }
}
