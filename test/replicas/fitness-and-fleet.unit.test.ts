// When a replica that was away is fit again, and what the balancers' reports say of a drain.
import { expect, test } from "vitest";
import { describeDisagreement } from "../../src/replicas/fitness.js";
import { describeCarriers, describeSilent, describeStranded } from "../../src/replicas/fleet/verdicts.js";

const [CP_1, CP_2] = [1, 2].map((number) => ({ name: `cp-${number}`, address: `10.0.0.${number}:6443` })) as [
  Target,
  Target,
];
type Target = { name: string; address: string };

const nodeWith = (report: object, more = {}) =>
  ({
    ...{ name: "w", isReady: true, hasAnswered: true, ...more },
    report: { healthy: 3, unhealthy: [], drained: [], replica: "cp-1", ...report },
  }) as never;

test.each([
  [{}, {}, false],
  [{ healthy: 1, unhealthy: [CP_2] }, {}, true],
  [{ healthy: 2, drained: [CP_2] }, {}, true],
  [{ healthy: 2, drained: [CP_2], unhealthy: [CP_2] }, {}, false],
  [{ healthy: 1, unhealthy: [CP_1], replica: "cp-2" }, {}, false],
  [{ healthy: 0, unhealthy: [CP_1, CP_2] }, {}, false],
  [{ healthy: 1, replica: "10.0.0.1" }, {}, true],
  [{ healthy: 1 }, { hasAnswered: false }, false],
])("a node that reports %j, %j, depends on cp-1: %s", (report, more, isStranded) => {
  expect(describeStranded([nodeWith(report, more)], CP_1) !== undefined).toBe(isStranded);
});

test.each([
  [
    {
      drained: [
        { ...CP_1, connections: 0 },
        { ...CP_2, connections: 4 },
      ],
    },
    {},
    undefined,
  ],
  [{ drained: [{ ...CP_1, connections: 2 }] }, {}, "w (2 connections)"],
  [{ drained: [{ ...CP_1, connections: null }] }, {}, "w (it cannot read conntrack)"],
  [{ drained: [{ ...CP_1, connections: 0 }] }, { hasAnswered: false }, "w (no answer)"],
  [{ drained: [{ ...CP_1, connections: 2 }] }, { hasAnswered: false, isReady: false }, undefined],
])("a node that reports %j, %j, is left on cp-1 as %s", (report, more, left) => {
  expect(describeCarriers([nodeWith(report, more)], CP_1)).toBe(left);
  expect(describeSilent([nodeWith(report, more)]) !== undefined).toBe(left === "w (no answer)");
});

test.each([
  ["version", "binary", "v1.35.0", true],
  ["feature-gates", "Gate", "on", true],
  ["configuration", "encryption", "abc", true],
  ["certificates", "expiry", "soon", true],
  ["service-account-keys", "key new", "trusted", true],
  ["service-account-keys", "key old", "not trusted", false],
  ["certificates", "name 127.0.0.1", "missing", false],
  ["cluster", "etcd", "has diverged", false],
  ["watch-caches", "services", "behind etcd", false],
])("a replica whose %s %s is %s is fit: %s", (topic, subject, value, isFit) => {
  const results = [{ findings: [{ topic, subject, values: { "cp-1": value }, replicas: ["cp-1"] }] }];
  const whyNot = (name: string) => describeDisagreement({ results, observations: [] } as never, name);
  expect([whyNot("cp-1") === undefined, whyNot("cp-2")]).toEqual([isFit, undefined]);
});

test("a replica may be one minor version from the others, and not two", () => {
  const whyNot = (...minors: number[]) => {
    const observations = minors.map((minor, index) => ({ name: `cp-${index}`, version: { value: { minor } } }));
    return describeDisagreement({ results: [], observations } as never, "cp-0");
  };
  expect([whyNot(35, 34, 34), whyNot(35, 34, 33)]).toEqual([undefined, expect.stringContaining("version skew")]);
});
