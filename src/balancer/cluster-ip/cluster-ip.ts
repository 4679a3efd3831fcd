import { isIPv6 } from "node:net";
import { isDeepStrictEqual } from "node:util";
import type { Replica } from "../../apiservers/health/replica.js";
import type { ApiserverPool } from "../../apiservers/pool.js";
import { describeReplica, logFields } from "../../apiservers/replica-log.js";
import { formatEndpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { countOf } from "../../base/text.js";
import { SECOND, systemClock } from "../../base/time/clock.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import type { Log } from "../../daemon/log.js";
import { AFFECTS_TRAFFIC, type Problems } from "../../daemon/problems.js";
import { NftablesClient } from "../../kernel/nftables/client.js";
import { TABLES } from "../../kernel/nftables/tables.js";
import { hasRoute } from "../../kernel/route.js";
import { KeptTable } from "../kept-table.js";
import { SERVICE_PORT } from "../own-address.js";
import { ROUTE_TOPIC, type ServiceIpStatus } from "../status.js";
import { ClientResets } from "./client-resets.js";
import { ClusterIpConnections } from "./connections.js";
import { resetObjects } from "./reset-rules.js";
import { type ClusterIpRule, LEASE_SET, planRule, ruleObjects } from "./rule.js";
import { UnansweredRequests } from "./unanswered-requests.js";

/** A failed write is retried, and the route to the ClusterIP is looked up, this often. */
const CHECK_INTERVAL_MS = 2.5 * SECOND;
/** Two renewals can fail before the lease runs out. More would disturb other programs, whose nft reads restart on any commit. */
const RENEWALS_PER_LEASE = 3;
/** A first start must find a replica and read the Service, which takes a moment. Only a longer wait deserves a warning. */
const START_UP_GRACE_MS = 10 * SECOND;

export interface ClusterIpOptions {
  /** The setting is an address, or "auto". */
  readonly setting: string;
  readonly leaseMs: number;
  readonly log: Log;
  readonly problems: Problems;
  onReset?(replica: Replica, connections: number): void;
}

/** Serves the `kubernetes` ClusterIP from the kernel, following the pool. Its rule outlives the process. */
export class ClusterIp {
  connectionsReset = 0;
  private condition: Pick<ServiceIpStatus, "state" | "reason"> = {
    state: "waiting",
    reason: "the balancer is starting",
  };
  private readonly warnAfter = systemClock.now() + START_UP_GRACE_MS;
  /** The kernel was last seen to hold this rule. */
  private applied: ClusterIpRule | undefined;
  private renewAt = 0;
  private readonly table: KeptTable;
  private readonly connections: ClusterIpConnections;
  /** The traffic reader has a socket of its own, since the table's may be waiting behind another program's transaction. */
  private readonly trafficReader = new NftablesClient();
  private readonly checkingRequests: PeriodicTask;
  private readonly resetsInProgress = new Set<Promise<void>>();

  constructor(
    private readonly pool: ApiserverPool,
    private readonly options: ClusterIpOptions,
  ) {
    this.table = new KeptTable(TABLES.balancer, options, () => this.sync());
    const resets = new ClientResets(this.table.nftables, systemClock);
    this.connections = new ClusterIpConnections(pool.picker, resets, options.problems);
    const requests = new UnansweredRequests<Replica>(this.trafficReader, systemClock, options.problems, (replica) =>
      this.connections.noteRequest(replica),
    );
    this.checkingRequests = new PeriodicTask(systemClock, () => requests.check(this.applied?.ip, pool.picker.order));
  }

  get status(): ServiceIpStatus {
    const { ip, applied, connections } = this;
    return {
      address: ip ? formatEndpoint({ host: ip, port: SERVICE_PORT }) : null,
      ...this.condition,
      target: applied?.isLeased ? formatEndpoint(applied.target) : null,
      wakesIdlePods: connections.wakesPods,
    };
  }

  /** Resolves after the first attempt to write the rule. */
  async start(): Promise<void> {
    const update = (): void => void this.table.sync();
    this.pool.picker.on("order", update).on("reset", (replica, cause) => {
      // Pods have tokens, which a replica that rejects our client certificate still accepts.
      if (cause === "credentials" && !this.pool.identity?.token) return;
      const reset = this.resetConnectionsTo(replica).finally(() => this.resetsInProgress.delete(reset));
      this.resetsInProgress.add(reset);
    });
    this.pool.on("serviceIp", update);
    await Promise.all([this.table.start(), this.checkingRequests.run()]);
  }

  async close(): Promise<void> {
    this.connections.close();
    await this.table.close(this.checkingRequests.stop(), ...this.resetsInProgress);
    this.trafficReader.close();
  }

  countConnections(replica: Replica): Promise<number> {
    return this.connections.countTo(replica);
  }

  private get ip(): string | undefined {
    return this.options.setting === "auto" ? this.pool.serviceIp : this.options.setting;
  }

  private async sync(): Promise<number> {
    const { ip, pool } = this;
    const rule = ip === undefined ? undefined : planRule(ip, pool.picker.usable);
    if (ip === undefined) {
      this.enter(
        "waiting",
        "the address of Service default/kubernetes has not been read yet, which needs a healthy apiserver and the permission to get or list Services",
      );
    } else if (!rule) {
      // Any rule from an earlier run stays, since it may well work.
      this.enter(
        "waiting",
        `no apiserver is known at an IPv${isIPv6(ip) ? 6 : 4} address that pods could reach; give one with --server`,
      );
    } else {
      await this.apply(rule).catch((error: unknown) => this.enter("failed", messageOf(error)));
      await this.checkAddress(ip);
    }
    return this.condition.state === "active"
      ? Math.min(CHECK_INTERVAL_MS, this.renewAt - systemClock.now())
      : CHECK_INTERVAL_MS;
  }

  private async apply(rule: ClusterIpRule): Promise<void> {
    const { log } = this.options;
    const before = this.applied;
    // A kernel that refuses the rules for resets must still get the rule that serves the ClusterIP.
    if (before?.ip !== rule.ip) await this.connections.checkAbilities(rule.ip);
    const wasRepaired = await this.write(rule);
    const frontend = { host: rule.ip, port: SERVICE_PORT };
    const target = this.pool.picker.get(formatEndpoint(rule.target));
    const name = target ? describeReplica(target) : formatEndpoint(rule.target);
    this.enter("active", rule.isLeased ? `new connections go to ${name}` : describeFallback(rule));

    const moved = before?.ip !== rule.ip || formatEndpoint(before.target) !== formatEndpoint(rule.target);
    if (rule.isLeased !== before?.isLeased || (moved && rule.isLeased))
      log.info(
        { ...(target && logFields(target)), serviceIp: rule.ip },
        `serving the ClusterIP ${formatEndpoint(frontend)}: ${this.condition.reason}`,
      );
    if (moved || wasRepaired)
      await this.connections.redirected(frontend, target, moved && before?.ip === rule.ip ? before.target : frontend);
  }

  /** Resolves to whether it undid another program's change. */
  private async write(rule: ClusterIpRule): Promise<boolean> {
    const { leaseMs } = this.options;
    const objects = [...ruleObjects(rule, leaseMs), ...(this.connections.wakesPods ? resetObjects(rule.ip) : [])];
    const isRenewal = systemClock.now() >= this.renewAt || !isDeepStrictEqual(rule, this.applied);
    if (isRenewal) this.renewAt = systemClock.now() + leaseMs / RENEWALS_PER_LEASE;
    try {
      const kind = await this.table.write(objects, isRenewal ? LEASE_SET : undefined);
      this.applied = rule;
      return kind === "repair";
    } catch (error) {
      this.applied = undefined;
      throw error;
    }
  }

  private async checkAddress(ip: string): Promise<void> {
    const { problems } = this.options;
    const routed = await hasRoute({ host: ip, port: SERVICE_PORT });
    const remedy = `add a route on any link, as in \`ip route add ${ip} dev eth0\``;
    problems.set(
      ROUTE_TOPIC,
      routed
        ? undefined
        : `there is no route to ${ip}, so programs on the host fail before they reach the ClusterIP's rule; ${remedy}`,
      AFFECTS_TRAFFIC,
    );
    const real = this.pool.serviceIp ?? ip;
    problems.set(
      "--service-ip",
      real === ip ? undefined : `--service-ip is ${ip}, but the kubernetes Service has ${real}; use that, or auto`,
      AFFECTS_TRAFFIC,
    );
  }

  private enter(state: ServiceIpStatus["state"], reason: string): void {
    this.condition = { state, reason };
    const isFine = state === "active" || (state === "waiting" && systemClock.now() < this.warnAfter);
    const outcome =
      state === "failed" ? "cannot write the ClusterIP's nftables rule" : "the ClusterIP's rule is not written yet";
    this.options.problems.set("ClusterIP", isFine ? undefined : `${outcome}: ${reason}`, AFFECTS_TRAFFIC);
  }

  private async resetConnectionsTo(replica: Replica): Promise<void> {
    // The rule moves first, or clients would reconnect to the same place.
    await this.table.sync();
    const { connections, woken } = await this.connections.resetTo(replica);
    this.connectionsReset += connections;
    this.options.onReset?.(replica, connections);
    if (connections === 0) return;
    const late =
      woken < connections
        ? `; ${connections - woken} of their clients did not confirm it, and may notice only when they next send`
        : "";
    this.options.log.warn(
      { ...logFields(replica), connections, woken },
      `reset ${countOf(connections, "connection")} to ${describeReplica(replica)} through the ClusterIP${late}`,
    );
  }
}

function describeFallback({ fallbacks }: ClusterIpRule): string {
  const all = fallbacks.map(formatEndpoint).join(", ");
  return `no replica is healthy, so a service proxy decides where new connections go; without one, they go to ${all}`;
}
