// `import { KubeConfig } from "kubemoor/client-node"`: the official client's KubeConfig, with failover.
import type { Agent } from "node:https";
import { KubeConfig as OfficialKubeConfig } from "@kubernetes/client-node";
import type { Endpoint } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { YamlFile } from "../../base/yaml/file.js";
import { serversOf } from "../../kubeconfig/load.js";
import { parseServers } from "../servers.js";
import type { ConnectOptions } from "../types.js";
import { ClusterAdapter } from "./adapter.js";

export type FailoverOptions = Pick<ConnectOptions, "servers" | "discover" | "log">;

type RequestContext = Parameters<OfficialKubeConfig["applySecurityAuthentication"]>[0];

/** Version 1 sends requests through a Node agent, and version 2 through an undici dispatcher. */
interface EitherContext {
  setAgent?(agent: Agent): void;
  setDispatcher?(dispatcher: unknown): void;
}

export class KubeConfig extends OfficialKubeConfig {
  readonly #options: FailoverOptions;
  readonly #servers: readonly Endpoint[];
  /** There is one for each cluster and user that has been current. */
  readonly #adapters = new Map<string, ClusterAdapter>();
  #serversInFile: (clusterName: string) => readonly Endpoint[] = () => [];

  constructor(options: FailoverOptions = {}) {
    super();
    this.#options = options;
    this.#servers = parseServers(options.servers);
  }

  /** The official loader drops extensions, and every loader of files ends up here. */
  override loadFromString(...args: Parameters<OfficialKubeConfig["loadFromString"]>): void {
    super.loadFromString(...args);
    const [file, read] = [new YamlFile("kubeconfig", args[0]), new Map<string, readonly Endpoint[]>()];
    // A cluster's extension is read only once that cluster is used, so that no other's can fail a request.
    this.#serversInFile = (name) => read.get(name) ?? read.set(name, serversOf(file, name)).get(name) ?? [];
  }

  override async applySecurityAuthentication(context: RequestContext): Promise<void> {
    const own = context.getHeaders().Authorization;
    await super.applySecurityAuthentication(context);
    keepCallersToken(context.getHeaders(), own);
    const adapter = this.#adapter();
    const either = context as EitherContext;
    if (either.setDispatcher) either.setDispatcher(adapter.dispatcher);
    else either.setAgent?.(adapter.agent);
  }

  override async applyToHTTPSOptions(options: Parameters<OfficialKubeConfig["applyToHTTPSOptions"]>[0]): Promise<void> {
    const headersOf = (): Record<string, unknown> => (options.headers ?? {}) as Record<string, unknown>;
    const own = headersOf().Authorization;
    await super.applyToHTTPSOptions(options);
    keepCallersToken(headersOf(), own);
    options.agent = this.#adapter().agent;
  }

  /** Ends calls, watches and informers, and stops probing. An idle one does not keep the process alive anyway. */
  async close(): Promise<void> {
    await Promise.all([...this.#adapters.values()].map((adapter) => adapter.close()));
  }

  #adapter(): ClusterAdapter {
    const [cluster, user] = [this.getCurrentCluster(), this.getCurrentUser()];
    if (!cluster) throw new ConfigError("the kubeconfig has no current cluster");
    if (cluster.skipTLSVerify) throw new ConfigError("insecure-skip-tls-verify is not supported");
    if (cluster.proxyUrl) throw new ConfigError("proxy-url is not supported");

    const listed = this.#servers.length > 0 ? this.#servers : this.#serversInFile(cluster.name);
    const key = JSON.stringify([cluster.server, cluster.name, user?.name]);
    const adapter = this.#adapters.get(key) ?? new ClusterAdapter(this.#options);
    this.#adapters.set(key, adapter);
    adapter.configure(cluster, user, listed);
    return adapter;
  }
}

/** The gateway adds the kubeconfig's token itself, fresh for each reconnection. A token that still reaches it is the caller's own. */
function keepCallersToken(headers: Record<string, unknown>, own: unknown): void {
  if (own !== undefined) headers.Authorization = own;
  else if (String(headers.Authorization).startsWith("Bearer ")) delete headers.Authorization;
}
