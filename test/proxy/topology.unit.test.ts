import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { formatEndpoint } from "../../src/base/address.js";
import { parseServiceQuery } from "../../src/proxy/explain/snapshot/service-query.js";
import { trafficSharesOf } from "../../src/proxy/explain/traffic-shares.js";
import { chooseInCluster } from "../../src/proxy/routing/backends.js";
import { readNode } from "../../src/proxy/watch/node.js";
import { readService } from "../../src/proxy/watch/service.js";
import type { Backend } from "../../src/proxy/watch/slice.js";
import { readTopology } from "../../src/proxy/watch/topology.js";
import { SEEDED } from "../support/scratch.js";

const [KEYS, MIN] = ["kubemoor.io/topology-keys", "kubemoor.io/topology-min-endpoints"];
const [HOST, ZONE] = ["kubernetes.io/hostname", "topology.kubernetes.io/zone"];
const LABELS: Record<string, Record<string, string>> = {
  here: { rack: "1", [ZONE]: "a" },
  rackmate: { rack: "1", [ZONE]: "a" },
  zonemate: { rack: "2", [ZONE]: "a" },
  far: { rack: "3", [ZONE]: "b", row: "x" },
};
const context = {
  node: readNode({ metadata: { name: "here", labels: LABELS.here } }),
  labelsOf: (name: string) => LABELS[name],
};

/** "far" is a ready backend on that node, and "~far" a terminating one. */
const backend = (word: string): Backend => ({
  ...{
    host: word,
    port: 80,
    node: word.replace("~", ""),
    zone: "a",
    forNodes: undefined,
    forZones: [word === "far" ? "a" : "b"],
  },
  ...{ ready: !word.startsWith("~"), serving: true, terminating: word.startsWith("~") },
});

test.each([
  ["the first key with a match wins", `${HOST} rack *`, 1, "rackmate zonemate far", "rackmate"],
  ["with no match and no *, nothing", `${HOST} rack`, 1, "zonemate far", ""],
  ["a key that this node lacks is passed over", `row constructor ${ZONE}`, 1, "zonemate far", "zonemate"],
  ["keys are not cumulative", `${ZONE} rack`, 1, "rackmate zonemate", "rackmate zonemate"],
  ["keys replace hints", "*", 1, "zonemate far", "zonemate far"],
  ["ready and far beats terminating and near", `${HOST} *`, 1, "~here far", "far"],
  ["terminating and near beats rejecting", HOST, 1, "~here far", "~here"],
  ["a key with too few endpoints gives way to the next", `${HOST} rack *`, 2, "here rackmate far", "here rackmate"],
  [
    "if no key has enough endpoints, the one with the most wins",
    `${HOST} rack`,
    3,
    "here rackmate far",
    "here rackmate",
  ],
  ["the slice's zone stands in for a missing Node", ZONE, 1, "gone far", "gone"],
])("%s", (_, keys, minEndpoints, all, expected) => {
  const { backends } = chooseInCluster(all.split(" ").map(backend), { keys: keys.split(" "), minEndpoints }, context);
  expect(backends.map(({ host }) => host).join(" ")).toBe(expected);
});

test.each([
  ["rack", "rackmate far", ""],
  ["rack", "here far", "here"],
  [`rack ${ZONE}`, "rackmate", "rackmate"],
  ["rack *", "rackmate far", "rackmate far"],
])("if Nodes cannot be read, the keys %s among %s give no more than they would: %s", (keys, all, expected) => {
  const blind = { ...context, labelsOf: () => undefined };
  const { backends } = chooseInCluster(all.split(" ").map(backend), { keys: keys.split(" "), minEndpoints: 1 }, blind);
  expect(backends.map(({ host }) => host).join(" ")).toBe(expected);
});

test("--all-nodes gives each node the endpoints that its own proxy would choose", () => {
  const names = Object.keys(LABELS);
  const words = fc.subarray([...names, ...names.map((name) => `~${name}`), "gone"]);
  const topology = fc.option(
    fc.record({ keys: fc.shuffledSubarray([HOST, "rack", ZONE, "*"]), minEndpoints: fc.constantFrom(1, 2) }),
    { nil: undefined },
  );
  const property = fc.property(words, topology, (all, topology) => {
    const [backends, service] = [all.map(backend), { ...readService({ metadata: {} }), topology }];
    const nodes = names.map((name) => readNode({ metadata: { name, labels: LABELS[name] } }));
    const shares = trafficSharesOf(
      backends,
      context,
      nodes.map((node) => ({ node, service })),
    );
    expect(shares.nodes.map(({ sendsTo }) => sendsTo)).toEqual(
      nodes.map((node) => chooseInCluster(backends, topology, { ...context, node }).backends.map(formatEndpoint)),
    );
    expect(shares.endpoints.reduce((sum, { share }) => sum + share, shares.unservedShare)).toBeCloseTo(1);
  });
  fc.assert(property, SEEDED);
});

test.each(["a, b/c,*", " a b/c\n*\n", '["a", "b/c", "*"]', "[a,'b/c',*]", "a,b/c,*,"])(
  "keys may be typed as %j",
  (text) => {
    expect(readTopology({ [KEYS]: text, [MIN]: " 2" })).toEqual({
      topology: { keys: ["a", "b/c", "*"], minEndpoints: 2 },
    });
  },
);

test.each([
  [{ [KEYS]: "a;b" }, '"a;b", which is not a label', []],
  [{ [KEYS]: "a/b/c, d, *" }, "which is not a label", ["d", "*"]],
  [{ [KEYS]: "a,a" }, "a twice", ["a"]],
  [{ [KEYS]: "a,*,b" }, "must be last", ["a", "*"]],
  [{ [KEYS]: "k,".repeat(100_000) }, "over the limit of 16", ["k"]],
  [{ [KEYS]: "a", [MIN]: "0" }, "not a whole number", ["a"]],
  [{ [KEYS]: "a", [MIN]: "two" }, "not a whole number", ["a"]],
  [{ [KEYS]: "a", "kubemoor.io/topology-min-endpoint": "2" }, "there is no annotation", ["a"]],
  [{ [MIN]: "2" }, `needs ${KEYS}`, undefined],
  [{ "kubemoor.io/topologyKeys": "a" }, "there is no annotation", ["a"]],
  [{ "kubemoor.io/toplogy-keys": "a" }, "there is no annotation", ["a"]],
  [{ "kubemoor.com/topology-keys": "a" }, "there is no annotation", ["a"]],
  [{ "topology-keys": "a" }, "there is no annotation", undefined],
  [{ "kubemoor.io/api-key": "a" }, "there is no annotation", undefined],
  [{ [KEYS]: " , " }, '",", which is not a label', []],
])("an invalid annotation is named, and lifts no restriction: %#", (annotations, error, keys) => {
  expect(readTopology(annotations)).toEqual({
    error: expect.stringContaining(error),
    topology: keys && { keys, minEndpoints: 1 },
  });
});

test.each([
  ["web", { name: "web" }],
  ["svc/web", { name: "web" }],
  ["shop/web", { namespace: "shop", name: "web" }],
  ["web.shop.svc.cluster.local", { namespace: "shop", name: "web" }],
  ["10.96.0.10:53", { host: "10.96.0.10", port: 53 }],
  ["FD00::A", { host: "fd00::a" }],
])("%s names a Service", (text, query) => {
  expect(parseServiceQuery(text)).toEqual(query);
});

const MANIFESTS = readFileSync("test/fixtures/dns-manifests.yaml", "utf8");
const OTHER_POD = "kind: Pod\nmetadata: {name: other, namespace: kube-system}";
const explain = (input: string, ...args: string[]) =>
  spawnSync(process.execPath, ["dist/cli/main.js", "explain", ...args, "-f", "-"], { input, encoding: "utf8" });

test("a pod that is in the files does not hide those that are not", () => {
  expect(JSON.parse(explain(`${MANIFESTS}---\n${OTHER_POD}`, "-o", "json").stdout).findings).toEqual([]);
});

test("the manual's examples are what explain prints from files", () => {
  for (const args of [[], ["--all-nodes"]]) {
    const { status, stdout } = explain(MANIFESTS, ...args);
    expect(status).toBe(0);
    expect(readFileSync("docs/topology.md", "utf8")).toContain(
      stdout.slice(stdout.indexOf("Port 53"), stdout.indexOf("\nThe kernel")),
    );
  }
});

test.each([
  [MANIFESTS.replace("  selector:", "  clusterIP: None\n  selector:"), "headless"],
  [MANIFESTS.replace("{ name: dns,", "{ name: domain,"), "port-name-matches-nothing"],
  [MANIFESTS.replace("example.com/rack, *", "example.com/rakc, *"), "node-without-label"],
  [MANIFESTS.replace("  selector:", "  topologyKeys: ['*']\n  selector:"), "topology-keys-field"],
  [
    MANIFESTS.replace(/  annotations:\n.*\nspec:/, "spec:\n  trafficDistribution: PreferClose"),
    "node-without-zone no-hints",
  ],
  [MANIFESTS.replace(`${HOST}, example.com/rack`, `example.com/rack, ${HOST}`), "hostname-cannot-win"],
  [MANIFESTS.replace("spec:", `    ${MIN}: "2"\nspec:`), "hostname-cannot-win"],
  [MANIFESTS.replaceAll(/,? nodeName: [\w-]+/g, ""), "hostname-cannot-win"],
  [MANIFESTS.split("---")[0]!, "no-slices"],
  [MANIFESTS.split("---").slice(0, 2).join("---"), "no-nodes"],
  [`${MANIFESTS.split("---")[0]}---\n${OTHER_POD}`, "selector-matches-nothing no-slices"],
])("a usual cause is named, with a remedy: %#", (input, ids) => {
  const { findings } = JSON.parse(explain(input, "-o", "json").stdout);
  expect(findings).toMatchObject(ids.split(" ").map((id) => ({ id, remedy: expect.stringMatching(/\w+.*\.$/) })));
});

test.each([
  [MANIFESTS.replace("port: 53\n", 'port: "53"\n'), "standard input:13: port: must be a number"],
  [MANIFESTS.replace("spec:", `    ${MIN}: 2\nspec:`), `standard input:8: ${MIN}: must be text`],
  [
    `${MANIFESTS}---\n${MANIFESTS.replace("name: kube-dns", "name: second")}`,
    "name one of kube-system/kube-dns, kube-system/second",
  ],
  ["hello", "it has no kind"],
  ["", "the files hold no Service"],
])("a file that cannot be used is refused with its cause: %#", (input, message) => {
  expect(explain(input)).toMatchObject({ status: 2, stderr: expect.stringContaining(message) });
});
