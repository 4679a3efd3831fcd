import { isDeepStrictEqual } from "node:util";
import type { BalancerReport } from "../../api/annotations/balancer-report.js";
import { messageOf } from "../../base/errors.js";
import { type Clock, jitter, type Random } from "../../base/time/clock.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import type { Problems } from "../../daemon/problems.js";
import { type ReportContent, stampReport } from "./report.js";

/** These are shares of the interval. At an hour, it looks every 10 s, and reports a change after 2 to 12 calm minutes. */
const LOOK_SHARE = 1 / 360;
const CALM_SHARE = { least: 1 / 30, spread: 1 / 6 };
const INTERVAL_JITTER = 0.2;

export interface ReporterOptions {
  readonly intervalMs: number;
  readonly clock: Clock;
  readonly random: Random;
  readonly problems: Problems;
  /** The node had no credentials when the balancer started. Nodes join a few at a time, so such a one reports at once. */
  readonly isJoining: boolean;
  /** It resolves to undefined while the balancer has no credentials or no healthy replica. */
  observe(): Promise<ReportContent | undefined>;
  publish(report: BalancerReport): Promise<void>;
}

/** Decides when a node reports. A whole fleet sees an outage at one moment, so each node waits for calm, and then at random. */
export class Reporter {
  private seen: ReportContent | undefined;
  private published: ReportContent | undefined;
  private calmAt = Infinity;
  private heartbeatAt: number;
  private isJoining: boolean;
  private isAsked = false;
  private readonly task: PeriodicTask;

  constructor(private readonly options: ReporterOptions) {
    this.isJoining = options.isJoining;
    this.heartbeatAt = this.nextHeartbeat();
    this.task = new PeriodicTask(options.clock, () => this.look().then(() => options.intervalMs * LOOK_SHARE));
    void this.task.run();
  }

  close(): void {
    void this.task.stop();
  }

  /** Resolves to whether a report was written. */
  async reportNow(): Promise<boolean> {
    this.isAsked = true;
    await this.task.run();
    const isDone = !this.isAsked;
    this.isAsked = false;
    return isDone;
  }

  private async look(): Promise<void> {
    const { clock, observe } = this.options;
    const { isAsked } = this;
    const content = await observe();
    if (!isDeepStrictEqual(content, this.seen)) this.calmAt = this.isJoining ? clock.now() + 1 : this.afterCalm();
    // A heartbeat that an outage has held up is spread out like a change.
    if (content && !this.seen) this.heartbeatAt = Math.max(this.heartbeatAt, this.calmAt);
    this.seen = content;
    const isNews = !isDeepStrictEqual(content, this.published) && clock.now() >= this.calmAt;
    if (!content || !(isAsked || isNews || clock.now() >= this.heartbeatAt)) return;
    if ((await this.publish(content)) && isAsked) this.isAsked = false;
  }

  private async publish(content: ReportContent): Promise<boolean> {
    const { clock, intervalMs, problems, publish } = this.options;
    this.isJoining = false;
    try {
      await publish(stampReport(content, clock.wallTime(), intervalMs));
      this.published = content;
      this.heartbeatAt = this.nextHeartbeat();
      problems.set("report", undefined);
      return true;
    } catch (error) {
      this.calmAt = this.heartbeatAt = this.afterCalm();
      problems.set("report", `cannot annotate this Node, so kubemoor nodes is out of date: ${messageOf(error)}`);
      return false;
    }
  }

  private afterCalm(): number {
    const { clock, intervalMs, random } = this.options;
    return clock.now() + intervalMs * (CALM_SHARE.least + CALM_SHARE.spread * random());
  }

  private nextHeartbeat(): number {
    const { clock, intervalMs, random } = this.options;
    return clock.now() + jitter(intervalMs, INTERVAL_JITTER, random);
  }
}
