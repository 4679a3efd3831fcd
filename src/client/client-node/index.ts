// `import { KubeConfig } from "kubemoor/client-node"`: the official client's KubeConfig, with failover.
import { Agent, type RequestOptions } from "node:https";
import { createRequire } from "node:module";
import type { Duplex } from "node:stream";
import { KubeConfig as OfficialKubeConfig } from "@kubernetes/client-node";
import { type Endpoint, parseServer } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { YamlFile } from "../../base/yaml-file.js";
import { HTTPS_PORT, serversByCluster } from "../../kubeconfig/load.js";
import { parseServers } from "../configure.js";
import { Link } from "../link.js";
import type { ConnectOptions } from "../types.js";
import { BorrowedCredentials } from "./borrowed-credentials.js";
import { Gateway } from "./gateway.js";

export type FailoverOptions = Pick<ConnectOptions, "servers" | "discover" | "log">;

type RequestContext = Parameters<OfficialKubeConfig["applySecurityAuthentication"]>[0];

/** Version 1 sends requests through a Node agent, and version 2 through an undici dispatcher. */
interface EitherContext {
  setAgent?(agent: Agent): void;
  setDispatcher?(dispatcher: unknown): void;
}

interface Undici {
  Agent: new (options: { connect(target: unknown, done: (error: null, socket: Duplex) => void): void }) => unknown;
}

interface Route {
  readonly gateway: Gateway;
  readonly agent: Agent;
  dispatcher?: unknown;
  link?: Promise<Link>;
}

export class KubeConfig extends OfficialKubeConfig {
  readonly #options: FailoverOptions;
  readonly #servers: readonly Endpoint[];
  /** One for each cluster and user that has been current. */
  readonly #routes = new Map<string, Route>();
  #serversInFile: ReadonlyMap<string, readonly Endpoint[]> = new Map();

  constructor(options: FailoverOptions = {}) {
    super();
    this.#options = options;
    this.#servers = parseServers(options.servers);
  }

  /** The official loader drops extensions, and every loader of files ends up here. */
  override loadFromString(...args: Parameters<OfficialKubeConfig["loadFromString"]>): void {
    super.loadFromString(...args);
    this.#serversInFile = serversByCluster(new YamlFile("kubeconfig", args[0]));
  }

  override async applySecurityAuthentication(context: RequestContext): Promise<void> {
    await super.applySecurityAuthentication(context);
    const route = this.#route();
    const either = context as EitherContext;
    if (!either.setDispatcher) return either.setAgent?.(route.agent);
    either.setDispatcher((route.dispatcher ??= dispatcherFor(route.gateway)));
  }

  override async applyToHTTPSOptions(options: Parameters<OfficialKubeConfig["applyToHTTPSOptions"]>[0]): Promise<void> {
    await super.applyToHTTPSOptions(options);
    options.agent = this.#route().agent;
  }

  /** Ends calls and watches in progress, and stops probing. An idle one does not keep the process alive anyway. */
  async close(): Promise<void> {
    const links = [...this.#routes.values()].map(({ link }) =>
      link?.then(
        (open) => open.close(),
        () => {},
      ),
    );
    this.#routes.clear();
    await Promise.all(links);
  }

  #route(): Route {
    const [cluster, user] = [this.getCurrentCluster(), this.getCurrentUser()];
    if (!cluster) throw new ConfigError("the kubeconfig has no current cluster");
    if (cluster.skipTLSVerify) throw new ConfigError("insecure-skip-tls-verify is not supported");
    if (cluster.proxyUrl) throw new ConfigError("proxy-url is not supported");
    const key = JSON.stringify([cluster.server, cluster.name, user?.name]);
    const known = this.#routes.get(key);
    if (known) return known;

    const server = parseServer(cluster.server, HTTPS_PORT);
    const seeds = [this.#servers, this.#serversInFile.get(cluster.name) ?? []].find(({ length }) => length > 0) ?? [
      server,
    ];
    // A copy, so that a later change of context cannot send another user's credentials to this cluster.
    const lender = new OfficialKubeConfig();
    lender.loadFromClusterAndUser(cluster, user ?? { name: "anonymous" });
    const credentials = new BorrowedCredentials(server, cluster.tlsServerName, (options: RequestOptions) =>
      lender.applyToHTTPSOptions(options),
    );

    const gateway = new Gateway(() => {
      route.link ??= Link.open({ ...this.#options, seeds, credentials, interactive: user?.exec !== undefined });
      route.link.catch(() => delete route.link);
      return route.link;
    });
    const agent = Object.assign(new Agent({ keepAlive: true }), { createConnection: () => gateway.connect() });
    const route: Route = { gateway, agent };
    this.#routes.set(key, route);
    return route;
  }
}

function dispatcherFor(gateway: Gateway): unknown {
  // It must be the client's own undici, since dispatchers differ between versions.
  const undici = createRequire(import.meta.resolve("@kubernetes/client-node"))("undici") as Undici;
  return new undici.Agent({ connect: (_target, done) => process.nextTick(done, null, gateway.connect()) });
}
