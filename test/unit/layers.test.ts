import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";

// As docs/architecture.md lists them.
const LAYERS = [
  "cli",
  "deploy",
  "controller",
  "balancer",
  "proxy",
  "nodes",
  "replicas",
  "client",
  "uplink",
  "api",
  "kubeconfig",
  "kernel",
  "base",
];

test("imports point down the list of layers", () => {
  const upward = readdirSync("src", { recursive: true, encoding: "utf8" })
    .filter((file) => file.includes("/") && file.endsWith(".ts"))
    .flatMap((file) =>
      [...readFileSync(`src/${file}`, "utf8").matchAll(/"(?:\.\.\/)+(\w+)\//g)]
        .filter(([, layer]) => LAYERS.indexOf(layer!) < LAYERS.indexOf(file.split("/")[0]!))
        .map(([, layer]) => `${file} imports ${layer}`),
    );
  expect(upward).toEqual([]);
  expect(LAYERS).toEqual(expect.arrayContaining(readdirSync("src").filter((name) => !name.endsWith(".ts"))));
});
