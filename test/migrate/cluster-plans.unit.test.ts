// What `adopt cluster`, `revert cluster` and `check` make of an observed cluster.
import { X509Certificate } from "node:crypto";
import { rootCertificates } from "node:tls";
import { expect, test } from "vitest";
import { judgeCertificates } from "../../src/check/cluster/certificates.js";
import { controlPlaneEndpointCheck } from "../../src/check/cluster/endpoints.js";
import { proxyCleanupPod, proxyDaemonSet } from "../../src/deploy/workloads.js";
import {
  CLUSTER_INFO,
  type ConfigMapKey,
  embeddedIn,
  KUBE_PROXY_KUBECONFIG,
  KUBEADM_CONFIG,
} from "../../src/inspect/cluster/config-maps.js";
import { deadNodesOf, listNodes } from "../../src/inspect/cluster/installation.js";
import type { ClusterState } from "../../src/migrate/cluster/difference.js";
import { addressesToRestore, planClusterAdoption, planClusterReversion } from "../../src/migrate/cluster/plans.js";
import { apiserverManifest, kubeconfig, KUBELET_CONF, LOAD_BALANCER, NodeModel } from "../support/node-model.js";

const NOW = Date.now();
const HOUR = 3_600_000;
const embedded = (at: ConfigMapKey, text: string) => embeddedIn({ metadata: {}, data: { [at.key]: text } }, at);
const kubeadm = (text: string) => ({ kubeadm: embedded(KUBEADM_CONFIG, text) });

function node(name: string, { isAlive = true, ageMs = 0, ...report } = {} as Record<string, never>) {
  const [reportedAt, nextBy] = [0, 3 * HOUR].map((ms) => new Date(NOW - ageMs + ms).toISOString());
  return {
    name,
    isAlive,
    labels: name.startsWith("cp") ? { "node-role.kubernetes.io/control-plane": "" } : {},
    report: {
      kubelet: "balancer",
      listener: "127.0.0.1:7445",
      serviceIp: "x",
      healthy: 3,
      reportedAt,
      nextBy,
      ...report,
    },
  };
}

/** The first `reissued` certificates have the names that kubeadm's configuration has gained. */
function members(reissued: number, gained = ["127.0.0.1"]) {
  return [1, 2, 3].map((number) => {
    const [name, host] = [`cp-${number}`, `10.0.0.1${number}`];
    const names = [
      name,
      host,
      "10.96.0.1",
      "kubernetes",
      "kubernetes.default",
      "kubernetes.default.svc",
      ...(number <= reissued ? gained : []),
    ];
    const certificate = { names, issuer: "ca", notAfter: new Date(NOW + 8000 * HOUR).toISOString() };
    return {
      name,
      address: `${host}:6443`,
      state: "ready",
      isListed: true,
      certificate,
      client: { endpoint: { host, port: 6443 } },
    };
  });
}

const cluster = (more: object = {}, installation: object = {}) =>
  ({
    ...{ members: members(3), clusterIp: { value: "10.96.0.1" }, objects: [], observedAt: NOW },
    ...kubeadm("controlPlaneEndpoint: api.example.com:6443\n"),
    clusterInfo: embedded(CLUSTER_INFO, kubeconfig(LOAD_BALANCER)),
    kubeProxy: embedded(KUBE_PROXY_KUBECONFIG, kubeconfig(LOAD_BALANCER)),
    installation: {
      ...{ nodes: [node("worker-1")], virtualAddress: { value: undefined }, leases: [], apiserverVersion: "v1.34.3" },
      ...installation,
    },
    ...more,
  }) as unknown as ClusterState;
const adoption = (state: ClusterState, proxy?: object) => planClusterAdoption(state, proxy, false);
const summaries = ({ actions }: { actions: readonly { summary: string }[] }) =>
  actions.map(({ summary }) => summary).join("\n");

test.each([0, 1, 2, 3])(
  "with %i of three certificates issued again, the others are asked for, and nothing is refused",
  (reissued) => {
    const state = cluster({
      members: members(reissued, ["127.0.0.1", "new.example.com"]),
      ...kubeadm("apiServer: { certSANs: [127.0.0.1, new.example.com] }"),
    });
    const plan = adoption(state);
    expect([plan.obstacles, plan.instructions!.map(({ where }) => where)]).toEqual([
      [],
      ["cp-1", "cp-2", "cp-3"].slice(reissued),
    ]);
    expect(summaries(plan).includes("set controlPlaneEndpoint")).toBe(reissued === 3);
    expect(judgeCertificates(state, "127.0.0.1").state).toBe(reissued === 3 ? "ok" : "todo");
  },
);

test("a name that two certificates have, and that no new certificate would get, is refused", () => {
  expect(adoption(cluster({ members: members(2, ["127.0.0.1", "other.example.com"]) })).obstacles).toEqual([
    expect.stringContaining("name other.example.com"),
  ]);
});

test("an endpoint on another port of loopback is not the balancer's", async () => {
  const facts = kubeadm("controlPlaneEndpoint: 127.0.0.1:16443\n");
  expect(summaries(adoption(cluster(facts)))).toContain("set controlPlaneEndpoint to 127.0.0.1:7445");
  const model = new NodeModel({ [KUBELET_CONF]: kubeconfig(LOAD_BALANCER) });
  model.cluster.facts = facts;
  expect(controlPlaneEndpointCheck.run((await model.inspect()) as never).state).toBe("todo");
});

test.each([
  ["is not alive, whatever it has reported", { isAlive: false }, "the kubelet is silent"],
  ["is alive through a balancer whose report is old and bad", { ageMs: 9 * HOUR, healthy: 0 }, undefined],
  [
    "uses its own apiserver, and has missed a report",
    { kubelet: "own apiserver", ageMs: 2 * HOUR },
    "no balancer reports",
  ],
  ["listens only on its own address", { listener: "10.0.0.21:7445" }, "--listen 127.0.0.1:7445"],
])("a node that %s", (_, facts, cause) => {
  const plan = adoption(cluster({}, { nodes: [node("worker-1", facts)] }));
  expect(plan.obstacles).toEqual(cause ? [expect.stringContaining(cause)] : []);
  expect(summaries(plan)).toContain("set controlPlaneEndpoint to 127.0.0.1:7445");
});

test("an apiserver that is down holds the move up, and one that returns without the name is asked for", () => {
  const nodes = ["cp-1", "cp-2", "cp-3"].map((name) => node(name));
  expect(adoption(cluster({ members: members(2).slice(0, 2) }, { nodes })).obstacles).toEqual([
    expect.stringContaining("no apiserver answers for cp-3"),
  ]);
  const clusterInfo = embedded(CLUSTER_INFO, kubeconfig("https://127.0.0.1:7445"));
  const moved = cluster({ members: members(2), clusterInfo, ...kubeadm("controlPlaneEndpoint: 127.0.0.1:7445") });
  expect(adoption(moved).instructions).toMatchObject([{ where: "cp-3" }]);
  expect(judgeCertificates({ ...moved, kubeadm: { unknown: "403" } }, "127.0.0.1")).toMatchObject({
    remedy: expect.stringContaining("adopt node on cp-3"),
  });
});

test("a revert is refused while a node can hold the virtual address", () => {
  const virtualAddress = {
    value: {
      holders: new Map([
        ["cp-1", []],
        ["gone", []],
      ]),
    },
  };
  expect(() => addressesToRestore(cluster({}, { nodes: [node("cp-1")], virtualAddress }), undefined)).toThrow(
    /^cp-1 can still hold/,
  );
});

test("a canary that matches no Node is a warning", () => {
  expect(adoption(cluster(), PROXY).warnings).toEqual([expect.stringContaining("no Node has the label canary=yes")]);
});

test("an edit of kubeadm's configuration changes no other line", () => {
  const text =
    'apiServer:\n  extraEnvs:\n  - name: GOGC\n    value: "off"\ncontrolPlaneEndpoint: api.example.com:6443\n';
  const diffs = adoption(cluster(kubeadm(text))).actions.filter(({ summary }) => summary.includes("kubeadm-config"));
  expect(diffs.flatMap(({ diff }) => diff!.match(/^[-+](?![-+]).*/gm))).toEqual([
    "+  certSANs:",
    "+  - api.example.com",
    "+  - 127.0.0.1",
    "-controlPlaneEndpoint: api.example.com:6443",
    "+controlPlaneEndpoint: 127.0.0.1:7445",
  ]);
});

const manifest = proxyDaemonSet({ image: "i", args: [], admin: { host: "127.0.0.1", port: 7448 } });
const PROXY = { image: "i", label: ["canary", "yes"], preview: { manifest, present: {}, applied: {} } };
const kubeProxyOf = (image: string) => ({ metadata: {}, spec: { template: { spec: { containers: [{ image }] } } } });
const KUBE_PROXY = kubeProxyOf("registry.k8s.io/kube-proxy:v1.34.3");

test("during a canary, kubeadm upgrade is kept from installing kube-proxy afresh", () => {
  expect(summaries(adoption(cluster({}, { kubeProxy: KUBE_PROXY }), PROXY))).toContain("set proxy.disabled to true");
});

test("the containers of an unfinished revert are taken out of the proxy's DaemonSet", () => {
  const proxy = { metadata: {}, spec: { template: { spec: proxyCleanupPod("i", undefined) } } };
  expect(summaries(adoption(cluster({}, { proxy }), PROXY))).toContain("take the containers that delete the rules out");
});

test("a revert goes back to the recorded addresses, and has each node wait for kube-proxy's rules", async () => {
  const record = { controlPlaneEndpoint: "", kubeProxy: "https://10.0.0.5" };
  const state = cluster(
    {
      ...kubeadm("controlPlaneEndpoint: 127.0.0.1:7445\nkind: x\n"),
      kubeProxy: embedded(KUBE_PROXY_KUBECONFIG, kubeconfig("https://10.96.0.1:443")),
    },
    { record, proxy: manifest, kubeProxy: KUBE_PROXY },
  );
  expect(addressesToRestore(state, undefined)).toEqual(record);
  const { actions } = planClusterReversion(state, record);
  const patches: unknown[] = [];
  await actions
    .find(({ summary }) => summary.includes("delete its rules"))!
    .apply({ api: { patch: (_: string, patch: object) => patches.push(patch) } } as never);
  expect(JSON.stringify(patches)).toContain('"KUBEMOOR_AFTER_KUBE_PROXY","value":"127.0.0.1:10249"');
});

test.each([
  ["registry.k8s.io/kube-proxy:v1.31.9", 0],
  ["registry.k8s.io/kube-proxy:v1.30.0", 1],
  ["10.1.2.3:5000/kube-proxy:v1.29.4-rke2r1@sha256:0", 1],
  ["kube-proxy:latest", 0],
])("a revert that brings back %s beside 1.34 has %i warnings of skew", (image, count) => {
  const { warnings } = planClusterReversion(cluster({}, { proxy: manifest, kubeProxy: kubeProxyOf(image) }), {});
  expect(warnings).toEqual(Array(count).fill(expect.stringContaining("version skew policy")));
});

test("a revert deletes kubemoor's Leases, unless a controller stays", () => {
  const leases = [{ namespace: "kube-system", name: "kubemoor-controller" }];
  const reverting = (controller?: object) => summaries(planClusterReversion(cluster({}, { leases, controller }), {}));
  expect(reverting()).toBe("delete Lease kube-system/kubemoor-controller");
  expect(reverting({ metadata: { name: "helm's" } })).toBe("");
});

test("a certificate is issued again where kubeadm's certificatesDir has it", async () => {
  const cert = rootCertificates.find((pem) => !new X509Certificate(pem).subjectAltName)!;
  const model = new NodeModel({
    [KUBELET_CONF]: kubeconfig("https://10.0.0.11:6443"),
    "/etc/kubernetes/manifests/kube-apiserver.yaml": apiserverManifest("10.0.0.11", "/etc/kubernetes/ssl"),
    ...Object.fromEntries(
      ["apiserver.crt", "apiserver.key", "ca.key"].map((name) => [`/etc/kubernetes/ssl/${name}`, cert]),
    ),
  });
  model.cluster.facts = kubeadm("apiServer: { certSANs: [127.0.0.1] }");
  await model.adopt();
  expect(model.text("/etc/kubernetes/ssl/apiserver.crt")).toBe("issued with the CA in /etc/kubernetes/ssl");
});

test("a Ready Node with no Lease is alive only if it has just joined", async () => {
  const at = (second: number) => new Date(1e12 + second * 1000).toISOString();
  const status = { conditions: [{ type: "Ready", status: "True" }] };
  const nodes = Object.entries({ renewing: 0, silent: 0, joined: 595 }).map(([name, second]) => ({
    metadata: { name, creationTimestamp: at(second) },
    status,
  }));
  const leases = [{ metadata: { name: "renewing" }, spec: { renewTime: at(600) } }];
  const api = { list: async (path: string) => ({ items: path.endsWith("/nodes") ? nodes : leases }) };
  expect(deadNodesOf({ nodes: await listNodes(api as never) })).toEqual(["silent"]);
});
