import { ReplicaChannels } from "../apiservers/channels.js";
import { chooseSeeds } from "../apiservers/discovery/membership.js";
import type { StateFile } from "../apiservers/discovery/state-file.js";
import { DEFAULT_RETURN_WINDOW_MS } from "../apiservers/picker/picker.js";
import { ApiserverPool } from "../apiservers/pool.js";
import type { Endpoint } from "../base/address.js";
import { type Cancel, foregroundClock, systemClock } from "../base/time/clock.js";
import { PeriodicTask } from "../base/time/periodic-task.js";
import { type Log, silentLog } from "../daemon/log.js";
import { Problems } from "../daemon/problems.js";
import { FailoverClient, type FailoverClientOptions } from "../failover/client.js";
import { Credentials, type CredentialSource, type Identity, REREAD_MS } from "../kubeconfig/credentials.js";
import type { Context } from "../kubeconfig/load.js";
import { PROXY_URL_UNUSED, proxyFor } from "../kubeconfig/proxy.js";
import { followDrains } from "./drains.js";

/** This many are enough for a busy controller's workers to find warm connections. */
const MAX_IDLE_CONNECTIONS = 64;

export interface ConnectionOptions {
  readonly seeds: readonly Endpoint[];
  readonly credentials: CredentialSource;
  /** Reading the credentials runs a plugin, which may ask a person to log in. So only a call may set that off. */
  readonly interactive: boolean;
  readonly discover?: boolean | undefined;
  readonly log?: Log | undefined;
  readonly problems?: Problems | undefined;
  readonly stateFile?: StateFile | undefined;
  readonly onCall?: FailoverClientOptions["onCall"];
}

export interface ProxyOptions {
  /** What runs on a node must not depend on a proxy, and ignores any. */
  readonly dialsDirectly?: boolean;
  /** It hears that a proxy is not used. The default is the log. */
  readonly onProxyWarning?: (message: string) => void;
}

/** Wires a failover client to real apiservers. The library, the commands and the daemons other than the balancer each have one. */
export class ClusterConnection {
  readonly pool: ApiserverPool;
  readonly client: FailoverClient;
  private vetted: Promise<void> | undefined;
  private readonly channels: ReplicaChannels;
  private readonly stopFollowingDrains: Cancel | undefined;
  private readonly rereading = new PeriodicTask(systemClock, () => this.reread());

  /** Rejects if the credentials cannot be read. */
  static async open(options: ConnectionOptions): Promise<ClusterConnection> {
    const connection = new ClusterConnection(options, await options.credentials.current());
    const { pool } = connection;
    await pool.loadState();
    pool.roster.setSeeds(options.seeds);
    pool.picker.start();
    connection.vetted = pool.untilVetted();
    return connection;
  }

  /** Opens a connection with a kubeconfig's context. `servers`, if there are any, replace the context's own. */
  static toContext(
    context: Context,
    servers: readonly Endpoint[],
    options: Omit<ConnectionOptions, "seeds" | "credentials" | "interactive"> & ProxyOptions,
  ): Promise<ClusterConnection> {
    const { log, dialsDirectly, onProxyWarning = (message: string): void => log?.warn({}, message) } = options;
    if (dialsDirectly && context.proxyUrl) onProxyWarning(PROXY_URL_UNUSED);
    const proxy = dialsDirectly ? undefined : proxyFor(context, process.env, onProxyWarning);
    const [seeds, credentials] = [chooseSeeds(servers, context), new Credentials(context, proxy)];
    return ClusterConnection.open({ ...options, seeds, credentials, interactive: context.exec !== undefined });
  }

  /** `identity` holds the latest credentials, which the probes use. */
  private constructor(
    private readonly options: ConnectionOptions,
    public identity: Identity,
  ) {
    const { log = silentLog, problems = new Problems(log), discover, stateFile, onCall } = options;
    this.pool = new ApiserverPool({
      credentials: this,
      returnWindowMs: DEFAULT_RETURN_WINDOW_MS,
      clock: systemClock,
      random: Math.random,
      discover,
      stateFile,
      log,
      problems,
    });
    this.channels = new ReplicaChannels(this.pool, { maxIdleConnections: MAX_IDLE_CONNECTIONS });
    this.client = new FailoverClient({
      picker: this.pool.picker,
      credentials: { current: () => this.identityForCall(), rejected: (rejected) => this.rejected(rejected) },
      transport: this.channels,
      clock: foregroundClock,
      random: Math.random,
      onCall,
    });
    this.stopFollowingDrains = discover === false ? undefined : followDrains(this.pool, problems);
    if (!options.interactive) void this.rereading.run();
  }

  async current(): Promise<Identity> {
    return (this.identity = await this.options.credentials.current());
  }

  rejected(identity: Identity): void {
    this.options.credentials.rejected(identity);
  }

  async close(): Promise<void> {
    this.client.close();
    this.stopFollowingDrains?.();
    this.options.credentials.close();
    this.channels.close();
    await Promise.all([this.pool.close(), this.rereading.stop()]);
  }

  private async identityForCall(): Promise<Identity> {
    await this.vetted;
    return this.current();
  }

  private async reread(): Promise<number> {
    // The probes go on with the last identity, and the next call reports the error.
    await this.current().catch(() => {});
    return REREAD_MS;
  }
}
