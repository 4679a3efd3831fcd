// Ends connections without cutting a request short. TLS hides where requests begin and end, so a pause has to stand for that.
import { type Clock, SECOND, sleep } from "../../base/time/clock.js";

/**
 * A longer pause is better proof, but a busy client never makes one. These steps are far apart on purpose: a demand that shrank
 * smoothly would first be met at the very end of a client's usual pause, just as its next request leaves. The first lasts
 * longest, since only it outwaits a slow webhook on a connection whose watch events look like answers.
 */
const DEMANDS = [
  { pauseMs: 1000, untilMs: 1.7 * SECOND },
  { pauseMs: 250, untilMs: 2 * SECOND },
  { pauseMs: 50, untilMs: 2.4 * SECOND },
  { pauseMs: 10, untilMs: 2.8 * SECOND },
];
/** The interval is well under the shortest pause in `DEMANDS`. */
const POLL_MS = 4;

export interface Closable {
  isQuiet(now: number, forMs: number): boolean;
  close(): void;
}

/** A connection that never pauses, or still waits for an answer, is closed at the end all the same. */
export async function closeEachWhenQuiet(connections: ReadonlySet<Closable>, clock: Clock): Promise<void> {
  const startedAt = clock.now();
  for (const { pauseMs, untilMs } of DEMANDS)
    while (connections.size > 0 && clock.now() < startedAt + untilMs) {
      for (const connection of connections) if (connection.isQuiet(clock.now(), pauseMs)) connection.close();
      await sleep(clock, POLL_MS);
    }
  for (const connection of connections) connection.close();
}
