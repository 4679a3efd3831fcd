// A daemon's output takes a moment to reach its lasting state. Waiting on a field of it would turn the loss of that field
// into a timeout, so the two ways to wait here know nothing of the output.
import { sleep } from "../../../lab/wait.js";
import { missingFacts } from "../record.js";

/** On two busy cores, the controller leads and publishes within this time, and a dead seed is ejected. */
const SETTLE_MS = 15_000;
const POLL_MS = 250;
/** A fact is recorded only if this many observations in a row have it. */
const CONFIRMATIONS = 3;

type Observer = () => Promise<string[]>;

/** A test observes until nothing expected is missing, or time is up. */
export async function untilPresent(observer: Observer, expected: readonly string[]): Promise<string[]> {
  const deadline = performance.now() + SETTLE_MS;
  for (; ; await sleep(POLL_MS)) {
    const isLastTry = performance.now() > deadline;
    const facts = await observer();
    if (isLastTry || missingFacts(expected, facts).length === 0) return facts;
  }
}

/** A new record waits out the start, and keeps only the facts that last. */
export async function lastingFacts(observer: Observer): Promise<string[]> {
  await sleep(SETTLE_MS);
  let facts = await observer();
  for (let count = 1; count < CONFIRMATIONS; count++) {
    const again = new Set(await observer());
    facts = facts.filter((fact) => again.has(fact));
  }
  return facts;
}
