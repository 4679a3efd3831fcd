// The arguments and results of API calls. The library exports these types, so they only ever gain fields.

/** The fields that every stored Kubernetes object has. The types of `@kubernetes/client-node` fit. */
export interface KubernetesObject {
  apiVersion?: string;
  kind?: string;
  metadata?: { name?: string; namespace?: string; uid?: string; resourceVersion?: string };
}

export interface RequestOptions {
  readonly signal?: AbortSignal;
  readonly timeoutMs?: number;
  /** Further query parameters, such as `dryRun`. They are escaped for you. */
  readonly query?: Readonly<Record<string, string | number | boolean | undefined>>;
}

export interface ListOptions extends RequestOptions {
  readonly labelSelector?: string;
  readonly fieldSelector?: string;
  /** Objects in each request. The default is 500. The deadline applies to each page. */
  readonly pageSize?: number;
}

export interface WriteOptions extends RequestOptions {
  readonly fieldManager?: string;
}

export interface PatchOptions extends WriteOptions {
  /** The default is `merge`. `apply` is server-side apply, and needs a `fieldManager`. */
  readonly type?: "merge" | "json" | "strategic" | "apply";
  /** With `apply`, takes fields over from other managers. */
  readonly force?: boolean;
}

export interface DeleteOptions extends RequestOptions {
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
