import { type Clock, foregroundClock, sleep } from "./clock.js";

export interface Polling<Obstacle> {
  readonly intervalMs: number;
  /** No look starts after one that ends past this time, on the clock's `now`. */
  readonly deadline: number | ((obstacle: Obstacle) => number);
  readonly onWaiting?: ((obstacle: Obstacle) => void) | undefined;
  readonly clock?: Clock;
  readonly signal?: AbortSignal | undefined;
}

/** Looks until there is no obstacle. It resolves to the one that is left at the deadline, and else to undefined. */
export async function pollUntilClear<Obstacle>(
  look: () => Promise<Obstacle | undefined>,
  { intervalMs, deadline, onWaiting, clock = foregroundClock, signal }: Polling<Obstacle>,
): Promise<Obstacle | undefined> {
  for (;;) {
    const obstacle = await look();
    if (obstacle === undefined) return undefined;
    if (clock.now() >= (typeof deadline === "number" ? deadline : deadline(obstacle))) return obstacle;
    onWaiting?.(obstacle);
    await sleep(clock, intervalMs, signal);
  }
}
