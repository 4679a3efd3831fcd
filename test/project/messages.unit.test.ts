// What an operator reads: each message names its object, and does not present the past as the present.
import { spawnSync } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { Fleet } from "../../lab/sim/fleet.js";
import { assessmentOf } from "../../src/apiservers/health/state.js";
import type { BalancerStatus } from "../../src/balancer/status.js";
import { withTimeout } from "../../src/base/signals.js";
import { MINUTE, SECOND } from "../../src/base/time/clock.js";
import { renderBalancer } from "../../src/cli/render/status.js";
import { scratch } from "../support/scratch.js";

test("a command with no kubeconfig names the file that it sought, and its own flag", () => {
  const home = scratch()();
  const { stderr } = spawnSync(process.execPath, ["dist/cli/main.js", "replicas"], {
    env: { HOME: home },
    encoding: "utf8",
  });
  expect(stderr).toBe(
    `error: there is no kubeconfig at ${home}/.kube/config; give one with --kubeconfig, or set KUBECONFIG\n`,
  );
});

test("a timeout says how long it waited", async () => {
  await expect(withTimeout(5, (signal) => sleep(MINUTE, undefined, { signal }))).rejects.toThrow(
    "no answer within 5ms",
  );
});

test.each([
  ["unplugged", /^it was ejected because its host had answered nothing for \d\.\d s; 10\S+ answered in \d+ ms$/],
  [
    "frozen",
    /^it was ejected because it had answered no read and no ping for \d\.\d s, although its host answered; 10/,
  ],
] as const)("a replica that was %s long ago has a reason in the past tense", (condition, reason) => {
  const fleet = new Fleet({ nodes: 1, seed: 1 });
  fleet.clock.advance(15 * SECOND);
  const replica = fleet.nodes[0]!.picker.preferred!;
  fleet.serverOf(replica).become(condition);
  fleet.clock.advance(21 * MINUTE);
  expect(assessmentOf(replica.health).reason).toMatch(reason);
});

test.each([
  ["healthy", new Date(10 * SECOND).toISOString(), / 2.5ms \(50s ago\) +0\n/],
  ["down", new Date(10 * SECOND).toISOString(), / seed +- +0\n/],
  // A balancer of an earlier release does not say when it measured.
  ["healthy", undefined, / 2.5ms +0\n/],
])("status shows the latency of a replica that is %s, measured at %s, as %s", (state, latencyMeasuredAt, shown) => {
  const startedAt = new Date(0).toISOString();
  const replica = { name: "cp1", address: "10.0.0.1:6443", state, since: startedAt, reason: "", connections: 0 };
  const status = {
    ...{ startedAt, listen: [], connections: { open: 0, limit: 1 }, problems: [] },
    replicas: [{ ...replica, learnedFrom: ["seed"], latencyMs: 2.5, latencyMeasuredAt }],
  };
  expect(renderBalancer(status as unknown as BalancerStatus, MINUTE)).toMatch(shown);
});

test("Node.js lets --to-env-file through although its file does not exist yet", () => {
  const args = ["node-ip", "--to-env-file", scratch()("absent"), "--family", "neither"];
  const { status, stderr } = spawnSync(process.execPath, ["dist/cli/main.js", ...args], { encoding: "utf8" });
  expect([status, stderr]).toEqual([2, expect.stringContaining("error: --family")]);
});
