// Decides when a watch has been interrupted for so long that its consumer's objects may be out of date.
import { UnavailableError } from "../../api/errors.js";
import { type Clock, MINUTE, SECOND, Timer } from "../../base/time/clock.js";

/** A watch moves off a failed replica within 7 s, and then needs `CONFIRM_AFTER_MS`. A longer interruption is no failover. */
export const STALE_AFTER_MS = 15 * SECOND;
/** An apiserver whose cache is behind accepts a watch, and fails it 3 s later. A stream that outlasts that is working. */
const CONFIRM_AFTER_MS = 4 * SECOND;
/** A cause names its replica, so it differs from try to try. Reporting it this often keeps it fresh without flooding the log. */
const REPORT_INTERVAL_MS = MINUTE;

export interface Staleness {
  /** Changes made after this time may be missing. */
  readonly since: Date;
  /** The error that keeps the watch from going on. */
  readonly cause: unknown;
}

/** One tracker follows a watch through all its streams and lists. `onChange` is given undefined once the watch is current again. */
export class StalenessTracker {
  current: Staleness | undefined;
  private interruption: Staleness | undefined;
  private standingDoubt: Staleness | undefined;
  private hasUnconfirmedList = false;
  private readonly deadline: Timer;
  private readonly confirmation: Timer;

  constructor(
    private readonly clock: Clock,
    private readonly onChange: (staleness: Staleness | undefined) => void,
    private readonly staleAfterMs: number = STALE_AFTER_MS,
  ) {
    this.deadline = new Timer(clock);
    this.confirmation = new Timer(clock);
  }

  /** A stream has ended, or a request has failed with `cause`, and it will be tried again. */
  interrupted(cause?: unknown): void {
    this.confirmation.clear();
    if (!this.interruption) this.deadline.set(this.staleAfterMs, () => this.report());
    const before = this.interruption ?? {
      since: new Date(this.clock.wallTime()),
      cause: new UnavailableError("no apiserver has kept a stream open for it"),
    };
    this.interruption = { since: before.since, cause: cause ?? before.cause };
  }

  /** Reports at once a failure that leaves no doubt. */
  failed(cause: unknown): void {
    this.interrupted(cause);
    this.report();
  }

  /** The watch works, but what it gives may be wrong. That is reported until this is called with undefined. */
  doubt(cause: unknown): void {
    const since = this.standingDoubt?.since ?? this.interruption?.since ?? new Date(this.clock.wallTime());
    this.standingDoubt = cause === undefined ? undefined : { since, cause };
    if (this.standingDoubt) this.onChange((this.current = this.standingDoubt));
  }

  /** Where only the watch fails, each list in between must not make it look repaired. */
  listed(): void {
    if (!this.hasUnconfirmedList) this.resumed();
    this.hasUnconfirmedList = true;
    this.interrupted();
  }

  streamOpened(): void {
    this.confirmation.set(CONFIRM_AFTER_MS, () => this.streamConfirmed());
  }

  streamConfirmed(): void {
    this.hasUnconfirmedList = false;
    this.resumed();
  }

  /** Ends the report of any interruption. */
  resumed(): void {
    this.close();
    this.interruption = undefined;
    if (this.current !== this.standingDoubt) this.onChange((this.current = this.standingDoubt));
  }

  close(): void {
    this.deadline.clear();
    this.confirmation.clear();
  }

  private report(): void {
    this.onChange((this.current = this.interruption));
    this.deadline.set(REPORT_INTERVAL_MS, () => this.report());
  }
}
