import { Agent } from "node:https";
import { createRequire } from "node:module";
import type { Duplex } from "node:stream";
import { type Cluster, KubeConfig, type User } from "@kubernetes/client-node";
import { type Endpoint, parseServer } from "../../base/address.js";
import { HTTPS_PORT } from "../../kubeconfig/load.js";
import { FailoverClient, type FailoverClientOptions } from "../../failover/client.js";
import { OfficialClientCredentials } from "./credentials.js";
import { Gateway } from "./gateway.js";

interface Undici {
  Agent: new (options: { connect(target: unknown, done: (error: null, socket: Duplex) => void): void }) => unknown;
}

/** The way to one cluster as one user: a gateway, the official client's two doors to it, and the link behind it. */
export class ClusterAdapter {
  private readonly gateway = new Gateway(() => this.openClient());
  readonly agent: Agent = Object.assign(new Agent({ keepAlive: true }), {
    createConnection: () => this.gateway.connect(),
  });
  /** It holds only this cluster and user, so a change of context cannot send another's credentials here. */
  private readonly official = new KubeConfig();
  private readonly credentials = new OfficialClientCredentials(this.official);
  private undiciAgent: unknown;
  private entries: readonly [Cluster, User | null] | undefined;
  private seeds: readonly Endpoint[] = [];
  private client: Promise<FailoverClient> | undefined;
  private closed = false;

  constructor(private readonly options: Pick<FailoverClientOptions, "discover" | "log">) {}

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
    void this.client?.then(
      ({ pool }) => pool.setSeeds(this.seeds),
      () => {},
    );
  }

  async close(): Promise<void> {
    this.closed = true;
    await this.client?.then(
      (client) => client.close(),
      () => {},
    );
  }

  private async openClient(): Promise<FailoverClient> {
    if (this.closed) throw new Error("this KubeConfig was closed");
    const { discover, log } = this.options;
    const interactive = this.entries?.[1]?.exec !== undefined;
    this.client ??= FailoverClient.open({
      discover,
      log,
      seeds: this.seeds,
      credentials: this.credentials,
      interactive,
    });
    return this.client.catch((error: unknown) => {
      this.client = undefined;
      throw error;
    });
  }
}
