import { type Clock, Timer } from "../../base/time/clock.js";
import { type ComparativeProbe, referenceLimitMs, SLOW_AFTER_MS } from "./decision.js";
import type { Prober, ProbeResult, ReadKind } from "./probe.js";

export interface ReferenceReplica {
  readonly name: string;
  readonly prober: Prober;
  /** The reference replica has served a read through etcd. */
  reportServedRead(result: ProbeResult): void;
  /** The reference replica has not served a read that was sent at `since`, and that another replica has served. */
  reportMissedRead(since: number, reason: string): void;
  recheck(): void;
}

export interface ReferenceReadsContext {
  readonly clock: Clock;
  readonly roundTripMs: number;
  /** A ping tells replicas that wait for etcd from a link of ours that is down. */
  readonly pingsIfSlow: boolean;
  /** `served` is called once, when the first reference replica has served. */
  served(isLate: boolean): void;
}

/** Sends one read to every reference replica at once, since any of them may have failed too. */
export class ReferenceReads implements ComparativeProbe {
  readonly at: number;
  reference: ComparativeProbe["reference"];
  pingedAt: number | undefined;
  private readonly laggards: Set<ReferenceReplica>;
  private readonly timer: Timer;

  constructor(
    kind: ReadKind,
    references: readonly ReferenceReplica[],
    private readonly context: ReferenceReadsContext,
  ) {
    this.at = context.clock.now();
    this.laggards = new Set(references);
    this.timer = new Timer(context.clock);
    for (const replica of references) {
      let isNewConnection = false;
      replica.prober.ask(kind, {
        connected: () => (isNewConnection = true),
        done: (result) => this.answered(replica, result, isNewConnection),
      });
    }
    this.timer.set(SLOW_AFTER_MS + 2 * context.roundTripMs, () => this.lookIntoSilence());
  }

  /** Answers that are still on their way count all the same. */
  end(): void {
    this.timer.clear();
  }

  doubtLaggards(): void {
    if (!this.reference) return;
    const reason = `it has not answered a read that ${this.reference.name} has served`;
    for (const replica of this.laggards) replica.reportMissedRead(this.at, reason);
  }

  private answered(replica: ReferenceReplica, result: ProbeResult, isNewConnection: boolean): void {
    const { kind, throughEtcd = false } = result;
    if (kind !== "served") return replica.recheck();
    const answeredAt = this.context.clock.now();
    this.laggards.delete(replica);
    if (throughEtcd) replica.reportServedRead(result);
    if (this.reference) return;
    this.reference = { name: replica.name, answeredAt, throughEtcd, isNewConnection };
    this.end();
    this.context.served(answeredAt - this.at > referenceLimitMs(this.context));
  }

  /** The references' own probes find out whether etcd is down, and later that it is back. */
  private lookIntoSilence(): void {
    const { clock, pingsIfSlow } = this.context;
    for (const replica of this.laggards) {
      replica.recheck();
      if (pingsIfSlow) replica.prober.ping(() => (this.pingedAt ??= clock.now()));
    }
  }
}
