import { expect, test } from "vitest";
import { soak } from "../../lab/soak/soak.js";

/** The last round begins by then, so that the whole takes about two minutes. */
const DURATION_MS = 100_000;

test(
  "under churn and faults, nothing is wrong in silence, all recovers, no client is harmed, and nothing grows",
  { timeout: 400_000 },
  async () => {
    const { rounds, comparisons, violations } = await soak({ seed: 1, durationMs: DURATION_MS, print: console.log });
    expect(violations).toEqual([]);
    expect(rounds).toBeGreaterThan(0);
    expect(comparisons).toBeGreaterThan(50);
  },
);
