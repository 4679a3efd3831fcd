// The planner of `maintain`, a shutdown and a boot, on a node in memory.
import fc from "fast-check";
import { expect, test } from "vitest";
import { chooseSuccessor } from "../../src/migrate/maintenance/refusals.js";
import { MaintenanceModel, member, replica } from "../support/maintenance-model.js";
import { SEEDED } from "../support/scratch.js";

const IN_SERVICE = { isDrained: false, stage: undefined, leaseHolder: undefined };
const HELD = { isDrained: true, stage: "held", leaseHolder: "cp-1" };
const inStage = (name: string, stage: string) => replica(name, { isDrained: true, maintenance: { node: name, stage } });
const etcd = (...value: ReturnType<typeof member>[]) => ({ etcd: { value } });

test("killed after any changes, it runs no command under a client or etcd's leader, and goes on to the same end", async () => {
  const run = fc.record({ after: fc.nat(9), how: fc.constantFrom("command", "hold") });
  await fc.assert(
    fc.asyncProperty(fc.array(run, { maxLength: 4 }), fc.boolean(), async (kills, wasDrained) => {
      const node = Object.assign(new MaintenanceModel(), { isDrained: wasDrained });
      for (const { after, how } of kills) {
        node.changesUntilKilled = after;
        await node
          .maintain(...(how === "command" ? ["true"] : []))
          .catch((error) => expect(error.message).toContain("killed"));
      }
      node.changesUntilKilled = Infinity;
      await node.maintain("true");
      expect([node.harms, node.state]).toEqual([[], { ...IN_SERVICE, isDrained: wasDrained }]);
      expect(node.commandsRun).toBeGreaterThan(0);
    }),
    { ...SEEDED, numRuns: 300 },
  );
});

test("--end, or a reboot and then --end, brings the node back from wherever it was killed", async () => {
  await fc.assert(
    fc.asyncProperty(fc.nat(9), fc.boolean(), async (after, isRebooted) => {
      const node = Object.assign(new MaintenanceModel(), { changesUntilKilled: after });
      await node.maintain("true").catch(() => {});
      node.changesUntilKilled = Infinity;
      if (isRebooted) await node.reboot();
      // An apiserver that has had one signal exits within a minute.
      else if (node.apiserver.signalledAt < Infinity) node.restartApiserver();
      await node.end();
      expect([node.harms, node.state]).toEqual([[], IN_SERVICE]);
    }),
    SEEDED,
  );
});

test("with no command it holds, through a reboot too, and restarts the apiserver only once", async () => {
  const node = new MaintenanceModel();
  await node.maintain();
  await node.maintain();
  expect([node.state, node.apiserver.pid]).toEqual([HELD, 2]);
  await node.reboot();
  expect(node.state).toEqual(HELD);
  await node.end();
  expect([node.harms, node.state]).toEqual([[], IN_SERVICE]);
});

test("a command that fails leaves the replica drained, even past a reboot, and the next may repair a broken apiserver", async () => {
  const node = new MaintenanceModel();
  node.command = () => {
    node.isBroken = true;
    throw new Error("kubeadm exited with 1");
  };
  await expect(node.maintain("kubeadm")).rejects.toThrow(/kubeadm exited with 1\ncp-1 stays drained/);
  await node.reboot();
  expect(node.state).toEqual(HELD);
  await expect(node.end()).rejects.toThrow(/cp-1 is unready\ncp-1 stays drained/);
  node.command = () => (node.isBroken = false);
  await node.maintain("repair");
  expect([node.harms, node.state]).toEqual([[], IN_SERVICE]);
});

test("a replica that disagrees stays drained", async () => {
  const node = Object.assign(new MaintenanceModel(), { disagreement: "cp-1 has diverged" });
  await expect(node.maintain("true")).rejects.toThrow("cp-1 has diverged");
  expect(node.isDrained).toBe(true);
});

test("a command that leaves the kubelet stopped leaves the replica drained", async () => {
  const node = new MaintenanceModel();
  node.command = () => (node.isKubeletActive = false);
  await expect(node.maintain("upgrade")).rejects.toThrow("kubelet.service is not running");
  expect(node.isDrained).toBe(true);
});

test("an undrain from elsewhere is not undone, and the command is not run", async () => {
  const node = new MaintenanceModel();
  node.onRestart = () => Object.assign(node, { isDrained: false, maintenance: undefined, leaseHolder: undefined });
  await expect(node.maintain("true")).rejects.toThrow("has ended this maintenance");
  expect([node.state, node.commandsRun]).toEqual([IN_SERVICE, 0]);
});

test("a node that was forgotten, and boots again, takes that mark away", async () => {
  const node = new MaintenanceModel();
  node.facts = { isForgotten: true, others: [] };
  await node.reboot();
  expect(node.facts.isForgotten).toBe(false);
});

test("a manifest that the command has changed is waited for", async () => {
  const node = new MaintenanceModel();
  node.command = () => (node.manifestChangedAt = node.now);
  await node.maintain("sed");
  expect(node.now - node.manifestChangedAt).toBeGreaterThan(20_000);
});

test("a reboot moves the clients and the leader, and its drain ends by itself", async () => {
  const node = new MaintenanceModel();
  await node.reboot();
  expect([node.harms, node.state]).toEqual([[], IN_SERVICE]);
});

test("a shutdown that cannot read the API still sends the apiserver SIGTERM, and says so", async () => {
  const node = new MaintenanceModel();
  const signalled: boolean[] = [];
  node.onRestart = () => signalled.push(node.apiserver.signalledAt < Infinity);
  await node.reboot({ isApiSilent: true });
  expect(node.warnings).toEqual([expect.stringContaining("is not drained")]);
  expect([signalled[0], node.state]).toEqual([true, IN_SERVICE]);
});

test("the last replica is not drained at its shutdown", async () => {
  const node = new MaintenanceModel();
  node.facts = { others: [replica("cp-2", { whyNotServing: "cp-2 is unreachable" })] };
  await node.reboot();
  expect([node.state, node.warnings]).toEqual([IN_SERVICE, [expect.stringContaining("no other replica serves")]]);
});

const stranded = {
  name: "edge-1",
  hasAnswered: true,
  report: { healthy: 1, unhealthy: [], drained: [], replica: "cp-1" },
};

test.each([
  [{ leaseHolder: "cp-2" }, "cp-2 is in maintenance"],
  [{ others: [inStage("cp-2", "held"), replica("cp-3")] }, "cp-2 is in maintenance"],
  [{ others: [inStage("cp-2", "shutdown"), replica("cp-3")] }, "cp-2 has not come back from a shutdown"],
  [{ others: [replica("cp-2", { whyNotServing: "cp-2 is unreachable" }), replica("cp-3")] }, "cp-2 is unreachable"],
  [{ others: [replica("cp-2", { isDrained: true })] }, "every other replica is drained"],
  [{ others: [] }, "cp-1 is the only replica"],
  [etcd(member("cp-1"), member("cp-2")), "etcd needs 2 of its 2 members, and would have 1"],
  [etcd(member("cp-1"), member("cp-2"), member("cp-3", { isVoter: false })), "etcd needs 2 of its 2"],
  [
    etcd(member("cp-1"), member("cp-2"), member("cp-3"), member("old", { trouble: "gone" })),
    "Repair or remove old (gone)",
  ],
  [{ etcd: { unknown: "etcd's members cannot be listed" } }, "its quorum may depend on this node"],
  [{ fleet: [stranded] }, "edge-1 would be left with no replica"],
  [{ commandPid: 77 }, "still runs, as process 77"],
])("it refuses with %j, and changes nothing", async (facts, reason) => {
  const node = Object.assign(new MaintenanceModel(), { facts });
  await expect(node.maintain("true")).rejects.toThrow(reason);
  expect([node.state, node.apiserver.pid, node.commandsRun]).toEqual([IN_SERVICE, 1, 0]);
});

test.each([
  ["an external etcd", etcd()],
  ["its own member down", etcd(member("cp-1", { trouble: "refused" }), member("cp-2"), member("cp-3"))],
  ["one other replica drained", { others: [replica("cp-2", { isDrained: true }), replica("cp-3")] }],
])("it goes on with %s", async (_, facts) => {
  const node = Object.assign(new MaintenanceModel(), { facts, leader: "cp-2" });
  await node.maintain("true");
  expect([node.commandsRun, node.state]).toEqual([1, IN_SERVICE]);
});

test("etcd's leadership goes to the healthy voter that is furthest on", () => {
  const others = [{ raftIndex: 5 }, { raftIndex: 7 }, { isVoter: false }, { trouble: "slow" }];
  expect(chooseSuccessor([member("cp-1"), ...others.map((each, index) => member(`m${index}`, each))])?.name).toBe("m1");
});
