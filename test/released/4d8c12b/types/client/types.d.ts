/** The fields that every stored Kubernetes object has. The types of `@kubernetes/client-node` fit. */
export interface KubernetesObject {
    apiVersion?: string;
    kind?: string;
    metadata?: {
        name?: string;
        namespace?: string;
        uid?: string;
        resourceVersion?: string;
    };
}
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
    /** Told of each change in a replica's state. A pino logger fits. */
    readonly log?: {
        info(fields: Readonly<Record<string, unknown>>, message: string): void;
        warn(fields: Readonly<Record<string, unknown>>, message: string): void;
    };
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
    readonly preconditions?: {
        readonly uid?: string;
        readonly resourceVersion?: string;
    };
}
/** A watch has no deadline. `timeoutMs` bounds each of its attempts to list or connect. */
export interface WatchOptions extends ListOptions {
    /** A stream that is silent for this long is opened again elsewhere. The default is 90 s; bookmarks come every minute. */
    readonly stallTimeoutMs?: number;
}
export interface CacheOptions<T> extends WatchOptions {
    /** Called after each change, including the first ADDED of every object. If it throws, the cache fails. */
    readonly onChange?: (event: WatchEvent<T>) => void;
}
export interface List<T> {
    readonly items: T[];
    readonly resourceVersion: string;
}
export interface WatchEvent<T> {
    readonly type: "ADDED" | "MODIFIED" | "DELETED";
    readonly object: T;
}
/** A copy of a collection that keeps itself up to date. Once it has failed, `get` and `list` throw the cause. */
export interface Cache<T> {
    /** Resolves once it holds all that existed when it started. */
    readonly synced: Promise<void>;
    readonly hasSynced: boolean;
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
    watch<T extends KubernetesObject = KubernetesObject>(path: string, options?: WatchOptions): AsyncGenerator<WatchEvent<T>, void>;
    cache<T extends KubernetesObject = KubernetesObject>(path: string, options?: CacheOptions<T>): Cache<T>;
    /** Ends calls and watches in progress, and frees everything. */
    close(): Promise<void>;
}
