import type { ProbeKind, ProbeListener, Prober, ProbeResult } from "../../src/apiservers/health/probe.js";
import type { Endpoint } from "../../src/base/address.js";
import type { Clock, Random } from "../../src/base/time/clock.js";

export type Condition = "up" | "crashed" | "draining" | "unplugged" | "frozen" | "no etcd";

const ROUND_TRIP_MS = 2;
const PROBE_TIMEOUT_MS = 35_000;
const ETCD_CHECK_TIMEOUT_MS = 2000;
const STEP_MS = 100;
/** Priority and fairness turns a request away once it has queued for this long. */
const MAX_QUEUE_MS = 15_000;

/**
 * Work, in units of one ordinary request. After a reset client-go watches again from its last version and does not list, so a
 * client that reconnects costs one request for each of its watches. A kubelet or a service proxy has about five.
 */
export const COST = { perConnectionPerSecond: 1, read: 1, readiness: 0.1, handshake: 1, reopenWatches: 5 };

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
  probes = 0;
  /** The share of SYNs that go unanswered. */
  synLoss = 0;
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
    return this.condition === "up" || this.condition === "draining" ? ROUND_TRIP_MS + this.queueMs : Infinity;
  }

  become(condition: Condition): void {
    this.condition = condition;
    for (const retry of this.stalled.splice(0)) retry();
    if (condition !== "crashed") return;
    this.backlog = 0;
    for (const connection of this.connections) connection.dropped();
    for (const notify of this.onLost) notify();
  }

  addWork(units: number): void {
    this.backlog += units;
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
      ask: (probe, listener) => {
        const fresh = warm === 0;
        if (!fresh) warm--;
        this.probes++;
        this.answer(probe, fresh, {
          connected: listener.connected,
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

  private answer(probe: ProbeKind, fresh: boolean, listener: ProbeListener): void {
    const deadline = this.clock.now() + PROBE_TIMEOUT_MS;
    let answered = false;
    const reply = (afterMs: number, kind: ProbeResult["kind"]): void => {
      const inTime = this.clock.now() + afterMs <= deadline;
      this.clock.after(inTime ? afterMs : deadline - this.clock.now(), () => {
        if (!answered) listener.done({ kind: inTime ? kind : "silent", detail: kind, throughEtcd: probe === "read" });
        answered = true;
      });
    };
    const attempt = (): void => {
      const { condition } = this;
      if (condition === "crashed") return reply(ROUND_TRIP_MS, "refused");
      if (fresh && condition !== "unplugged") {
        if (this.synLoss > 0 && this.random() < this.synLoss) return void this.clock.after(1000, attempt);
        fresh = false;
        this.addWork(COST.handshake);
        this.clock.after(ROUND_TRIP_MS, () => listener.connected?.());
      }
      if (probe === "readiness" && condition === "draining") return reply(ROUND_TRIP_MS, "shutting down");
      if (probe === "readiness" && condition === "no etcd") reply(ETCD_CHECK_TIMEOUT_MS, "failed");
      if (this.latencyMs === Infinity) {
        this.stalled.push(attempt);
        return reply(Infinity, "silent");
      }
      this.addWork(COST[probe]);
      // /readyz skips the queue, but shares the processor with it.
      if (probe === "readiness") return reply(ROUND_TRIP_MS + this.queueMs / 20, "served");
      const shed = this.queueMs >= MAX_QUEUE_MS && this.random() > this.capacity / this.demand;
      reply(shed ? ROUND_TRIP_MS : this.latencyMs, shed ? "busy" : "served");
    };
    attempt();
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
