import { setTimeout as sleep } from "node:timers/promises";

export { sleep };

/** This is long enough for an apiserver to start on two busy cores. */
const DEFAULT_TIMEOUT_MS = 60_000;
const POLL_MS = 50;

/** Polls until `attempt` gives a truthy value. An attempt that throws counts as "not yet". */
export async function waitFor<T>(
  what: string,
  attempt: () => T | Promise<T>,
  timeoutMs: number = DEFAULT_TIMEOUT_MS,
): Promise<NonNullable<T>> {
  const deadline = performance.now() + timeoutMs;
  let lastError: unknown;
  do {
    try {
      const value = await attempt();
      if (value) return value;
    } catch (error) {
      lastError = error;
    }
    await sleep(POLL_MS);
  } while (performance.now() < deadline);
  throw new Error(`gave up after ${timeoutMs} ms waiting for ${what}`, { cause: lastError });
}
