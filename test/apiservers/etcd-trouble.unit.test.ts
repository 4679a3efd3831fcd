// The real picker in virtual time, when a replica's trouble is shared with etcd or with other replicas.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { MINUTE, SECOND } from "../../src/base/time/clock.js";
import { SEEDED } from "../support/scratch.js";
import { forSeeds, settledNode } from "../support/sim.js";

const forAll = <T>(arbitrary: fc.Arbitrary<T>, check: (seed: number, value: T) => void) =>
  fc.assert(fc.property(fc.nat(), arbitrary, check), { ...SEEDED, numRuns: 60 });

describe("while etcd elects a leader", () => {
  test("the lost leader's clients move within 250 ms of a survivor serving, and not before", () => {
    forAll(fc.integer({ min: 1000, max: 6000 }), (seed, electionMs) => {
      const { fleet, clock, preferred, timeToReset } = settledNode(seed);
      const survivors = fleet.servers.filter((server) => server !== preferred());
      preferred().become("unplugged");
      for (const server of survivors) server.become("no etcd");
      clock.after(electionMs, () => survivors.forEach((server) => server.become("up")));
      expect(timeToReset() - electionMs).toSatisfy((ms: number) => ms > 0 && ms < 250);
    });
  });

  test("a survivor that serves half a second after the other keeps its clients", () => {
    forAll(fc.tuple(fc.integer({ min: 1000, max: 20_000 }), fc.nat(500)), (seed, [electionMs, lagMs]) => {
      const { fleet, clock, preferred, timeToReset } = settledNode(seed);
      const own = preferred();
      const [leader, other] = fleet.servers.filter((server) => server !== own);
      leader!.become("unplugged");
      for (const server of [own, other!]) server.become("no etcd");
      clock.after(electionMs, () => other!.become("up"));
      clock.after(electionMs + lagMs, () => own.become("up"));
      expect(timeToReset(MINUTE)).toBe(Infinity);
    });
  });
});

test.each(["no etcd", "frozen", "unplugged"] as const)(
  "when all but one of five are %s, clients go to that one, as soon as if one had failed",
  (condition) => {
    forAll(fc.integer({ min: 1, max: 4 }), (seed, place) => {
      const { fleet, picker, timeToReset } = settledNode(seed, 5);
      const good = picker.order[place]!;
      for (const server of fleet.servers) if (server !== fleet.serverOf(good)) server.become(condition);
      expect(timeToReset()).toBeLessThan(1700);
      expect(picker.usable[0]).toBe(good);
    });
  },
);

test.each(["no etcd", "frozen", "unplugged"] as const)(
  "when a lost quorum returns, a node leaves a replica that is still %s within 2.2 s, however long the outage was",
  (condition) => {
    forAll(fc.integer({ min: 3 * SECOND, max: 5 * MINUTE }), (seed, outageMs) => {
      const { fleet, clock, preferred, timeToReset } = settledNode(seed);
      const others = fleet.servers.filter((server) => server !== preferred());
      preferred().become(condition);
      for (const server of others) server.become("no etcd");
      expect(timeToReset(outageMs)).toBe(Infinity);
      for (const server of others) server.become("up");
      clock.advance(2200);
      expect(fleet.resets).toHaveLength(1);
    });
  },
);

test("a standby replica that loses etcd together with the one in use is not taken for overloaded", () => {
  forSeeds((seed) => {
    const { fleet, clock, picker } = settledNode(seed);
    const [used, standby] = picker.order;
    const from = clock.now();
    for (const replica of [used!, standby!]) fleet.serverOf(replica).become("no etcd");
    clock.after(260, () => used!.reportSlow(from));
    clock.after(460, () => standby!.reportSlow(from + 200));
    clock.advance(5 * SECOND);
    expect([used!.state, standby!.state]).toEqual(["down", "down"]);
  });
});

test("one slow moment does not make a replica whose reads hang later slower to leave", () => {
  forSeeds((seed) => {
    const { clock, preferred, timeToReset } = settledNode(seed);
    preferred().become("frozen");
    timeToReset(800);
    preferred().become("up");
    clock.advance(10 * SECOND);
    preferred().become("reads hang");
    expect(timeToReset()).toBeLessThan(1700);
  });
});

test("an outage of etcd costs each replica about one probe a second", () => {
  const { fleet, clock, timeToReset } = settledNode();
  for (const server of fleet.servers) server.become("no etcd");
  timeToReset(MINUTE);
  const before = fleet.servers.map(({ probes }) => probes);
  clock.advance(10 * MINUTE);
  expect(Math.max(...fleet.servers.map(({ probes }, index) => probes - before[index]!)) / 600).toBeLessThan(1.1);
});

describe("a replica that refuses new connections", () => {
  const timeToResetWith = (before: "open" | "refused", after: "open" | "refused" | "unknown") => {
    const { fleet, clock, preferred } = settledNode(1, 3, (server) => (server.etcdPort = before));
    const [server, from] = [preferred(), clock.now()];
    server.etcdPort = after;
    server.stopListening();
    clock.advance(5 * MINUTE);
    return { ms: fleet.resets[0]! - from, tries: server.etcdPortTries };
  };

  test("loses its old ones within a second if its host's etcd has closed too", () => {
    expect(timeToResetWith("open", "refused").ms).toBeLessThan(SECOND);
  });

  test.each([
    ["open", "open"],
    ["open", "unknown"],
    ["refused", "refused"],
  ] as const)("keeps them for 60 s if etcd's port was %s and is %s", (before, after) => {
    const { ms, tries } = timeToResetWith(before, after);
    expect(ms).toSatisfy((ms: number) => ms >= MINUTE && ms < 65 * SECOND);
    expect(tries).toBeLessThan(22);
  });
});

describe("server errors", () => {
  test("cost a busy client about ten requests at most, at ten a second", () => {
    forSeeds((seed) => {
      const { fleet, clock, picker, preferred } = settledNode(seed);
      const replica = picker.preferred!;
      preferred().become("answers 500");
      for (let request = 0; request < 10; request++) {
        replica.noteRequest();
        clock.advance(100);
      }
      expect(fleet.resets).toHaveLength(1);
    });
  });

  test("reset nothing if they pass within 300 ms, or if every replica has them", () => {
    forAll(fc.integer({ min: 1, max: 290 }), (seed, ms) => {
      const { fleet, clock, picker, preferred } = settledNode(seed);
      clock.advance(600);
      preferred().become("answers 500");
      picker.preferred!.recheck();
      clock.advance(ms);
      preferred().become("up");
      clock.advance(10 * SECOND);
      for (const server of fleet.servers) server.become("answers 500");
      clock.advance(2 * MINUTE);
      expect(fleet.resets).toEqual([]);
    });
  });
});

test("a replica that alone answers 401 has its connections reset once, and is used again when it is repaired", () => {
  const { clock, picker, preferred } = settledNode();
  const [replica, server, causes] = [picker.preferred!, preferred(), [] as string[]];
  picker.on("reset", (_, cause) => causes.push(cause));
  // A pod's connection stays.
  replica.hold();
  server.become("answers 401");
  clock.advance(5 * MINUTE);
  expect([replica.state, causes]).toEqual(["unauthorized", ["credentials"]]);
  server.become("up");
  clock.advance(16 * SECOND);
  expect(replica.state).toBe("healthy");
});
