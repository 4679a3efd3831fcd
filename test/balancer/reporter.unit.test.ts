// When a fleet's balancers write their reports, in virtual time.
import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, test } from "vitest";
import { seededRandom, VirtualClock } from "../../lab/sim/clock.js";
import { summariseStatus } from "../../src/balancer/report/report.js";
import { type NodeView, Reporter } from "../../src/balancer/report/reporter.js";
import { Responder } from "../../src/balancer/report/responder.js";
import { HOUR, MINUTE, SECOND } from "../../src/base/time/clock.js";
import { silentLog } from "../../src/daemon/log.js";
import { Problems } from "../../src/daemon/problems.js";

const seeing = (healthy: number, ...history: string[]) =>
  ({ healthy, unhealthy: Array.from({ length: 3 - healthy }), history }) as unknown as NodeView;

function startFleet(nodes: number, isCounted = false) {
  const [clock, random, problems] = [new VirtualClock(), seededRandom(1), new Problems(silentLog)];
  const fleet = {
    problems,
    content: seeing(3) as NodeView | undefined,
    isRefused: false,
    /** Resolves to the writes that were tried in each minute. */
    async pass(minutes: number) {
      const counts = [];
      for (let minute = 0; minute < minutes; minute++, writes = 0) {
        for (let step = 0; step < 6; step++) await nextTurn().then(() => nextTurn(clock.advance(MINUTE / 6)));
        counts.push(writes);
      }
      return counts;
    },
  };
  let writes = 0;
  const publish = async () => {
    writes++;
    if (fleet.isRefused) throw new Error("forbidden");
  };
  for (let node = 0; node < nodes; node++)
    new Reporter({
      intervalMs: HOUR,
      clock,
      random,
      problems,
      isJoining: false,
      fleetSize: () => (isCounted ? nodes : undefined),
      observe: async () => fleet.content,
      publish,
    });
  return fleet;
}
const sum = (counts: number[]) => counts.reduce((a, b) => a + b);

test("5,000 nodes write nothing while an outage unfolds, and then under 10 reports a second, once each", async () => {
  const fleet = startFleet(5000, true);
  for (const [content, minutes] of [
    [seeing(2, "one"), 12],
    [undefined, 1],
    [seeing(1, "one", "two"), 1],
  ] as const) {
    fleet.content = content;
    expect(sum(await fleet.pass(minutes))).toBe(0);
  }
  fleet.content = seeing(3, "one", "two");
  const afterwards = await fleet.pass(13);
  expect([afterwards[0], sum(afterwards)]).toEqual([0, 5000]);
  expect(Math.max(...afterwards)).toBeLessThan((10 * MINUTE) / SECOND);
});

test("100 nodes have all recorded an outage within a minute of its end, and one that lasts is recorded too", async () => {
  const fleet = startFleet(100, true);
  await fleet.pass(2);
  for (const content of [seeing(3, "a blip"), seeing(2, "a blip", "a dead host")]) {
    fleet.content = content;
    expect(await fleet.pass(2)).toEqual([100, 0]);
  }
});

test("an unchanged report is renewed about once an hour, and an outage of hours ends in no burst", async () => {
  const fleet = startFleet(50);
  await fleet.pass(13);
  expect(sum(await fleet.pass(120))).toSatisfy((count: number) => count >= 50 && count <= 125);
  fleet.content = undefined;
  expect(sum(await fleet.pass(90))).toBe(0);
  fleet.content = seeing(3);
  const afterwards = await fleet.pass(13);
  expect([afterwards[0], sum(afterwards)]).toEqual([0, 50]);
  expect(Math.max(...afterwards)).toBeLessThan(15);
});

test("a refused report is a problem until one succeeds, and is tried again only every few minutes", async () => {
  const fleet = startFleet(1);
  fleet.isRefused = true;
  expect(sum(await fleet.pass(60))).toSatisfy((count: number) => count >= 4 && count <= 30);
  expect(fleet.problems.list()).toMatchObject([
    { message: expect.stringContaining("forbidden"), affectsTraffic: false },
  ]);
  fleet.isRefused = false;
  await fleet.pass(13);
  expect(fleet.problems.list()).toEqual([]);
});

test("a cluster's first apiserver counts, and is the node's own, while the other seeds have yet to start", () => {
  const seed = (host: string) => ({ name: host, address: `${host}:6443`, state: "down", learnedFrom: ["seed"] });
  const first = {
    ...seed("10.0.0.11"),
    state: "healthy",
    learnedFrom: ["seed", "endpoints"],
    fallback: true,
    local: true,
  };
  const status = { listen: ["127.0.0.1:7445"], problems: [], replicas: [first, seed("10.0.0.12"), seed("10.0.0.13")] };
  expect(summariseStatus(status as never, { host: "10.0.0.11", port: 6443 }, [])).toMatchObject({
    kubelet: "own apiserver",
    healthy: 1,
  });
});

function startResponders(nodes: number) {
  const [clock, random] = [new VirtualClock(), seededRandom(1)];
  const fleet = { clock, reportedAt: [] as number[], isRefused: false, hasEmptied: false };
  const report = async () => (fleet.reportedAt.push(clock.now()), (fleet.hasEmptied = false), !fleet.isRefused);
  const options = { clock, random, probe: async () => {}, report, hasEmptied: async () => fleet.hasEmptied };
  const responders = Array.from({ length: nodes }, () => new Responder(options));
  const ask = (spreadMs: number, followMs = 0, ageMs = 0) => {
    const askedAt = new Date(clock.wallTime() - ageMs).toISOString();
    for (const each of responders) each.take({ askedAt, spreadMs, followMs });
  };
  return Object.assign(fleet, { ask });
}

test("a fleet that is asked reports once, spread over the time that it was given", async () => {
  const fleet = startResponders(500);
  fleet.ask(5 * SECOND);
  await fleet.clock.run(MINUTE);
  const inEachSecond = [0, 1, 2, 3, 4].map(
    (second) => fleet.reportedAt.filter((at) => Math.floor((at - 1) / SECOND) === second).length,
  );
  expect([fleet.reportedAt.length, sum(inEachSecond)]).toEqual([500, 500]);
  expect(Math.max(...inEachSecond)).toBeLessThan(130);
});

test("a node reports again when a drained replica empties, but only while the command waits", async () => {
  const fleet = startResponders(1);
  fleet.ask(0, MINUTE);
  for (const reports of [2, 2]) {
    await fleet.clock.run(40 * SECOND);
    fleet.hasEmptied = true;
    await fleet.clock.run(3 * SECOND);
    expect(fleet.reportedAt).toHaveLength(reports);
  }
});

test("a request that a killed command left gets no answer, and a refused report is soon given up", async () => {
  const fleet = startResponders(1);
  fleet.ask(0, 0, HOUR);
  await fleet.clock.run(MINUTE);
  expect(fleet.reportedAt).toEqual([]);
  fleet.isRefused = true;
  fleet.ask(0);
  await fleet.clock.run(HOUR);
  expect(fleet.reportedAt).toHaveLength(6);
});
