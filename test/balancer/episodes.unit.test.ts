// What a node records of outages and drains, how a fleet leaves a replica that is wrong, and how the records are joined.
import { EventEmitter } from "node:events";
import fc from "fast-check";
import { expect, test } from "vitest";
import { VirtualClock } from "../../lab/sim/clock.js";
import { Fleet } from "../../lab/sim/fleet.js";
import { type Episode, historyAnnotation, MAX_EPISODES, readHistory } from "../../src/api/annotations/history.js";
import { Evictor } from "../../src/balancer/evictor.js";
import { EpisodeLog, withEarlierEpisodes } from "../../src/balancer/report/episodes.js";
import { SavedHistory } from "../../src/balancer/report/saved-history.js";
import { explainState } from "../../src/balancer/status.js";
import { MINUTE, SECOND } from "../../src/base/time/clock.js";
import { renderHistory } from "../../src/cli/render/history.js";
import { incidentsOf } from "../../src/inspect/cluster/incidents.js";
import { SEEDED } from "../support/scratch.js";

const EPISODE: Episode = {
  replica: "cp-1",
  address: "a",
  state: "down",
  reason: "why",
  since: new Date(0).toISOString(),
  until: null,
  left: true,
  connectionsReset: 1,
  times: 1,
};

function startFleet(nodes: number, seed = 1) {
  const fleet = new Fleet({ nodes, seed });
  let contained: object | undefined;
  const causeAt = (endpoint: object) =>
    endpoint === contained ? { words: "by the controller", isContained: true } : undefined;
  const drains = Object.assign(new EventEmitter().setMaxListeners(0), { causeAt }) as never;
  const logs = fleet.nodes.map(({ picker, connections }) => {
    const log = new EpisodeLog(picker, drains, fleet.clock);
    picker.prependListener("reset", (replica) =>
      log.countResets(replica, connections.filter((each) => each.replica === replica).length),
    );
    new Evictor(picker, drains, fleet.clock, fleet.random);
    return log;
  });
  fleet.clock.advance(30 * SECOND);
  const contain = (server = fleet.servers[0]!) => {
    contained = server.endpoint;
    const members = fleet.servers.map(({ endpoint }) => ({
      endpoint,
      name: endpoint.host,
      fallback: false,
      local: false,
      drained: endpoint === contained,
    }));
    for (const { picker } of fleet.nodes) picker.setMembers(members);
    (drains as EventEmitter).emit("change");
  };
  const incidents = () =>
    incidentsOf(
      logs.flatMap(({ episodes }, index) => episodes.map((each) => ({ ...each, node: `node-${index}` }))),
      [],
    );
  return { fleet, logs, contain, incidents, clock: fleet.clock, first: fleet.servers[0]! };
}

test("a fleet's views of two outages become two incidents, each with its cause, its length and who left", () => {
  const { fleet, clock, first, incidents } = startFleet(60);
  const users = fleet.nodes.filter(({ connections }) =>
    connections.some(({ replica }) => replica?.endpoint === first.endpoint),
  );
  for (const condition of ["unplugged", "crashed"] as const) {
    first.become(condition);
    clock.advance(4 * MINUTE);
    first.become("serving");
    clock.advance(20 * MINUTE);
  }
  const [one, two, ...more] = incidents();
  expect([one!.events.length, two!.events.length, more]).toEqual([1, 1, []]);
  expect(one!.events[0]).toMatchObject({
    state: "down",
    reason: expect.stringContaining("its host had answered nothing"),
    leftBy: { length: users.length },
    seenBy: { length: 60 },
    connectionsReset: 2 * users.length,
  });
  expect(renderHistory({ reportingNodes: 60, incidents: [two!] })).toMatch(
    /UTC, for 4m\n.* was stopped for 4m: .*\n +60 nodes recorded it/,
  );
});

test.each([
  ["unplugged", "down", /its host had answered nothing/],
  ["frozen", "down", /ejected/],
  ["crashed", "stopped", /refus/],
  ["no etcd", "unready", /./],
] as const)(
  "a replica that was %s is recorded as %s, though it lacks etcd as it comes back",
  (fault, state, reason) => {
    const { clock, first, logs } = startFleet(12);
    for (const condition of [fault, "no etcd", "serving"] as const) {
      first.become(condition);
      clock.advance(3 * MINUTE);
    }
    for (const { episodes } of logs) expect(episodes).toMatchObject([{ state, reason: expect.stringMatching(reason) }]);
  },
);

test("a node that reaches no replica has left none, in whatever order it loses them", () => {
  const { fleet, clock, incidents } = startFleet(12);
  for (const server of fleet.servers) {
    server.become("unplugged");
    clock.advance(2 * SECOND);
  }
  clock.advance(3 * MINUTE);
  expect(incidents()[0]!.events).toMatchObject(Array.from({ length: 4 }, () => ({ leftBy: [] })));
});

test("whatever happens, a node's record stays within its bounds, can be read back, and ends when all is well", () => {
  const step = fc.tuple(
    fc.nat(2),
    fc.constantFrom("serving", "crashed", "unplugged", "frozen" as const),
    fc.integer({ min: 1, max: 200 }),
  );
  const property = fc.property(fc.array(step, { maxLength: 60, size: "max" }), (steps) => {
    const { fleet, clock, logs } = startFleet(1);
    for (const [index, condition, seconds] of steps) {
      fleet.servers[index]!.become(condition);
      clock.advance(seconds * SECOND);
    }
    for (const server of fleet.servers) server.become("serving");
    clock.advance(5 * MINUTE);
    const { episodes } = logs[0]!;
    const annotations = historyAnnotation(episodes) as Record<string, string>;
    expect(readHistory({ annotations: episodes.length > 0 ? annotations : {} })).toEqual(episodes);
    expect(episodes.filter(({ until }) => until === null)).toEqual([]);
    expect(JSON.stringify(annotations).length).toBeLessThan(MAX_EPISODES * 450);
  });
  fc.assert(property, { ...SEEDED, numRuns: 20 });
});

test("status does not say that a replica refuses connections once its host has gone too", () => {
  const { fleet, clock, first, logs } = startFleet(1);
  const replica = fleet.nodes[0]!.picker.order.find(({ endpoint }) => endpoint === first.endpoint)!;
  for (const condition of ["crashed", "unplugged"] as const) {
    first.become(condition);
    clock.advance(3 * MINUTE);
  }
  expect(explainState(replica, logs[0]!.outageOf(replica))).toMatch(/^it no longer answers at all; at first, .*refus/);
});

test("a fleet leaves a replica that the controller has drained within 10 s, spread out, and not while it is the last", () => {
  const { fleet, clock, first, contain, incidents } = startFleet(600);
  const from = clock.now();
  contain();
  clock.advance(12 * SECOND);
  expect(first.connections.size).toBe(0);
  const inEachSecond = Array.from(
    { length: 10 },
    (_, second) => fleet.resets.filter((at) => Math.floor((at - from) / SECOND) === second).length,
  );
  expect(Math.max(...inEachSecond)).toBeLessThan(fleet.resets.length / 5);
  expect(incidents()[0]!.events).toMatchObject([
    { kind: "drain", until: null, leftBy: { length: expect.closeTo(200, -2) } },
  ]);

  for (const server of fleet.servers.slice(1)) server.become("crashed");
  clock.advance(MINUTE);
  expect(first.connections.size).toBe(1200);
  for (const server of fleet.servers.slice(1)) server.become("serving");
  clock.advance(MINUTE);
  expect(first.connections.size).toBe(0);
});

const at = (minute: number) => new Date(minute * MINUTE).toISOString();
const historyOf = (...nodes: Episode[][]) =>
  renderHistory({
    reportingNodes: nodes.length,
    incidents: incidentsOf(
      nodes.flatMap((episodes, index) => episodes.map((each) => ({ ...each, node: `node-${index}` }))),
      [],
    ),
  });

test("the time that a node was off is no part of an outage, and joins no two outages", () => {
  const wasOff = withEarlierEpisodes([EPISODE], [], at(600), 601 * MINUTE);
  expect(historyOf(wasOff)).toMatch(/with no end on record\n.* cp-1 was down: why/);
  const watched = [0, 300].map((minute) => ({ ...EPISODE, since: at(minute), until: at(minute + 2) }));
  expect(historyOf(wasOff, watched).match(/cp-1 was .*/g)).toEqual(Array(2).fill("cp-1 was down for 2m: why"));
});

test("another node knows better than the replica's own why it was out", () => {
  const unused = { ...EPISODE, replica: "node-0", left: false, until: at(2) };
  expect(historyOf([{ ...unused, state: "unready" }], [unused])).toContain("node-0 was down for 2m");
});

test("an outage is one episode through any restarts of the balancer, even if its state file is deleted", async () => {
  const steps = fc.array(fc.constantFrom("restart", "quick restart", "report", "new file"), {
    maxLength: 30,
    size: "max",
  });
  const property = fc.asyncProperty(steps, async (chosen) => {
    const clock = new VirtualClock();
    const now = () => new Date(clock.wallTime()).toISOString();
    const memory = { state: {} as never, update: (change: object) => void Object.assign(memory.state, change) };
    const node = { creationTimestamp: now(), annotations: {} };
    const start = (isNoticed = true) => {
      const saved = new SavedHistory(memory, now(), clock);
      saved.save([]);
      clock.advance(SECOND);
      const own = isNoticed ? [{ ...EPISODE, since: now() }] : [];
      saved.save(own);
      return { saved, own };
    };
    let running = start();
    const { since } = running.own[0]!;
    const report = async () => {
      node.annotations = historyAnnotation(await running.saved.forNode(async () => node, running.own));
    };
    for (const step of chosen) {
      clock.advance(3 * MINUTE);
      if (step === "report" || step === "new file") await report();
      if (step === "new file") memory.state = {} as never;
      if (step === "quick restart") start(false);
      if (step !== "report") running = start();
    }
    clock.advance(MINUTE);
    running.own[0]!.until = now();
    await report();
    expect(readHistory(node)).toMatchObject([{ since, until: now(), times: 1 }]);
    expect(readHistory(node)![0]!.isEndUnseen).toBeUndefined();
  });
  await fc.assert(property, SEEDED);
});

test("through any restarts and reports, the Node gets each episode once, and none from before it was made", async () => {
  const steps = fc.array(fc.constantFrom("outage", "report", "restart", "new Node"), { maxLength: MAX_EPISODES });
  const property = fc.asyncProperty(steps, async (chosen) => {
    const clock = new VirtualClock();
    const now = () => new Date(clock.wallTime()).toISOString();
    const memory = { state: {} as never, update: (change: object) => void Object.assign(memory.state, change) };
    const start = () => ({ saved: new SavedHistory(memory, now(), clock), own: [] as Episode[] });
    let node = { creationTimestamp: now(), annotations: {} };
    let running = start();
    let wanted: string[] = [];
    for (const step of [...chosen, "report"]) {
      clock.advance(MINUTE);
      if (step === "new Node") [node, wanted] = [{ creationTimestamp: now(), annotations: {} }, []];
      if (step === "restart" || step === "new Node") running = start();
      if (step === "outage") {
        running.own.push({ ...EPISODE, address: `replica-${wanted.length}`, since: now() });
        wanted.push(now());
        running.saved.save(running.own);
      }
      if (step !== "report") continue;
      const history = await running.saved.forNode(async () => node, running.own);
      node.annotations = history.length > 0 ? historyAnnotation(history) : {};
    }
    expect(readHistory(node)!.map(({ since }) => since)).toEqual(wanted);
  });
  await fc.assert(property, SEEDED);
});

test("a record that could drive a terminal, or is from a newer release, is not read", () => {
  const read = (stored: object) => readHistory({ annotations: { "kubemoor.io/history": JSON.stringify(stored) } });
  expect([
    read({ version: 1, episodes: [EPISODE] }),
    read({ version: 2, episodes: [EPISODE] }),
    read({ version: 1, episodes: [{ ...EPISODE, reason: "\u001b[2J" }] }),
  ]).toEqual([[EPISODE], undefined, undefined]);
});
