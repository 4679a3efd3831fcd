// Holds the chart equal to `kubemoor manifests`, with real Helm.
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { buildChart, helmPath } from "../../release/chart.js";
import { buildManifests } from "../../src/deploy/manifests.js";

const dir = mkdtempSync(join(tmpdir(), "kubemoor-chart-"));
const chart = join(dir, "chart.tgz");
beforeAll(() => buildChart(chart));
afterAll(() => rmSync(dir, { recursive: true }));

const NODEPORTS = "--nodeport-addresses=primary";
const template = (values: Record<string, unknown>, release = "kubemoor", namespace = "kube-system") =>
  spawnSync(helmPath(), ["template", release, chart, `--namespace=${namespace}`, "--include-crds", "--values=-"], {
    input: JSON.stringify({ ...values, proxy: { extraArgs: [NODEPORTS], ...(values.proxy as object) } }),
    encoding: "utf8",
  });
const objectsIn = (text: string) =>
  Object.fromEntries(
    parseAllDocuments(text)
      .flatMap((each) => each.toJS() ?? [])
      .map((object) => [`${object.kind} ${object.metadata.namespace ?? ""}/${object.metadata.name}`, object]),
  );

test.each([
  [{}, {}],
  [
    {
      servers: ["10.0.0.11:6443", "[fd00::12]:6443"],
      proxy: { clusterCidr: ["10.244.0.0/16", "fd00:1::/56"] },
      controller: { allowedSubnets: ["10.0.0.0/8"] },
      monitoring: { exposeMetrics: true },
    },
    {
      server: ["10.0.0.11,fd00::12"],
      clusterCidr: ["10.244.0.0/16,fd00:1::/56"],
      allowedSubnets: ["10.0.0.0/8"],
      metricsBindAddress: "0.0.0.0",
      controllerListen: "0.0.0.0",
    },
  ],
])(
  "the chart gives what manifests does, but for its hook, Helm's labels and its accounts' names: %j",
  async (values, flags) => {
    const { stdout, stderr } = template({ ...values, image: { repository: "example.com/kubemoor", tag: "1" } });
    const plain = stdout
      .replaceAll("kubemoor-chart-", "kubemoor-")
      .replaceAll(`- "${NODEPORTS}"`, "")
      .replace(/^ *app.kubernetes.io\/(instance|managed-by):.*\n/gm, "");
    const withoutHooks = Object.entries(objectsIn(plain)).filter(
      ([, { metadata }]) => !metadata.annotations?.["helm.sh/hook"],
    );
    expect(stderr).toBe("");
    expect(Object.fromEntries(withoutHooks)).toEqual(
      objectsIn(await buildManifests([], { ...flags, image: "example.com/kubemoor:1" }, () => {})),
    );
  },
);

test("every account and role that an object names exists, under any release name and in any namespace", () => {
  const objects = objectsIn(template({}, `1.${"x".repeat(51)}`, "123").stdout);
  const named = Object.values(objects).flatMap(({ metadata: { namespace }, subjects = [], roleRef, spec }) => [
    ...subjects.flatMap((each: Record<string, string>) =>
      each.namespace ? `${each.kind} ${each.namespace}/${each.name}` : [],
    ),
    ...(roleRef ? [`${roleRef.kind} ${namespace ?? ""}/${roleRef.name}`] : []),
    ...(spec?.template ? [`ServiceAccount ${namespace}/${spec.template.spec.serviceAccountName}`] : []),
  ]);
  expect(named.length).toBeGreaterThan(15);
  expect(named.filter((name) => !objects[name])).toEqual(["ClusterRole /system:node-proxier"]);
});

test("the monitors select the pods by a port that they have, and the rules and the dashboard are the shipped ones", () => {
  const objects = objectsIn(
    template({ monitoring: { monitors: true, rules: true, dashboard: true, labels: { release: "prom" } } }).stdout,
  );
  for (const [kind, part] of [
    ["DaemonSet", "proxy"],
    ["Deployment", "controller"],
  ]) {
    const [{ metadata, spec }, { template: pod }] = [
      objects[`PodMonitor kube-system/kubemoor-${part}`],
      objects[`${kind} kube-system/kubemoor-${part}`].spec,
    ];
    expect([spec.selector.matchLabels, spec.podMetricsEndpoints[0].port, metadata.labels.release]).toEqual([
      pod.metadata.labels,
      pod.spec.containers[0].ports[0].name,
      "prom",
    ]);
  }
  expect(objects["PrometheusRule kube-system/kubemoor-alerts"].spec).toEqual(
    parse(readFileSync("deploy/alerts.yaml", "utf8")),
  );
  expect(objects["ConfigMap kube-system/kubemoor-dashboard"].data["kubemoor.json"]).toBe(
    readFileSync("deploy/dashboard.json", "utf8"),
  );
});

test("with no cluster to read kube-proxy's settings from, the proxy needs to be told where NodePorts may open", () => {
  for (const extraArgs of [
    [],
    ["--masquerade-all"],
    ["--nodeport-addresses=", "--masquerade-all"],
    ["--nodeport-addresses= ,"],
  ])
    expect(template({ proxy: { extraArgs } })).toMatchObject({
      status: 1,
      stderr: expect.stringMatching(/without a cluster.*Put --nodeport-addresses/),
    });
  for (const proxy of [
    { extraArgs: ["--masquerade-all", "--nodeport-addresses=10.0.0.0/8"] },
    { extraArgs: [], enabled: false },
  ])
    expect(template({ proxy })).toMatchObject({ status: 0, stderr: "" });
});

test("a user's text stays text", () => {
  const text = '--x="a"\nkind: Secret {{ .Release }}';
  const objects = objectsIn(
    template({ proxy: { extraArgs: [text, NODEPORTS], nodeSelector: { canary: "yes" } } }).stdout,
  );
  const { containers, nodeSelector } = objects["DaemonSet kube-system/kubemoor-proxy"].spec.template.spec;
  expect([containers[0].args[0], nodeSelector]).toEqual([text, { canary: "yes", "kubernetes.io/os": "linux" }]);
});

test.each([
  { server: [] },
  { servers: "cp" },
  { servers: ["cp --x"] },
  { image: { tag: 1.1 } },
  { proxy: { clusterCidr: ["10.0.0.0"] } },
])("the schema refuses %j", (values) =>
  expect(template(values)).toMatchObject({ status: 1, stderr: expect.stringContaining("schema") }),
);

test("helm lint accepts the chart", () => {
  expect(execFileSync(helmPath(), ["lint", "--strict", chart], { encoding: "utf8" })).toContain("0 chart(s) failed");
});
