import { messageOf } from "../../base/errors.js";
import { type Backoff, backoffMs } from "../../base/time/backoff.js";
import { type Clock, HOUR, type Random, SECOND, sleep } from "../../base/time/clock.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import { TokenBucket } from "../../base/time/token-bucket.js";
import type { Log } from "../../daemon/log.js";
import type { Problems } from "../../daemon/problems.js";
import type { SyncProgress } from "../health.js";
import type { LastSync } from "../status.js";
import { type ProxyTable, type SyncKind, writeAll } from "./table.js";

/** Together with the time to write the rules again, this repairs an `nft flush ruleset` within 5 s. */
const CHECK_INTERVAL_MS = 2 * SECOND;
/** A full sync repairs what the checksum cannot show, such as one element that somebody deleted. */
const FULL_SYNC_INTERVAL_MS = HOUR;
/** A failure caused by a flush passes at once. A lasting one is retried often enough to recover within seconds. */
const RETRY_BACKOFF: Backoff = { firstMs: 25, maxMs: 4 * SECOND, spread: 0.5 };
/** A lone change is written at once. Past this burst, changes are coalesced so that nft does not take a whole core. */
const WRITE_BURST = 10;
const WRITE_REFILL_MS = 100;

export interface SyncLoopOptions {
  readonly clock: Clock;
  readonly random: Random;
  readonly log: Log;
  readonly problems: Problems;
  /** Resolves once the event loop has delivered the I/O that is already waiting. */
  yieldToIo(): Promise<void>;
  /** Brings each table's desired ruleset up to date. It is called just before each write. */
  prepare(): void;
  onSynced(kind: SyncKind, tookMs: number): void;
  onFailed(): void;
}

/**
 * Decides when the tables are written, and checks that the kernel still has them. It does nothing before the first
 * request. Requests are not queued, so the backlog stays bounded however fast changes come.
 */
export class SyncLoop implements SyncProgress {
  waitingSince: number | undefined;
  lastSyncAt: number | undefined;
  lastWrite: LastSync | undefined;
  /** This is the time of the first request that came too late for the sync in progress. */
  private nextRequestAt: number | undefined;
  private fullSyncDueAt = 0;
  private checkDueAt = 0;
  private failures = 0;
  private readonly writeBudget: TokenBucket;
  private readonly task: PeriodicTask;

  constructor(
    private readonly tables: readonly ProxyTable[],
    private readonly options: SyncLoopOptions,
  ) {
    this.writeBudget = new TokenBucket(options.clock, WRITE_BURST, WRITE_REFILL_MS);
    this.task = new PeriodicTask(options.clock, () => this.runOnce());
  }

  request(): void {
    this.nextRequestAt ??= this.options.clock.wallTime();
    this.waitingSince ??= this.nextRequestAt;
    // After a failure the retry will take this change along, so changes cannot shorten the backoff.
    if (this.failures === 0) void this.task.run();
  }

  stop(): Promise<void> {
    return this.task.stop();
  }

  /** Resolves to the milliseconds until the next run. */
  private async runOnce(): Promise<number> {
    const { clock, random, problems, onFailed } = this.options;
    try {
      if (this.waitingSince !== undefined) await this.sync();
      await this.checkKernel();
      this.failures = 0;
      problems.set("nftables", undefined);
      return this.waitingSince === undefined ? this.checkDueAt - clock.now() : 0;
    } catch (error) {
      onFailed();
      problems.set("nftables", `cannot write the rules to nftables, and will try again: ${messageOf(error)}`);
      return backoffMs(RETRY_BACKOFF, this.failures++, random);
    }
  }

  private async sync(): Promise<void> {
    const { clock, yieldToIo, prepare, onSynced } = this.options;
    // Yielding lets all the watch events of one network read, or of one list, go into one transaction.
    await (this.writeBudget.isEmpty ? sleep(clock, WRITE_REFILL_MS) : yieldToIo());
    const startedAt = clock.now();
    this.nextRequestAt = undefined;
    prepare();
    const kind = await writeAll(this.tables);
    const tookMs = clock.now() - startedAt;

    this.lastSyncAt = clock.wallTime();
    this.waitingSince = this.nextRequestAt;
    if (kind === "full") {
      this.checkDueAt = clock.now() + CHECK_INTERVAL_MS;
      this.fullSyncDueAt = clock.now() + FULL_SYNC_INTERVAL_MS;
    }
    if (kind !== "none") {
      this.writeBudget.charge();
      this.lastWrite = { at: new Date(this.lastSyncAt).toISOString(), kind, tookMs: Math.round(tookMs) };
    }
    onSynced(kind, tookMs);
  }

  private async checkKernel(): Promise<void> {
    const { clock, log } = this.options;
    if (clock.now() < this.checkDueAt) return;
    this.checkDueAt = clock.now() + CHECK_INTERVAL_MS;
    const isIntact = (await Promise.all(this.tables.map((table) => table.isIntact()))).every(Boolean);
    if (!isIntact)
      log.warn(
        {},
        "something removed or replaced the proxy's rules in nftables table kubemoor_proxy, such as a firewall reload; writing them again",
      );
    if (isIntact && clock.now() < this.fullSyncDueAt) return;
    for (const table of this.tables) table.invalidate();
    this.request();
  }
}
