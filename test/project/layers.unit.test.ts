// Holds src/ to the layout that docs/architecture.md describes.
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { groupBy } from "../../src/base/collections.js";

const FEATURES = ["balancer", "proxy", "node-ip", "node-init", "replicas"];
const LAYERS = [
  ...["cli", "migrate", "check", "workstation", "inspect", "deploy", "controller", "client"],
  ...FEATURES,
  ...["kube", "failover", "apiservers", "api", "kubeconfig", "kernel", "daemon", "config", "base"],
];

const SOURCES = readdirSync("src", { recursive: true, encoding: "utf8" })
  .filter((file) => file.endsWith(".ts"))
  .map((file) => ({ file, text: readFileSync(`src/${file}`, "utf8") }));
const IMPORTS = SOURCES.flatMap(({ file, text }) =>
  Array.from(text.matchAll(/(?:from |import\()"([^"]+)"/g), ([, path]) => ({
    from: file,
    to: path!.startsWith(".") ? join(dirname(file), path!) : path!,
    isOurs: path!.startsWith("."),
  })),
);
const layerOf = (file: string) => file.split("/")[0]!;

/** The files outside `allowed` that import something matching `target`. */
const importers = (target: RegExp, allowed: string[]) =>
  IMPORTS.filter(({ from, to }) => target.test(to) && !allowed.includes(layerOf(from))).map(
    ({ from, to }) => `${from} imports ${to}`,
  );

test("imports point down the list of layers, and no feature imports another", () => {
  const isWrong = (from: string, to: string) =>
    LAYERS.indexOf(to) < LAYERS.indexOf(from) || (from !== to && FEATURES.includes(from) && FEATURES.includes(to));
  expect(IMPORTS.filter(({ from, to, isOurs }) => isOurs && isWrong(layerOf(from), layerOf(to)))).toEqual([]);
  expect(readdirSync("src").sort()).toEqual(LAYERS.toSorted());
});

test("the architecture page lists the layers in that order", () => {
  const rows = readFileSync("docs/architecture.md", "utf8").matchAll(/^\| `src\/([a-z-]+)\/?` /gm);
  expect(Array.from(rows, ([, layer]) => layer)).toEqual(LAYERS);
});

test("every file that the architecture page names exists", () => {
  const files = ["src", "lab", "test", "release"].flatMap((top) =>
    readdirSync(top, { recursive: true, encoding: "utf8" }).map((file) => `/${top}/${file}`),
  );
  const named = readFileSync("docs/architecture.md", "utf8").match(/(?<=`)[a-z][a-z/.-]+\.ts(?=`)/g)!;
  expect(named.length).toBeGreaterThan(40);
  expect(named.filter((name) => !files.some((file) => file.endsWith(`/${name}`)))).toEqual([]);
});

test("src/client is the public library alone: nothing else imports it", () => {
  expect(importers(/^client\//, ["client"])).toEqual([]);
});

test("features reach a cluster through a Session, and only the balancer holds a pool", () => {
  expect(importers(/^failover\/client\.js/, ["client", "kube", "failover"])).toEqual([]);
  expect(
    importers(/^apiservers\/(pool|picker\/picker)\.js|^kube\/cluster-pool/, [
      "balancer",
      "kube",
      "failover",
      "apiservers",
    ]),
  ).toEqual([]);
});

test("checks, planners and comparisons do no I/O", () => {
  const isPure = (file: string) =>
    /^(check\/\w+\/|replicas\/compare\/|migrate\/(node|cluster)\/(?!run\.ts))/.test(file);
  expect(IMPORTS.filter(({ from, to }) => isPure(from) && /^node:(fs|timers|https?|dns)|this-host/.test(to))).toEqual(
    [],
  );
  const waiting = SOURCES.filter(
    ({ file, text }) => /^(check\/\w+|replicas\/compare)\//.test(file) && /\bawait /.test(text),
  );
  expect(waiting.map(({ file }) => file)).toEqual([]);
});

test("a release needs nothing of the lab", () => {
  const files = readdirSync("release").filter((name) => /\.[jt]s$/.test(name));
  expect(files.filter((name) => readFileSync(`release/${name}`, "utf8").includes('"../lab/'))).toEqual([]);
});

test("only src/kernel runs a program", () => {
  expect(importers(/^node:child_process|^kernel\/run\.js/, ["kernel"])).toEqual([]);
});

test("only src/cli knows the command-line parser", () => {
  expect(importers(/^commander/, ["cli"])).toEqual([]);
});

test("a type's name has one meaning", () => {
  const declarations = SOURCES.flatMap(({ file, text }) =>
    Array.from(text.matchAll(/^(?:export )?(?:interface|type|class) (\w+)/gm), ([, name]) => ({ name: name!, file })),
  );
  expect(groupBy(declarations, ({ name }) => name).filter((same) => same.length > 1)).toEqual([]);
});
