import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { parseServiceQuery } from "../../src/proxy/explain/snapshot/service-query.js";
import { chooseInCluster } from "../../src/proxy/routing/backends.js";
import { readNode } from "../../src/proxy/watch/node.js";
import type { Backend } from "../../src/proxy/watch/slice.js";
import { readTopology } from "../../src/proxy/watch/topology.js";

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

test("if Nodes cannot be read, keys that need them are ignored and traffic flows", () => {
  const choice = chooseInCluster(
    [backend("rackmate")],
    { keys: ["rack"], minEndpoints: 1 },
    { ...context, labelsOf: undefined },
  );
  expect(choice).toMatchObject({ rule: "anywhere", backends: [{ host: "rackmate" }] });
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
  [{ [KEYS]: "a;b" }, '"a;b", which is not a label'],
  [{ [KEYS]: "a/b/c" }, "which is not a label"],
  [{ [KEYS]: "a,a" }, "a twice"],
  [{ [KEYS]: "k,".repeat(100_000) }, "over the limit of 16"],
  [{ [KEYS]: "a", [MIN]: "0" }, "not a whole number"],
  [{ [KEYS]: "a", [MIN]: "two" }, "not a whole number"],
  [{ [MIN]: "2" }, `needs ${KEYS}`],
  [{ "kubemoor.io/topologyKeys": "a" }, "there is no annotation"],
])("an invalid annotation is named: %#", (annotations, error) => {
  expect(readTopology(annotations)).toEqual({ error: expect.stringContaining(error) });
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
