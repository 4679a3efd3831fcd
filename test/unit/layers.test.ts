import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";

// As docs/architecture.md lists them.
const FEATURES = ["balancer", "proxy", "nodes", "replicas"];
const LAYERS = [
  "cli",
  "check",
  "deploy",
  "controller",
  ...FEATURES,
  "client",
  "uplink",
  "api",
  "kubeconfig",
  "kernel",
  "base",
];
const layerOf = (file: string) => file.split("/")[0]!;

test("imports point down the list of layers, and no feature imports another", () => {
  const isWrong = (from: string, to: string) =>
    LAYERS.indexOf(to) < LAYERS.indexOf(from) || (from !== to && FEATURES.includes(from) && FEATURES.includes(to));
  const wrong = readdirSync("src", { recursive: true, encoding: "utf8" })
    .filter((file) => file.endsWith(".ts"))
    .flatMap((file) =>
      Array.from(readFileSync(`src/${file}`, "utf8").matchAll(/"(\.\.\/[^"]+\.js)"/g), ([, path]) =>
        join(dirname(file), path!),
      )
        .filter((imported) => isWrong(layerOf(file), layerOf(imported)))
        .map((imported) => `${file} imports ${imported}`),
    );
  expect(wrong).toEqual([]);
  expect(LAYERS).toEqual(expect.arrayContaining(readdirSync("src")));
});
