import { SECOND } from "../base/time/clock.js";
import { Credentials } from "../kubeconfig/credentials.js";
import { chooseSeeds } from "../apiservers/discovery/membership.js";
import { WatchCache } from "./cache.js";
import { DEFAULT_STALL_TIMEOUT_MS } from "../failover/resumable-watch.js";
import { checkedTimeout, findContext, parseServers } from "../kube/context.js";
import { FailoverClient } from "../failover/client.js";
import { listAll } from "../failover/list.js";
import { Store } from "../failover/store.js";
import { type CallLimits, succeed } from "../failover/call.js";
import type { Call } from "../failover/hedged-request.js";
import { deleteOptionsIn, isPassedOn, withQuery } from "../api/request-path.js";
import { AbortScope } from "../base/signals.js";
import type * as Api from "./types.js";
import { listAndWatch, isEvent, type ListWatchUpdate } from "../failover/list-watch.js";

/** Long enough to ride out the restart of a lone apiserver. */
const DEFAULT_TIMEOUT_MS = 30 * SECOND;

const JSON_TYPE = "application/json";
const PATCH_TYPES = {
  merge: "application/merge-patch+json",
  json: "application/json-patch+json",
  strategic: "application/strategic-merge-patch+json",
  apply: "application/apply-patch+yaml",
};

export async function openCluster(options: Api.ConnectOptions): Promise<Api.Cluster> {
  const timeoutMs = checkedTimeout("timeoutMs", options.timeoutMs ?? DEFAULT_TIMEOUT_MS);
  const servers = parseServers(options.servers);
  const context = await findContext(options);
  const client = await FailoverClient.open({
    seeds: chooseSeeds(servers, context),
    credentials: new Credentials(context),
    interactive: context.exec !== undefined,
    discover: options.discover,
    log: options.log,
  });
  return clusterOver(client, timeoutMs);
}

export function clusterOver(client: FailoverClient, timeoutMs: number = DEFAULT_TIMEOUT_MS): Api.Cluster {
  return new LinkedCluster(client, timeoutMs);
}

/** Its fields are truly private, so that logging a cluster cannot print a token. */
class LinkedCluster implements Api.Cluster {
  readonly #client: FailoverClient;
  readonly #timeoutMs: number;

  constructor(client: FailoverClient, timeoutMs: number) {
    this.#client = client;
    this.#timeoutMs = timeoutMs;
  }

  async get<T>(path: string, options: Api.RequestOptions = {}): Promise<T> {
    const headers = { accept: `${JSON_TYPE}, */*` };
    return this.#call({ method: "GET", path: withQuery(path, options.query), headers, kind: "read" }, options);
  }

  async list<T>(path: string, options: Api.ListOptions = {}): Promise<Api.List<T>> {
    return listAll(this.#client, selecting(path, options), { ...this.#limits(options), pageSize: options.pageSize });
  }

  create<T extends object>(path: string, object: T, options: Api.WriteOptions = {}): Promise<T> {
    return this.#write("POST", path, object, options);
  }

  replace<T extends object>(path: string, object: T, options: Api.WriteOptions = {}): Promise<T> {
    return this.#write("PUT", path, object, options);
  }

  async patch<T>(path: string, patch: object, options: Api.PatchOptions = {}): Promise<T> {
    const { type = "merge", force } = options;
    if (!Object.hasOwn(PATCH_TYPES, type))
      throw new TypeError(`a patch's type is one of ${Object.keys(PATCH_TYPES).join(", ")}, not ${type}`);
    return this.#write("PATCH", withQuery(path, { force }), patch, options, PATCH_TYPES[type]);
  }

  async delete<T>(path: string, options: Api.DeleteOptions = {}): Promise<T> {
    const { gracePeriodSeconds, propagationPolicy, preconditions, query } = options;
    const target = withQuery(path, { gracePeriodSeconds, propagationPolicy, ...query });
    return this.#write("DELETE", target, { ...deleteOptionsIn(target), preconditions }, options);
  }

  async *watch<T extends Api.KubernetesObject>(
    path: string,
    options: Api.WatchOptions = {},
  ): AsyncGenerator<Api.WatchEvent<T>, void> {
    for await (const update of this.#updates(path, new Store<T>(), options, undefined)) {
      if (isEvent(update)) yield update;
    }
  }

  cache<T extends Api.KubernetesObject>(path: string, options: Api.CacheOptions<T> = {}): Api.Cache<T> {
    const [store, stop] = [new Store<T>(), new AbortController()];
    return new WatchCache(
      this.#updates(path, store, options, stop.signal),
      store,
      () => stop.abort(),
      options.onChange,
    );
  }

  close(): Promise<void> {
    return this.#client.close();
  }

  /** Being closed or stopped ends it quietly. The caller's own signal throws, as it does everywhere in Node. */
  async *#updates<T extends Api.KubernetesObject>(
    path: string,
    store: Store<T>,
    options: Api.WatchOptions,
    stopped: AbortSignal | undefined,
  ): AsyncGenerator<ListWatchUpdate<T>, void> {
    const target = selecting(path, options);
    if (/[?&](resourceVersion|watch|sendInitialEvents)=/.test(target))
      throw new TypeError("a watch starts from what exists now, and sets watch and resourceVersion itself");
    const stallTimeoutMs = checkedTimeout("stallTimeoutMs", options.stallTimeoutMs ?? DEFAULT_STALL_TIMEOUT_MS);
    const limits = { ...this.#limits(options), stallTimeoutMs, pageSize: options.pageSize };
    const scope = new AbortScope(options.signal, this.#client.closed, stopped);
    try {
      yield* listAndWatch(this.#client, target, store, { ...limits, signal: scope.signal });
    } catch (error) {
      if (!this.#client.closed.aborted && !stopped?.aborted) throw error;
    } finally {
      scope.release();
    }
  }

  async #write<T>(
    method: string,
    path: string,
    content: object,
    options: Api.WriteOptions,
    type: string = JSON_TYPE,
  ): Promise<T> {
    if (typeof content !== "object" || content === null)
      throw new TypeError(`${method} ${path} needs an object to send`);
    const target = withQuery(path, { fieldManager: options.fieldManager, ...options.query });
    const body = Buffer.from(JSON.stringify(content));
    return this.#call(
      { method, path: target, headers: { "content-type": type }, body, kind: isPassedOn(path) ? "opaque" : "write" },
      options,
    );
  }

  async #call<T>(call: Call, options: Api.RequestOptions): Promise<T> {
    const { body, response } = await succeed(this.#client, call, this.#limits(options));
    return response.headers["content-type"]?.includes("json") && body.length > 0
      ? JSON.parse(body.toString())
      : (body.toString() as T);
  }

  #limits({ signal, timeoutMs = this.#timeoutMs }: Api.RequestOptions): CallLimits {
    return { signal, timeoutMs: checkedTimeout("timeoutMs", timeoutMs) };
  }
}

function selecting(path: string, { labelSelector, fieldSelector, query }: Api.ListOptions): string {
  return withQuery(path, { labelSelector, fieldSelector, ...query });
}
