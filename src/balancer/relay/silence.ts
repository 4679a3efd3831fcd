// Decides when a connection's server side is gone. It counts sweeps and not time, so a machine's sleep is not taken for silence.
import { SECOND } from "../../base/time/clock.js";
import type { TcpTableRow } from "../../kernel/tcp/table.js";

/** Sweeps are as far apart as keepalive probes. The kernel gives up after ten probes, so an idle connection outlives an outage of 27 s. */
export const SWEEP_MS = 3 * SECOND;
/** TCP's backoff may put the first retransmission after an outage of 15 s at 31 s. With the 8 s before a first probe, this is under 45 s. */
const GONE_AFTER_SWEEPS = 11;
/** A single lost probe of a closed window may not be repeated for two minutes, and proves nothing. */
const MIN_UNANSWERED = 4;

export type Unanswered = Pick<TcpTableRow, "retransmissions" | "probes">;

/** The sweeps for which one connection's packets have gone unanswered. */
export class Silence {
  private sweeps = 0;
  private unanswered = 0;

  end(): void {
    this.sweeps = 0;
    this.unanswered = 0;
  }

  /** Does what `note` does, for a caller that sends its own probe in each sweep. */
  noteOneMore(): boolean {
    return this.note({ retransmissions: 0, probes: this.unanswered + 1 });
  }

  /** Takes one sweep's counts, and returns whether the server side is gone. */
  note({ retransmissions, probes }: Unanswered): boolean {
    const before = this.unanswered;
    this.unanswered = retransmissions + probes;
    // Only an answer lowers the counts. Data puts an end to keepalive probes, so those sent before it show how long the silence has been.
    const isNew = before === 0 || this.unanswered < before;
    this.sweeps = isNew ? probes : this.sweeps + 1;
    return this.sweeps >= GONE_AFTER_SWEEPS && this.unanswered >= MIN_UNANSWERED;
  }
}
