import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { YamlFile } from "../../src/base/yaml/file.js";
import { renderSettings } from "../../src/config/render.js";
import { flagName } from "../../src/config/settings.js";
import { resolveProxySettings } from "../../src/proxy/settings/kube-proxy-config.js";
import {
  describeClosedFamily,
  loopbackFamilies,
  nodePortSubnets,
} from "../../src/proxy/settings/nodeport-addresses.js";
import { PROXY_CONFIG_KIND, PROXY_SETTINGS } from "../../src/proxy/settings/table.js";
import { readNode } from "../../src/proxy/watch/node.js";

const KUBEADMS = readFileSync("test/fixtures/kubeadm-kube-proxy.conf", "utf8");
const HEAD = "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n";

function resolve(text?: string, flags = {}, env = {}) {
  return resolveProxySettings({ flags, env, file: text === undefined ? undefined : new YamlFile("config.conf", text) });
}

test("kubeadm's file gives kube-proxy's defaults, and keeps what its iptables mode does", () => {
  const { values, warnings } = resolve(KUBEADMS);
  expect(values).toEqual({
    ...resolve().values,
    kubeconfig: ["/var/lib/kube-proxy/kubeconfig.conf"],
    clusterCidr: ["10.244.0.0/16"],
    nodeportAddresses: ["all", "127.0.0.1/32"],
    dropUnallocated: false,
    conntrackTcpBeLiberal: true,
  });
  expect(warnings).toEqual([]);
  expect(resolve(KUBEADMS.replace('\nmode: ""', "\nmode: nftables"))).toMatchObject({
    values: { nodeportAddresses: ["primary"], dropUnallocated: true, conntrackTcpBeLiberal: false },
    warnings: [],
  });
});

test("a flag wins over the file, under kube-proxy's name too", () => {
  const flags = {
    kubeconfig: ["/k"],
    hostnameOverride: "Worker-1",
    master: ["https://10.0.0.1"],
    clusterCidr: ["10.1.2.3/8"],
  };
  expect(resolve(KUBEADMS, flags, { KUBEMOOR_MASQUERADE_BIT: "3" }).values).toMatchObject({
    kubeconfig: ["/k"],
    nodeName: "worker-1",
    server: [{ host: "10.0.0.1", port: 443 }],
    clusterCidr: ["10.0.0.0/8"],
    masqueradeBit: 3,
  });
});

const NFTABLES = `${HEAD}mode: nftables\n`;
test.each([
  [undefined, { server: ["https://10.0.0.1"] }, { server: [{ host: "10.0.0.1", port: 6443 }] }],
  [undefined, { healthzPort: "0", metricsPort: "0" }, { healthzBindAddress: undefined, metricsBindAddress: undefined }],
  [undefined, { healthzPort: "999", healthzBindAddress: "::1" }, { healthzBindAddress: { host: "::1", port: 999 } }],
  [
    `${HEAD}bindAddress: '::'`,
    {},
    { metricsBindAddress: { host: "::1", port: 10249 }, healthzBindAddress: { host: "::" } },
  ],
  [`${NFTABLES}nodePortAddresses: [primary, localhost]`, {}, { nodeportAddresses: ["primary", "localhost"] }],
  [
    `${NFTABLES}featureGates: {AllowServiceExternalIPs: false, KubeProxyNFTablesLocalhostNodePorts: true}`,
    {},
    { externalIps: false },
  ],
  [undefined, { featureGates: "AllowServiceExternalIPs=false" }, { externalIps: false }],
  [`${HEAD}iptables: {localhostNodePorts: false}`, {}, { nodeportAddresses: ["all"] }],
  [`${HEAD}nodePortAddresses: [10.0.0.0/8]`, {}, { nodeportAddresses: ["10.0.0.0/8"] }],
  [`${HEAD}mode: ipvs`, {}, { nodeportAddresses: ["all"], dropUnallocated: false, conntrackTcpBeLiberal: true }],
  [HEAD, { conntrackTcpBeLiberal: "false" }, { conntrackTcpBeLiberal: false }],
])("%j with %j means what it does to kube-proxy, with no warning", (text, flags, values) => {
  expect(resolve(text, flags)).toMatchObject({ values, warnings: [] });
});

test.each([
  ["primary", ["10.0.0.5/32"], []],
  ["primary,localhost", ["10.0.0.5/32"], [4, 6]],
  ["localhost", [], [4, 6]],
  ["all", ["0.0.0.0/0", "::/0"], []],
  ["10.1.0.0/16", ["10.1.0.0/16"], []],
  ["0.0.0.0/0", ["0.0.0.0/0", "::/0"], []],
  ["0.0.0.0/0,127.0.0.1/32", ["0.0.0.0/0", "127.0.0.1/32", "::/0"], [4]],
])("--nodeport-addresses %s serves %j, and loopback in %j", (text, subnets, families) => {
  const wanted = resolve(undefined, { nodeportAddresses: [text] }).values.nodeportAddresses;
  const node = readNode({ metadata: {}, status: { addresses: [{ type: "InternalIP", address: "10.0.0.5" }] } });
  expect([nodePortSubnets(wanted, node), loopbackFamilies(wanted)]).toEqual([subnets, families]);
});

test("every conntrack field that kubeadm generates is understood", () => {
  const set = KUBEADMS.replace(/^(  (tcp|udp)\w+Timeout|  udpTimeout): (null|0s)$(?=[^]*^detectLocal:)/gm, "$1: 7s");
  expect(resolve(set).warnings).toEqual(resolve(KUBEADMS).warnings);
  expect(Object.values(resolve(set).values).filter((value) => value === 7000)).toHaveLength(4);
});

test("a zero that kube-proxy honours is not taken for a default", () => {
  const text = `${HEAD}oomScoreAdj: 0\niptables: {masqueradeBit: 0}\nconntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s}`;
  expect(resolve(text).values).toMatchObject({
    oomScoreAdj: 0,
    masqueradeBit: 0,
    conntrackMaxPerCore: 0,
    conntrackTcpTimeoutEstablished: 0,
  });
});

test.each([
  ["featureGates: {ServiceTopology: false}", {}, "config.conf:4: featureGates.ServiceTopology has no effect"],
  ["ipvs: {scheduler: lc}", {}, "ipvs.scheduler has no effect: IPVS is not used"],
  [
    "iptables: {masqueradeAll: true}",
    {},
    "iptables.masqueradeAll has no effect: mode nftables reads the nftables section",
  ],
  ["clusterCidr: 10.0.0.0/8", {}, "clusterCidr has no effect"],
  ["", { featureGates: "A=true" }, "--feature-gates A=true has no effect"],
  ["", { iptablesMinSyncPeriod: "1s" }, "--iptables-min-sync-period has no effect: each change is written at once"],
  ["", { healthzPort: "10256" }, "--healthz-port has no effect: as in kube-proxy"],
  ["newerField: {a: 1}", {}, "newerField.a has no effect"],
  ["", { v: "2" }, "--v has no effect"],
  ["clusterCIDR: 10.0.0.0/8\ndetectLocalMode: NodeCIDR", {}, "--cluster-cidr has no effect"],
])("what has no effect is named: %s %j", (text, flags, warning) => {
  expect(resolve(`${HEAD}mode: nftables\n${text}`, flags).warnings).toEqual([expect.stringContaining(warning)]);
});

test.each([
  [`${HEAD}clusterCIDR: 10.244.0.0`, {}, 'config.conf:3: clusterCIDR: "10.244.0.0" is not a subnet'],
  [`${HEAD}conntrack:\n  min: lots`, {}, "config.conf:4: conntrack.min:"],
  [`${HEAD}mode: userspace`, {}, "config.conf:3: mode:"],
  ["kind: KubeProxyConfiguration", {}, "must have kubeproxy.config.k8s.io/v1alpha1"],
  ["apiVersion: v1\nkind: ConfigMap", {}, "give the ConfigMap's config.conf alone"],
  [undefined, { detectLocalMode: "BridgeInterface" }, "needs --pod-bridge-interface"],
  [undefined, { podBridgeInterface: 'x" accept; #' }, "is not a link's name"],
  [undefined, { nodeName: "a,metadata.name=b" }, "cannot be a Node's name"],
  [undefined, { bindAddress: "fe80::1%eth0" }, "is not an IP address"],
  ["", {}, "config.conf is empty"],
  ["# Nothing yet.\n---\n", {}, "config.conf is empty"],
  [undefined, { master: ["http://10.0.0.1:8080"] }, "--master: "],
  [undefined, { featureGates: "AllowServiceExternalIPs=maybe" }, "--feature-gates: "],
  [undefined, { cleanup: true }, "use `kubemoor cleanup`"],
])("a mistake is refused by name: %j %j", (text, flags, message) => {
  expect(() => resolve(text, flags)).toThrow(message);
});

test("what --print-config prints gives the same settings", () => {
  const resolved = resolve(KUBEADMS, { bindAddress: "fd00::1", healthzBindAddress: "off" });
  expect(resolve(renderSettings(PROXY_SETTINGS, PROXY_CONFIG_KIND, resolved)).values).toEqual(resolved.values);
});

test("the manual lists every flag", () => {
  const manual = readFileSync("docs/proxy.md", "utf8");
  expect(Object.keys(PROXY_SETTINGS).filter((key) => !manual.includes(`\`${flagName(key)}\``))).toEqual([]);
});

test("an IP family that the NodePorts' subnets close is named, if the cluster has it", () => {
  expect(describeClosedFamily(["10.1.0.0/16"], [4, 6])).toMatch(/no NodePort is served in IPv6.* add ::\/0$/);
  for (const wanted of [["0.0.0.0/0"], ["primary"], ["10.1.0.0/16", "fd00::/8"]])
    expect(describeClosedFamily(wanted, [4, 6])).toBeUndefined();
  expect(describeClosedFamily(["10.1.0.0/16"], [4])).toBeUndefined();
});
