// Watches that outlive their connections, in virtual time, against a model of a control plane.
import fc from "fast-check";
import { expect, test } from "vitest";
import { MINUTE, SECOND } from "../../src/base/time/clock.js";
import { isEvent } from "../../src/failover/watch/list-watch.js";
import { watchFrom } from "../../src/failover/watch/resumable-watch.js";
import { DEFAULT_STALL_TIMEOUT_MS } from "../../src/failover/watch/stall.js";
import { ControlPlaneModel } from "../support/apiserver-model.js";
import { faultScript, play } from "../support/fault-script.js";
import { SEEDED } from "../support/scratch.js";

/** This covers a stream that died in silence, and the longest pause before the next. */
const RECOVERY_MS = DEFAULT_STALL_TIMEOUT_MS + 15 * SECOND;

function startWatch(seed = 1) {
  const plane = new ControlPlaneModel(seed);
  const client = plane.connect();
  const abort = new AbortController();
  const limits = { signal: abort.signal, timeoutMs: 30 * SECOND, stallTimeoutMs: DEFAULT_STALL_TIMEOUT_MS };
  const watch = { events: [] as unknown[], error: undefined as unknown };
  void (async () => {
    for await (const update of watchFrom(client, "/things", { version: "0" }, limits))
      if (isEvent(update)) watch.events.push(update);
  })().catch((error) => (watch.error = error));
  const watched = () => plane.replicas.find(({ streams }) => streams.size > 0)!;
  return { plane, client, watch, abort, watched };
}

test("under any faults, a watch gives each change once and in order, or ends with 410 having skipped none", async () => {
  const endings = new Set<unknown>();
  await fc.assert(
    fc.asyncProperty(fc.nat(), faultScript(), async (seed, script) => {
      const { plane, client, watch, abort } = startWatch(seed);
      await play(plane, script);
      await plane.clock.run(RECOVERY_MS);

      const { history, compactedAt } = plane.etcd;
      endings.add(watch.error ? "gone" : "complete");
      if (watch.error) expect([watch.error, watch.events.length < compactedAt]).toMatchObject([{ code: 410 }, true]);
      expect(watch.events).toEqual(watch.error ? history.slice(0, watch.events.length) : history);

      abort.abort();
      await plane.clock.run(SECOND);
      expect([plane.openStreams, client.picker.order.map(({ connections }) => connections)]).toEqual([0, [0, 0, 0]]);
    }),
    { ...SEEDED, numRuns: 150 },
  );
  expect(endings).toEqual(new Set(["gone", "complete"]));
});

test.each([
  ["crashed", 100],
  ["frozen", 6 * SECOND],
] as const)("a watch leaves a replica that has %s within %i ms, with no list", async (fault, ms) => {
  const { plane, watch, watched } = startWatch();
  await plane.clock.run(10 * SECOND);
  watched().set(fault);
  plane.etcd.put("a");
  await plane.clock.run(ms);
  expect([watch.events, plane.lists]).toEqual([plane.etcd.history, []]);
});

test("a bookmark from a stale cache does not take the watch back to changes that it has given", async () => {
  const { plane, watch, watched } = startWatch();
  await plane.clock.run(SECOND);
  const first = watched();
  for (const replica of plane.replicas) if (replica !== first) replica.set("stale cache");
  plane.etcd.put("a");
  await plane.clock.run(SECOND);
  first.set("crashed");
  await plane.clock.run(MINUTE);
  watched().resetStreams();
  plane.setAll("none");
  await plane.clock.run(SECOND);
  expect(watch.events).toEqual(plane.etcd.history);
});

test("a watch that keeps failing slows to one pass over the replicas every few seconds", async () => {
  const { plane } = startWatch();
  const resetAll = () => (plane.replicas.forEach((each) => each.resetStreams()), plane.clock.after(50, resetAll));
  resetAll();
  await plane.clock.run(20 * SECOND);
  const before = plane.requests.length;
  await plane.clock.run(MINUTE);
  expect(plane.requests.length - before).toSatisfy((count: number) => count >= 8 && count <= 24);
});
