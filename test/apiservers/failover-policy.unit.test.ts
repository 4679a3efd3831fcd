// The real picker and rebalancer, against modelled apiservers in virtual time.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { Fleet } from "../../lab/sim/fleet.js";
import type { Condition } from "../../lab/sim/server.js";
import { DISCOVERY_INTERVAL_MS } from "../../src/apiservers/health/schedule.js";
import { MINUTE, SECOND } from "../../src/base/time/clock.js";
import { SEEDED } from "../support/scratch.js";
import { forSeeds, settledNode } from "../support/sim.js";

describe("a failed replica is ejected", () => {
  test.each([
    ["unplugged", 1150],
    ["frozen", 1550],
    ["no etcd", 1550],
  ] as const)("%s: %i ms after a request goes unanswered", (condition, expectedMs) => {
    forSeeds((seed) => {
      const { preferred, timeToReset } = settledNode(seed);
      preferred().become(condition);
      expect(timeToReset()).toSatisfy((ms: number) => ms >= expectedMs && ms <= expectedMs + 150);
    });
  });

  test.each(["unplugged", "frozen", "no etcd"] as const)(
    "%s under idle watches: within 7 s, even with every replica in use",
    (condition) => {
      forSeeds((seed) => {
        const { fleet, clock, picker, preferred } = settledNode(seed);
        for (const replica of picker.order) replica.hold();
        clock.advance(Math.floor(fleet.random() * 10 * SECOND));
        preferred().become(condition);
        clock.advance(7 * SECOND);
        expect(fleet.resets).toHaveLength(1);
      });
    },
  );

  test("on a long path: as soon just after the balancer's start as later, since distance is not taken for slowness", () => {
    forSeeds((seed) => {
      const fleet = new Fleet({ nodes: 1, seed, idle: true });
      for (const server of fleet.servers) server.link = { leastMs: 240, mostMs: 300, loss: 0 };
      fleet.clock.advance(12 * SECOND);
      const replica = fleet.nodes[0]!.connections[0]!.replica!;
      expect(replica.health.latency!.smoothedMs).toBeLessThan(400);
      const from = fleet.clock.now();
      fleet.serverOf(replica).become("frozen");
      fleet.clock.after(replica.slowAfterMs, () => replica.reportSlow(from));
      fleet.clock.advance(3 * SECOND);
      expect(fleet.resets).toHaveLength(1);
    });
  });

  test("when the next best has failed too, the third is found", () => {
    const { fleet, clock, picker, connections, timeToReset } = settledNode();
    const [first, second, third] = picker.order;
    for (const replica of [first!, second!]) fleet.serverOf(replica).become("unplugged");
    expect(timeToReset()).toBeLessThan(3 * SECOND);
    clock.advance(3 * SECOND);
    expect(connections.map(({ replica }) => replica)).toEqual([third, third]);
  });

  test("once another is proven better, after all had failed", () => {
    const { fleet, clock, preferred, timeToReset } = settledNode();
    const stuck = preferred();
    for (const server of fleet.servers) server.become("no etcd");
    expect(timeToReset(2 * MINUTE)).toBe(Infinity);
    for (const server of fleet.servers) if (server !== stuck) server.become("up");
    clock.advance(35 * SECOND);
    expect(fleet.resets).toHaveLength(1);
  });

  test("after an ejection for slow reads, the next slow replica gets longer, by a different amount on each node", () => {
    const secondReset = (seed: number, condition: Condition) => {
      const { clock, preferred, timeToReset } = settledNode(seed);
      preferred().become("reads hang");
      timeToReset();
      clock.advance(5 * SECOND);
      preferred().become(condition);
      return timeToReset();
    };
    const slow = Array.from({ length: 20 }, (_, seed) => secondReset(seed, "reads hang"));
    expect(Math.min(...slow)).toBeGreaterThanOrEqual(3 * SECOND);
    expect(new Set(slow).size).toBeGreaterThan(10);
    expect(secondReset(1, "unplugged")).toBeLessThan(1300);
    expect(secondReset(1, "frozen")).toBeLessThan(1700);
  });

  test.each(["frozen", "unplugged"] as const)("%s ten times in a row: each time as soon as the first", (condition) => {
    forSeeds((seed) => {
      const { fleet, clock, connections, timeToReset } = settledNode(seed);
      const times = Array.from({ length: 10 }, () => {
        const victim = fleet.serverOf(connections[0]!.replica!);
        victim.become(condition);
        const ms = timeToReset();
        victim.become("up");
        clock.advance(3 * SECOND + Math.floor(fleet.random() * 10 * SECOND));
        return ms;
      });
      expect(Math.max(...times)).toBeLessThan(1.2 * times[0]!);
    });
  });

  test.each(["loses large packets", "loses jumbo frames"] as const)(
    "if it %s: within 10 s, by name, and for as long as that lasts",
    (condition) => {
      forSeeds((seed) => {
        const { fleet, clock, picker, preferred } = settledNode(seed);
        const [replica, server] = [picker.preferred!, preferred()];
        server.become(condition);
        for (let second = 0; second < 10; second++) {
          const from = clock.now();
          clock.after(replica.slowAfterMs, () => replica.reportSlow(from));
          clock.advance(SECOND);
        }
        expect(fleet.resets).toHaveLength(1);
        clock.advance(2 * MINUTE);
        expect(replica.health.established).toEqual({ state: "down", reason: expect.stringContaining("MTU") });
        server.become("up");
        clock.advance(MINUTE);
        expect(replica.state).toBe("healthy");
      });
    },
  );
});

test("a probe that is lost with its connection does not hold up the next ones", () => {
  const { fleet, clock, picker, preferred } = settledNode();
  const { prober } = picker.preferred!;
  const ask = prober.ask;
  prober.ask = () => (prober.ask = ask);
  clock.advance(8 * SECOND);
  preferred().become("frozen");
  clock.advance(7 * SECOND);
  expect(fleet.resets).toHaveLength(1);
});

describe("no connection is reset or moved", () => {
  test("by any series of short pauses, stalls of etcd and pauses of our own", () => {
    const trouble = fc.oneof(
      fc.record({ kind: fc.constantFrom("frozen", "unplugged"), ms: fc.integer({ min: 1, max: 1000 }) }),
      fc.record({ kind: fc.constantFrom("etcd stall", "own pause"), ms: fc.integer({ min: 1, max: 60_000 }) }),
    );
    fc.assert(
      fc.property(
        fc.nat(),
        fc.array(fc.tuple(trouble, fc.integer({ min: 1000, max: 8000 })), { maxLength: 6 }),
        (seed, script) => {
          const { fleet, clock, picker, preferred } = settledNode(seed);
          const before = picker.preferred!;
          for (const [{ kind, ms }, calmMs] of script) {
            const from = clock.now();
            clock.after(before.slowAfterMs, () => before.reportSlow(from));
            if (kind === "etcd stall") for (const server of fleet.servers) server.become("no etcd");
            else if (kind !== "own pause") preferred().become(kind);
            clock[kind === "own pause" ? "pause" : "advance"](ms);
            for (const server of fleet.servers) server.become("up");
            clock.advance(calmMs);
          }
          clock.advance(2 * MINUTE);
          expect([fleet.resets, fleet.moves, picker.preferred === before, before.state]).toEqual([
            [],
            [],
            true,
            "healthy",
          ]);
        },
      ),
      { ...SEEDED, numRuns: 150 },
    );
  });

  test("when our own pause falls in the middle of failure detection", () => {
    for (let pauseAt = 300; pauseAt < 1500; pauseAt += 100) {
      const { fleet, clock, preferred, timeToReset } = settledNode();
      preferred().become("frozen");
      timeToReset(pauseAt);
      // It thaws during the pause, and its answers are read only after our overdue timers have run.
      clock.pause(3 * SECOND);
      preferred().become("up");
      clock.advance(10 * SECOND);
      expect(fleet.resets).toEqual([]);
    }
  });

  test("by lost SYNs during a pause of the process", () => {
    forSeeds((seed) => {
      const { fleet, clock, preferred, timeToReset } = settledNode(seed);
      preferred().synLoss = 0.1;
      preferred().become("frozen");
      timeToReset(1400);
      preferred().become("up");
      clock.advance(10 * SECOND);
      expect(fleet.resets).toEqual([]);
    }, 200);
  });

  test.each([
    { leastMs: 1, mostMs: 3, loss: 0.05 },
    { leastMs: 150, mostMs: 300, loss: 0.02 },
    { leastMs: 300, mostMs: 600, loss: 0.05 },
  ])("in ten busy hours on a link of $leastMs to $mostMs ms that loses $loss of its packets", (link) => {
    const fleet = new Fleet({ nodes: 20, seed: 1 });
    for (const server of fleet.servers) server.link = link;
    fleet.clock.advance(30 * MINUTE);
    expect(fleet.resets).toEqual([]);
  });

  test("on a replica that is shutting down, though it gets no new connections", () => {
    const { fleet, clock, picker, preferred } = settledNode();
    const leaving = picker.preferred!;
    preferred().become("draining");
    clock.advance(MINUTE);
    expect([leaving.state, leaving.connections, fleet.resets, fleet.moves]).toEqual(["draining", 2, [], []]);
    expect(picker.order.at(-1)).toBe(leaving);
  });

  test("on the only replica", () => {
    const { preferred, timeToReset } = settledNode(1, 1);
    preferred().become("unplugged");
    expect(timeToReset()).toBe(Infinity);
  });
});

describe("the cost of probing", () => {
  const rate = (fleet: Fleet, ms: number) => {
    const count = () => fleet.servers.reduce((sum, { probes }) => sum + probes, 0);
    const before = count();
    fleet.clock.advance(ms);
    return ((count() - before) / ms + 1 / DISCOVERY_INTERVAL_MS) * SECOND;
  };

  test.each([1, 3, 5, 7])("is under 0.5 requests a second at rest, with %i replicas", (replicas) => {
    expect(rate(settledNode(1, replicas).fleet, 20 * MINUTE)).toBeLessThan(0.5);
  });

  test("hardly rises when a client reports slow requests all the time", () => {
    const { fleet, clock, picker } = settledNode();
    const report = () => (picker.preferred!.reportSlow(clock.now() - 250), clock.after(100, report));
    report();
    expect(rate(fleet, 10 * MINUTE)).toBeLessThan(0.55);
  });
});

describe("load returns", () => {
  test("to the replica on this machine, one connection at a time, and only those whose owners lose nothing", () => {
    const fleet = new Fleet({ nodes: 1, seed: 3, connectionsPerNode: 4 });
    const { picker, connections } = fleet.nodes[0]!;
    picker.setMembers(
      fleet.servers.map(({ endpoint }, index) => ({ endpoint, name: "", fallback: false, local: index === 2 })),
    );
    connections[0]!.losesNothing = false;
    fleet.clock.advance(15 * SECOND);
    const local = fleet.servers[2]!;
    expect(local.connections.size).toBe(4);

    for (const condition of ["crashed", "up"] as const) {
      local.become(condition);
      fleet.clock.advance(10 * SECOND);
    }
    expect(local.connections.size).toBe(0);
    fleet.clock.advance(2 * MINUTE);
    expect([...local.connections]).toEqual(expect.arrayContaining(connections.slice(1)));
    expect(local.connections.size).toBe(3);
    expect(fleet.moves.slice(1).every((at, index) => at - fleet.moves[index]! >= 10 * SECOND)).toBe(true);
  });
});
