// Thousands of nodes, each with the real picker and rebalancer, against modelled apiservers in virtual time.
import { expect, test } from "vitest";
import { oneTurnsSlow, rollingRestart } from "../../lab/sim/scenarios.js";
import { SECOND } from "../../src/base/time/clock.js";

test("load returns evenly across a fleet, after a rolling restart has left one replica empty", () => {
  const { justAfter, tenMinutesLater, resets } = rollingRestart(2000, 2);
  expect(Math.min(...justAfter)).toBe(0);
  expect(Math.max(...tenMinutesLater.map((share) => Math.abs(share - 1)))).toBeLessThan(0.1);
  expect(resets).toBe(0);
});

test.each([0.05, 0.3])(
  "when one of three loaded replicas turns slow, with pings %d times as late as reads, the resets die out and the fleet finds room",
  (pingLateness) => {
    const minutes = oneTurnsSlow(300, 1, { keeps: 0.7, pingLateness }, 30);
    expect(minutes[0]!.resets).toBeGreaterThan(0);
    expect(minutes.slice(20).map(({ resets }) => resets)).toEqual(Array(10).fill(0));
    expect(Math.max(...minutes.at(-1)!.latencyMs)).toBeLessThan(SECOND);
    expect(Math.max(...minutes.map((minute) => minute.probesPerNodePerSecond))).toBeLessThan(1);
  },
);
