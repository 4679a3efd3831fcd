import { type Backoff, backoffMs } from "../../base/time/backoff.js";
import { type Clock, SECOND, Timer } from "../../base/time/clock.js";
import { type HealthState, isOut } from "../picker/order.js";
import type { Prober } from "./probe.js";

/** Each attempt that reaches etcd is a line in its log, and the first gap lets the answers that are on their way arrive. */
const ATTEMPT_BACKOFF: Backoff = { firstMs: 400, maxMs: 4 * SECOND };

/**
 * Tells a node that is shutting down from an apiserver that is restarting. A stopping apiserver takes no more requests, so it cannot
 * be asked whether it still has etcd. But if etcd's port on its host was open before, and is now closed too, it will finish nothing.
 */
export class EtcdPort {
  /** `wasOpen` is undefined until the port has been tried, which happens once each time that the replica comes into use. */
  private wasOpen: boolean | undefined;
  private isBaselineDue = true;
  private isFollowing = false;
  /** An attempt's number tells the answer to the latest attempt from the answer to one that was given up. */
  private attempts = 0;
  private readonly timer: Timer;

  constructor(
    clock: Clock,
    private readonly prober: Prober,
    private readonly onClosed: () => void,
  ) {
    this.timer = new Timer(clock);
  }

  update(state: HealthState, hasConnections: boolean): void {
    if (isOut(state)) this.isBaselineDue = true;
    if (state === "healthy" && hasConnections && this.isBaselineDue) {
      this.isBaselineDue = false;
      this.prober.tryEtcdPort?.((answer) => (this.wasOpen = answer === "open"));
    }
    if (state !== "stopped" || !hasConnections || !this.wasOpen) this.stop();
    else if (!this.isFollowing) this.follow(0, false);
  }

  stop(): void {
    this.isFollowing = false;
    this.attempts++;
    this.timer.clear();
  }

  private follow(round: number, wasRefused: boolean): void {
    this.isFollowing = true;
    const attempt = ++this.attempts;
    this.prober.tryEtcdPort?.((answer) => {
      if (attempt !== this.attempts) return;
      const isRefused = answer === "refused";
      const gapMs = backoffMs(ATTEMPT_BACKOFF, isRefused && !wasRefused ? 0 : round);
      this.timer.set(gapMs, () => this.follow(round + 1, isRefused));
      if (isRefused && wasRefused) this.onClosed();
    });
  }
}
