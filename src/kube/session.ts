import type { KubernetesObject } from "../api/calls.js";
import type { Channel } from "../api/channel.js";
import type { ObjectMeta } from "../api/objects.js";
import { ReplicaChannels } from "../apiservers/channels.js";
import { chooseSeeds } from "../apiservers/discovery/membership.js";
import type { Endpoint } from "../base/address.js";
import { type Cancel, foregroundClock, systemClock } from "../base/time/clock.js";
import { PeriodicTask } from "../base/time/periodic-task.js";
import { type Log, silentLog } from "../daemon/log.js";
import { Problems } from "../daemon/problems.js";
import { FailoverClient, type FailoverClientOptions } from "../failover/client.js";
import { listAll, METADATA_ONLY } from "../failover/list.js";
import { Credentials, type CredentialSource, type Identity, REREAD_MS } from "../kubeconfig/credentials.js";
import { findContext } from "../kubeconfig/find.js";
import type { Context } from "../kubeconfig/load.js";
import { PROXY_URL_UNUSED, proxyFor } from "../kubeconfig/proxy.js";
import { ApiClient, DEFAULT_TIMEOUT_MS } from "./api-client.js";
import { ClusterPool } from "./cluster-pool.js";
import { followHints } from "./hints.js";
import { Informer, type InformerOptions } from "./informer.js";
import { unlessQuorumIsLost } from "./lost-quorum.js";
import type { Access } from "./settings.js";

/** Sixty-four idle connections are enough for a busy controller's workers to find warm connections. */
const MAX_IDLE_CONNECTIONS = 64;

export interface SessionOptions {
  readonly discover?: boolean | undefined;
  readonly log?: Log | undefined;
  readonly problems?: Problems | undefined;
  readonly onCall?: FailoverClientOptions["onCall"];
  /** The default deadline of a call. */
  readonly timeoutMs?: number;
  /** A context that is given is used in place of a kubeconfig. */
  readonly context?: Context | undefined;
  /** What runs on a node must not depend on a proxy, and ignores any. */
  readonly dialsDirectly?: boolean;
  /** `onProxyWarning` hears that a proxy is not used. The default is the log. */
  readonly onProxyWarning?: (message: string) => void;
}

interface SessionSources {
  readonly seeds: readonly Endpoint[];
  readonly credentials: CredentialSource;
  /** Reading the credentials runs a plugin, which may ask a person to log in. So only a call may set that off. */
  readonly interactive: boolean;
  readonly namespace?: string | undefined;
  readonly stateDir?: string | undefined;
}

/** A cluster as the library, a command, the proxy or the controller has it: a pool of replicas, and calls that fail over. */
export class Session {
  readonly pool: ClusterPool;
  readonly client: FailoverClient;
  readonly api: ApiClient;
  private vetted: Promise<void> | undefined;
  private stopFollowingHints: Cancel | undefined;
  private readonly channels: ReplicaChannels;
  private readonly watchedPaths = new Set<string>();
  private readonly rereading = new PeriodicTask(systemClock, () => this.reread());

  /** While no replica serves, it takes hints from this node's balancer. With a `stateDir`, it remembers the replicas there. */
  static async open(access: Access & { readonly stateDir?: string }, options: SessionOptions = {}): Promise<Session> {
    const context =
      options.context ??
      (await findContext(access.kubeconfig, access.context, "give one with --kubeconfig, or set KUBECONFIG"));
    const session = await Session.toContext(context, access.server, options, options.problems && access.stateDir);
    session.stopFollowingHints = followHints(session.pool, access.balancerAdminListen);
    return session;
  }

  /** `servers`, if there are any, replace the context's own. */
  static toContext(
    context: Context,
    servers: readonly Endpoint[],
    options: SessionOptions,
    stateDir?: string,
  ): Promise<Session> {
    const { log, dialsDirectly, onProxyWarning = (message: string): void => log?.warn({}, message) } = options;
    if (dialsDirectly && context.proxyUrl) onProxyWarning(PROXY_URL_UNUSED);
    const proxy = dialsDirectly ? undefined : proxyFor(context, process.env);
    const sources = {
      seeds: chooseSeeds(servers, context),
      credentials: new Credentials(context, proxy),
      interactive: context.exec !== undefined,
      namespace: context.namespace,
      stateDir,
    };
    return Session.from(sources, options);
  }

  /** Rejects if the credentials cannot be read. */
  static async from(sources: SessionSources, options: SessionOptions): Promise<Session> {
    const session = new Session(sources, options, await sources.credentials.current());
    const { pool } = session;
    await pool.loadState();
    pool.roster.setSeeds(sources.seeds);
    pool.picker.start();
    session.vetted = pool.untilVetted();
    return session;
  }

  /** `identity` holds the latest credentials, which the probes use. */
  private constructor(
    private readonly sources: SessionSources,
    { log = silentLog, problems = new Problems(log), discover, onCall, timeoutMs }: SessionOptions,
    public identity: Identity,
  ) {
    this.pool = new ClusterPool({ credentials: this, stateDir: sources.stateDir, discover, log, problems });
    this.channels = new ReplicaChannels(this.pool, { maxIdleConnections: MAX_IDLE_CONNECTIONS });
    this.client = new FailoverClient({
      picker: this.pool.picker,
      credentials: { current: () => this.identityForCall(), rejected: (rejected) => this.rejected(rejected) },
      transport: this.channels,
      clock: foregroundClock,
      random: Math.random,
      onCall,
    });
    this.api = new ApiClient(this.client, { timeoutMs });
    if (!sources.interactive) void this.rereading.run();
  }

  /** The namespace of the kubeconfig's context. */
  get namespace(): string {
    return this.sources.namespace ?? "default";
  }

  /** The address that new requests go to, or undefined while no apiserver is healthy. */
  get healthyApiserver(): string | undefined {
    return this.client.replicas().find(({ state }) => state === "healthy")?.address;
  }

  /** The name that the kubeconfig expects in an apiserver's certificate. */
  get serverName(): string {
    return this.identity.tlsServerName ?? this.identity.serverHost;
  }

  informer<T extends KubernetesObject>(path: string, options: InformerOptions<T>): Informer<T> {
    // A second informer of a collection must not see an older state than the first did.
    const startFromCache = !this.watchedPaths.has(path);
    this.watchedPaths.add(path);
    return new Informer(this.client, path, { ...options, watch: { startFromCache, ...options.watch } });
  }

  async listMetadata(path: string, timeoutMs: number = DEFAULT_TIMEOUT_MS): Promise<ObjectMeta[]> {
    const keep = ({
      metadata: { name, resourceVersion, labels, annotations },
    }: {
      metadata: ObjectMeta;
    }): ObjectMeta => ({
      name,
      resourceVersion,
      labels,
      annotations,
    });
    return (await listAll(this.client, path, { ...METADATA_ONLY, timeoutMs, keep })).items;
  }

  /** Rejects early, with the evidence, if every replica shows that etcd has no quorum. */
  diagnosing<T>(work: Promise<T>): Promise<T> {
    return unlessQuorumIsLost(this.pool, work);
  }

  /** Opens a channel to one apiserver, with no failover. The caller closes it. */
  openChannel(endpoint: Endpoint, maxIdleConnections: number): Channel {
    return this.pool.openChannel(endpoint, { maxIdleConnections });
  }

  async readIdentity(): Promise<Identity> {
    this.identity = await this.sources.credentials.current();
    return this.identity;
  }

  rejected(identity: Identity): void {
    this.sources.credentials.rejected(identity);
  }

  async close(): Promise<void> {
    this.stopFollowingHints?.();
    this.client.close();
    this.sources.credentials.close();
    this.channels.close();
    await Promise.all([this.pool.close(), this.rereading.stop()]);
  }

  private async identityForCall(): Promise<Identity> {
    await this.vetted;
    return this.readIdentity();
  }

  private async reread(): Promise<number> {
    // The probes go on with the last identity, and the next call reports the error.
    await this.readIdentity().catch(() => {});
    return REREAD_MS;
  }
}
