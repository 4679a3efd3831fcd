import { expect, test } from "vitest";
import { planRule } from "../../src/balancer/cluster-ip/rule.js";
import { formatEndpoint, parseServer } from "../../src/base/address.js";
import { serviceIp } from "../../src/config/kinds.js";

function ruleFor(ip: string, replicas: Record<string, string>) {
  return planRule(
    ip,
    Object.entries(replicas).map(([address, state]) => ({ endpoint: parseServer(address), state: state as "healthy" })),
  );
}

function plan(ip: string, replicas: Record<string, string>) {
  const rule = ruleFor(ip, replicas);
  return rule && [formatEndpoint(rule.target), rule.fallbacks.map(({ host }) => host).join()];
}

test("the best replica is the target, and all that are not out are the fallback", () => {
  expect(plan("10.96.0.1", { "10.0.0.3": "healthy", "10.0.0.1": "suspect", "10.0.0.2": "down" })).toEqual([
    "10.0.0.3:6443",
    "10.0.0.1,10.0.0.3",
  ]);
});

test("when all look bad, all stay", () => {
  expect(plan("10.96.0.1", { "10.0.0.2": "stopped", "10.0.0.1": "down" })).toEqual([
    "10.0.0.2:6443",
    "10.0.0.1,10.0.0.2",
  ]);
});

test.each([
  [{ "10.0.0.1": "healthy", "10.0.0.2": "untrusted" }, true, "10.0.0.1"],
  [{ "10.0.0.1": "unchecked", "10.0.0.2": "unchecked" }, true, "10.0.0.1,10.0.0.2"],
  [{ "10.0.0.1": "suspect", "10.0.0.2": "untrusted" }, false, "10.0.0.2"],
  [{ "10.0.0.1": "suspect", "10.0.0.2": "down" }, false, "10.0.0.1,10.0.0.2"],
])("with %j, outranking a service proxy is %s, and the fallback is %s", (replicas, isLeased, fallbacks) => {
  expect([ruleFor("10.96.0.1", replicas)!.isLeased, plan("10.96.0.1", replicas)![1]]).toEqual([isLeased, fallbacks]);
});

test("loopback, zoned and other-family addresses are never backends", () => {
  const replicas = { "127.0.0.1": "healthy", "[::1]": "healthy", "[fe80::1%eth0]": "healthy", "[fd00::1]": "healthy" };
  expect(plan("10.96.0.1", replicas)).toBeUndefined();
  expect(plan("fd96::1", replicas)).toEqual(["[fd00::1]:6443", "fd00::1"]);
});

test.each([
  "10.96.0.1; flush ruleset",
  "10.96.0.0/12",
  "10.96.0.1:443",
  "10.96.0.1,fd96::1",
  "kubernetes",
  "127.0.0.1",
  "fe80::1%eth0",
])("%j is refused as a ClusterIP, so it never reaches a rule", (text) =>
  expect(() => serviceIp.parse([text], ".")).toThrow("is not a ClusterIP"),
);
