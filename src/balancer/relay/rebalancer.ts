import type { Replica } from "../../apiservers/health/replica.js";
import type { Picker } from "../../apiservers/picker/picker.js";
import { type Clock, jitter, type Random, SECOND, Timer } from "../../base/time/clock.js";

export const DEFAULT_REBALANCE_INTERVAL_MS = 10 * SECOND;
/** Each gap between closings is the interval and up to this share more, so that nodes do not fall into step. */
const GAP_JITTER = 1;
/** A connection that is due to move is checked this often for a quiet moment. */
const QUIET_POLL_MS = 300;
/** A connection is left alone for this many intervals after it opens, since its client has only just opened its watches. */
const SETTLING_INTERVALS = 3;

export interface Movable {
  readonly replica: Replica | undefined;
  /** An HTTP/2 client reconnects by itself. Anything else may be someone's exec, however quiet. */
  readonly offersHttp2: boolean;
  readonly openedAt: number;
  isQuiet(now: number): boolean;
  close(): void;
}

export interface RebalancerOptions {
  readonly clock: Clock;
  readonly random: Random;
  /** The least time between two closings. */
  readonly intervalMs: number;
  connections(): Iterable<Movable>;
  moved?(from: Replica, to: Replica): void;
}

/** A kubelet's connection never ends by itself. This closes those that are not on the preferred replica, one at a time. */
export class Rebalancer {
  private readonly timer: Timer;

  constructor(
    private readonly picker: Picker,
    private readonly options: RebalancerOptions,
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
    const { clock, random, intervalMs, connections, moved } = this.options;
    const { preferred } = this.picker;
    if (preferred?.state !== "healthy") return this.waitForNextTurn();

    const now = clock.now();
    // A replica that is shutting down moves its clients itself, without losing a request.
    const misplaced = [...connections()].filter(
      ({ replica, offersHttp2, openedAt }) =>
        offersHttp2 &&
        replica !== preferred &&
        (replica?.state === "healthy" || replica?.state === "unready") &&
        now - openedAt >= SETTLING_INTERVALS * intervalMs,
    );
    const quiet = misplaced.find((connection) => connection.isQuiet(now));
    if (misplaced.length > 0 && !quiet)
      return this.timer.set(jitter(QUIET_POLL_MS, 0.5, random), () => this.closeOne());
    if (quiet?.replica) {
      moved?.(quiet.replica, preferred);
      quiet.close();
    }
    this.waitForNextTurn();
  }
}
