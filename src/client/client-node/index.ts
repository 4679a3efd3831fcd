// `import { KubeConfig } from "kubemoor/client-node"`: the official client's KubeConfig, with failover.
import { type Cluster, KubeConfig as OfficialKubeConfig, type User } from "@kubernetes/client-node";
import { checkOptions } from "../../api/call-options.js";
import type { Endpoint } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { YamlFile } from "../../base/yaml/file.js";
import { serversOf } from "../../kubeconfig/load.js";
import { FAILOVER_OPTIONS } from "../options.js";
import { parseServers } from "../servers.js";
import type { ConnectOptions } from "../types.js";
import { ClusterAdapter, type HttpsOptions, type OfficialSetUp, type RequestContext } from "./adapter.js";
import { type ListedCluster, isSameCluster } from "./listed-cluster.js";

export type FailoverOptions = Pick<ConnectOptions, "servers" | "discover" | "log">;

/** Holds the `kubemoor.io/servers` extension of each cluster entry that was loaded, which the official loader drops. */
const extensions = new WeakMap<Cluster, { readonly server: string; read(): readonly Endpoint[] }>();

export class KubeConfig extends OfficialKubeConfig {
  readonly #options: FailoverOptions;
  readonly #servers: readonly Endpoint[];
  /** The `servers` option names one cluster's replicas: those of the first that is used. */
  #firstServer: string | undefined;
  /** There is one for each cluster and user that has been used. */
  readonly #adapters: ClusterAdapter[] = [];
  /** The set-up calls bear on credentials, so each adapter's own KubeConfig gets them too. */
  readonly #setUps: OfficialSetUp[] = [];

  constructor(options: FailoverOptions = {}) {
    super();
    checkOptions("KubeConfig", options, FAILOVER_OPTIONS);
    this.#options = options;
    this.#servers = parseServers(options.servers);
  }

  override addAuthenticator(authenticator: Parameters<OfficialKubeConfig["addAuthenticator"]>[0]): void {
    this.#setUpEach((official) => official.addAuthenticator(authenticator));
  }

  /** Only version 2 of the official client has this method. */
  setExecCredentialPluginPolicy(policy: unknown): void {
    const setUp: OfficialSetUp = (official) => (official as KubeConfig).setExecCredentialPluginPolicy(policy);
    // A policy that is not valid throws here, and is not kept.
    setUp(new OfficialKubeConfig());
    this.#setUpEach(setUp);
  }

  /** Every loader of files ends up here. */
  override loadFromString(...args: Parameters<OfficialKubeConfig["loadFromString"]>): void {
    super.loadFromString(...args);
    const file = new YamlFile("kubeconfig", args[0]);
    for (const cluster of this.clusters) {
      let servers: readonly Endpoint[] | undefined;
      // A cluster's extension is read only once that cluster is used, so that no other's can fail a request.
      extensions.set(cluster, { server: cluster.server, read: () => (servers ??= serversOf(file, cluster.name)) });
    }
  }

  /** A client follows the current user for as long as its cluster is the current one, and never leaves that cluster. */
  override makeApiClient<T extends object>(
    type: Parameters<typeof OfficialKubeConfig.prototype.makeApiClient<T>>[0],
  ): T {
    const cluster = this.getCurrentCluster();
    if (!cluster) return super.makeApiClient(type);
    let adapter = this.#adapterFor(cluster, this.getCurrentUser());
    const pinned = new OfficialKubeConfig();
    pinned.loadFromClusterAndUser(cluster, { name: "unused" });
    pinned.applySecurityAuthentication = async (context) => {
      const current = this.getCurrentCluster();
      if (current?.server !== adapter.server || !isSameCluster(adapter.destination, this.#destinationOf(current)))
        return adapter.applyToRequest(context);
      adapter = this.#adapterFor(current, this.getCurrentUser());
      return this.applySecurityAuthentication(context);
    };
    return pinned.makeApiClient(type);
  }

  override async applySecurityAuthentication(context: RequestContext): Promise<void> {
    return this.#currentAdapter().applyToRequest(context);
  }

  override async applyToHTTPSOptions(options: HttpsOptions): Promise<void> {
    return this.#currentAdapter().applyToOptions(options);
  }

  /** Ends calls, watches and informers, and stops probing. An idle one does not keep the process alive anyway. */
  async close(): Promise<void> {
    await Promise.all(this.#adapters.map((adapter) => adapter.close()));
  }

  #setUpEach(setUp: OfficialSetUp): void {
    this.#setUps.push(setUp);
    for (const adapter of this.#adapters) adapter.setUp(setUp);
  }

  #currentAdapter(): ClusterAdapter {
    const cluster = this.getCurrentCluster();
    if (!cluster) throw new ConfigError("the kubeconfig has no current cluster");
    return this.#adapterFor(cluster, this.getCurrentUser());
  }

  #adapterFor(cluster: Cluster, user: User | null): ClusterAdapter {
    const destination = this.#destinationOf(cluster);
    let adapter = this.#adapters.find(
      (each) => each.userName === user?.name && isSameCluster(each.destination, destination),
    );
    if (!adapter) {
      adapter = new ClusterAdapter(destination, user, this.#options);
      for (const setUp of this.#setUps) adapter.setUp(setUp);
      this.#adapters.push(adapter);
    }
    adapter.configure(destination, user);
    return adapter;
  }

  #destinationOf(cluster: Cluster): ListedCluster {
    this.#firstServer ??= cluster.server;
    if (this.#servers.length > 0 && cluster.server === this.#firstServer) return { cluster, servers: this.#servers };
    const extension = extensions.get(cluster);
    return { cluster, servers: extension?.server === cluster.server ? extension.read() : [] };
  }
}
