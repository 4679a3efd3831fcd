// Nodes that run the real policy code (the picker and the rebalancer) against modelled apiservers, in virtual time.
import type { Replica } from "../../src/apiservers/health/replica.js";
import { DEFAULT_RETURN_WINDOW_MS, Picker } from "../../src/apiservers/picker/picker.js";
import { DEFAULT_REBALANCE_INTERVAL_MS, type Movable, Rebalancer } from "../../src/balancer/relay/rebalancer.js";
import { formatEndpoint } from "../../src/base/address.js";
import { jitter, type Random } from "../../src/base/time/clock.js";
import { seededRandom, VirtualClock } from "./clock.js";
import { type Attached, COST, SimServer } from "./server.js";

/** The requests whose slowness the balancer notices, as a kubelet's heartbeats. The rest are only counted as load. */
const HEARTBEAT_MS = 10_000;
/** client-go's reflectors come back after about this long. */
const RECONNECT_MS = 800;
const QUIET_SHARE = 0.7;

export interface FleetOptions {
  readonly nodes: number;
  readonly seed: number;
  readonly replicas?: number;
  /** The default stands for a kubelet and kube-proxy. */
  readonly connectionsPerNode?: number;
  /** Clients that only watch, and so give no sign of trouble. */
  readonly idle?: boolean;
}

export class Fleet {
  readonly clock = new VirtualClock();
  readonly random: Random;
  readonly servers: SimServer[];
  readonly nodes: SimNode[];
  /** When each ejection that reset connections happened. */
  readonly resets: number[] = [];
  readonly moves: number[] = [];

  constructor(readonly options: FleetOptions) {
    this.random = seededRandom(options.seed);
    this.servers = Array.from(
      { length: options.replicas ?? 3 },
      (_, index) => new SimServer(index + 1, this.clock, this.random),
    );
    this.nodes = Array.from({ length: options.nodes }, () => new SimNode(this));
  }

  serverOf({ endpoint }: Pick<Replica, "endpoint">): SimServer {
    return this.servers.find((server) => server.endpoint === endpoint) as SimServer;
  }

  /** Each replica's connections, where 1 is an even share. */
  shares(): number[] {
    const total = this.servers.reduce((sum, { connections }) => sum + connections.size, 0);
    return this.servers.map(({ connections }) => (connections.size * this.servers.length) / total);
  }
}

export class SimNode {
  readonly picker: Picker;
  readonly connections: SimConnection[];

  constructor(readonly fleet: Fleet) {
    const { clock, random, servers, options } = fleet;
    this.picker = new Picker({
      clock,
      random,
      returnWindowMs: DEFAULT_RETURN_WINDOW_MS,
      proberFor: (endpoint) =>
        fleet.serverOf({ endpoint }).prober(() => this.picker.get(formatEndpoint(endpoint))?.recheck()),
    });
    this.picker.setMembers(
      servers.map(({ endpoint }) => ({ endpoint, name: endpoint.host, fallback: false, local: false })),
    );
    this.picker.start();
    this.connections = Array.from({ length: options.connectionsPerNode ?? 2 }, () => new SimConnection(this));
    this.picker.on("reset", (replica) => {
      const affected = this.connections.filter((connection) => connection.replica === replica);
      if (affected.length > 0) fleet.resets.push(clock.now());
      for (const connection of affected) connection.dropped();
    });
    const moved = (): void => void fleet.moves.push(clock.now());
    new Rebalancer(this.picker, {
      clock,
      random,
      intervalMs: DEFAULT_REBALANCE_INTERVAL_MS,
      connections: () => this.connections,
      judge: ({ losesNothing }) => ({ kind: losesNothing ? "loses nothing" : "may lose work" }),
      moved,
    });
  }
}

class SimConnection implements Movable, Attached {
  losesNothing = true;
  replica: Replica | undefined;
  openedAt = 0;
  private release: (() => void) | undefined;
  private readonly fleet: Fleet;

  constructor(private readonly node: SimNode) {
    this.fleet = node.fleet;
    const { clock, random, options } = this.fleet;
    clock.after(random() * HEARTBEAT_MS, () => {
      this.connect();
      if (!options.idle) this.heartbeat();
    });
  }

  isQuiet(): boolean {
    return this.fleet.random() < QUIET_SHARE;
  }

  close(): void {
    this.dropped();
  }

  dropped(): void {
    if (this.replica) this.fleet.serverOf(this.replica).connections.delete(this);
    this.release?.();
    this.replica = this.release = undefined;
    this.fleet.clock.after(jitter(RECONNECT_MS, 0.5, this.fleet.random), () => this.connect());
  }

  private connect(): void {
    for (const replica of this.node.picker.order) {
      const server = this.fleet.serverOf(replica);
      if (server.condition === "crashed" || server.condition === "unplugged") {
        replica.recheck();
        continue;
      }
      this.replica = replica;
      this.openedAt = this.fleet.clock.now();
      this.release = replica.hold();
      server.connections.add(this);
      return server.addWork(COST.handshake + COST.reopenWatches);
    }
    this.dropped();
  }

  private heartbeat(): void {
    const { clock, random } = this.fleet;
    const { replica } = this;
    const sentAt = clock.now();
    if (replica && this.fleet.serverOf(replica).latencyMs > replica.slowAfterMs)
      clock.after(replica.slowAfterMs, () => replica.reportSlow(sentAt));
    clock.after(jitter(HEARTBEAT_MS, 0.04, random), () => this.heartbeat());
  }
}
