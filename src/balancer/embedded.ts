import { once } from "node:events";
import type { AddressInfo, Server } from "node:net";
import { isDeepStrictEqual } from "node:util";
import { Channel } from "../api/channel.js";
import { chooseSeeds } from "../apiservers/discovery/membership.js";
import { assessmentOf } from "../apiservers/health/state.js";
import { describeReplica } from "../apiservers/replica-log.js";
import type { Endpoint } from "../base/address.js";
import { SECOND, systemClock } from "../base/time/clock.js";
import type { Log } from "../daemon/log.js";
import { Problems } from "../daemon/problems.js";
import { ClusterPool } from "../kube/cluster-pool.js";
import { Credentials, type Identity } from "../kubeconfig/credentials.js";
import type { Context } from "../kubeconfig/load.js";
import { Evictor } from "./evictor.js";
import { isOwnAddress } from "./own-address.js";
import { Relay } from "./relay/relay.js";
import type { ReplicaStatus } from "./status.js";

const LOOPBACK = "127.0.0.1";
/** A thousand connections are far more than one user's clients open. */
const MAX_CONNECTIONS = 1000;
/** A first probe takes three round trips. Past this, the client may as well make its own attempt, and report what it finds. */
const FIRST_PROBE_WAIT_MS = 2 * SECOND;

/** Another user's balancer may have to get past a replica that has just failed. */
const VERIFY_TIMEOUT_MS = 3 * SECOND;
const MAX_ANSWER_BYTES = 64 * 1024;

interface EmbeddedOptions {
  /** The balancer remembers the replicas that it discovers in this folder. */
  readonly stateDir?: string;
  onConnection?(): void;
}

export type EmbeddedReplica = Pick<ReplicaStatus, "name" | "address" | "state" | "reason">;

/** A balancer for one user's clients. It has no settings, no admin port and no rule, and needs nothing of Linux. */
export class EmbeddedBalancer {
  private readonly source: { identity: Identity | undefined; rejected(): void } = {
    identity: undefined,
    rejected: () => {},
  };
  private readonly pool: ClusterPool;
  private readonly relay: Relay;
  private readonly evictor: Evictor;
  private readonly server: Server;
  private context: Context | undefined;

  constructor(log: Log, { stateDir, onConnection = () => {} }: EmbeddedOptions = {}) {
    const problems = new Problems(log);
    this.pool = new ClusterPool({
      credentials: this.source,
      stateDir,
      isOurs: (endpoint) => isOwnAddress(endpoint, { listen: [{ host: LOOPBACK, port: this.port }], serviceIps: [] }),
      clients: {},
      log,
      problems,
    });
    this.relay = new Relay(this.pool.picker, problems, { maxConnections: MAX_CONNECTIONS });
    this.evictor = new Evictor(this.pool.picker, this.pool.drains, systemClock, Math.random);
    this.server = this.relay.createServer().on("connection", onConnection);
    // A failed accept is the loss of one connection, and must not end the process.
    this.server.on("error", () => {});
    this.pool.picker.on("reset", (replica) => this.relay.resetConnectionsTo(replica)).setMaxListeners(0);
  }

  get port(): number {
    return (this.server.address() as AddressInfo | null)?.port ?? 0;
  }

  get hasConnections(): boolean {
    return this.relay.connections.size > 0;
  }

  get replicas(): EmbeddedReplica[] {
    return this.pool.picker.order.map(({ name, address, state, health }) => ({
      name,
      address,
      state,
      reason: assessmentOf(health).reason,
    }));
  }

  loadState(): Promise<void> {
    return this.pool.loadState();
  }

  /** With 0, the system chooses the port. */
  async listen(port: number): Promise<void> {
    await once(this.server.listen(port, LOOPBACK), "listening");
  }

  /** Whether an apiserver with this cluster's certificate answers there. It is sent no credentials. */
  async leadsToCluster(endpoint: Endpoint): Promise<boolean> {
    const { identity } = this.source;
    if (!identity) return false;
    const channel = new Channel(endpoint, { maxIdleConnections: 1 });
    const limits = { timeoutMs: VERIFY_TIMEOUT_MS, maxBytes: MAX_ANSWER_BYTES };
    const answer = await channel
      .exchange(identity.anonymous ?? identity, { path: "/version" }, limits)
      .catch(() => undefined);
    channel.disconnect();
    return answer !== undefined;
  }

  /** Takes the seeds, the CA and the probes' credentials from `context`, whose plugin it runs once. */
  async use(context: Context): Promise<void> {
    if (isDeepStrictEqual(context, this.context)) return;
    this.source.identity = await new Credentials(context).current();
    const isFirst = this.context === undefined;
    this.context = context;
    this.pool.roster.setSeeds(chooseSeeds([], context));
    if (isFirst) this.pool.picker.start();
    else this.pool.credentialsChanged();
  }

  /** Resolves to undefined as soon as a replica is healthy, or else to the reason why none is. */
  async whyNotServing(): Promise<string | undefined> {
    const { picker } = this.pool;
    // The machine may just have woken, or changed its network.
    if (!this.pool.isServing) this.pool.credentialsChanged();
    const signal = AbortSignal.timeout(FIRST_PROBE_WAIT_MS);
    await this.pool.untilVetted();
    // A replica that has yet to answer may still be first in line.
    while (picker.order[0]?.state !== "healthy" && !signal.aborted)
      await once(picker, "order", { signal }).catch(() => {});
    if (this.pool.isServing) return undefined;
    const causes = picker.order.map((replica) => `${describeReplica(replica)}: ${assessmentOf(replica.health).reason}`);
    return `no apiserver is healthy (${causes.join("; ") || "no name resolves"})`;
  }

  async close(): Promise<void> {
    this.server.close();
    this.evictor.close();
    for (const connection of this.relay.connections) connection.close();
    await this.pool.close();
  }
}
