import { type Clock, SECOND, Timer } from "./clock.js";

/** Work that rejects has met a bug or a surprise, which may pass. This keeps one that lasts from taking a core. */
const RETRY_MS = SECOND;

/** A periodic task repeats, can be asked to run early, and never overlaps itself. */
export class PeriodicTask {
  private readonly timer: Timer;
  private running: Promise<void> | undefined;
  private wantedAgain = false;
  private stopped = false;

  /** `work` resolves to the milliseconds until its next run. If it rejects, so does `run`, and it is tried again. */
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

  /** Stops, but only after any run that has been asked for. */
  async finish(): Promise<void> {
    await this.running?.catch(() => {});
    await this.stop();
  }

  /** Resolves once the run in progress, if any, has ended. A run that has been asked for and has not begun is dropped. */
  async stop(): Promise<void> {
    this.stopped = true;
    this.timer.clear();
    // Whoever started that run is given its failure.
    await this.running?.catch(() => {});
  }

  private async loop(): Promise<void> {
    // The work may call run() itself, which must find `running` set.
    await Promise.resolve();
    let pauseMs = 0;
    try {
      while (this.wantedAgain && !this.stopped) {
        [this.wantedAgain, pauseMs] = [false, RETRY_MS];
        pauseMs = await this.work();
      }
    } finally {
      this.running = undefined;
      if (!this.stopped) this.timer.set(pauseMs, () => void this.run());
    }
  }
}
