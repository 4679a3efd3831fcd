import { isDeepStrictEqual } from "node:util";
import { systemClock } from "../base/time/clock.js";
import { PeriodicTask } from "../base/time/periodic-task.js";
import { NftablesClient } from "../kernel/nftables/client.js";
import { ManagedTable, type ManagedTableOptions, type WriteKind } from "../kernel/nftables/managed-table.js";
import { MONITOR_INTERVAL_MS, type NftablesMonitor } from "../kernel/nftables/monitor.js";
import type { NftObject } from "../kernel/nftables/ruleset/objects.js";
import type { TableName } from "../kernel/nftables/tables.js";

/** A service proxy's large write overflows this. That costs only a comparison of our small table. */
const MONITOR_BUFFER_BYTES = 1024 * 1024;

/** Keeps one of the balancer's tables in the kernel, by having its owner sync in time, and whenever another program changes it. */
export class KeptTable {
  /** A change that is made through this client is not taken for another program's. */
  readonly nftables = new NftablesClient();
  private objects: readonly NftObject[] = [];
  private monitor: NftablesMonitor | undefined;
  private readonly table: ManagedTable;
  private readonly syncing: PeriodicTask;
  private readonly monitoring = new PeriodicTask(systemClock, async () => {
    if (this.readNotifications()) void this.sync();
    return MONITOR_INTERVAL_MS;
  });

  /** `sync` calls `write`, and resolves to the time until it is next due. Its calls never overlap. */
  constructor(name: TableName, options: Pick<ManagedTableOptions, "log" | "problems">, sync: () => Promise<number>) {
    const { log, problems } = options;
    this.table = new ManagedTable(name, { log, problems, clock: systemClock, nftables: this.nftables });
    this.syncing = new PeriodicTask(systemClock, sync);
  }

  /** Resolves after the first sync. */
  async start(): Promise<void> {
    await Promise.all([this.sync(), this.monitoring.run()]);
  }

  sync(): Promise<void> {
    return this.syncing.run();
  }

  /** The elements of the set `renewed` get their whole timeout again. */
  async write(objects: readonly NftObject[], renewed?: string): Promise<WriteKind> {
    this.monitor ??= this.nftables.monitor([this.table.name], MONITOR_BUFFER_BYTES);
    this.readNotifications();
    if (!isDeepStrictEqual(objects, this.objects)) this.table.desired.replace(this.objects, objects);
    this.objects = objects;
    if (renewed) this.table.desired.renewElements(renewed);
    return this.table.write();
  }

  /** The table stays. `lastUses` of the client are waited for. */
  async close(...lastUses: readonly Promise<unknown>[]): Promise<void> {
    await Promise.all([this.monitoring.stop(), this.syncing.stop(), ...lastUses]);
    this.monitor?.close();
    this.nftables.close();
  }

  private readNotifications(): boolean {
    return this.table.notice(this.monitor?.read() ?? []);
  }
}
