import { Chore } from "../base/chore.js";
import { HOUR, SECOND, systemClock } from "../base/clock.js";
import { messageOf } from "../base/errors.js";
import type { Problems } from "../base/log.js";
import type { Family } from "../base/subnet.js";
import type { Job, UdpFlows } from "./udp-flows.js";

const RETRY_MS = 5 * SECOND;

export interface CleanerOptions {
  readonly problems: Problems;
  nodePortIps(): readonly string[];
  cleaned(job: Job, flows: number, tookMs: number): void;
}

/** Runs the checks of UDP flows beside the syncs, since listing a large conntrack table must not hold up a rule. */
export class UdpCleaner {
  /** A later job covers all that an earlier one would. */
  private readonly jobs = new Map<Family, Job>();
  private readonly chore = new Chore(systemClock, () => this.work());

  constructor(
    private readonly flows: UdpFlows,
    private readonly options: CleanerOptions,
  ) {}

  add(jobs: readonly Job[]): void {
    for (const job of jobs) this.jobs.set(job.family, job);
    if (jobs.length > 0) void this.chore.run();
  }

  private async work(): Promise<number> {
    const { problems, nodePortIps, cleaned } = this.options;
    let failure: string | undefined;
    for (const job of Array.from(this.jobs.values())) {
      const startedAt = performance.now();
      try {
        cleaned(job, await this.flows.clean(job, nodePortIps()), performance.now() - startedAt);
        if (this.jobs.get(job.family) === job) this.jobs.delete(job.family);
      } catch (error) {
        failure = `stale UDP flows are not cleared: ${messageOf(error)}`;
      }
    }
    problems.set("conntrack", failure);
    return failure ? RETRY_MS : HOUR;
  }
}
