import type { OutgoingHttpHeaders } from "node:http";
import {
  checkCallOptions,
  checkDeletion,
  checkOptions,
  dryRunOf,
  GET_OPTIONS,
  LIST_OPTIONS,
  PATCH_OPTIONS,
  refuseEndlessStream,
  WRITE_OPTIONS,
} from "../api/call-options.js";
import type {
  DeleteOptions,
  GetOptions,
  List,
  ListOptions,
  PatchOptions,
  RequestOptions,
  WriteOptions,
} from "../api/calls.js";
import { hasStatusCode } from "../api/errors.js";
import {
  deleteOptionsIn,
  isPassedOn,
  parameterOf,
  resourceKindOf,
  withOptions,
  withQuery,
} from "../api/request-path.js";
import { MAX_TIMEOUT_MS, SECOND } from "../base/time/clock.js";
import type { Call, CallLimits } from "../failover/call.js";
import type { FailoverClient } from "../failover/client.js";
import { listAll } from "../failover/list.js";
import { succeed } from "../failover/retry.js";
import { toJsonBody } from "./json-body.js";

/** Thirty seconds are long enough to ride out the restart of a lone apiserver. */
export const DEFAULT_TIMEOUT_MS = 30 * SECOND;

const JSON_TYPE = "application/json";
const PATCH_TYPES = {
  merge: "application/merge-patch+json",
  json: "application/json-patch+json",
  strategic: "application/strategic-merge-patch+json",
  apply: "application/apply-patch+yaml",
};

/** What each call has, unless its own options say otherwise. */
export interface CallDefaults extends Pick<
  WriteOptions,
  "timeoutMs" | "onWarning" | "fieldManager" | "fieldValidation"
> {
  readonly headers?: OutgoingHttpHeaders;
}

/** The API's verbs, with failover. Its fields are truly private, so that logging it cannot print a token. */
export class ApiClient {
  readonly #client: FailoverClient;
  readonly #defaults: CallDefaults;

  constructor(client: FailoverClient, defaults: CallDefaults = {}) {
    this.#client = client;
    this.#defaults = defaults;
  }

  async get<T>(path: string, options: GetOptions = {}): Promise<T> {
    checkCallOptions("get", path, options, GET_OPTIONS);
    const target = withOptions(path, { resourceVersion: options.resourceVersion }, options.query);
    refuseEndlessStream("get", target);
    return this.#call({ method: "GET", path: target, headers: { accept: `${JSON_TYPE}, */*` }, kind: "read" }, options);
  }

  async list<T>(path: string, options: ListOptions = {}): Promise<List<T>> {
    checkOptions("list", options, LIST_OPTIONS);
    const limits = { ...limitsOf(options, this.#defaults), pageSize: options.pageSize };
    const target = collectionPath(path, options);
    refuseEndlessStream("list", target);
    return listAll(this.#client, target, limits);
  }

  async create<T extends object>(path: string, object: T, options: WriteOptions = {}): Promise<T> {
    checkCallOptions("create", path, options, WRITE_OPTIONS);
    return this.#write("POST", this.#writePath(path, options), object, options);
  }

  async replace<T extends object>(path: string, object: T, options: WriteOptions = {}): Promise<T> {
    checkCallOptions("replace", path, options, WRITE_OPTIONS);
    return this.#write("PUT", this.#writePath(path, options), object, options);
  }

  async patch<T>(path: string, patch: object, options: PatchOptions = {}): Promise<T> {
    checkCallOptions("patch", path, options, PATCH_OPTIONS);
    const { type = "merge", force } = options;
    if (!Object.hasOwn(PATCH_TYPES, type))
      throw new TypeError(`a patch's type is one of ${Object.keys(PATCH_TYPES).join(", ")}, not ${type}`);
    if (force !== undefined && type !== "apply")
      throw new TypeError(`force applies only to a patch of the type apply, and this one's is ${type}`);
    const target = withOptions(this.#writePath(path, options), { force });
    return this.#write("PATCH", target, patch, options, PATCH_TYPES[type]);
  }

  async delete<T>(path: string, options: DeleteOptions = {}): Promise<T> {
    checkDeletion(path, options);
    const { labelSelector, fieldSelector, gracePeriodSeconds, propagationPolicy, preconditions, query } = options;
    const parameters = { labelSelector, fieldSelector, gracePeriodSeconds, propagationPolicy };
    const target = withOptions(path, { ...parameters, dryRun: dryRunOf(options) }, query);
    return this.#write("DELETE", target, { ...deleteOptionsIn(target), preconditions }, options);
  }

  #writePath(path: string, options: WriteOptions): string {
    const { fieldManager, fieldValidation, query } = options;
    const target = withOptions(path, { fieldManager, fieldValidation, dryRun: dryRunOf(options) }, query);
    if (resourceKindOf(path) === undefined) return target;
    return withQuery(target, {
      fieldManager: parameterOf(target, "fieldManager") ?? this.#defaults.fieldManager,
      fieldValidation: parameterOf(target, "fieldValidation") ?? this.#defaults.fieldValidation,
    });
  }

  #write<T>(
    method: string,
    path: string,
    content: object,
    options: RequestOptions,
    type: string = JSON_TYPE,
  ): Promise<T> {
    if (typeof content !== "object" || content === null)
      throw new TypeError(`${method} ${path.split("?")[0]} needs an object to send`);
    const body = Buffer.from(toJsonBody(content));
    const kind = isPassedOn(path) ? "opaque" : "write";
    return this.#call({ method, path, headers: { "content-type": type }, body, kind }, options);
  }

  async #call<T>(call: Call, options: RequestOptions): Promise<T> {
    const limits = limitsOf(options, this.#defaults);
    const headers = { ...limits.headers, ...call.headers };
    const { body, response } = await succeed(this.#client, { ...call, headers }, limits);
    return response.headers["content-type"]?.includes("json") && body.length > 0
      ? JSON.parse(body.toString())
      : (body.toString() as T);
  }
}

export function getIfExists<T>(api: ApiClient, path: string): Promise<T | undefined> {
  return api.get<T>(path).catch((error: unknown) => (hasStatusCode(error, 404) ? undefined : Promise.reject(error)));
}

export function limitsOf(options: RequestOptions, defaults: CallDefaults): CallLimits {
  const { signal, timeoutMs = defaults.timeoutMs ?? DEFAULT_TIMEOUT_MS, onWarning = defaults.onWarning } = options;
  return { signal, timeoutMs: checkedTimeout("timeoutMs", timeoutMs), onWarning, headers: defaults.headers };
}

export function checkedTimeout(name: string, ms: number): number {
  if (ms > 0) return Math.min(ms, MAX_TIMEOUT_MS);
  throw new RangeError(`${name} must be a number of milliseconds above 0, not ${ms}`);
}

export function collectionPath(path: string, options: ListOptions): string {
  const { labelSelector, fieldSelector, resourceVersion, resourceVersionMatch, query } = options;
  const target = withOptions(path, { labelSelector, fieldSelector, resourceVersion, resourceVersionMatch }, query);
  if (/[?&](limit|continue)=/.test(target))
    throw new TypeError(
      "a list reads every page, and sets limit and continue itself; for one page, use get with query",
    );
  return target;
}
