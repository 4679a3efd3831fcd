import type { DeleteOptions, List, ListOptions, PatchOptions, RequestOptions, WriteOptions } from "../api/calls.js";
import { hasStatusCode } from "../api/errors.js";
import { deleteOptionsIn, isPassedOn, withQuery } from "../api/request-path.js";
import { MAX_TIMEOUT_MS, SECOND } from "../base/time/clock.js";
import type { Call, CallLimits } from "../failover/call.js";
import type { FailoverClient } from "../failover/client.js";
import { listAll } from "../failover/list.js";
import { succeed } from "../failover/retry.js";

/** This is long enough to ride out the restart of a lone apiserver. */
export const DEFAULT_TIMEOUT_MS = 30 * SECOND;

const JSON_TYPE = "application/json";
const PATCH_TYPES = {
  merge: "application/merge-patch+json",
  json: "application/json-patch+json",
  strategic: "application/strategic-merge-patch+json",
  apply: "application/apply-patch+yaml",
};

/** The API's verbs, with failover. Its fields are truly private, so that logging it cannot print a token. */
export class ApiClient {
  readonly #client: FailoverClient;
  readonly #timeoutMs: number;

  constructor(client: FailoverClient, timeoutMs: number = DEFAULT_TIMEOUT_MS) {
    this.#client = client;
    this.#timeoutMs = timeoutMs;
  }

  async get<T>(path: string, options: RequestOptions = {}): Promise<T> {
    const headers = { accept: `${JSON_TYPE}, */*` };
    return this.#call({ method: "GET", path: withQuery(path, options.query), headers, kind: "read" }, options);
  }

  async list<T>(path: string, options: ListOptions = {}): Promise<List<T>> {
    return listAll(this.#client, withSelectors(path, options), {
      ...limitsOf(options, this.#timeoutMs),
      pageSize: options.pageSize,
    });
  }

  create<T extends object>(path: string, object: T, options: WriteOptions = {}): Promise<T> {
    return this.#write("POST", path, object, options);
  }

  replace<T extends object>(path: string, object: T, options: WriteOptions = {}): Promise<T> {
    return this.#write("PUT", path, object, options);
  }

  async patch<T>(path: string, patch: object, options: PatchOptions = {}): Promise<T> {
    const { type = "merge", force } = options;
    if (!Object.hasOwn(PATCH_TYPES, type))
      throw new TypeError(`a patch's type is one of ${Object.keys(PATCH_TYPES).join(", ")}, not ${type}`);
    return this.#write("PATCH", withQuery(path, { force }), patch, options, PATCH_TYPES[type]);
  }

  async delete<T>(path: string, options: DeleteOptions = {}): Promise<T> {
    const { gracePeriodSeconds, propagationPolicy, preconditions, query } = options;
    const target = withQuery(path, { gracePeriodSeconds, propagationPolicy, ...query });
    return this.#write("DELETE", target, { ...deleteOptionsIn(target), preconditions }, options);
  }

  async #write<T>(
    method: string,
    path: string,
    content: object,
    options: WriteOptions,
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

  async #call<T>(call: Call, options: RequestOptions): Promise<T> {
    const { body, response } = await succeed(this.#client, call, limitsOf(options, this.#timeoutMs));
    return response.headers["content-type"]?.includes("json") && body.length > 0
      ? JSON.parse(body.toString())
      : (body.toString() as T);
  }
}

export function getIfExists<T>(api: ApiClient, path: string): Promise<T | undefined> {
  return api.get<T>(path).catch((error: unknown) => (hasStatusCode(error, 404) ? undefined : Promise.reject(error)));
}

export function limitsOf({ signal, timeoutMs }: RequestOptions, defaultTimeoutMs: number): CallLimits {
  return { signal, timeoutMs: checkedTimeout("timeoutMs", timeoutMs === undefined ? defaultTimeoutMs : timeoutMs) };
}

export function checkedTimeout(name: string, ms: number): number {
  if (ms > 0) return Math.min(ms, MAX_TIMEOUT_MS);
  throw new RangeError(`${name} must be a number of milliseconds above 0, not ${ms}`);
}

export function withSelectors(path: string, { labelSelector, fieldSelector, query }: ListOptions): string {
  return withQuery(path, { labelSelector, fieldSelector, ...query });
}
