import type { ProbeKind, ProbeListener, Prober, ProbeResult } from "../../src/apiservers/health/probe.js";
import type { Endpoint } from "../../src/base/address.js";
import type { Clock, Random } from "../../src/base/time/clock.js";

export type Condition =
  | "up"
  | "crashed"
  | "draining"
  | "unplugged"
  | "frozen"
  | "no etcd"
  | "reads hang"
  | "answers 500"
  | "answers 401"
  | "loses large packets"
  | "loses jumbo frames";

const ROUND_TRIP_MS = 2;
const PROBE_TIMEOUT_MS = 35_000;
const ETCD_CHECK_TIMEOUT_MS = 2000;
/** Linux waits this much longer than a round trip before it sends a segment again, and a second for a SYN. */
const MIN_RETRANSMIT_MS = 200;
const SYN_RETRANSMIT_MS = 1000;
/** These are the packets that must arrive in each round trip, counting both directions. */
const PACKETS = { syn: 2, handshake: 3, read: 2, readiness: 3, "large read": 9, ping: 2 };
const STEP_MS = 100;
/** Priority and fairness turns a request away once it has queued for this long. */
const MAX_QUEUE_MS = 15_000;

/**
 * Work, in units of one ordinary request. After a reset client-go watches again from its last version and does not list, so a
 * client that reconnects costs one request for each of its watches. A kubelet or a service proxy has about five.
 */
export const COST = {
  perConnectionPerSecond: 1,
  read: 1,
  "large read": 1,
  readiness: 0.1,
  ping: 0.05,
  handshake: 1,
  reopenWatches: 5,
};

const SILENT: readonly Condition[] = ["unplugged", "frozen"];
/** These are the conditions in which each exchange gets no answer. */
const BLOCKERS: Readonly<Record<ProbeKind | "ping" | "handshake", readonly Condition[]>> = {
  ping: SILENT,
  handshake: [...SILENT, "loses large packets"],
  read: [...SILENT, "no etcd", "reads hang"],
  readiness: [...SILENT, "no etcd", "loses large packets"],
  "large read": [...SILENT, "loses large packets", "loses jumbo frames"],
};

export interface Attached {
  /** The server has ended this connection. */
  dropped(): void;
}

/** A model of one apiserver: a queue with a capacity, and the ways it can fail. */
export class SimServer {
  readonly endpoint: Endpoint;
  readonly connections = new Set<Attached>();
  /** Requests a second. */
  capacity = Infinity;
  condition: Condition = "up";
  /** What a connection to etcd's port on its host meets. */
  etcdPort: "open" | "refused" | "unknown" = "open";
  etcdPortTries = 0;
  probes = 0;
  /** The share of SYNs that go unanswered. */
  synLoss = 0;
  /** The path from the nodes to this replica. Each round trip takes a random time in the range. */
  link = { leastMs: ROUND_TRIP_MS, mostMs: ROUND_TRIP_MS, loss: 0 };
  /** Pings, handshakes and /readyz skip the queue, but share the processor with it. They take this share of its delay. */
  pingLateness = 0.05;
  private backlog = 0;
  private readonly stalled: (() => void)[] = [];
  private readonly onLost = new Set<() => void>();

  constructor(
    number: number,
    private readonly clock: Clock,
    private readonly random: Random,
  ) {
    this.endpoint = { host: `10.0.0.${number}`, port: 6443 };
    this.step();
  }

  /** How long an ordinary request takes now. */
  get latencyMs(): number {
    const isServing = this.condition === "up" || this.condition === "draining";
    return isServing ? this.roundTripMs(PACKETS.read) + this.queueMs : Infinity;
  }

  become(condition: Condition): void {
    this.condition = condition;
    for (const retry of this.stalled.splice(0)) retry();
    if (condition !== "crashed") return;
    this.backlog = 0;
    for (const connection of this.connections) connection.dropped();
    this.stopListening();
  }

  addWork(units: number): void {
    this.backlog += units;
  }

  /** It refuses new connections, and leaves its clients' watches open. */
  stopListening(): void {
    this.condition = "crashed";
    for (const notify of this.onLost) notify();
  }

  /** A node's prober. Like the real one, it keeps up to two connections warm. */
  prober(onLost: () => void): Prober {
    let warm = 0;
    this.onLost.add(() => {
      if (warm > 0) onLost();
      warm = 0;
    });
    return {
      disconnect: () => (warm = 0),
      ping: (answered) => this.answer("ping", true, { done: ({ kind }) => kind === "served" && answered() }),
      tryEtcdPort: (done) => {
        this.etcdPortTries++;
        this.clock.after(ROUND_TRIP_MS, () => done(this.etcdPort));
      },
      ask: (probe, listener) => {
        if (probe === "large read") warm = 0;
        const fresh = warm === 0;
        if (!fresh) warm--;
        this.probes++;
        this.answer(probe, fresh, {
          ...listener,
          done: (result) => {
            if (result.kind !== "silent" && result.kind !== "refused") warm = Math.min(2, warm + 1);
            listener.done(result);
          },
        });
      },
    };
  }

  private get queueMs(): number {
    return Math.min(MAX_QUEUE_MS, (1000 * this.backlog) / this.capacity);
  }

  private roundTripMs(packets: number, retransmitMs: number = this.link.mostMs + MIN_RETRANSMIT_MS): number {
    const { leastMs, mostMs, loss } = this.link;
    if (loss === 0) return mostMs;
    const isLost = this.random() > (1 - loss) ** packets;
    return isLost ? retransmitMs + this.roundTripMs(2, 2 * retransmitMs) : leastMs + (mostMs - leastMs) * this.random();
  }

  private answer(probe: ProbeKind | "ping", fresh: boolean, listener: ProbeListener): void {
    const deadline = this.clock.now() + PROBE_TIMEOUT_MS;
    let answered = false;
    const reply = (afterMs: number, kind: ProbeResult["kind"]): void => {
      const inTime = this.clock.now() + afterMs <= deadline;
      const failsEverything = kind === "failed" && this.condition === "answers 500";
      const failingForMs = kind === "failed" && !failsEverything ? ETCD_CHECK_TIMEOUT_MS : 0;
      const facts = { throughEtcd: probe === "read", failingForMs, failsEverything, confirmAfterMs: 800 };
      this.clock.after(inTime ? afterMs : deadline - this.clock.now(), () => {
        if (!answered) listener.done({ kind: inTime ? kind : "silent", detail: kind, ...facts });
        answered = true;
      });
    };
    /** Each stage runs once the replica's condition allows it. */
    const stage = (blockers: readonly Condition[], run: () => void): void => {
      if (this.condition === "crashed") return reply(ROUND_TRIP_MS, "refused");
      if (!blockers.includes(this.condition)) return run();
      this.stalled.push(() => stage(blockers, run));
      reply(Infinity, "silent");
    };
    const pingMs = (packets: number): number => this.roundTripMs(packets) + this.queueMs * this.pingLateness;

    const request = (): void => {
      if (probe === "readiness" && this.condition === "no etcd") reply(ETCD_CHECK_TIMEOUT_MS, "failed");
      stage(BLOCKERS[probe], () => {
        this.addWork(COST[probe]);
        if (probe !== "ping" && this.condition === "answers 500") return reply(ROUND_TRIP_MS, "failed");
        if (probe !== "ping" && this.condition === "answers 401") return reply(ROUND_TRIP_MS, "unauthorized");
        if (probe === "readiness" && this.condition === "draining") return reply(ROUND_TRIP_MS, "shutting down");
        if (probe === "readiness" || probe === "ping") return reply(pingMs(PACKETS[probe]), "served");
        const shed = this.queueMs >= MAX_QUEUE_MS && this.random() > this.capacity / this.demand;
        if (shed) reply(pingMs(PACKETS.read), "busy");
        else reply(this.roundTripMs(PACKETS[probe]) + this.queueMs, "served");
      });
    };
    const handshake = (): void =>
      stage(BLOCKERS.handshake, () => {
        this.addWork(COST.handshake);
        this.clock.after(pingMs(PACKETS.handshake), () => {
          listener.secured?.();
          request();
        });
      });
    const connect = (): void => {
      // A SYN that is lost to a pause is not sent again until a second later.
      const isLost = this.condition === "unplugged" || (this.synLoss > 0 && this.random() < this.synLoss);
      if (isLost && this.clock.now() >= deadline) return reply(Infinity, "silent");
      if (isLost) return void this.clock.after(SYN_RETRANSMIT_MS, connect);
      stage([], () =>
        this.clock.after(this.roundTripMs(PACKETS.syn, SYN_RETRANSMIT_MS), () => {
          listener.connected?.();
          if (probe === "ping") request();
          else handshake();
        }),
      );
    };
    if (fresh) connect();
    else request();
  }

  private get demand(): number {
    return this.connections.size * COST.perConnectionPerSecond;
  }

  private step(): void {
    const queued = this.backlog + ((this.demand - this.capacity) * STEP_MS) / 1000;
    this.backlog = Math.max(0, Math.min(queued, (this.capacity * MAX_QUEUE_MS) / 1000));
    this.clock.after(STEP_MS, () => this.step());
  }
}
