import { messageOf } from "../../base/errors.js";
import type { Family } from "../../base/subnet.js";
import { type Clock, HOUR, SECOND, sleep, systemClock } from "../../base/time/clock.js";
import { formatDuration } from "../../base/time/duration.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import { AFFECTS_TRAFFIC, type Problems } from "../../daemon/problems.js";
import { hasKernelReason } from "../../kernel/errors.js";
import type { UdpCleanup, UdpFlows } from "./udp-flows.js";

/** Each attempt lists every UDP entry of conntrack, so a failed one is not repeated at once. A new change does not wait for it. */
const RETRY_MS = 5 * SECOND;
/** Even with no entries, a pass walks all of conntrack's hash table, so a burst of changes should share one. */
const MIN_PAUSE_MS = 100;
/** With nothing to do the task only waits for `add`, so any long time would serve. */
const IDLE_MS = HOUR;

export interface UdpCleanerOptions {
  readonly problems: Pick<Problems, "set">;
  nodePortIps(): readonly string[];
  onCleaned(cleanup: UdpCleanup, flows: number, tookMs: number): void;
}

/** Clears stale UDP flows apart from the sync loop, since listing a large conntrack table must not delay a rule. */
export class UdpCleaner {
  /** One cleanup for each family is enough, since a later one covers all that an earlier one would. */
  private readonly cleanups = new Map<Family, UdpCleanup>();
  private readonly failures = new Map<Family, string>();
  /** Each family has its own task, so that neither waits for the other. */
  private readonly tasks: Readonly<Record<Family, PeriodicTask>>;

  constructor(
    private readonly flows: Pick<UdpFlows, "clean" | "finish">,
    private readonly options: UdpCleanerOptions,
    private readonly clock: Clock = systemClock,
  ) {
    this.tasks = { 4: new PeriodicTask(clock, () => this.work(4)), 6: new PeriodicTask(clock, () => this.work(6)) };
  }

  add(cleanups: readonly UdpCleanup[]): void {
    for (const cleanup of cleanups) {
      this.cleanups.set(cleanup.family, cleanup);
      void this.tasks[cleanup.family].run();
    }
  }

  private async work(family: Family): Promise<number> {
    const cleanup = this.cleanups.get(family);
    if (!cleanup) return IDLE_MS;
    const startedAt = this.clock.now();
    let pauseMs = 0;
    try {
      const { listed, deleted, refusal } = await this.flows.clean(family, this.options.nodePortIps());
      const tookMs = this.clock.now() - startedAt;
      // The pause is as long as the time spent on entries that stay, so that churn cannot keep a core busy with them.
      // Time spent on stale entries does not count, or one large Service would delay the next change of another.
      pauseMs = tookMs * (1 - deleted / Math.max(listed, 1));
      if (!refusal) this.finish(cleanup);
      this.options.onCleaned(refusal ? { family, removed: [] } : cleanup, deleted, tookMs);
      this.report(family, refusal);
    } catch (error) {
      pauseMs = this.clock.now() - startedAt;
      // Retrying on a kernel with no ctnetlink would only pile up removed frontends in the kernel's UDP sets.
      if (hasKernelReason(error, "unsupported")) this.finish(cleanup);
      this.report(family, error);
    }
    await sleep(this.clock, Math.max(MIN_PAUSE_MS, pauseMs));
    return this.cleanups.has(family) ? RETRY_MS : IDLE_MS;
  }

  private finish(cleanup: UdpCleanup): void {
    this.flows.finish(cleanup);
    if (this.cleanups.get(cleanup.family) === cleanup) this.cleanups.delete(cleanup.family);
  }

  private report(family: Family, failure: unknown): void {
    const retry = this.cleanups.has(family) ? `every ${formatDuration(RETRY_MS)}` : "at the next change";
    if (failure === undefined) this.failures.delete(family);
    else this.failures.set(family, `${messageOf(failure)}; retrying ${retry}`);
    const [cause] = this.failures.values();
    this.options.problems.set(
      "conntrack",
      cause &&
        `stale UDP flows are not cleared from conntrack, so UDP clients may keep sending to removed endpoints: ${cause}`,
      AFFECTS_TRAFFIC,
    );
  }
}
