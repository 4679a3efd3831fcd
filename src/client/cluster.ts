import { SECOND } from "../base/clock.js";
import { Credentials } from "../kubeconfig/credentials.js";
import { chooseSeeds } from "../uplink/roster.js";
import { WatchCache } from "./cache.js";
import { DEFAULT_STALL_TIMEOUT_MS } from "./changes.js";
import { checkedTimeout, findContext, parseServers } from "./configure.js";
import { Link } from "./link.js";
import { listAll } from "./list.js";
import { Mirror } from "./mirror.js";
import { type Limits, succeed } from "./perform.js";
import type { Call } from "./race.js";
import { deleteOptionsIn, isPassedOn, withQuery } from "./request-path.js";
import { Scope } from "./signals.js";
import type * as Api from "./types.js";
import { follow, isEvent, type Update } from "./watch.js";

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
  const link = await Link.open({
    seeds: chooseSeeds(servers, context),
    credentials: new Credentials(context),
    interactive: context.exec !== undefined,
    discover: options.discover,
    log: options.log,
  });
  return clusterOver(link, timeoutMs);
}

export function clusterOver(link: Link, timeoutMs: number = DEFAULT_TIMEOUT_MS): Api.Cluster {
  return new LinkedCluster(link, timeoutMs);
}

/** Its fields are truly private, so that logging a cluster cannot print a token. */
class LinkedCluster implements Api.Cluster {
  readonly #link: Link;
  readonly #timeoutMs: number;

  constructor(link: Link, timeoutMs: number) {
    this.#link = link;
    this.#timeoutMs = timeoutMs;
  }

  async get<T>(path: string, options: Api.RequestOptions = {}): Promise<T> {
    const headers = { accept: `${JSON_TYPE}, */*` };
    return this.#call({ method: "GET", path: withQuery(path, options.query), headers, kind: "read" }, options);
  }

  async list<T>(path: string, options: Api.ListOptions = {}): Promise<Api.List<T>> {
    return listAll(this.#link, selecting(path, options), { ...this.#limits(options), pageSize: options.pageSize });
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
    for await (const update of this.#updates(path, new Mirror<T>(), options, undefined)) {
      if (isEvent(update)) yield update;
    }
  }

  cache<T extends Api.KubernetesObject>(path: string, options: Api.CacheOptions<T> = {}): Api.Cache<T> {
    const [mirror, stop] = [new Mirror<T>(), new AbortController()];
    return new WatchCache(
      this.#updates(path, mirror, options, stop.signal),
      mirror,
      () => stop.abort(),
      options.onChange,
    );
  }

  close(): Promise<void> {
    return this.#link.close();
  }

  /** Being closed or stopped ends it quietly. The caller's own signal throws, as it does everywhere in Node. */
  async *#updates<T extends Api.KubernetesObject>(
    path: string,
    mirror: Mirror<T>,
    options: Api.WatchOptions,
    stopped: AbortSignal | undefined,
  ): AsyncGenerator<Update<T>, void> {
    const target = selecting(path, options);
    if (/[?&](resourceVersion|watch|sendInitialEvents)=/.test(target))
      throw new TypeError("a watch starts from what exists now, and sets watch and resourceVersion itself");
    const stallTimeoutMs = checkedTimeout("stallTimeoutMs", options.stallTimeoutMs ?? DEFAULT_STALL_TIMEOUT_MS);
    const limits = { ...this.#limits(options), stallTimeoutMs, pageSize: options.pageSize };
    const scope = new Scope(options.signal, this.#link.closed, stopped);
    try {
      yield* follow(this.#link, target, mirror, { ...limits, signal: scope.signal });
    } catch (error) {
      if (!this.#link.closed.aborted && !stopped?.aborted) throw error;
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
    const { body, response } = await succeed(this.#link, call, this.#limits(options));
    return response.headers["content-type"]?.includes("json") && body.length > 0
      ? JSON.parse(body.toString())
      : (body.toString() as T);
  }

  #limits({ signal, timeoutMs = this.#timeoutMs }: Api.RequestOptions): Limits {
    return { signal, timeoutMs: checkedTimeout("timeoutMs", timeoutMs) };
  }
}

function selecting(path: string, { labelSelector, fieldSelector, query }: Api.ListOptions): string {
  return withQuery(path, { labelSelector, fieldSelector, ...query });
}
