import type { Endpoint } from "../../base/address.js";
import { type Family, inAnySubnet, ownAddresses, subnetOfAll } from "../../base/subnet.js";
import type { Log } from "../../daemon/log.js";
import type { Problems } from "../../daemon/problems.js";
import { listTables, proxyTable } from "../../kernel/nftables/nft.js";
import { HealthCheckPorts, isHealthy } from "../health.js";
import type { ProxyMetrics } from "../metrics.js";
import type { Plan } from "../routing/plan.js";
import { nodePortSubnets, podMatch, type ProxySettings } from "../settings/settings.js";
import type { OwnNode } from "../watch/node.js";
import type { Slice } from "../watch/slice.js";
import { SyncLoop } from "./sync-loop.js";
import { ProxyTable, type SyncKind } from "./table.js";
import { UdpCleaner } from "./udp-cleaner.js";
import { UdpFlows } from "./udp-flows.js";

/** What is known of the cluster, beyond its Services. */
export interface ClusterInfo {
  readonly node: OwnNode;
  readonly serviceSubnets: readonly string[];
  readonly apiservers: readonly Endpoint[];
}

export interface DataplaneOptions {
  readonly settings: ProxySettings;
  readonly families: readonly Family[];
  readonly metrics: ProxyMetrics;
  readonly log: Log;
  readonly problems: Problems;
  clusterInfo(): ClusterInfo;
  /** These Services' entries in `plan.skipped` may have changed. */
  affected(keys: ReadonlySet<string>): void;
  rewritten(tookMs: number): void;
}

/** Carries a plan out on this machine: first the rules, and then what must follow them. */
export class Dataplane {
  readonly syncLoop: SyncLoop;
  isOpen = false;
  private readonly tables: readonly ProxyTable[];
  private readonly udpFlows: UdpFlows;
  private readonly udpCleaner: UdpCleaner;
  private readonly healthChecks: HealthCheckPorts;
  /** When each slice's oldest unwritten change was set off, and whether the write under way has it. */
  private readonly triggers = new Map<string, { readonly family: Family; readonly at: number; isTaken?: true }>();
  private nodePortSubnets: readonly string[] = [];

  constructor(
    private readonly plan: Plan,
    private readonly options: DataplaneOptions,
  ) {
    const { settings, families, metrics, log, problems } = options;
    this.tables = families.map((family) => new ProxyTable(family, settings.nodeName));
    this.udpFlows = new UdpFlows(plan.ownership, this.tables);
    this.udpCleaner = new UdpCleaner(this.udpFlows, {
      problems,
      nodePortIps: () => this.nodePortIps(),
      cleaned: ({ family, removed }, flows, tookMs) => {
        metrics.cleaned(family, flows, tookMs);
        if (removed.length > 0) this.syncLoop.request();
      },
    });
    this.healthChecks = new HealthCheckPorts(settings.nodeName, () => isHealthy(this.syncLoop, Date.now()), problems);
    const steps = {
      prepare: () => this.prepare(),
      written: (write: SyncKind, tookMs: number) => this.written(write, tookMs),
      failed: () => metrics.syncFailed(),
    };
    this.syncLoop = new SyncLoop(this.tables, steps, log, problems);
  }

  /** Rejects if nft cannot be run at all. */
  async open(): Promise<void> {
    const present = await listTables();
    for (const table of this.tables) {
      if (present.includes(proxyTable(table.family))) await this.udpFlows.adopt(table.family);
      else table.markAbsent();
    }
    this.isOpen = true;
  }

  noteTrigger(before: Slice | undefined, { metadata, family, triggeredAt }: Slice): void {
    const [key, at] = [`${metadata.namespace}/${metadata.name}`, Date.parse(triggeredAt ?? "")];
    const isNew = at > performance.timeOrigin && triggeredAt !== before?.triggeredAt;
    if (family && isNew && !this.triggers.has(key)) this.triggers.set(key, { family, at });
  }

  private prepare(): void {
    const { settings, metrics, clusterInfo, affected } = this.options;
    const { node, serviceSubnets, apiservers } = clusterInfo();
    const reserved = this.plan.reserveApiserverAddresses(apiservers);
    const recomputed = this.plan.recompute();
    const { changes } = recomputed;
    this.nodePortSubnets = nodePortSubnets(settings, node);
    this.udpFlows.note(changes);
    const inputs = {
      pods: podMatch(settings, node),
      masqueradeAll: settings.masqueradeAll,
      masqueradeBit: settings.masqueradeBit,
      nodePortSubnets: this.nodePortSubnets,
      serviceSubnets,
      apiservers: reserved,
    };
    for (const table of this.tables) table.update(changes, inputs);
    this.healthChecks.expect(changes);
    for (const trigger of this.triggers.values()) trigger.isTaken = true;
    metrics.syncStarted();
    affected(recomputed.affected);
  }

  private written(write: SyncKind, tookMs: number): void {
    const { families, metrics, rewritten } = this.options;
    metrics.synced(write, tookMs);
    for (const [key, { family, at, isTaken }] of this.triggers) {
      if (isTaken && this.triggers.delete(key)) metrics.programmed(family, Date.now() - at);
    }
    // While the rules were missing, flows may have been tracked with no translation.
    if (write === "full") this.udpFlows.recheck(families);
    this.udpCleaner.add(this.udpFlows.takeCleanups());
    const isEverywhere = families.every((family) => this.nodePortSubnets.includes(subnetOfAll(family)));
    this.healthChecks.publish(() => (isEverywhere ? ["0.0.0.0"] : this.nodePortIps()));
    if (write === "full") rewritten(tookMs);
  }

  private nodePortIps(): string[] {
    return ownAddresses().filter((ip) => inAnySubnet(ip, this.nodePortSubnets));
  }
}
