import { Agent } from "node:https";
import { createRequire } from "node:module";
import type { Duplex } from "node:stream";
import { KubeConfig, type User } from "@kubernetes/client-node";
import { type Endpoint, parseServer } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { Session, type SessionOptions } from "../../kube/session.js";
import { HTTPS_PORT } from "../../kubeconfig/load.js";
import { warningLog } from "../warnings.js";
import { OfficialClientCredentials } from "./credentials.js";
import type { ListedCluster } from "./listed-cluster.js";
import { Gateway } from "./gateway.js";

export type OfficialSetUp = (official: KubeConfig) => void;
export type RequestContext = Parameters<KubeConfig["applySecurityAuthentication"]>[0];
export type HttpsOptions = Parameters<KubeConfig["applyToHTTPSOptions"]>[0];

/** Version 1 sends requests through a Node agent, and version 2 through an undici dispatcher. */
interface EitherContext {
  setAgent?(agent: Agent): void;
  setDispatcher?(dispatcher: unknown): void;
}

interface Undici {
  Agent: new (options: { connect(target: unknown, done: (error: null, socket: Duplex) => void): void }) => unknown;
}

/** Connects the official client to one cluster as one user. Its agent or dispatcher leads to a gateway, which has the failover. */
export class ClusterAdapter {
  destination: ListedCluster;
  readonly server: string;
  readonly userName: string | undefined;
  private readonly gateway: Gateway;
  private readonly agent: Agent = Object.assign(new Agent({ keepAlive: true }), {
    createConnection: () => this.gateway.connect(),
  });
  /** The adapter's own KubeConfig holds only this cluster and user, so a change of context cannot send another's credentials here. */
  private readonly official = new KubeConfig();
  private readonly credentials = new OfficialClientCredentials(this.official);
  private undiciAgent: unknown;
  /** The entries as they last were. A program may change one in place. */
  private configuredWith = "";
  private session: Promise<Session> | undefined;
  private closed = false;

  constructor(
    destination: ListedCluster,
    user: User | null,
    private readonly options: Pick<SessionOptions, "discover" | "log">,
  ) {
    this.destination = destination;
    this.server = destination.cluster.server;
    this.userName = user?.name;
    this.gateway = new Gateway(this.server, async () => (await this.connect()).client, warningLog(options));
  }

  setUp(setUp: OfficialSetUp): void {
    setUp(this.official);
    this.credentials.rejected();
  }

  async applyToRequest(context: RequestContext): Promise<void> {
    const own = context.getHeaders().Authorization;
    this.refuseUnverifiedTls();
    await this.official.applySecurityAuthentication(context);
    keepCallersToken(context.getHeaders(), own);
    const either = context as EitherContext;
    if (either.setDispatcher) either.setDispatcher(this.dispatcher);
    else either.setAgent?.(this.agent);
  }

  async applyToOptions(options: HttpsOptions): Promise<void> {
    const headersOf = (): Record<string, unknown> => (options.headers ?? {}) as Record<string, unknown>;
    const own = headersOf().Authorization;
    this.refuseUnverifiedTls();
    await this.official.applyToHTTPSOptions(options);
    keepCallersToken(headersOf(), own);
    options.agent = this.agent;
  }

  private get dispatcher(): unknown {
    if (this.undiciAgent) return this.undiciAgent;
    // The dispatcher must come from the client's own undici, since dispatchers differ between versions.
    const undici = createRequire(import.meta.resolve("@kubernetes/client-node"))("undici") as Undici;
    this.undiciAgent = new undici.Agent({
      connect: (_target, done) => process.nextTick(done, null, this.gateway.connect()),
    });
    return this.undiciAgent;
  }

  /** Loading a kubeconfig again makes new entries, which may hold new credentials or seeds. */
  configure({ cluster, servers }: ListedCluster, user: User | null): void {
    const entries = JSON.stringify([cluster, servers, user]);
    if (entries === this.configuredWith) return;
    this.configuredWith = entries;
    this.destination = { cluster: { ...cluster }, servers };
    // The user is not copied, since an authenticator saves its refreshed tokens there.
    this.official.loadFromClusterAndUser(this.destination.cluster, user ?? { name: "anonymous" });
    this.credentials.rejected();
    void this.session?.then(
      ({ pool }) => pool.roster.setSeeds(this.seeds),
      () => {},
    );
  }

  async close(): Promise<void> {
    this.closed = true;
    await this.session?.then(
      (session) => session.close(),
      () => {},
    );
  }

  private get seeds(): readonly Endpoint[] {
    const { servers } = this.destination;
    return servers.length > 0 ? servers : [parseServer(this.server, HTTPS_PORT)];
  }

  private refuseUnverifiedTls(): void {
    if (this.destination.cluster.skipTLSVerify) throw new ConfigError("insecure-skip-tls-verify is not supported");
  }

  private async connect(): Promise<Session> {
    if (this.closed) throw new Error("this KubeConfig was closed");
    const { discover, log } = this.options;
    const interactive = this.official.getCurrentUser()?.exec !== undefined;
    this.session ??= Session.from({ seeds: this.seeds, credentials: this.credentials, interactive }, { discover, log });
    return this.session.catch((error: unknown) => {
      this.session = undefined;
      throw error;
    });
  }
}

/** The gateway adds the kubeconfig's token itself, fresh for each reconnection. A token that still reaches it is the caller's own. */
function keepCallersToken(headers: Record<string, unknown>, own: unknown): void {
  if (own !== undefined) headers.Authorization = own;
  else if (String(headers.Authorization).startsWith("Bearer ")) delete headers.Authorization;
}
