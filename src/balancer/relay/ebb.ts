import { type Clock, SECOND, Timer } from "../../base/time/clock.js";

/** Fewer connections than this take under 2 MB. */
const BURST_CONNECTIONS = 200;
/** The rest of a burst has left by then, and a load that comes and goes is acted on no more often. */
const EBB_DELAY_MS = 20 * SECOND;

/** Tells when a burst of connections has left. */
export class EbbWatch {
  private peak = 0;
  private open = 0;
  private isDue = false;
  private readonly timer: Timer;

  constructor(
    clock: Clock,
    private readonly onEbb: () => void,
  ) {
    this.timer = new Timer(clock);
  }

  note(open: number): void {
    this.open = open;
    this.peak = Math.max(this.peak, open);
    if (this.isDue || this.peak - open < BURST_CONNECTIONS) return;
    this.isDue = true;
    this.timer.set(EBB_DELAY_MS, () => {
      [this.isDue, this.peak] = [false, this.open];
      this.onEbb();
    });
  }
}
