import fc from "fast-check";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { WorkQueue } from "../../src/client/index.js";
import { SEEDED } from "../support/scratch.js";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());
const pause = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

test("each added key succeeds after its last addition, never twice at once, and within the number of workers", async () => {
  const additions = fc.array(fc.tuple(fc.constantFrom(..."abcd"), fc.nat(20)), { maxLength: 30 });
  const attempts = fc.infiniteStream(fc.record({ ms: fc.nat(30), fails: fc.constantFrom(false, false, true) }));
  await fc.assert(
    fc.asyncProperty(additions, attempts, async (steps, script) => {
      const [running, owed] = [[] as string[], new Set<string>()];
      const seen = { worst: 0, overlaps: 0, failures: 0, reports: 0 };
      const work = async (key: string) => {
        const { ms, fails } = script.next().value;
        seen.overlaps += Number(running.includes(key));
        seen.worst = Math.max(seen.worst, running.push(key));
        if (!fails) owed.delete(key);
        await pause(ms);
        running.splice(running.indexOf(key), 1);
        if (fails && ++seen.failures) throw new Error("no");
      };
      const queue = new WorkQueue(work, { workers: 2, onError: () => seen.reports++ });
      for (const [key, ms] of steps) {
        owed.add(key);
        queue.add(key);
        await vi.advanceTimersByTimeAsync(ms);
      }
      await vi.runAllTimersAsync();
      expect([[...owed], seen.overlaps, seen.reports]).toEqual([[], 0, seen.failures]);
      expect(seen.worst).toBeLessThanOrEqual(2);
    }),
    { ...SEEDED, numRuns: 50 },
  );
});

test("the earliest delay counts, and close() waits for the work in progress and leaves no timer", async () => {
  const done: string[] = [];
  const queue = new WorkQueue((key) => pause(10).then(() => done.push(key)));
  for (const ms of [500, 100, 300]) queue.addAfter("delayed", ms);
  queue.addAfter("dropped", 5000);
  await vi.advanceTimersByTimeAsync(600);
  for (const key of ["running", "waiting"]) queue.add(key);
  await vi.advanceTimersByTimeAsync(5);
  const closed = queue.close().then(() => [...done]);
  await vi.advanceTimersByTimeAsync(5);
  expect([await closed, vi.getTimerCount()]).toEqual([["delayed", "running"], 0]);
});

test("a failure is a process warning unless the program handles it", async () => {
  const warn = vi.spyOn(process, "emitWarning").mockImplementation(() => {});
  const queue = new WorkQueue(() => Promise.reject(new Error("forbidden")));
  queue.add("a");
  await vi.advanceTimersByTimeAsync(10);
  await queue.close();
  expect(warn.mock.calls[0]![0]).toBe("the work for a failed, and will be tried again: forbidden");
});
