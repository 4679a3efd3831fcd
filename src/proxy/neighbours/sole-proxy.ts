import { once } from "node:events";
import { createServer } from "node:net";
import { codeOf } from "../../base/errors.js";
import { SECOND, sleep, systemClock } from "../../base/time/clock.js";
import type { Problems } from "../../daemon/problems.js";

/**
 * An abstract socket belongs to a network namespace, as our tables do, and ends with its process. Older versions of Node.js pad the
 * name to its full length and newer ones do not, so it has that length already.
 */
const LOCK = "\0kubemoor-proxy".padEnd(107, "-");
/** The other proxy is usually our predecessor, and no change is written until we have taken its place. */
const RETRY_MS = SECOND / 5;
const TOPIC = "another proxy";

/** Resolves once no other kubemoor proxy runs on this node, and keeps any later one waiting. Two would undo each other's writes. */
export async function becomeSoleProxy(problems: Problems): Promise<void> {
  const lock = createServer((socket) => socket.destroy()).unref();
  for (;;) {
    try {
      await once(lock.listen(LOCK), "listening");
      return problems.set(TOPIC, undefined);
    } catch (error) {
      if (codeOf(error) !== "EADDRINUSE") throw error;
    }
    problems.set(
      TOPIC,
      "another kubemoor proxy runs on this node, so this one waits until that has stopped; ss -xlp shows which has @kubemoor-proxy",
    );
    await sleep(systemClock, RETRY_MS);
  }
}
