import type {
  DeleteOptions,
  KubernetesObject,
  List,
  ListOptions,
  PatchOptions,
  RequestOptions,
  WatchEvent,
  WriteOptions,
} from "../api/calls.js";

export interface ConnectOptions {
  /** One file, or several to merge. The default is `KUBECONFIG`, else `~/.kube/config`, else the pod's service account. */
  readonly kubeconfig?: string | readonly string[];
  readonly context?: string;
  /** Apiservers to start from. The default is the kubeconfig's `kubemoor.io/servers` extension, else its one server. */
  readonly servers?: string | readonly string[];
  /** Whether to learn the other replicas from the cluster. The default is true. */
  readonly discover?: boolean;
  /** The default deadline of a call, retries included. The default is 30 s. */
  readonly timeoutMs?: number;
  /** Told of each change in a replica's state, and of a watch that is stale. A pino logger fits. */
  readonly log?: {
    info(fields: Readonly<Record<string, unknown>>, message: string): void;
    warn(fields: Readonly<Record<string, unknown>>, message: string): void;
  };
}

/** A watch has no deadline. `timeoutMs` bounds each of its attempts to list or connect. */
export interface WatchOptions extends ListOptions {
  /** A stream that is silent for this long is compared with another replica's, and moves if it has missed changes. The default is 90 s. */
  readonly stallTimeoutMs?: number;
}

export interface CacheOptions<T> extends WatchOptions {
  /** Called after each change, including the first ADDED of every object. If it throws, the cache fails. */
  readonly onChange?: (event: WatchEvent<T>) => void;
}

/** A copy of a collection that keeps itself up to date. Once it has failed, `get` and `list` throw the cause. */
export interface Cache<T> {
  /** Resolves once it holds all that existed when it started. */
  readonly synced: Promise<void>;
  readonly hasSynced: boolean;
  /** It is set while the watch has been interrupted for 15 s or more. Changes made after `since` may be missing. */
  readonly stale?: { readonly since: Date; readonly cause: unknown } | undefined;
  /** Resolves when it is closed, and rejects if it fails. */
  readonly done: Promise<void>;
  get(name: string, namespace?: string): T | undefined;
  list(): T[];
  close(): Promise<void>;
}

/** A connection to every apiserver of a cluster. Paths are those of the API, such as `/api/v1/namespaces/default/pods`. */
export interface Cluster {
  /** Resolves to the parsed JSON, or to a string if the answer is text, as a pod's log is. */
  get<T = unknown>(path: string, options?: RequestOptions): Promise<T>;
  /** Reads every page of a collection, as of one moment. */
  list<T = KubernetesObject>(path: string, options?: ListOptions): Promise<List<T>>;
  create<T extends object>(path: string, object: T, options?: WriteOptions): Promise<T>;
  replace<T extends object>(path: string, object: T, options?: WriteOptions): Promise<T>;
  patch<T = KubernetesObject>(path: string, patch: object, options?: PatchOptions): Promise<T>;
  delete<T = unknown>(path: string, options?: DeleteOptions): Promise<T>;
  /** Yields what exists as ADDED, and then each change, once and in order. It ends when the cluster is closed. */
  watch<T extends KubernetesObject = KubernetesObject>(
    path: string,
    options?: WatchOptions,
  ): AsyncGenerator<WatchEvent<T>, void>;
  cache<T extends KubernetesObject = KubernetesObject>(path: string, options?: CacheOptions<T>): Cache<T>;
  /** Ends calls and watches in progress, and frees everything. */
  close(): Promise<void>;
}
