import type { OutgoingHttpHeaders } from "node:http";
import { promisify } from "node:util";
import { gunzip } from "node:zlib";
import type { KubernetesObject, List } from "../api/calls.js";
import { hasStatusCode } from "../api/errors.js";
import { isProtobuf, preferringProtobuf, ProtobufListParser } from "../api/protobuf/envelope.js";
import type { Message } from "../api/protobuf/fields.js";
import { withQuery } from "../api/request-path.js";
import type { Call, CallLimits } from "./call.js";
import type { FailoverClient } from "./client.js";
import { MAX_RESPONSE_BYTES } from "./hedged-request.js";
import { succeed } from "./retry.js";

/** kubectl uses the same page size. */
const DEFAULT_PAGE_SIZE = 500;
/** A list's snapshot lasts about 5 minutes. A list that outlives its snapshot this often will never finish. */
const MAX_RESTARTS = 2;

/** The Accept headers that ask for objects' metadata alone. */
export const METADATA_ONLY = {
  headers: { accept: "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1" },
  streamHeaders: { accept: "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1" },
};

interface ListPage<T> {
  readonly apiVersion?: string;
  readonly kind?: string;
  readonly metadata?: { readonly resourceVersion?: string; readonly continue?: string };
  readonly items?: T[] | null;
}

export interface ListSettings<T> {
  readonly pageSize?: number | undefined;
  /** `keep` trims each object as it arrives, so that a large collection is never held whole. It must not throw. */
  readonly keep?: ((object: never) => T) | undefined;
  /** With this, lists and watches ask for protobuf, and objects have only these fields. */
  readonly protobuf?: Message | undefined;
}

type ListLimits<T> = CallLimits & ListSettings<T> & Pick<Call, "isCostly">;

/** Every page names the same snapshot in etcd, so any replica can serve the next. */
export async function listAll<T>(client: FailoverClient, path: string, limits: ListLimits<T>): Promise<List<T>> {
  const { pageSize = DEFAULT_PAGE_SIZE, keep } = limits;
  if (!Number.isInteger(pageSize) || pageSize < 1)
    throw new RangeError(`pageSize must be a whole number above 0, not ${pageSize}`);
  let items: T[] = [];
  let token: string | undefined;
  for (let restarts = 0; ;) {
    try {
      const page = await readPage<T>(client, pagePath(path, pageSize, token), limits);
      for (const item of page.items ?? []) items.push(keep ? keep(item as never) : withType(item, page));
      token = page.metadata?.continue;
      if (!token) return { items, resourceVersion: page.metadata?.resourceVersion ?? "" };
    } catch (error) {
      if (!(token && hasStatusCode(error, 410) && restarts++ < MAX_RESTARTS)) throw error;
      [items, token] = [[], undefined];
    }
  }
}

function pagePath(path: string, limit: number, token: string | undefined): string {
  // The token holds the version, and the server refuses to be given both.
  return withQuery(path, token ? { limit, continue: token, resourceVersion: "", resourceVersionMatch: "" } : { limit });
}

/** A list that a whole fleet makes is compressed. The apiserver does that only above 128 kB, and never for a watch. */
export function listHeaders({ headers, protobuf, isCostly }: ListLimits<unknown>): OutgoingHttpHeaders {
  return { ...(protobuf ? preferringProtobuf(headers) : headers), ...(isCostly && { "accept-encoding": "gzip" }) };
}

async function readPage<T>(client: FailoverClient, path: string, limits: ListLimits<T>): Promise<ListPage<T>> {
  const { protobuf, isCostly } = limits;
  const call: Call = { method: "GET", path, headers: listHeaders(limits), kind: "read", size: "collection", isCostly };
  const { body: sent, response } = await succeed(client, call, limits);
  const isCompressed = response.headers["content-encoding"] === "gzip";
  const body = isCompressed ? await promisify(gunzip)(sent, { maxOutputLength: MAX_RESPONSE_BYTES }) : sent;
  if (protobuf && isProtobuf(response.headers)) {
    const parser = new ProtobufListParser(protobuf);
    return { items: parser.push(body) as T[], ...parser.end() };
  }
  const page = (response.headers["content-type"]?.includes("json") ? JSON.parse(body.toString()) : {}) as ListPage<T>;
  if ("items" in page) return page;
  throw new TypeError(
    `${path.split("?")[0]} is not a collection; for one object, use its collection with fieldSelector metadata.name=NAME`,
  );
}

/** Items of a list come without the type that the same objects have in a watch. */
function withType<T>(item: T, { apiVersion, kind }: ListPage<T>): T {
  const object = item as KubernetesObject;
  object.apiVersion ??= apiVersion;
  object.kind ??= kind?.replace(/List$/, "");
  return item;
}
