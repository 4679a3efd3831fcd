import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../../base/errors.js";
import type { Family } from "../../base/subnet.js";
import { HOUR, SECOND, systemClock } from "../../base/time/clock.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import type { Problems } from "../../daemon/problems.js";
import { MissingToolError } from "../../kernel/run.js";
import type { UdpCleanup, UdpFlows } from "./udp-flows.js";

const RETRY_MS = 5 * SECOND;
/** After each check it rests at least this long, and as long as the check took, so that churn cannot keep it running. */
const MIN_PAUSE_MS = 100;

export interface UdpCleanerOptions {
  readonly problems: Problems;
  nodePortIps(): readonly string[];
  cleaned(cleanup: UdpCleanup, flows: number, tookMs: number): void;
}

/** Runs the checks of UDP flows beside the syncs, since listing a large conntrack table must not hold up a rule. */
export class UdpCleaner {
  /** A later job covers all that an earlier one would. */
  private readonly cleanups = new Map<Family, UdpCleanup>();
  private readonly task = new PeriodicTask(systemClock, () => this.work());

  constructor(
    private readonly flows: UdpFlows,
    private readonly options: UdpCleanerOptions,
  ) {}

  add(cleanups: readonly UdpCleanup[]): void {
    for (const cleanup of cleanups) this.cleanups.set(cleanup.family, cleanup);
    if (cleanups.length > 0) void this.task.run();
  }

  private async work(): Promise<number> {
    const { problems, nodePortIps, cleaned } = this.options;
    if (this.cleanups.size === 0) return HOUR;
    let failure: string | undefined;
    for (const cleanup of Array.from(this.cleanups.values())) {
      const startedAt = performance.now();
      try {
        const flows = await this.flows.clean(cleanup.family, nodePortIps());
        this.finish(cleanup);
        cleaned(cleanup, flows, performance.now() - startedAt);
      } catch (error) {
        failure = `stale UDP flows are not cleared: ${messageOf(error)}`;
        // Waiting for the tool to be installed would only pile up the fronts that have gone.
        if (error instanceof MissingToolError) this.finish(cleanup);
      }
      await sleep(Math.max(MIN_PAUSE_MS, performance.now() - startedAt));
    }
    problems.set("conntrack", failure);
    return this.cleanups.size > 0 ? RETRY_MS : HOUR;
  }

  private finish(cleanup: UdpCleanup): void {
    this.flows.finish(cleanup);
    if (this.cleanups.get(cleanup.family) === cleanup) this.cleanups.delete(cleanup.family);
  }
}
