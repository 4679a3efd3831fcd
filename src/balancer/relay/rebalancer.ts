import type { Replica } from "../../apiservers/health/replica.js";
import type { Picker } from "../../apiservers/picker/picker.js";
import { type Clock, jitter, type Random, SECOND, Timer } from "../../base/time/clock.js";
import type { ClosingVerdict } from "./clients.js";

export const DEFAULT_REBALANCE_INTERVAL_MS = 10 * SECOND;
/** Each gap between closings is the interval and up to this share more, so that nodes do not fall into step. */
const GAP_JITTER = 1;
/** A connection that is due to move is checked this often for a quiet moment. */
const QUIET_POLL_MS = 300;
/** A connection is left alone for this many intervals after it opens, since its client has only just opened its watches. */
const SETTLING_INTERVALS = 3;

export interface Movable {
  readonly replica: Replica | undefined;
  readonly openedAt: number;
  isQuiet(now: number): boolean;
  close(): void;
}

export interface RebalancerOptions<T extends Movable> {
  readonly clock: Clock;
  readonly random: Random;
  /** The least time between two closings. */
  readonly intervalMs: number;
  connections(): Iterable<T>;
  judge(connection: T): ClosingVerdict;
  moved?(from: Replica, to: Replica): void;
  /** `why` says why the owner of a connection that should move is not known. It is undefined if there is no such connection. */
  blocked?(why: string | undefined): void;
}

/**
 * A kubelet's connection never ends by itself. This closes those that are not on the preferred replica, one at a time, if their
 * owners are known to lose nothing.
 */
export class Rebalancer<T extends Movable> {
  private readonly timer: Timer;
  private readonly leftAlone = new WeakSet<T>();

  constructor(
    private readonly picker: Picker,
    private readonly options: RebalancerOptions<T>,
  ) {
    this.timer = new Timer(options.clock);
    this.waitForNextTurn();
  }

  close(): void {
    this.timer.clear();
  }

  private waitForNextTurn(): void {
    const { intervalMs, random } = this.options;
    this.timer.set(intervalMs * (1 + GAP_JITTER * random()), () => this.closeOne());
  }

  private closeOne(): void {
    const { clock, random, moved } = this.options;
    const { preferred } = this.picker;
    if (preferred?.state !== "healthy") return this.waitForNextTurn();

    const movable = this.findMovable(preferred);
    const quiet = movable.find((connection) => connection.isQuiet(clock.now()));
    if (movable.length > 0 && !quiet) return this.timer.set(jitter(QUIET_POLL_MS, 0.5, random), () => this.closeOne());
    if (quiet?.replica) {
      moved?.(quiet.replica, preferred);
      quiet.close();
    }
    this.waitForNextTurn();
  }

  private findMovable(preferred: Replica): T[] {
    const { clock, intervalMs, connections, judge, blocked } = this.options;
    const settledBefore = clock.now() - SETTLING_INTERVALS * intervalMs;
    const movable: T[] = [];
    let doubt: string | undefined;
    for (const connection of connections()) {
      const { replica, openedAt } = connection;
      // A replica that is shutting down moves its clients itself, without losing a request.
      const isMisplaced = replica !== preferred && (replica?.state === "healthy" || replica?.state === "unready");
      if (!isMisplaced || openedAt > settledBefore || this.leftAlone.has(connection)) continue;
      const verdict = judge(connection);
      if (verdict.kind === "unknown") doubt ??= verdict.why;
      else if (verdict.kind === "loses nothing") movable.push(connection);
      else this.leftAlone.add(connection);
    }
    blocked?.(doubt);
    return movable;
  }
}
