import { type Clock, Timer } from "./clock.js";

/** A periodic task repeats, can be asked to run early, and never overlaps itself. */
export class PeriodicTask {
  private readonly timer: Timer;
  private running: Promise<void> | undefined;
  private wantedAgain = false;
  private stopped = false;

  /** `work` must not reject. It resolves to the milliseconds until its next run. */
  constructor(
    clock: Clock,
    private readonly work: () => Promise<number>,
  ) {
    this.timer = new Timer(clock);
  }

  /** Resolves after a run that began after this call. */
  run(): Promise<void> {
    this.wantedAgain = true;
    if (!this.stopped) this.running ??= this.loop();
    return this.running ?? Promise.resolve();
  }

  /** Resolves once the run in progress, if any, has ended. */
  async stop(): Promise<void> {
    this.stopped = true;
    this.timer.clear();
    await this.running;
  }

  private async loop(): Promise<void> {
    // The work may call run() itself, which must find `running` set.
    await Promise.resolve();
    let pauseMs = 0;
    while (this.wantedAgain && !this.stopped) {
      this.wantedAgain = false;
      pauseMs = await this.work();
    }
    this.running = undefined;
    if (!this.stopped) this.timer.set(pauseMs, () => void this.run());
  }
}
