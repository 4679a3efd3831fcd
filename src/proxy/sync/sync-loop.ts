import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../../base/errors.js";
import { type Backoff, backoffMs } from "../../base/time/backoff.js";
import { HOUR, SECOND, systemClock } from "../../base/time/clock.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import { TokenBucket } from "../../base/time/token-bucket.js";
import type { Log } from "../../daemon/log.js";
import type { Problems } from "../../daemon/problems.js";
import type { SyncProgress } from "../health.js";
import type { LastSync } from "../status.js";
import { type ProxyTable, type SyncKind, writeAll } from "./table.js";

/** With the time to write the rules again, a flush is mended within 5 s. */
const CHECK_EVERY_MS = 2 * SECOND;
/** Mends what the check cannot see, such as an element that somebody deleted. */
const REWRITE_EVERY_MS = HOUR;
const RETRY_BACKOFF: Backoff = { firstMs: 25, maxMs: 4 * SECOND, spread: 0.5 };
/** A lone change is written at once. In a storm changes are gathered, so that nft does not take a whole core. */
const WRITE_BURST = 10;
const WRITE_REFILL_MS = 100;

export interface Steps {
  /** Brings the tables' ledger up to date. */
  prepare(): void;
  written(write: SyncKind, tookMs: number): void;
  failed(): void;
}

/** When the tables are written. The backlog is a set of changed Services, so however fast changes come it stays bounded. */
export class SyncLoop implements SyncProgress {
  waitingSince: number | undefined;
  lastSyncAt: number | undefined;
  lastWrite: LastSync | undefined;
  private firstUntakenAt: number | undefined;
  private rewriteAt = 0;
  private checkAt = 0;
  private failures = 0;
  private readonly allowance = new TokenBucket(systemClock, WRITE_BURST, WRITE_REFILL_MS);
  private readonly task = new PeriodicTask(systemClock, () => this.turn());

  constructor(
    private readonly tables: readonly ProxyTable[],
    private readonly steps: Steps,
    private readonly log: Log,
    private readonly problems: Problems,
  ) {}

  request(): void {
    this.firstUntakenAt ??= Date.now();
    this.waitingSince ??= this.firstUntakenAt;
    if (this.failures === 0) void this.task.run();
  }

  stop(): Promise<void> {
    return this.task.stop();
  }

  private async turn(): Promise<number> {
    try {
      if (this.waitingSince !== undefined) await this.sync();
      await this.checkKernel();
      this.failures = 0;
      this.problems.set("nftables", undefined);
      return this.waitingSince === undefined ? this.checkAt - performance.now() : 0;
    } catch (error) {
      this.steps.failed();
      this.problems.set("nftables", `cannot write the rules, and will try again: ${messageOf(error)}`);
      return backoffMs(RETRY_BACKOFF, this.failures++);
    }
  }

  private async sync(): Promise<void> {
    // The events of one network read, or of one list, all arrive before the next turn.
    await (this.allowance.isEmpty ? sleep(WRITE_REFILL_MS) : nextTurn());
    const startedAt = performance.now();
    this.firstUntakenAt = undefined;
    this.steps.prepare();
    const write = await writeAll(this.tables);
    const tookMs = performance.now() - startedAt;

    this.lastSyncAt = Date.now();
    this.waitingSince = this.firstUntakenAt;
    if (write === "full") {
      this.checkAt = fromNow(CHECK_EVERY_MS);
      this.rewriteAt = fromNow(REWRITE_EVERY_MS);
    }
    if (write !== "none") {
      this.allowance.charge();
      this.lastWrite = { at: new Date().toISOString(), kind: write, tookMs: Math.round(tookMs) };
    }
    this.steps.written(write, tookMs);
  }

  private async checkKernel(): Promise<void> {
    if (performance.now() < this.checkAt) return;
    this.checkAt = fromNow(CHECK_EVERY_MS);
    const intact = (await Promise.all(this.tables.map((table) => table.isIntact()))).every(Boolean);
    if (!intact)
      this.log.warn(
        {},
        "something removed or replaced the proxy's rules, such as a firewall reload; writing them again",
      );
    if (intact && performance.now() < this.rewriteAt) return;
    for (const table of this.tables) table.invalidate();
    this.request();
  }
}

function fromNow(ms: number): number {
  return performance.now() + ms;
}
