// Candidates for one Lease, in virtual time, against a model of a control plane.
import fc from "fast-check";
import { expect, test } from "vitest";
import { HOUR, MINUTE, SECOND } from "../../src/base/time/clock.js";
import { silentLog } from "../../src/daemon/log.js";
import { Problems } from "../../src/daemon/problems.js";
import { ApiClient } from "../../src/kube/api-client.js";
import { LeaderElection } from "../../src/kube/leader-election.js";
import { ControlPlaneModel, FAULTS, Gate } from "../support/apiserver-model.js";
import { SEEDED } from "../support/scratch.js";

const LEASE_MS = 15 * SECOND;
const RETRY_MS = 2 * SECOND;

function startElection(seed = 1) {
  const plane = new ControlPlaneModel(seed);
  const record = { terms: 0, mostLeaders: 0 };
  const leaders = () => candidates.filter(({ election }) => election.isLeader);
  const candidates = [-HOUR, 0, HOUR].map((skewMs, index) => {
    const [link, problems] = [new Gate(), new Problems(silentLog)];
    const election: LeaderElection = new LeaderElection({
      ...{ problems, identity: `candidate-${index}`, leaseMs: LEASE_MS },
      api: new ApiClient(plane.connect(undefined, link)),
      lease: { namespace: "any", name: "chosen" },
      // The machines' clocks are hours apart, which must not matter.
      clock: {
        now: () => plane.clock.now() + skewMs + HOUR,
        wallTime: () => plane.clock.wallTime() + skewMs,
        after: (ms, action) => plane.clock.after(ms, action),
      },
      onChange(isLeader) {
        record.terms += Number(isLeader);
        record.mostLeaders = Math.max(record.mostLeaders, leaders().length);
      },
    });
    election.start();
    return { election, link, problems };
  });
  return { plane, candidates, leaders, record };
}

test("under any faults and partitions there are never two leaders, and there is one soon after they end", async () => {
  const index = fc.constantFrom(0, 1, 2);
  const step = fc.oneof(
    fc.record({ replica: fc.option(index), fault: fc.constantFrom(...FAULTS) }),
    fc.record({ candidate: index, isConnected: fc.boolean() }),
  );
  const script = fc.array(fc.tuple(step, fc.nat(20 * SECOND)), { maxLength: 10 });
  let handovers = 0;
  await fc.assert(
    fc.asyncProperty(fc.nat(), script, async (seed, steps) => {
      const { plane, candidates, leaders, record } = startElection(seed);
      for (const [change, ms] of steps) {
        if ("candidate" in change) candidates[change.candidate]!.link.set(change.isConnected);
        else if (change.replica === null) plane.setAll(change.fault);
        else plane.replicas[change.replica]!.set(change.fault);
        await plane.clock.run(ms);
      }
      plane.setAll("none");
      for (const { link } of candidates) link.set(true);
      await plane.clock.run(2 * LEASE_MS);
      handovers += record.terms - 1;
      expect([record.mostLeaders, leaders().length]).toEqual([1, 1]);
      expect(candidates.flatMap(({ problems }) => problems.list())).toEqual([]);
    }),
    { ...SEEDED, numRuns: 50 },
  );
  expect(handovers).toBeGreaterThan(10);
});

test("a leader that is cut off steps down and says why, seconds before another takes over", async () => {
  const { plane, leaders } = startElection();
  await plane.clock.run(MINUTE);
  const [first] = leaders();
  first!.link.set(false);
  await plane.clock.run((2 / 3) * LEASE_MS);
  expect(leaders()).toEqual([]);
  expect(first!.problems.list()).toMatchObject([{ message: expect.stringContaining("Lease any/chosen") }]);
  await plane.clock.run(2 * SECOND);
  expect(leaders()).toEqual([]);
  await plane.clock.run(LEASE_MS / 3 + RETRY_MS);
  expect(leaders()).toHaveLength(1);
  expect(plane.etcd.objects().get("chosen")!.spec).toMatchObject({ leaseTransitions: 1, leaseDurationSeconds: 15 });
});

test("a leader that stops gives the Lease up, so that another leads at its next attempt", async () => {
  const { plane, leaders, record } = startElection();
  await plane.clock.run(MINUTE);
  void leaders()[0]!.election.stop();
  await plane.clock.run(RETRY_MS + 100);
  expect([leaders().length, record]).toEqual([1, { terms: 2, mostLeaders: 1 }]);
});

test.each(["crashed", "frozen", "answers 500", "resets"] as const)(
  "the leader keeps the Lease whichever one replica has the fault: %s",
  async (fault) => {
    const { plane, record } = startElection();
    await plane.clock.run(SECOND);
    for (const replica of plane.replicas) {
      replica.set(fault);
      await plane.clock.run(2 * LEASE_MS);
      replica.set("none");
    }
    expect(record.terms).toBe(1);
  },
);
