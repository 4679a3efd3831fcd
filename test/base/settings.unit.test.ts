import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { BALANCER_CONFIG_KIND, BALANCER_SETTINGS } from "../../src/balancer/settings.js";
import { YamlFile } from "../../src/base/yaml/file.js";
import { renderSettings } from "../../src/config/render.js";
import { flagName, readSettings, resolveSettings } from "../../src/config/settings.js";
import { scratch } from "../support/scratch.js";

function resolve({ flags = {}, env = {}, text }: { flags?: object; env?: object; text?: string }) {
  const file = text === undefined ? undefined : new YamlFile("/etc/kubemoor/balancer.yaml", text);
  return resolveSettings(BALANCER_SETTINGS, BALANCER_CONFIG_KIND, { flags: { ...flags }, env: { ...env }, file });
}

test("each setting comes from its own highest layer", () => {
  const { values, origins } = resolve({
    flags: { maxConnections: "1" },
    env: { KUBEMOOR_MAX_CONNECTIONS: "2", KUBEMOOR_REBALANCE: "off", KUBECONFIG: "/a:/b" },
    text: "maxConnections: 3\nrebalance: true\nstateDir: state\n",
  });
  expect(values).toMatchObject({
    maxConnections: 1,
    rebalance: false,
    stateDir: "/etc/kubemoor/state",
    kubeconfig: ["/a", "/b"],
  });
  expect(origins).toMatchObject({
    maxConnections: "--max-connections",
    rebalance: "KUBEMOOR_REBALANCE",
    stateDir: "/etc/kubemoor/balancer.yaml:3",
    kubeconfig: "KUBECONFIG",
    listen: "default",
  });
  expect(values.listen).toEqual([
    { host: "127.0.0.1", port: 7445 },
    { host: "::1", port: 7445 },
  ]);
});

test("servers may be repeated, or separated by commas and spaces", () => {
  const { values } = resolve({ flags: { server: ["a, b", "c:1,", "a"] } });
  expect(values.server).toEqual([
    { host: "a", port: 6443 },
    { host: "b", port: 6443 },
    { host: "c", port: 1 },
  ]);
});

test("printed settings are a config file that gives the same settings", () => {
  const first = resolve({
    flags: { server: ["[fd00::1]:1 cp"], metricsListen: "0.0.0.0", returnWindow: "90s", context: "a: #b" },
  });
  expect(resolve({ text: renderSettings(BALANCER_SETTINGS, BALANCER_CONFIG_KIND, first) }).values).toEqual(
    first.values,
  );
});

test.each([
  ["\nservers: [a]", ":2: servers: there is no such setting; did you mean server?"],
  ["state-dir: /x", ":1: state-dir: there is no such setting; did you mean stateDir?"],
  ["# note\n\nmaxConnections: many", ':3: maxConnections: "many" is not a whole number'],
  ["returnWindow: 300", ':1: returnWindow: "300" is not a duration'],
  ["stateDir: [a, b]", ":1: stateDir: give one value"],
  ["listen: :7445", "names no address"],
  ["adminListen: 0.0.0.0:7446", "--metrics-listen offers"],
  ["server:\n  - [fd00::1]:6443", ":2: not valid YAML"],
  ["server:\u00a0a\nlisten: 1", "non-breaking spaces"],
  ["server: a\nserver: b", ":2: this key appears twice"],
  ["server: a\n---\nlisten: 1", ":2: a second YAML document"],
  ["apiVersion: kubemoor.io/v9", ":1: apiVersion: this version of kubemoor reads kubemoor.io/v1"],
  ["- a", "must hold `key: value` lines"],
  [`server: ${"[".repeat(20_000)}`, "balancer.yaml:1"],
])("a bad file is refused by name and line: %#", (text, message) => {
  expect(() => resolve({ text })).toThrow(message);
});

test("a mistake in the file is not hidden by a flag", () => {
  expect(() => resolve({ flags: { maxConnections: "5" }, text: "maxConnections: 0" })).toThrow("maxConnections");
});

test("a misspelt variable is reported, and those that Kubernetes injects are not", () => {
  const env = { KUBEMOOR_SERVERS: "a", KUBEMOOR_PORT_80_TCP: "x", KUBEMOOR_SERVICE_HOST: "x" };
  expect(resolve({ env }).strayVariables).toEqual(["KUBEMOOR_SERVERS"]);
});

test.each([
  ["a byte order mark and CRLF", "\uFEFFserver:\r\n  - a\r\nrebalance: no\r\n"],
  ["JSON with tabs", '{\n\t"server": ["a"],\n\t"rebalance": false\n}'],
  ["document markers and an empty key", "---\nserver: a\nlisten:\nrebalance: False\n---\n"],
])("a file with %s reads as a clean one", async (_, text) => {
  const { values } = await readSettings(BALANCER_SETTINGS, BALANCER_CONFIG_KIND, { config: scratch({ c: text })("c") });
  expect(values).toMatchObject({ server: [{ host: "a", port: 6443 }], rebalance: false });
});

test.each([
  [Buffer.from("\uFEFFserver: a", "utf16le"), "save it as UTF-8"],
  [Buffer.alloc(5 << 20, "#"), "over the limit of 4 MiB"],
])("a file that cannot be read says why: %#", async (bytes, message) => {
  await expect(YamlFile.read(scratch({ c: bytes })("c"))).rejects.toThrow(message);
});

test("the manual lists every setting", () => {
  const manual = readFileSync("docs/settings.md", "utf8");
  expect(Object.keys(BALANCER_SETTINGS).filter((key) => !manual.includes(`\`${flagName(key)}\``))).toEqual([]);
});
