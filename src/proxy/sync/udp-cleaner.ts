import { messageOf } from "../../base/errors.js";
import type { Family } from "../../base/subnet.js";
import { HOUR, SECOND, sleep, systemClock } from "../../base/time/clock.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import type { Problems } from "../../daemon/problems.js";
import { MissingToolError } from "../../kernel/errors.js";
import type { UdpCleanup, UdpFlows } from "./udp-flows.js";

/** Each attempt lists every UDP entry of conntrack, so a failed one is not repeated at once. */
const RETRY_MS = 5 * SECOND;
/**
 * The pause after a cleanup is at least this, and at least as long as the cleanup, so that churn cannot keep it
 * running.
 */
const MIN_PAUSE_MS = 100;
/** With nothing to do the task only waits for `add`, so any long time would serve. */
const IDLE_MS = HOUR;

export interface UdpCleanerOptions {
  readonly problems: Problems;
  nodePortIps(): readonly string[];
  onCleaned(cleanup: UdpCleanup, flows: number, tookMs: number): void;
}

/** Clears stale UDP flows apart from the sync loop, since listing a large conntrack table must not delay a rule. */
export class UdpCleaner {
  /** One cleanup for each family is enough, since a later one covers all that an earlier one would. */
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
    const { problems, nodePortIps, onCleaned } = this.options;
    if (this.cleanups.size === 0) return IDLE_MS;
    let failure: string | undefined;
    for (const cleanup of Array.from(this.cleanups.values())) {
      const startedAt = systemClock.now();
      try {
        const flows = await this.flows.clean(cleanup.family, nodePortIps());
        this.finish(cleanup);
        onCleaned(cleanup, flows, systemClock.now() - startedAt);
      } catch (error) {
        failure = `stale UDP flows are not cleared from conntrack, so UDP clients may keep sending to removed endpoints: ${messageOf(error)}`;
        // Retrying until conntrack is installed would only pile up removed frontends in the kernel's UDP sets.
        if (error instanceof MissingToolError) this.finish(cleanup);
      }
      await sleep(systemClock, Math.max(MIN_PAUSE_MS, systemClock.now() - startedAt));
    }
    problems.set("conntrack", failure);
    return this.cleanups.size > 0 ? RETRY_MS : IDLE_MS;
  }

  private finish(cleanup: UdpCleanup): void {
    this.flows.finish(cleanup);
    if (this.cleanups.get(cleanup.family) === cleanup) this.cleanups.delete(cleanup.family);
  }
}
