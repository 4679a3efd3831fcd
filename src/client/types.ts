import type {
  DeleteOptions,
  GetOptions,
  KubernetesObject,
  List,
  ListOptions,
  PatchOptions,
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
  /** The `User-Agent` of the program's calls, which the apiserver's audit log shows. */
  readonly userAgent?: string;
  /** The default `fieldManager` of writes. Its own default is `userAgent` up to the first slash, else `kubemoor`. */
  readonly fieldManager?: string;
  /** The default `fieldValidation` of writes. Its own default is `Strict`. */
  readonly fieldValidation?: WriteOptions["fieldValidation"];
  /**
   * Hears the server's `Warning` headers, and of a watch or an election that is in trouble. The default is `log`, and without
   * that `process.emitWarning`.
   */
  readonly onWarning?: (message: string) => void;
  /** Told of each change in a replica's state. A pino logger fits. */
  readonly log?: {
    info(fields: Readonly<Record<string, unknown>>, message: string): void;
    warn(fields: Readonly<Record<string, unknown>>, message: string): void;
  };
}

/** A watch has no deadline. `timeoutMs` bounds each of its attempts to list or connect. */
export interface WatchOptions extends Omit<ListOptions, "resourceVersion" | "resourceVersionMatch"> {
  /** A stream that is silent for this long is compared with another replica's, and moves if it has missed changes. The default is 90 s. */
  readonly stallTimeoutMs?: number;
  /** Hears why the collection was listed again, which merges the changes since the last event. The default is a warning. */
  readonly onRelist?: (cause: Error) => void;
}

export interface CacheEvent<T> extends WatchEvent<T> {
  /** What the cache held before this change. It is undefined for ADDED. */
  readonly old: T | undefined;
}

/** Gives the values under which an index holds an object. */
export type Indexer<T> = (object: T) => string | undefined | readonly (string | undefined)[];

export interface CacheOptions<T> extends WatchOptions {
  /** Called after each change, including the first ADDED of every object. If it throws or rejects, the cache fails. */
  readonly onChange?: (event: CacheEvent<T>) => unknown;
  /** The indexes that `byIndex` reads, by name. */
  readonly indexes?: Readonly<Record<string, Indexer<T>>>;
}

export interface LeadOptions {
  /** The namespace and the name of the Lease, which is created if it does not exist. */
  readonly namespace: string;
  readonly name: string;
  /** No other candidate may have it. The default is the host's name and a random suffix. */
  readonly identity?: string;
  /** How long the others wait after the leader dies. The default is 15 s. */
  readonly leaseMs?: number;
  /** Ends the candidacy. A leader gives the Lease up once its work has returned. */
  readonly signal?: AbortSignal;
}

export interface CrdWaitOptions {
  readonly signal?: AbortSignal;
  readonly timeoutMs?: number;
}

/** A copy of a collection that keeps itself up to date. Once it has failed, `get` and `list` throw the cause. */
export interface Cache<T> {
  /** Resolves once it holds all that existed when it started. */
  readonly synced: Promise<void>;
  readonly hasSynced: boolean;
  /** `stale` is set while the watch has been interrupted for 15 s or more. Changes made after `since` may be missing. */
  readonly stale?: { readonly since: Date; readonly cause: unknown } | undefined;
  /** Resolves when it is closed, and rejects if it fails. */
  readonly done: Promise<void>;
  get(name: string, namespace?: string): T | undefined;
  list(): T[];
  /** The objects for which the named index gave `value`. */
  byIndex(index: string, value: string): T[];
  /** Adds a handler like `onChange`, which first gets an ADDED for each object held. Returns a function that removes it. */
  subscribe(handler: (event: CacheEvent<T>) => unknown): () => void;
  close(): Promise<void>;
}

/** A connection to every apiserver of a cluster. Paths are those of the API, such as `/api/v1/namespaces/default/pods`. */
export interface Cluster {
  /** Resolves to the parsed JSON, or to a string if the answer is text, as a pod's log is. It refuses `watch` and `follow`. */
  get<T = unknown>(path: string, options?: GetOptions): Promise<T>;
  /** Reads every page of a collection, as of one moment. */
  list<T = KubernetesObject>(path: string, options?: ListOptions): Promise<List<T>>;
  create<T extends object>(path: string, object: T, options?: WriteOptions): Promise<T>;
  replace<T extends object>(path: string, object: T, options?: WriteOptions): Promise<T>;
  /** Reads the object and writes what `change` returns, unless that is the same. After a conflict it starts again. */
  update<T extends object = KubernetesObject>(
    path: string,
    change: (current: T) => T | Promise<T>,
    options?: WriteOptions,
  ): Promise<T>;
  patch<T = KubernetesObject>(path: string, patch: object, options?: PatchOptions): Promise<T>;
  delete<T = unknown>(path: string, options?: DeleteOptions): Promise<T>;
  /** Yields what exists as ADDED, and then each change, once and in order. It ends when the cluster is closed. */
  watch<T extends object = KubernetesObject>(path: string, options?: WatchOptions): AsyncGenerator<WatchEvent<T>, void>;
  cache<T extends object = KubernetesObject>(path: string, options?: CacheOptions<T>): Cache<T>;
  /**
   * Stands for election, and runs `work` for each term that it wins. The signal that `work` gets aborts when the term ends.
   * Resolves when `options.signal` aborts, the cluster is closed, or `work` returns during its term.
   */
  lead(options: LeadOptions, work: (term: AbortSignal) => Promise<void>): Promise<void>;
  /** Resolves once every live replica serves the CRD's present spec. `name` is such as `widgets.example.com`. */
  waitForCrd(name: string, options?: CrdWaitOptions): Promise<void>;
  /** Ends calls and watches in progress, and frees everything. */
  close(): Promise<void>;
}
