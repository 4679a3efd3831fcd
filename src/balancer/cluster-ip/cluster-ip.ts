import { isIPv6 } from "node:net";
import type { Replica } from "../../apiservers/health/replica.js";
import { type ApiserverPool, label, logFields } from "../../apiservers/pool.js";
import { formatEndpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { SECOND, systemClock } from "../../base/time/clock.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import type { Log } from "../../daemon/log.js";
import type { Problems } from "../../daemon/problems.js";
import { hasRoute } from "../../kernel/route.js";
import { SERVICE_PORT } from "../own-address.js";
import type { ServiceIpStatus } from "../status.js";
import { ClusterIpConnections } from "./connections.js";
import { RuleWriter } from "./rule-writer.js";
import { type ClusterIpRule, planRule } from "./rule.js";

/** A flushed rule must be back within 5 s. Looking is read-only, so it disturbs nobody. */
const CHECK_INTERVAL_MS = 2.5 * SECOND;

export interface ClusterIpOptions {
  /** An address, or "auto". */
  readonly setting: string;
  readonly leaseMs: number;
  readonly log: Log;
  readonly problems: Problems;
}

/** Serves the `kubernetes` ClusterIP from the kernel, following the uplink. Its rule outlives the process. */
export class ClusterIp {
  connectionsCut = 0;
  private condition: Pick<ServiceIpStatus, "state" | "reason"> = { state: "waiting", reason: "starting" };
  private readonly writer: RuleWriter;
  private readonly flows: ClusterIpConnections;
  private readonly upkeep = new PeriodicTask(systemClock, () => this.keep());

  constructor(
    private readonly pool: ApiserverPool,
    private readonly options: ClusterIpOptions,
  ) {
    this.writer = new RuleWriter(options.leaseMs);
    this.flows = new ClusterIpConnections(pool.picker, options.problems);
  }

  get status(): ServiceIpStatus {
    const { ip, writer, flows } = this;
    return {
      address: ip ? formatEndpoint({ host: ip, port: SERVICE_PORT }) : null,
      ...this.condition,
      target: writer.applied ? formatEndpoint(writer.applied.target) : null,
      wakesIdlePods: flows.wakesPods,
    };
  }

  /** Resolves after the first attempt to write the rule. */
  async start(): Promise<void> {
    const update = (): void => void this.upkeep.run();
    this.pool.picker.on("order", update).on("cut", (replica) => void this.cut(replica));
    this.pool.on("serviceIp", update);
    await Promise.all([this.upkeep.run(), this.flows.checkAbilities()]);
  }

  close(): Promise<void> {
    this.flows.close();
    return this.upkeep.stop();
  }

  private get ip(): string | undefined {
    return this.options.setting === "auto" ? this.pool.serviceIp : this.options.setting;
  }

  private async keep(): Promise<number> {
    const { ip, pool } = this;
    const rule = ip === undefined ? undefined : planRule(ip, pool.picker.order);
    if (ip === undefined) {
      this.enter(
        "waiting",
        "its address is not known yet; that takes an apiserver, and the right to get or list Services",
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
      ? Math.min(CHECK_INTERVAL_MS, this.writer.msUntilRenewal)
      : CHECK_INTERVAL_MS;
  }

  private async apply(rule: ClusterIpRule): Promise<void> {
    const { log } = this.options;
    const before = this.writer.applied;
    const upkeep = await this.writer.keep(rule);
    const frontend = { host: rule.ip, port: SERVICE_PORT };
    const target = this.pool.picker.get(formatEndpoint(rule.target));
    this.enter("active", `new connections go to ${target ? label(target) : formatEndpoint(rule.target)}`);

    const moved = before?.ip !== rule.ip || formatEndpoint(before.target) !== formatEndpoint(rule.target);
    if (upkeep === "restored")
      log.warn({}, "the ClusterIP's rule had been removed or changed, perhaps by a firewall reload; it is back");
    if (moved)
      log.info(
        { ...(target && logFields(target)), serviceIp: rule.ip },
        `at ${formatEndpoint(frontend)}, ${this.condition.reason}`,
      );
    if (moved || upkeep === "restored")
      await this.flows.redirected(frontend, target, moved && before?.ip === rule.ip ? before.target : frontend);
  }

  private async checkAddress(ip: string): Promise<void> {
    const { problems } = this.options;
    const routed = await hasRoute({ host: ip, port: SERVICE_PORT });
    const remedy = `add one on any link, as in \`ip route add ${ip} dev eth0\``;
    problems.set(
      "ClusterIP route",
      routed
        ? undefined
        : `there is no route to ${ip}, so programs on the host fail before they meet its rule; ${remedy}`,
    );
    const real = this.pool.serviceIp ?? ip;
    problems.set(
      "--service-ip",
      real === ip ? undefined : `--service-ip is ${ip}, but the kubernetes Service has ${real}; use that, or auto`,
    );
  }

  private enter(state: ServiceIpStatus["state"], reason: string): void {
    this.condition = { state, reason };
    this.options.problems.set(
      "ClusterIP",
      state === "active" ? undefined : `the ClusterIP's rule is not kept: ${reason}`,
    );
  }

  private async cut(replica: Replica): Promise<void> {
    // The rule moves first, or clients would reconnect to the same place.
    await this.upkeep.run();
    const { connections, woken } = await this.flows.cut(replica);
    this.connectionsCut += connections;
    if (connections === 0) return;
    const late =
      woken < connections ? `; ${connections - woken} of their clients will notice only when they next send` : "";
    this.options.log.warn(
      { ...logFields(replica), connections, woken },
      `cut ${connections} open to ${label(replica)} through the ClusterIP${late}`,
    );
  }
}
