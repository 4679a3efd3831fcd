import fc from "fast-check";
import { expect, test } from "vitest";
import { replicaObjectName } from "../../src/api/kubemoor.js";
import { choosePreferred, dialOrder } from "../../src/apiservers/picker/order.js";
import { fitsPattern } from "../../src/base/text.js";
import { checkCaches } from "../../src/replicas/compare/caches.js";
import { readCaches } from "../../src/replicas/observe/caches.js";
import { checkCertificates } from "../../src/replicas/compare/certificates.js";
import { compare } from "../../src/replicas/compare/compare.js";
import { STORAGE_VERSIONS } from "../../src/replicas/compare/comparisons.js";
import { compareEtcds } from "../../src/replicas/compare/etcd.js";
import { checkReachability } from "../../src/replicas/compare/reachability.js";
import { rangeOf } from "../../src/replicas/compare/service-range.js";

const NOW = Date.parse("2026-06-01T12:00:00Z");
const member = (name: string, more = {}, certificate = {}) =>
  ({
    ...{ name, address: name, state: "ready", isListed: true, client: { endpoint: { host: name } }, now: NOW, ...more },
    certificate: {
      issuer: "CN=kubernetes",
      notAfter: "2027-01-01",
      names: [name, "kubernetes", "kubernetes.default", "kubernetes.default.svc"],
      ...certificate,
    },
  }) as never;
const named = ({ findings }: { findings: readonly { subject: string; replicas: readonly string[] }[] }) =>
  findings.map(({ subject, replicas }) => `${subject} ${replicas}`);

test("a finding names the minority, a tie names all, and what is unknown never counts as a value", () => {
  const stores = (...versions: (string | undefined)[]) =>
    compare(
      STORAGE_VERSIONS,
      versions.map((widgets, index) => ({
        name: `r${index}`,
        served: { unknown: "" },
        storage: widgets ? { value: { widgets } } : { unknown: "forbidden" },
      })),
    );
  expect(named(stores("v1", "v2", "v1"))).toEqual(["widgets r1"]);
  expect(named(stores("v1", "v2"))).toEqual(["widgets r0,r1"]);
  expect(stores("v1", undefined, "v1")).toMatchObject({ findings: [], unknown: ["r1: forbidden"] });
});

test("a cache that stays behind etcd is stale, and one that catches up is not", async () => {
  const cache = (name: string, ...versions: number[]) =>
    member(name, {
      client: {
        readJson: async () => ({
          value: { metadata: { resourceVersion: versions.length > 1 ? versions.shift() : versions[0] } },
        }),
      },
    });
  const listed = { "/api/v1/services": { value: [{ metadata: { resourceVersion: "100" } }] } };
  expect(
    named(checkCaches(await readCaches([cache("fresh", 120), cache("slow", 99, 100), cache("stuck", 40)], listed))),
  ).toEqual(["services stuck"]);
});

test("certificates: another issuer, an expiry, and a name that clients use", () => {
  const members = [
    member("a"),
    member("b", {}, { notAfter: "2026-06-05" }),
    member("c", { state: "untrusted" }, { issuer: "CN=other" }),
  ];
  expect(named(checkCertificates(members, ["10.96.0.1", "127.0.0.1", "a"], NOW))).toEqual([
    "issuer c",
    "trust c",
    "expiry b",
    "name 10.96.0.1 a,b,c",
  ]);
});

test.each([
  [["a", "b"], { a: 5, b: 5 }, []],
  [["a", "b"], { a: 5 }, ["identity b"]],
  [["a"], { a: 5, b: 600 }, ["missing b"]],
  [["a"], { a: 5, b: 7200 }, []],
  [["10.0.0.1", "10.0.0.2"], { x: 5, y: 5 }, []],
])("replicas %j with Leases aged %j give %j", (names, ages, expected) => {
  const leases = Object.entries(ages).map(([host, age]) => ({
    metadata: { labels: { "kubernetes.io/hostname": host } },
    spec: { renewTime: new Date(NOW - 1000 * age).toISOString() },
  }));
  expect(
    named(
      checkReachability(
        { members: names.map((name) => member(name)), listed: { value: [] } },
        { value: leases },
        NOW,
        3_600_000,
      ),
    ),
  ).toEqual(expected);
});

test("a Service range is attributed only to a replica that must have recorded the Event, and is unknown once its Event has expired", () => {
  const started = (secondsAgo: number) => member("r", { metrics: { value: { startedAt: NOW - 1000 * secondsAgo } } });
  const ranges = (ages: number[], range: string, areAllObserved = true, clusters = "10.96.0.0/16") => {
    const message = `The default ServiceCIDR [${clusters}] does not match the controller flag configurations [${range}]`;
    const all = ages.map(started);
    return all.map(
      (each) =>
        rangeOf(
          each,
          all,
          { value: [{ message, lastTimestamp: new Date(NOW - 600_000).toISOString() }] },
          areAllObserved,
        ).value,
    );
  };
  expect(ranges([7200, 605, 900], "10.97.0.0/24")).toEqual([undefined, "10.97.0.0/24", "the cluster's"]);
  expect(ranges([615, 10], "10.97.0.0/24")).toEqual([undefined, "the cluster's"]);
  expect(ranges([615], "10.97.0.0/24", false)).toEqual([undefined]);
  expect(ranges([605], "10.96.0.0/16", true, "")).toEqual(["the cluster's"]);
});

test("a drained replica is left at once, and is still better than one that does not serve", () => {
  const replica = (state: "healthy" | "suspect", drained: boolean, rank: number) => ({
    state,
    attributes: { drained, fallback: false, local: drained },
    rank,
    returnAt: 99,
  });
  const [drained, healthy, suspect] = [
    replica("healthy", true, 0),
    replica("healthy", false, 1),
    replica("suspect", false, 2),
  ];
  expect(choosePreferred([drained, healthy], drained, 0)).toBe(healthy);
  expect(dialOrder([suspect, drained], suspect)).toEqual([drained, suspect]);
});

test("every address gives a valid object name", () => {
  const valid = /^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/;
  for (const host of ["10.0.0.1", "fd00::1", "fd00::", "::1"])
    for (const port of [6443, 443]) expect(replicaObjectName({ host, port })).toMatch(valid);
});

test("a pattern matches as the plain regular expression would", () => {
  const over = (letters: string) => fc.string({ unit: fc.constantFrom(...letters), maxLength: 6 });
  const property = fc.property(
    over("ab"),
    over("ab*"),
    (text, pattern) => fitsPattern(text, pattern) === new RegExp(`^${pattern.replaceAll("*", ".*")}$`).test(text),
  );
  fc.assert(property, { seed: 8, numRuns: 3000 });
});

test.each([
  ["one etcd, written between the reads", { a: "10 11, 12 11", b: "12 11, 12 13", c: "10 11, 12 13" }, [], []],
  ["one replica on a copy", { a: "20 5, 20 5", b: "20 5, 21 5", c: "4 9, 4 9" }, ["etcd c"], ["c"]],
  ["two replicas, each with its own", { a: "20 5, 20 5", b: "4 9, 4 9" }, ["etcd a,b"], []],
])("the identity Leases tell apart %s", (_, versions, findings, diverged) => {
  const read = (text: string) => ({
    value: text
      .trim()
      .split(" ")
      .map((resourceVersion, index) => ({ metadata: { name: `lease-${index}`, resourceVersion } })),
  });
  const views = Object.entries(versions).map(([name, both]) => {
    const [first, second] = both.split(",").map(read);
    return { name, first: first!, second: second! };
  });
  const result = compareEtcds(views);
  expect([named(result), result.diverged]).toEqual([findings, diverged]);
});
