import { Agent } from "node:https";
import { createRequire } from "node:module";
import type { Duplex } from "node:stream";
import { type Cluster, KubeConfig, type User } from "@kubernetes/client-node";
import { type Endpoint, parseServer } from "../../base/address.js";
import { silentLog } from "../../daemon/log.js";
import { Session, type SessionOptions } from "../../kube/session.js";
import { HTTPS_PORT } from "../../kubeconfig/load.js";
import { OfficialClientCredentials } from "./credentials.js";
import { Gateway } from "./gateway.js";

interface Undici {
  Agent: new (options: { connect(target: unknown, done: (error: null, socket: Duplex) => void): void }) => unknown;
}

/** Connects the official client to one cluster as one user. Its agent or dispatcher leads to a gateway, which has the failover. */
export class ClusterAdapter {
  private readonly gateway: Gateway;
  readonly agent: Agent = Object.assign(new Agent({ keepAlive: true }), {
    createConnection: () => this.gateway.connect(),
  });
  /** It holds only this cluster and user, so a change of context cannot send another's credentials here. */
  private readonly official = new KubeConfig();
  private readonly credentials: OfficialClientCredentials;
  private undiciAgent: unknown;
  private entries: readonly [Cluster, User | null] | undefined;
  private seeds: readonly Endpoint[] = [];
  private session: Promise<Session> | undefined;
  private closed = false;

  constructor(private readonly options: Pick<SessionOptions, "discover" | "log">) {
    const { log = silentLog } = options;
    this.gateway = new Gateway(async () => (await this.connect()).client, log);
    this.credentials = new OfficialClientCredentials(this.official);
  }

  get dispatcher(): unknown {
    if (this.undiciAgent) return this.undiciAgent;
    // It must be the client's own undici, since dispatchers differ between versions.
    const undici = createRequire(import.meta.resolve("@kubernetes/client-node"))("undici") as Undici;
    this.undiciAgent = new undici.Agent({
      connect: (_target, done) => process.nextTick(done, null, this.gateway.connect()),
    });
    return this.undiciAgent;
  }

  /** Loading a kubeconfig again makes new entries, which may hold new credentials or seeds. */
  configure(cluster: Cluster, user: User | null, listed: readonly Endpoint[]): void {
    if (this.entries?.[0] === cluster && this.entries[1] === user) return;
    this.seeds = listed.length > 0 ? listed : [parseServer(cluster.server, HTTPS_PORT)];
    this.entries = [cluster, user];
    this.official.loadFromClusterAndUser(cluster, user ?? { name: "anonymous" });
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

  private async connect(): Promise<Session> {
    if (this.closed) throw new Error("this KubeConfig was closed");
    const { discover, log } = this.options;
    const interactive = this.entries?.[1]?.exec !== undefined;
    this.session ??= Session.from({ seeds: this.seeds, credentials: this.credentials, interactive }, { discover, log });
    return this.session.catch((error: unknown) => {
      this.session = undefined;
      throw error;
    });
  }
}
