import { messageOf } from "../../base/errors.js";
import type { Family } from "../../base/subnet.js";
import { type Backoff, backoffMs } from "../../base/time/backoff.js";
import { type Clock, HOUR, type Random, SECOND } from "../../base/time/clock.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import { TokenBucket } from "../../base/time/token-bucket.js";
import { AFFECTS_TRAFFIC, type Problems } from "../../daemon/problems.js";
import { NFTABLES_TOPIC, type WriteKind } from "../../kernel/nftables/managed-table.js";
import { type ForeignChange, MONITOR_INTERVAL_MS } from "../../kernel/nftables/monitor.js";
import type { SyncProgress } from "../health.js";
import type { LastSync } from "../status.js";
import type { ProxyTable } from "./table.js";

/** Notifications report each change. This comparison of everything is for the case that one day they do not. */
const AUDIT_INTERVAL_MS = HOUR;
/** A failure caused by a flush passes at once. A lasting one is retried often enough to recover within seconds. */
const RETRY_BACKOFF: Backoff = { firstMs: 25, maxMs: 4 * SECOND, spread: 0.5 };
/** A lone change is written at once. Past this burst, changes are coalesced since each commit makes the kernel validate the table. */
const WRITE_BURST = 10;
const WRITE_REFILL_MS = 100;
/** A Service that has not changed for about this long has a budget of its own, so that it does not wait because another one rolls. */
const QUIET_AFTER_MS = SECOND;

export interface SyncLoopOptions {
  readonly clock: Clock;
  readonly random: Random;
  readonly problems: Problems;
  /** Resolves once the event loop has delivered the I/O that is already waiting. */
  yieldToIo(): Promise<void>;
  /** Returns what other programs have changed since the last call. */
  readForeignChanges(): readonly ForeignChange[];
  /** Brings each table's desired ruleset up to date. It is called just before each write. */
  prepare(): void | Promise<void>;
  /** The kernel holds this family's latest rules, whatever becomes of the other's. */
  onTableSynced(family: Family, kind: WriteKind): void;
  /** The kernel holds the latest rules of every family. */
  onSynced(kind: WriteKind, tookMs: number): void;
  onFailed(): void;
}

/**
 * Decides when the tables are written: after a request, or after another program has changed them. It does nothing
 * before the first request. Requests are not queued, so the backlog stays bounded however fast changes come.
 */
export class SyncLoop implements SyncProgress {
  waitingSince: number | undefined;
  lastSyncAt: number | undefined;
  lastWrite: LastSync | undefined;
  /** `nextRequestAt` is the time of the first request that came too late for the sync in progress. */
  private nextRequestAt: number | undefined;
  private auditDueAt = 0;
  private failures = 0;
  /** A table that has failed is not written again before `retryAt`. The others are, so that one IP family cannot hold up the other. */
  private readonly failed = new Set<ProxyTable>();
  private retryAt = 0;
  /** `writes` holds the kinds of write that have succeeded since the last sync that was complete. */
  private readonly writes = new Set<WriteKind>();
  private readonly writeBudget: TokenBucket;
  private readonly quietBudget: TokenBucket;
  private readonly lastChangeAt = new Map<string, number>();
  private isHurried = false;
  private endPause: (() => void) | undefined;
  private readonly task: PeriodicTask;
  private readonly monitoring: PeriodicTask;

  constructor(
    private readonly tables: readonly ProxyTable[],
    private readonly options: SyncLoopOptions,
  ) {
    this.writeBudget = new TokenBucket(options.clock, WRITE_BURST, WRITE_REFILL_MS);
    this.quietBudget = new TokenBucket(options.clock, WRITE_BURST, WRITE_REFILL_MS);
    this.task = new PeriodicTask(options.clock, () => this.runOnce());
    this.monitoring = new PeriodicTask(options.clock, async () => {
      if (this.noticeForeignChanges()) this.request();
      return MONITOR_INTERVAL_MS;
    });
  }

  /** `service` is the key of the Service that has changed, if that is the cause. */
  request(service?: string): void {
    if (this.lastSyncAt === undefined && this.waitingSince === undefined) void this.monitoring.run();
    if (service !== undefined) this.hurryIfQuiet(service);
    this.nextRequestAt ??= this.options.clock.wallTime();
    this.waitingSince ??= this.nextRequestAt;
    if (this.failed.size < this.tables.length) void this.task.run();
  }

  async stop(): Promise<void> {
    await Promise.all([this.monitoring.stop(), this.task.stop()]);
  }

  private hurryIfQuiet(service: string): void {
    const now = this.options.clock.now();
    // The map is in the order of time.
    for (const [key, at] of this.lastChangeAt) {
      if (now - at < QUIET_AFTER_MS) break;
      this.lastChangeAt.delete(key);
    }
    const wasQuiet = !this.lastChangeAt.delete(service);
    this.lastChangeAt.set(service, now);
    if (!wasQuiet || this.isHurried || this.quietBudget.isEmpty) return;
    this.quietBudget.charge();
    this.isHurried = true;
    this.endPause?.();
  }

  /** Resolves to the milliseconds until the next run. */
  private async runOnce(): Promise<number> {
    const { clock, random, problems, onFailed } = this.options;
    try {
      if (clock.now() >= this.auditDueAt) this.startAudit();
      if (clock.now() >= this.retryAt) this.failed.clear();
      this.continueAuditIfIdle();
      if (this.waitingSince !== undefined) await this.sync();
      if (this.failed.size > 0) return this.retryAt - clock.now();
      this.failures = 0;
      problems.set(NFTABLES_TOPIC, undefined);
      this.continueAuditIfIdle();
      return this.waitingSince === undefined ? this.auditDueAt - clock.now() : 0;
    } catch (error) {
      onFailed();
      problems.set(
        NFTABLES_TOPIC,
        `cannot write the rules to nftables, and will try again: ${messageOf(error)}`,
        AFFECTS_TRAFFIC,
      );
      this.retryAt = clock.now() + backoffMs(RETRY_BACKOFF, this.failures++, random);
      return this.retryAt - clock.now();
    }
  }

  private async sync(): Promise<void> {
    const { clock, yieldToIo, prepare, onSynced } = this.options;
    // Yielding lets all the watch events of one network read, or of one list, go into one transaction.
    await (this.writeBudget.isEmpty && !this.isHurried ? this.pause() : yieldToIo());
    this.isHurried = false;
    const startedAt = clock.now();
    this.nextRequestAt = undefined;
    this.noticeForeignChanges();
    await prepare();
    await this.writeTables();
    if (this.failed.size > 0) return;
    const kind = (["full", "repair", "partial"] as const).find((each) => this.writes.has(each)) ?? "none";
    this.writes.clear();
    const tookMs = clock.now() - startedAt;

    this.lastSyncAt = clock.wallTime();
    this.waitingSince = this.nextRequestAt;
    if (kind !== "none") {
      const at = new Date(this.lastSyncAt).toISOString();
      this.lastWrite = { at, kind: kind === "partial" ? kind : "full", tookMs: Math.round(tookMs) };
    }
    onSynced(kind, tookMs);
  }

  /** Every write has ended before this rejects. */
  private async writeTables(): Promise<void> {
    const write = async (table: ProxyTable): Promise<WriteKind> => {
      const kind = await table.write().catch((error: unknown) => {
        this.failed.add(table);
        throw error;
      });
      this.writes.add(kind);
      this.options.onTableSynced(table.family, kind);
      return kind;
    };
    const writing = this.tables.filter((table) => !this.failed.has(table)).map(write);
    await Promise.allSettled(writing);
    if ((await Promise.all(writing)).some((kind) => kind !== "none")) this.writeBudget.charge();
  }

  private pause(): Promise<void> {
    return new Promise((resolve) => {
      this.options.clock.after(WRITE_REFILL_MS, resolve);
      this.endPause = resolve;
    });
  }

  private startAudit(): void {
    this.auditDueAt = this.options.clock.now() + AUDIT_INTERVAL_MS;
    for (const { managed } of this.tables) managed.startAudit();
  }

  private continueAuditIfIdle(): void {
    if (this.waitingSince === undefined && this.tables.some(({ managed }) => managed.continueAudit()))
      this.waitingSince = this.options.clock.wallTime();
  }

  /** Returns whether a table needs a write. */
  private noticeForeignChanges(): boolean {
    const changes = this.options.readForeignChanges();
    return this.tables.map(({ managed }) => managed.notice(changes)).includes(true);
  }
}
