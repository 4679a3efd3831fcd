// What the balancer makes of the kernel's two sets, which are modelled here. test/balancer/cluster-ip.long.test.ts has the real ones.
import fc from "fast-check";
import { expect, test } from "vitest";
import { VirtualClock } from "../../lab/sim/clock.js";
import { trafficKey } from "../../src/balancer/cluster-ip/traffic-sets.js";
import { UnansweredRequests } from "../../src/balancer/cluster-ip/unanswered-requests.js";
import { SEEDED } from "../support/scratch.js";

const SLOW_AFTER_MS = 260;
const endpoint = { host: "10.0.0.11", port: 6443 };
type Packet = { at: number; isRequest: boolean };

/** Runs the checks for `ms`, and returns each report. The process is paused for `pauseMs` at every read of the kernel. */
async function reportsOf(packets: Packet[], ms: number, pauseMs = 0, noteRequest = () => {}) {
  const clock = new VirtualClock();
  const reports: { at: number; since: number }[] = [];
  const listExpirations = async (_table: unknown, set: string) => {
    const last = packets.findLast(
      ({ at, isRequest }) =>
        at <= clock.now() && (set.startsWith("last_packet") || isRequest === set.startsWith("last_request")),
    );
    const expiresInMs = last && (last.isRequest ? 120_000 : 60_000) - (clock.now() - last.at);
    clock.advance(pauseMs);
    return new Map(expiresInMs ? [[trafficKey(endpoint), expiresInMs]] : []);
  };
  const requests = new UnansweredRequests({ listExpirations }, clock, { set() {} }, noteRequest);
  const replica = {
    endpoint,
    slowAfterMs: SLOW_AFTER_MS,
    reportSlow: (since: number) => void reports.push({ at: clock.now(), since }),
  };
  while (clock.now() < ms) clock.advance(await requests.check("10.96.0.1", [replica]));
  return reports;
}

const exchange = (at: number, tookMs: number): Packet[] => [
  { at, isRequest: true },
  { at: at + tookMs, isRequest: false },
];

test("requests that are answered in time are never reported, however this process is paused", () =>
  fc.assert(
    fc.asyncProperty(
      fc.array(fc.tuple(fc.nat(600), fc.integer({ min: 1, max: SLOW_AFTER_MS - 1 })), { maxLength: 30 }),
      fc.constantFrom(0, 100, 2000),
      async (script, pauseMs) => {
        let at = 0;
        const packets = script.flatMap(([gapMs, tookMs]) => exchange((at += gapMs + tookMs) - tookMs, tookMs));
        expect(await reportsOf(packets, at + 5000, pauseMs)).toEqual([]);
      },
    ),
    SEEDED,
  ));

test("a stream of requests with no answer is reported within about half a second, and never as older than it is", () =>
  fc.assert(
    fc.asyncProperty(fc.integer({ min: 100, max: 1000 }), fc.integer({ min: 10, max: 400 }), async (faultAt, gapMs) => {
      const requests = Array.from({ length: 100 }, (_, index) => ({ at: faultAt + index * gapMs, isRequest: true }));
      const [first] = await reportsOf([...exchange(0, 5), ...requests], 3000);
      expect(first!.since).toBeGreaterThanOrEqual(faultAt);
      expect(first!.at - faultAt).toSatisfy((ms: number) => ms >= SLOW_AFTER_MS && ms <= SLOW_AFTER_MS + 270);
    }),
    SEEDED,
  ));

test("a busy pod's wait is dated from its first request without an answer", () =>
  fc.assert(
    fc.asyncProperty(fc.nat(99), async (phase) => {
      const times = Array.from({ length: 40 }, (_, index) => phase + 100 * index);
      const packets = times.flatMap((at) => (at < 1000 ? exchange(at, 5) : [{ at, isRequest: true }]));
      expect((await reportsOf(packets, 3000))[0]!.since).toBe(1000 + phase);
    }),
    SEEDED,
  ));

test("one request that gets no answer is reported once", async () => {
  expect(await reportsOf([{ at: 100, isRequest: true }], 30_000)).toEqual([{ at: 380, since: 100 }]);
});

test("requests are counted though they are answered, and a watch's events are not", async () => {
  let counted = 0;
  const events = Array.from({ length: 50 }, (_, index) => ({ at: 3000 + 100 * index, isRequest: false }));
  await reportsOf([...exchange(600, 5), ...exchange(1600, 5), ...events], 9000, 0, () => void counted++);
  expect(counted).toBe(2);
});

test("a failure to read the kernel is a problem until a read works", async () => {
  const shown: unknown[] = [];
  const answers = [() => Promise.reject(new Error("ENOMEM")), async () => new Map()];
  const requests = new UnansweredRequests({ listExpirations: () => answers.shift()!() }, new VirtualClock(), {
    set: (_topic, message) => void shown.push(message),
  });
  for (const _ of [1, 2]) await requests.check("10.96.0.1", []);
  expect(shown).toEqual([expect.stringMatching(/only probes can notice.*ENOMEM/), undefined]);
});
