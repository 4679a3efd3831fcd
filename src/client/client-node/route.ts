import { Agent } from "node:https";
import { createRequire } from "node:module";
import type { Duplex } from "node:stream";
import { type Cluster, KubeConfig, type User } from "@kubernetes/client-node";
import { type Endpoint, parseServer } from "../../base/address.js";
import { HTTPS_PORT } from "../../kubeconfig/load.js";
import { Link, type LinkOptions } from "../link.js";
import { BorrowedCredentials } from "./borrowed-credentials.js";
import { Gateway } from "./gateway.js";

interface Undici {
  Agent: new (options: { connect(target: unknown, done: (error: null, socket: Duplex) => void): void }) => unknown;
}

/** The way to one cluster as one user: a gateway, the official client's two doors to it, and the link behind it. */
export class Route {
  private readonly gateway = new Gateway(() => this.openLink());
  readonly agent: Agent = Object.assign(new Agent({ keepAlive: true }), {
    createConnection: () => this.gateway.connect(),
  });
  /** It holds only this cluster and user, so a change of context cannot send another's credentials here. */
  private readonly lender = new KubeConfig();
  private readonly credentials = new BorrowedCredentials(this.lender);
  private undiciAgent: unknown;
  private entries: readonly [Cluster, User | null] | undefined;
  private seeds: readonly Endpoint[] = [];
  private link: Promise<Link> | undefined;
  private closed = false;

  constructor(private readonly options: Pick<LinkOptions, "discover" | "log">) {}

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
    this.lender.loadFromClusterAndUser(cluster, user ?? { name: "anonymous" });
    this.credentials.rejected();
    void this.link?.then(
      ({ uplink }) => uplink.setSeeds(this.seeds),
      () => {},
    );
  }

  async close(): Promise<void> {
    this.closed = true;
    await this.link?.then(
      (link) => link.close(),
      () => {},
    );
  }

  private async openLink(): Promise<Link> {
    if (this.closed) throw new Error("this KubeConfig was closed");
    const { discover, log } = this.options;
    const interactive = this.entries?.[1]?.exec !== undefined;
    this.link ??= Link.open({ discover, log, seeds: this.seeds, credentials: this.credentials, interactive });
    return this.link.catch((error: unknown) => {
      this.link = undefined;
      throw error;
    });
  }
}
