import { setImmediate as yieldToIo } from "node:timers/promises";
import { messageOf } from "../../base/errors.js";
import { familiesOf, type Family, inAnySubnet, ownAddresses, subnetOfAll } from "../../base/subnet.js";
import { systemClock } from "../../base/time/clock.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import type { Log } from "../../daemon/log.js";
import type { Problems } from "../../daemon/problems.js";
import { NftablesClient } from "../../kernel/nftables/client.js";
import type { WriteKind } from "../../kernel/nftables/managed-table.js";
import type { NftablesMonitor } from "../../kernel/nftables/monitor.js";
import { HealthCheckPorts, isHealthy } from "../health.js";
import { LoopbackNodePorts } from "../loopback-nodeports.js";
import type { ProxyMetrics } from "../metrics.js";
import { LEASE_MS, type Precedence } from "../nftables/precedence.js";
import type { ApiAddress } from "../routing/apiserver-addresses.js";
import type { Plan } from "../routing/plan.js";
import { describeClosedFamily, loopbackFamilies, nodePortSubnets } from "../settings/nodeport-addresses.js";
import { podMatch, type ProxySettings } from "../settings/settings.js";
import type { OwnNode } from "../watch/node.js";
import type { Slice } from "../watch/slice.js";
import { AffinityClients } from "./affinity-clients.js";
import { SyncLoop } from "./sync-loop.js";
import { ProxyTable } from "./table.js";
import { UdpCleaner } from "./udp-cleaner.js";
import { UdpFlows } from "./udp-flows.js";

/** Only waiting notifications take memory. If more come between two reads, the whole table is compared. */
const MONITOR_BUFFER_BYTES = 16 * 1024 * 1024;
/** Two renewals in a row may fail before the lease runs out. */
const RENEWAL_INTERVAL_MS = LEASE_MS / 3;

/** The base chains depend on these, as well as on the settings. */
export interface ClusterInfo {
  readonly node: OwnNode;
  readonly serviceSubnets: readonly string[];
  readonly apiservers: readonly ApiAddress[];
}

export interface DataplaneOptions {
  readonly settings: ProxySettings;
  readonly families: readonly Family[];
  readonly metrics: ProxyMetrics;
  readonly log: Log;
  readonly problems: Problems;
  clusterInfo(): ClusterInfo;
  precedence(): Precedence;
  /** The entries of `plan.skipped` for these Service keys may have changed. */
  onSkippedChanged(keys: ReadonlySet<string>): void;
  onFullSync(tookMs: number): void;
}

/** Applies a Plan to this machine: first the nftables rules, and then the conntrack cleanup and health check ports. */
export class Dataplane {
  readonly syncLoop: SyncLoop;
  isOpen = false;
  private readonly nftables = new NftablesClient();
  private monitor: NftablesMonitor | undefined;
  private readonly tables: readonly ProxyTable[];
  private readonly udpFlows: UdpFlows;
  private readonly udpCleaner: UdpCleaner;
  private readonly affinityClients: ReadonlyMap<Family, AffinityClients>;
  private readonly healthChecks: HealthCheckPorts;
  private readonly loopbackNodePorts: LoopbackNodePorts;
  /**
   * For the network programming metric, this holds the last-change-trigger-time of each EndpointSlice's oldest
   * unwritten change, and whether the sync in progress includes it.
   */
  private readonly triggers = new Map<string, { readonly family: Family; readonly at: number; isInSync?: true }>();
  private nodePortSubnets: readonly string[] = [];
  private precedence: Precedence | undefined;
  private isRenewalDue = false;
  private readonly renewals = new PeriodicTask(systemClock, async () => {
    this.isRenewalDue = true;
    // Nothing may be written before the first sync.
    if (this.precedence) this.syncLoop.request();
    return RENEWAL_INTERVAL_MS;
  });

  constructor(
    private readonly plan: Plan,
    private readonly options: DataplaneOptions,
  ) {
    const { settings, families, metrics, log, problems } = options;
    const tableOptions = { nftables: this.nftables, clock: systemClock, log, problems };
    this.tables = families.map((family) => new ProxyTable(family, tableOptions));
    this.udpFlows = new UdpFlows(plan.ownership, this.tables);
    this.udpCleaner = new UdpCleaner(this.udpFlows, {
      problems,
      nodePortIps: () => this.nodePortIps(),
      onCleaned: ({ family, removed }, flows, tookMs) => {
        metrics.cleaned(family, flows, tookMs);
        // The removed frontends can now leave the kernel's UDP sets, which takes another sync.
        if (removed.length > 0) this.syncLoop.request();
      },
    });
    this.affinityClients = new Map(
      families.map((family) => [family, new AffinityClients(family, this.nftables, problems)]),
    );
    this.healthChecks = new HealthCheckPorts(settings.nodeName, () => isHealthy(this.syncLoop, Date.now()), problems);
    this.loopbackNodePorts = new LoopbackNodePorts(loopbackFamilies(settings.nodeportAddresses), problems);
    this.syncLoop = new SyncLoop(this.tables, {
      clock: systemClock,
      random: Math.random,
      problems,
      yieldToIo,
      readForeignChanges: () => this.monitor?.read() ?? [],
      prepare: () => this.prepare(),
      onTableSynced: (family, kind) => this.afterTableSync(family, kind),
      onSynced: (kind, tookMs) => this.afterSync(kind, tookMs),
      onFailed: () => metrics.syncFailed(),
    });
  }

  /** Reads what an earlier run left in the kernel. It rejects if nftables cannot be used at all. */
  async open(): Promise<void> {
    const names = this.tables.map(({ managed }) => managed.name);
    const present = await this.nftables.listTables();
    this.monitor = this.nftables.monitor(names, MONITOR_BUFFER_BYTES);
    for (const { family, managed } of this.tables) {
      if (!present.includes(managed.name)) continue;
      await this.udpFlows.adopt(family, this.nftables);
      managed.readAhead();
    }
    this.isOpen = true;
    void this.renewals.run();
  }

  async stop(): Promise<void> {
    await Promise.all([this.renewals.stop(), this.syncLoop.stop()]);
  }

  noteTrigger(before: Slice | undefined, { metadata, family, triggeredAt }: Slice): void {
    const [key, at] = [`${metadata.namespace}/${metadata.name}`, Date.parse(triggeredAt ?? "")];
    const isNew = at > performance.timeOrigin && triggeredAt !== before?.triggeredAt;
    if (family && this.options.families.includes(family) && isNew && !this.triggers.has(key))
      this.triggers.set(key, { family, at });
  }

  private async prepare(): Promise<void> {
    const { settings, metrics, log, problems, clusterInfo, onSkippedChanged } = this.options;
    const [isFirstSync, precedence] = [this.precedence === undefined, this.options.precedence()];
    const { node, serviceSubnets, apiservers } = clusterInfo();
    this.plan.reserveApiserverAddresses(apiservers);
    const { changes, affected } = this.plan.recompute();
    this.nodePortSubnets = nodePortSubnets(settings.nodeportAddresses, node);
    problems.set("NodePorts", describeClosedFamily(settings.nodeportAddresses, familiesOf(serviceSubnets)));
    this.udpFlows.note(changes);
    const inputs = {
      pods: podMatch(settings, node),
      masqueradeAll: settings.masqueradeAll,
      masqueradeBit: settings.masqueradeBit,
      nodePortSubnets: this.nodePortSubnets,
      serviceSubnets,
      dropUnallocated: settings.dropUnallocated,
      apiservers: this.plan.reservedAddresses,
      precedence,
    };
    for (const table of this.tables) table.update(changes, inputs);
    if (this.isRenewalDue || precedence !== this.precedence) for (const table of this.tables) table.renewLease();
    this.isRenewalDue = false;
    this.precedence = precedence;
    for (const clients of this.affinityClients.values()) clients.note(changes);
    this.healthChecks.update(changes);
    this.loopbackNodePorts.update(changes);
    for (const trigger of this.triggers.values()) trigger.isInSync = true;
    metrics.syncStarted();
    onSkippedChanged(affected);
    for (const clients of isFirstSync ? this.affinityClients.values() : []) {
      await clients
        .copyFromSetsOfBackends(changes)
        .catch((error: unknown) =>
          log.warn(
            {},
            `session affinity starts again, since the last version's clients could not be copied: ${messageOf(error)}`,
          ),
        );
    }
  }

  private afterTableSync(family: Family, kind: WriteKind): void {
    const { families, metrics } = this.options;
    for (const [key, trigger] of this.triggers) {
      if (trigger.family === family && trigger.isInSync && this.triggers.delete(key))
        metrics.programmed(family, Date.now() - trigger.at);
    }
    // While the rules were missing, conntrack may have recorded UDP flows with no DNAT.
    if (kind === "full" || kind === "repair") this.udpFlows.recheck(family);
    this.udpCleaner.add(this.udpFlows.takeCleanups(family));
    this.affinityClients.get(family)?.sweep();
    const isEverywhere = families.every((each) => this.nodePortSubnets.includes(subnetOfAll(each)));
    this.healthChecks.publish(family, () => (isEverywhere ? ["0.0.0.0"] : this.nodePortIps()));
  }

  private afterSync(kind: WriteKind, tookMs: number): void {
    const { metrics, onFullSync } = this.options;
    metrics.synced(kind, tookMs);
    if (kind === "full") onFullSync(tookMs);
  }

  nodePortIps(): string[] {
    return ownAddresses().filter((ip) => inAnySubnet(ip, this.nodePortSubnets));
  }
}
