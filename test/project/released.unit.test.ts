// What users have stored with a release opens whole, and what its manual shows is still there.
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { readReport } from "../../src/api/annotations/balancer-report.js";
import { readAddressList } from "../../src/api/annotations/node-addresses.js";
import { isForgotten } from "../../src/api/kubemoor.js";
import { BALANCER_CONFIG_KIND, BALANCER_SETTINGS } from "../../src/balancer/settings.js";
import { formatEndpoint } from "../../src/base/address.js";
import { YamlFile } from "../../src/base/yaml/file.js";
import { ALL_CHECKS } from "../../src/check/all-checks.js";
import * as library from "../../src/client/index.js";
import { renderSettings } from "../../src/config/render.js";
import { resolveSettings, type SettingsTable } from "../../src/config/settings.js";
import { CONTROLLER_CONFIG_KIND, CONTROLLER_SETTINGS } from "../../src/controller/settings.js";
import { embeddedIn, KUBE_PROXY_KUBECONFIG, restartPendingSince } from "../../src/inspect/cluster/config-maps.js";
import { ADOPTION_FORMAT } from "../../src/inspect/cluster/installation.js";
import { previousOf } from "../../src/kubeconfig/previous-extension.js";
import { pointBack } from "../../src/workstation/node-balancer/rewrite.js";
import { contextOf } from "../../src/kubeconfig/load.js";
import { planKubeProxy } from "../../src/migrate/cluster/service-proxy.js";
import { NODE_IP_CONFIG_KIND, NODE_IP_SETTINGS } from "../../src/node-ip/settings.js";
import { PROXY_CONFIG_KIND, PROXY_SETTINGS } from "../../src/proxy/settings/table.js";
import { clusterOf, restore } from "../support/conversion.js";
import { exportedMetrics, help } from "../support/interface.js";
import { kubeconfig, KUBELET_CONF, LOAD_BALANCER, NodeModel } from "../support/node-model.js";

const stored = (name: string) => readFileSync(`test/fixtures/stored/${name}`, "utf8");
const file = (name: string) => new YamlFile(`/${name}`, stored(name));
const OBJECTS = parse(stored("adfe7d0/objects.yaml"));

test("the flags, metrics, checks and exports that the last release's manual shows are still there", async () => {
  const { flags, metrics, checks, exports, types } = parse(readFileSync("test/fixtures/released-names.yaml", "utf8"));
  const missing = (wanted: string[], present: Iterable<string>) =>
    wanted.filter((name) => ![...present].includes(name));
  for (const [command, wanted] of Object.entries<string[]>(flags))
    expect(missing(wanted, help(command).match(/--[a-z-]+/g)!), command).toEqual([]);
  expect(missing(metrics, await exportedMetrics())).toEqual([]);
  expect(
    missing(
      checks,
      ALL_CHECKS.map(({ id }) => id),
    ),
  ).toEqual([]);
  expect(missing(exports, Object.keys(library))).toEqual([]);
  const declarations = ["client/types", "api/calls"].map((name) => readFileSync(`src/${name}.ts`, "utf8")).join();
  expect(missing(types, declarations.match(/(?<=export (?:interface|type) )\w+/g)!)).toEqual([]);
});

test.each([
  ["balancer", BALANCER_SETTINGS, BALANCER_CONFIG_KIND],
  ["proxy", PROXY_SETTINGS, PROXY_CONFIG_KIND],
  ["controller", CONTROLLER_SETTINGS, CONTROLLER_CONFIG_KIND],
  ["node-ip", NODE_IP_SETTINGS, NODE_IP_CONFIG_KIND],
] as [string, SettingsTable<Record<string, unknown>>, string][])(
  "a %s config file gives each of its settings",
  (name, table, kind) => {
    const config = file(`4d8c12b/${name}-config.yaml`);
    const settings = resolveSettings(table, kind, { flags: {}, env: {}, file: config });
    const { apiVersion: _, kind: __, ...given } = parse(config.text);
    expect(Object.keys(given).filter((key) => !settings.origins[key]!.startsWith(config.path))).toEqual([]);
    if (name !== "node-ip") expect(parse(renderSettings(table, kind, settings))).toMatchObject(given);
  },
);

test("the annotations open", () => {
  expect(readAddressList(stored("4d8c12b/node-addresses.json"))).toEqual({ addresses: ["10.77.0.22", "fd77::22"] });
  const { version: _, ...report } = JSON.parse(OBJECTS.node.metadata.annotations["kubemoor.io/balancer"]);
  expect(readReport(OBJECTS.node.metadata)).toEqual({ report: { ...report, drained: [], virtualAddress: null } });
  expect(isForgotten(OBJECTS.replica.metadata)).toBe(true);
  expect(restartPendingSince(embeddedIn(OBJECTS.kubeProxyConfigMap, KUBE_PROXY_KUBECONFIG).value)).toBe(
    "2026-12-31T08:00:00.000Z",
  );
});

test("the record of an adoption gives back the addresses and kube-proxy's affinity", async () => {
  const { version: _, ...addresses } = OBJECTS.adoption.data;
  expect(ADOPTION_FORMAT.read(OBJECTS.adoption.data)).toEqual({ value: addresses });
  const patches: { value?: unknown }[] = [];
  const kubeProxy = structuredClone(OBJECTS.kubeProxyDaemonSet);
  // The sample has only the fields that kubemoor wrote.
  kubeProxy.spec.template.spec.containers = [];
  const [restoring] = planKubeProxy({ nodes: [], kubeProxy } as never).actions;
  await restoring!.apply({ api: { patch: (_: string, patch: object[]) => patches.push(...patch) } } as never);
  expect(patches.at(-1).value).toEqual({ podAntiAffinity: {} });
});

test("the kubeconfig extensions give the seeds, and the way back", () => {
  expect(contextOf([file("4d8c12b/kubeconfig.yaml")]).servers.map(formatEndpoint)).toEqual([
    "10.77.0.11:6443",
    "[fd77::12]:6443",
    "api.example.test:443",
  ]);
  const [original, moved] = [stored("adfe7d0/kubeconfig-original.yaml"), file("adfe7d0/kubeconfig-previous.yaml")];
  expect(pointBack(clusterOf(moved), previousOf(clusterOf(moved))!).text).toBe(original);
  expect(restore(file("adfe7d0/kubeconfig-on-demand.yaml"))).toBe(original);
});

test("units that were made by manifests are taken over with their settings", async () => {
  const units = ["socket", "service"].map((kind) => [
    `/etc/systemd/system/kubemoor-balancer.${kind}`,
    stored(`4d8c12b/kubemoor-balancer.${kind}`),
  ]);
  const node = new NodeModel({ [KUBELET_CONF]: kubeconfig(LOAD_BALANCER), ...Object.fromEntries(units) });
  await node.adopt();
  expect(parse(node.text("/etc/kubemoor/balancer.yaml")!)).toMatchObject({
    server: ["cp.example.com:6443"],
    serviceIp: "auto",
    metricsListen: "0.0.0.0:7447",
  });
});
