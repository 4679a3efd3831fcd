import fc from "fast-check";
import { expect, test } from "vitest";
import { seededRandom, VirtualClock } from "../../lab/sim/clock.js";
import { backoffMs } from "../../src/base/time/backoff.js";
import { sleep, systemClock } from "../../src/base/time/clock.js";
import { PeriodicTask } from "../../src/base/time/periodic-task.js";
import { SEEDED } from "../support/scratch.js";

test("a backoff doubles up to its limit, and stays within its spread after any number of failures", () => {
  const backoff = { firstMs: 25, maxMs: 150 };
  expect([0, 1, 2, 3, 5000].map((failures) => backoffMs(backoff, failures))).toEqual([25, 50, 100, 150, 150]);
  fc.assert(
    fc.property(fc.nat(), fc.nat(5000), (seed, failures) => {
      const ratio = backoffMs({ ...backoff, spread: 0.5 }, failures, seededRandom(seed)) / backoffMs(backoff, failures);
      expect(Math.abs(ratio - 1)).toBeLessThanOrEqual(0.5);
    }),
    SEEDED,
  );
});

test("a periodic task never overlaps itself, loses no request to run, and does not run once stopped", async () => {
  await fc.assert(
    fc.asyncProperty(fc.array(fc.nat(30), { minLength: 1 }), async (gaps) => {
      const clock = new VirtualClock();
      const starts: number[] = [];
      const task = new PeriodicTask(clock, async () => (starts.push(clock.now()), await sleep(clock, 10), 1000));
      let lastAskedAt = 0;
      for (const ms of gaps) {
        await clock.run(ms);
        lastAskedAt = clock.now();
        void task.run();
      }
      await clock.run(20);
      expect(starts.at(-1)).toBeGreaterThanOrEqual(lastAskedAt);
      expect(starts.slice(1).filter((at, index) => at - starts[index]! < 10)).toEqual([]);

      const runs = starts.length;
      void task.stop();
      await clock.run(5000);
      expect(starts).toHaveLength(runs);
    }),
    SEEDED,
  );
});

test("a periodic task whose work rejects passes that on, and runs again a second later", async () => {
  const clock = new VirtualClock();
  const starts: number[] = [];
  const task = new PeriodicTask(clock, async () =>
    starts.push(clock.now()) === 1 ? Promise.reject(new Error("bug")) : 5000,
  );
  await expect(task.run()).rejects.toThrow("bug");
  await clock.run(7000);
  expect(starts.map((at) => at - starts[0]!)).toEqual([0, 1000, 6000]);
});

test("a timer that is longer than Node allows does not fire early", async () => {
  let hasFired = false;
  const cancel = systemClock.after(100 * 12 * 3_600_000, () => (hasFired = true));
  await new Promise((resolve) => setTimeout(resolve, 20));
  cancel();
  expect(hasFired).toBe(false);
});
