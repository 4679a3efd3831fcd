// Answers a command that has asked every balancer for its report.
import type { ReportRequest } from "../../api/annotations/report-request.js";
import type { Replica } from "../../apiservers/health/replica.js";
import { type Clock, MAX_TIMEOUT_MS, MINUTE, type Random, SECOND, Timer } from "../../base/time/clock.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import { pollUntilClear } from "../../base/time/poll.js";

/** Each count of the ClusterIP's connections is a pass over conntrack. A report that failed is tried again as often. */
const LOOK_INTERVAL_MS = 2 * SECOND;
/** A report that keeps failing is left to the routine after this long, since the command has stopped waiting. */
const RETRY_FOR_MS = 10 * SECOND;
/** A command that was killed leaves its request behind. This allows for clocks that differ. */
const STALE_AFTER_MS = 10 * MINUTE;
/** A probe is overdue after 2.5 s, and failure detection then needs a moment more to eject a silent replica. */
const PROBING_LIMIT_MS = 4 * SECOND;
const PROBING_POLL_MS = 50;

export interface ResponderOptions {
  readonly clock: Clock;
  readonly random: Random;
  probe(): Promise<void>;
  /** Resolves to whether the report was written. */
  report(): Promise<boolean>;
  /** A drained replica that had connections in the last report has none now. */
  hasEmptied(): Promise<boolean>;
}

export class Responder {
  private isOwed = false;
  private retryUntil = -Infinity;
  private followUntil = -Infinity;
  private readonly turn: Timer;
  private readonly task: PeriodicTask;

  constructor(private readonly options: ResponderOptions) {
    this.turn = new Timer(options.clock);
    this.task = new PeriodicTask(options.clock, async () => {
      await this.look();
      return this.isOwed || options.clock.now() < this.followUntil ? LOOK_INTERVAL_MS : MAX_TIMEOUT_MS;
    });
  }

  take({ askedAt, spreadMs, followMs }: ReportRequest): void {
    const { clock, random } = this.options;
    if (clock.wallTime() > Date.parse(askedAt) + spreadMs + followMs + STALE_AFTER_MS) return;
    this.followUntil = Math.max(this.followUntil, clock.now() + followMs);
    this.turn.set(spreadMs * random(), () => {
      this.isOwed = true;
      this.retryUntil = clock.now() + RETRY_FOR_MS;
      void this.task.run();
    });
  }

  close(): void {
    this.turn.clear();
    void this.task.stop();
  }

  private async look(): Promise<void> {
    const { clock, probe, report, hasEmptied } = this.options;
    if (this.isOwed) {
      this.isOwed = false;
      await probe();
      if (!(await report()) && clock.now() < this.retryUntil) this.isOwed = true;
    } else if (clock.now() < this.followUntil && (await hasEmptied())) await report();
  }
}

/** A replica that is not in use was last probed up to 75 s ago, and the command is about to rely on it. */
export async function probeAgain(replicas: readonly Replica[], clock: Clock): Promise<void> {
  for (const replica of replicas) replica.recheck();
  const isUndecided = ({ health, drained }: Replica): boolean =>
    !drained && (health.schedule.isRecheckWanted || health.probe !== undefined || health.detection !== undefined);
  const deadline = clock.now() + PROBING_LIMIT_MS;
  const look = async (): Promise<true | undefined> => replicas.some(isUndecided) || undefined;
  await pollUntilClear(look, { clock, deadline, intervalMs: PROBING_POLL_MS });
}
