import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { YamlFile } from "../../src/base/yaml-file.js";
import { renderSettings } from "../../src/config/render.js";
import { flagName } from "../../src/config/settings.js";
import { resolveProxySettings } from "../../src/proxy/settings/kube-proxy-config.js";
import { PROXY_CONFIG_KIND, PROXY_SETTINGS } from "../../src/proxy/settings/table.js";

const KUBEADMS = readFileSync("test/fixtures/kubeadm-kube-proxy.conf", "utf8");
const HEAD = "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n";

function resolve(text?: string, flags = {}, env = {}) {
  return resolveProxySettings({ flags, env, file: text === undefined ? undefined : new YamlFile("config.conf", text) });
}

test("kubeadm's file gives kube-proxy's defaults, NodePorts everywhere, and one warning", () => {
  const { values, warnings } = resolve(KUBEADMS);
  expect(values).toEqual({
    ...resolve().values,
    kubeconfig: ["/var/lib/kube-proxy/kubeconfig.conf"],
    clusterCidr: ["10.244.0.0/16"],
    nodeportAddresses: [],
  });
  expect(warnings).toEqual([expect.stringContaining("no NodePorts on 127.0.0.1")]);
  expect(resolve(KUBEADMS.replace('\nmode: ""', "\nmode: nftables"))).toMatchObject({
    values: { nodeportAddresses: "primary" },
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
    server: [{ host: "10.0.0.1", port: 6443 }],
    clusterCidr: ["10.0.0.0/8"],
    masqueradeBit: 3,
  });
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
  ["", { detectLocalMode: "BridgeInterface" }, "needs --pod-bridge-interface"],
  ["", { podBridgeInterface: 'x" accept; #' }, "is not a link's name"],
  ["", { nodeName: "a,metadata.name=b" }, "cannot be a Node's name"],
  ["", { bindAddress: "fe80::1%eth0" }, "is not an IP address"],
  ["", { cleanup: true }, "use `kubemoor cleanup`"],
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
