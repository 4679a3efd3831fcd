import type { KubernetesObject } from "../api/calls.js";
import type { Channel } from "../api/channel.js";
import type { ObjectMeta } from "../api/objects.js";
import { StateFile } from "../apiservers/discovery/state-file.js";
import { type Endpoint, formatEndpoint } from "../base/address.js";
import type { Cancel } from "../base/time/clock.js";
import { listAll, METADATA_ONLY } from "../failover/list.js";
import type { Identity } from "../kubeconfig/credentials.js";
import { findContext } from "../kubeconfig/find.js";
import type { Context } from "../kubeconfig/load.js";
import { ApiClient, DEFAULT_TIMEOUT_MS } from "./api-client.js";
import { ClusterConnection, type ConnectionOptions, type ProxyOptions } from "./connection.js";
import { followHints, inClusterAddress } from "./hints.js";
import { Informer, type InformerOptions } from "./informer.js";
import type { Access } from "./settings.js";

/** What a feature may know of an apiserver in the pool. */
export interface KnownApiserver {
  readonly endpoint: Endpoint;
  /** It was given as a seed, or a seed's DNS name leads to it. */
  readonly isSeed: boolean;
  /** It is the ClusterIP, as a pod's environment gives it. */
  readonly isInCluster: boolean;
  /** The `kubernetes` endpoints list it, or once did. */
  readonly wasAdvertised: boolean;
}

export type SessionOptions = Pick<ConnectionOptions, "log" | "problems" | "onCall" | "discover"> &
  ProxyOptions & {
    /** The default deadline of a call. */
    readonly timeoutMs?: number;
    /** It is used in place of a kubeconfig. */
    readonly context?: Context | undefined;
  };

/** All that a command, the proxy or the controller needs of a cluster. The pool and the failover stay behind it. */
export class Session {
  readonly api: ApiClient;
  private readonly watchedPaths = new Set<string>();

  /** With a `stateDir`, it remembers the replicas there across restarts. */
  static async open(access: Access & { readonly stateDir?: string }, options: SessionOptions = {}): Promise<Session> {
    const { log, problems, timeoutMs } = options;
    const context =
      options.context ??
      (await findContext(access.kubeconfig, access.context, "give one with --kubeconfig, or set KUBECONFIG"));
    const stateFile = access.stateDir && log && problems ? new StateFile(access.stateDir, problems, log) : undefined;
    const connection = await ClusterConnection.toContext(context, access.server, { ...options, stateFile });
    const stopFollowingHints = followHints(connection.pool, access.balancerAdminListen);
    return new Session(connection, stopFollowingHints, context.namespace ?? "default", timeoutMs);
  }

  private constructor(
    private readonly connection: ClusterConnection,
    private readonly stopFollowingHints: Cancel,
    /** The namespace of the kubeconfig's context. */
    readonly namespace: string,
    timeoutMs: number | undefined,
  ) {
    this.api = new ApiClient(connection.client, timeoutMs);
  }

  informer<T extends KubernetesObject>(path: string, options: InformerOptions<T>): Informer<T> {
    // A second informer of a collection must not see an older state than the first did.
    const startFromCache = !this.watchedPaths.has(path);
    this.watchedPaths.add(path);
    return new Informer(this.connection.client, path, { ...options, watch: { startFromCache, ...options.watch } });
  }

  /** The resourceVersion of each object in a collection, which shows cheaply whether any has changed. */
  async listResourceVersions(path: string, timeoutMs: number): Promise<(string | undefined)[]> {
    const keep = ({ metadata }: KubernetesObject): string | undefined => metadata?.resourceVersion;
    return (await listAll(this.connection.client, path, { ...METADATA_ONLY, timeoutMs, keep })).items;
  }

  async listMetadata(path: string): Promise<ObjectMeta[]> {
    const keep = ({ metadata: { name, labels, annotations } }: { metadata: ObjectMeta }): ObjectMeta => ({
      name,
      labels,
      annotations,
    });
    return (await listAll(this.connection.client, path, { ...METADATA_ONLY, timeoutMs: DEFAULT_TIMEOUT_MS, keep }))
      .items;
  }

  /** Every apiserver that is known, healthy or not, best first. */
  get apiservers(): KnownApiserver[] {
    const { pool } = this.connection;
    return pool.picker.order.map((replica) => ({
      endpoint: replica.endpoint,
      isSeed: pool.roster.isSeed(replica.address),
      wasAdvertised:
        pool.roster
          .memberAt(replica.address)
          ?.sources.some((source) => source === "endpoints" || source === "memory") ?? false,
      isInCluster: inClusterAddress().some((each) => formatEndpoint(each) === replica.address),
    }));
  }

  /** `listener` is called whenever `apiservers` may have changed. */
  onApiserversChanged(listener: () => void): void {
    this.connection.pool.picker.on("order", listener);
  }

  /** The address that new requests go to, or undefined while no apiserver is healthy. */
  get healthyApiserver(): string | undefined {
    return this.connection.client.replicas().find(({ state }) => state === "healthy")?.address;
  }

  /** Treats these addresses as drained, in this process alone, until the next call. */
  avoid(addresses: readonly string[]): void {
    this.connection.pool.roster.setAvoided(new Set(addresses));
  }

  /** The name that the kubeconfig expects in an apiserver's certificate. */
  get serverName(): string {
    const { tlsServerName, serverHost } = this.connection.identity;
    return tlsServerName ?? serverHost;
  }

  identity(): Promise<Identity> {
    return this.connection.current();
  }

  /** Opens a channel to one apiserver, with no failover. The caller closes it. */
  openChannel(endpoint: Endpoint, maxIdleConnections: number): Channel {
    return this.connection.pool.openChannel(endpoint, { maxIdleConnections });
  }

  close(): Promise<void> {
    this.stopFollowingHints();
    return this.connection.close();
  }
}
