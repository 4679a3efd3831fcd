import { isDeepStrictEqual } from "node:util";
import type { BalancerReport } from "../../api/annotations/balancer-report.js";
import type { Episode } from "../../api/annotations/history.js";
import { messageOf } from "../../base/errors.js";
import { type Clock, jitter, type Random } from "../../base/time/clock.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import type { Problems } from "../../daemon/problems.js";
import { type ReportContent, stampReport } from "./report.js";

/** The reporter's times are shares of its interval. With an interval of an hour, it looks for news every 10 s. */
const LOOK_SHARE = 1 / 360;
/** In the largest fleet, a change is reported after 2 calm minutes, or 15 while a replica is out, and then within 10 more. */
const CALM_SHARE = { least: 1 / 30, inOutage: 1 / 4, spread: 1 / 6 };
/** A smaller fleet waits less in proportion, and so writes no faster. It too waits for two looks. */
const LARGEST_FLEET = 5000;
const MIN_CALM_SHARE = 2 * LOOK_SHARE;
const INTERVAL_JITTER = 0.2;

export type NodeView = ReportContent & { readonly history: readonly Episode[] };

export interface ReporterOptions {
  readonly intervalMs: number;
  readonly clock: Clock;
  readonly random: Random;
  readonly problems: Problems;
  /** The node had no credentials when the balancer started. Nodes join a few at a time, so such a one reports at once. */
  readonly isJoining: boolean;
  /** Resolves to undefined while the balancer has no credentials or no healthy replica. */
  observe(): Promise<NodeView | undefined>;
  /** Returns undefined while the number of nodes is not known. */
  fleetSize(): number | undefined;
  publish(report: BalancerReport, history: readonly Episode[]): Promise<void>;
}

/** Decides when a node reports. A whole fleet sees an outage at one moment, so each node waits for calm, and then at random. */
export class Reporter {
  private seen: NodeView | undefined;
  private published: NodeView | undefined;
  private changedAt = Infinity;
  /** The turn is the node's place in the spread, from 0 to 1. */
  private turn = 0;
  private retryAt = -Infinity;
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
    if (!isDeepStrictEqual(content, this.seen)) this.startWaiting();
    // A heartbeat that an outage has held up is spread out like a change.
    if (content && !this.seen) this.heartbeatAt = Math.max(this.heartbeatAt, this.calmAt(content));
    this.seen = content;
    const isNews = !isDeepStrictEqual(content, this.published) && clock.now() >= this.calmAt(content);
    if (!content || !(isAsked || isNews || clock.now() >= this.heartbeatAt)) return;
    if ((await this.publish(content)) && isAsked) this.isAsked = false;
  }

  private async publish(content: NodeView): Promise<boolean> {
    const { clock, intervalMs, problems, publish } = this.options;
    this.isJoining = false;
    try {
      const { history, ...report } = content;
      await publish(stampReport(report, clock.wallTime(), intervalMs), history);
      this.published = content;
      this.heartbeatAt = this.nextHeartbeat();
      problems.set("report", undefined);
      return true;
    } catch (error) {
      this.startWaiting();
      this.retryAt = this.heartbeatAt = clock.now() + intervalMs * (CALM_SHARE.least + CALM_SHARE.spread * this.turn);
      problems.set("report", `cannot annotate this Node, so kubemoor nodes is out of date: ${messageOf(error)}`);
      return false;
    }
  }

  private startWaiting(): void {
    this.changedAt = this.options.clock.now();
    this.turn = this.options.random();
  }

  private calmAt(content: NodeView | undefined): number {
    const { intervalMs, fleetSize } = this.options;
    if (this.isJoining) return this.changedAt + 1;
    const scale = Math.min(1, (fleetSize() ?? Infinity) / LARGEST_FLEET);
    const least = scale * (content?.unhealthy.length === 0 ? CALM_SHARE.least : CALM_SHARE.inOutage);
    const share = Math.max(MIN_CALM_SHARE, least) + scale * CALM_SHARE.spread * this.turn;
    return Math.max(this.retryAt, this.changedAt + intervalMs * share);
  }

  private nextHeartbeat(): number {
    const { clock, intervalMs, random } = this.options;
    return clock.now() + jitter(intervalMs, INTERVAL_JITTER, random);
  }
}
