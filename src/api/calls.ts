// The arguments and results of API calls. The library exports these types, so they only ever gain fields.

import type { ObjectMeta } from "./metadata.js";

/** The fields that every stored Kubernetes object has. */
export interface KubernetesObject {
  apiVersion?: string;
  kind?: string;
  metadata?: ObjectMeta;
}

export interface RequestOptions {
  readonly signal?: AbortSignal;
  readonly timeoutMs?: number;
  /** Further query parameters, such as a log's `tailLines`. They are escaped for you. */
  readonly query?: Readonly<Record<string, string | number | boolean | undefined>>;
  /** Hears each of the server's `Warning` headers, in place of the connection's own `onWarning`. */
  readonly onWarning?: (message: string) => void;
}

export interface GetOptions extends RequestOptions {
  /** The answer is not older than this version. With "0" it may come from a replica's cache. */
  readonly resourceVersion?: string;
}

export interface SelectorOptions {
  readonly labelSelector?: string;
  readonly fieldSelector?: string;
}

export interface ListOptions extends GetOptions, SelectorOptions {
  readonly resourceVersionMatch?: "Exact" | "NotOlderThan";
  /** Objects in each request. The default is 500. The deadline applies to each page. */
  readonly pageSize?: number;
}

export interface DryRunOptions {
  /** The server checks the write, and stores nothing. */
  readonly dryRun?: boolean | "All" | readonly ["All"];
}

export interface WriteOptions extends RequestOptions, DryRunOptions {
  readonly fieldManager?: string;
  /** What the server does about a field that it does not know. The default is `Strict`, which refuses the write. */
  readonly fieldValidation?: "Strict" | "Warn" | "Ignore";
}

export interface PatchOptions extends WriteOptions {
  /** The default is `merge`. `apply` is server-side apply, and needs a `fieldManager`. */
  readonly type?: "merge" | "json" | "strategic" | "apply";
  /** With `apply`, takes fields over from other managers. */
  readonly force?: boolean;
}

/** The selectors apply to a collection. */
export interface DeleteOptions extends RequestOptions, DryRunOptions, SelectorOptions {
  readonly gracePeriodSeconds?: number;
  readonly propagationPolicy?: "Orphan" | "Background" | "Foreground";
  readonly preconditions?: { readonly uid?: string; readonly resourceVersion?: string };
}

export interface List<T> {
  readonly items: T[];
  readonly resourceVersion: string;
}

export interface WatchEvent<T> {
  readonly type: "ADDED" | "MODIFIED" | "DELETED";
  readonly object: T;
}
