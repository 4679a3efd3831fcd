// The proxy beside tunnels, CNI plugins and firewalls. Each finding's remedy is followed as it is printed, and must clear it.
import { mkdirSync, writeFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { local, remote } from "../../lab/cluster/services.js";
import { AT } from "../../lab/nodes/site.js";
import { spawnKubeProxy, untilKubeProxySynced } from "../../lab/peers/kube-proxy.js";
import { waitFor } from "../../lab/wait.js";
import { kubemoor } from "../support/lab.js";
import { checkRow } from "../support/neighbours.js";
import { at, R0, useSites } from "../support/proxy.js";

const lab = useSites();
const LOCAL_BALANCER = { type: "LoadBalancer", externalTrafficPolicy: "Local" };
const check = (id: string, ...flags: string[]) =>
  checkRow(
    lab.site.node,
    id,
    "--kubeconfig",
    lab.cluster.kubeconfig({ server: lab.cluster.replicas[0]!.address }),
    ...flags,
  );
const cleanup = (...flags: string[]) => kubemoor(lab.site.node, ["cleanup", "kube-proxy", ...flags]);

/** Leaves the node with kubemoor's proxy running, and with the rules that kube-proxy wrote. */
async function takeOverFrom(mode: string) {
  const stock = spawnKubeProxy(lab.site.node, [...lab.flags, `--proxy-mode=${mode}`]);
  await untilKubeProxySynced(stock, [4, 6]).finally(() => stock.stop());
  return lab.proxy();
}

test("our mark never reaches a VXLAN link's outer packet, though a CNI's masquerade rule is registered after ours", async () => {
  const { node, otherNode, from } = lab.site;
  const ends = [
    [node, 1, 2],
    [otherNode, 2, 1],
  ] as const;
  for (const [host, own, peer] of ends) {
    await host.ip(
      `link add vxlan0 type vxlan id 7 dstport 4789 remote 192.168.2.${peer}`,
      `address add 10.99.0.${own}/24 dev vxlan0`,
      "link set vxlan0 up",
    );
    onTestFinished(() => host.ip("link del vxlan0"));
  }
  await node.ip(`route add ${R0}/32 via 10.99.0.2`);
  const web = await lab.service("web", { spec: { type: "NodePort" }, endpoints: [remote(0)] });
  await lab.proxy();
  await node.run("iptables -t nat -A POSTROUTING -o vxlan0 -j MASQUERADE".split(" "));
  await node.nft(`table ip outer { chain out { type filter hook postrouting priority 0;
    udp dport 4789 counter; udp dport 4789 meta mark & 0x4000 != 0 counter; }; }`);

  expect(await from.outside.probe({ host: AT.node[4], port: web.nodePort() }, 5)).toEqual([
    `${R0}:8080 from 10.99.0.1`,
  ]);
  const counts = Array.from(
    (await node.run(["nft", "list", "table", "ip", "outer"])).matchAll(/packets (\d+)/g),
    ([, count]) => Number(count),
  );
  expect([counts[0]! > 0, counts[1]]).toEqual([true, 0]);
});

test("an iptables firewall that relies on kube-proxy holds up the cleanup, until the remedies have been run", async () => {
  const { node, from } = lab.site;
  const web = await lab.service("web", { spec: LOCAL_BALANCER, endpoints: [local(0)] });
  for (const rule of [
    "-A INPUT -i lo -j ACCEPT",
    "-A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT",
    "-P INPUT DROP",
    "-P FORWARD DROP",
  ])
    await node.run(["iptables", ...rule.split(" ")]);
  await takeOverFrom("iptables");
  expect(await cleanup()).toMatchObject({ code: 1, stderr: expect.stringMatching(/KUBE-FORWARD.*KUBE-NODEPORTS/s) });

  for (const id of ["forwarding", "health-check-ports"]) {
    const { state, quoted } = await check(id);
    expect([state, quoted.length]).toEqual(["failed", 1]);
    await node.run(["sh", "-c", quoted[0]!]);
    expect(await check(id)).toMatchObject({ state: "ok" });
  }
  expect(await cleanup()).toMatchObject({ code: 0 });
  expect(await from.pod.reach(at(web))).toEqual([AT.local(0)[4]]);
  expect((await from.outside.get(`http://${AT.node[4]}:${web.spec.healthCheckNodePort}/`)).status).toBe(200);
});

test("an nftables firewall that denies by default is found, and its remedies clear it", async () => {
  const { node } = lab.site;
  await lab.service("web", { spec: LOCAL_BALANCER, endpoints: [local(0)] });
  onTestFinished(() => node.nft("flush ruleset"));
  await node.nft(`table inet own {
    chain forward { type filter hook forward priority 0; policy drop; }
    chain input { type filter hook input priority 0; policy drop; iif lo accept; ct state established accept; tcp dport { 22, 80 } accept; }
  }`);
  for (const [id, chain] of [
    ["forwarding", "forward"],
    ["health-check-ports", "input"],
  ] as const) {
    const { state, quoted } = await check(id);
    expect(state).toBe("todo");
    await node.nft(`add rule inet own ${chain} ${quoted[0]}`);
    expect(await check(id)).toMatchObject({ state: "ok" });
  }
});

test("portmap with kube-proxy's KUBE-MARK-MASQ holds up the cleanup, and works without it once the remedy is followed", async () => {
  const { node, from } = lab.site;
  const dir = lab.cluster.path("net.d");
  mkdirSync(dir);
  const configure = (more: object) => {
    const portmap = { type: "portmap", capabilities: { portMappings: true }, ...more };
    writeFileSync(
      `${dir}/10-lab.conflist`,
      JSON.stringify({ cniVersion: "0.4.0", name: "lab", plugins: [portmap] }, null, 2),
    );
    const prevResult = {
      interfaces: [{ name: "eth0", sandbox: "pod" }],
      ips: [{ version: "4", address: `${AT.local(0)[4]}/24`, interface: 0 }],
    };
    const runtimeConfig = { portMappings: [{ hostPort: 8443, containerPort: 8080, protocol: "tcp" }] };
    const env = {
      CNI_COMMAND: "ADD",
      CNI_CONTAINERID: "pod",
      CNI_NETNS: "/proc/self/ns/net",
      CNI_IFNAME: "eth0",
      CNI_PATH: "/usr/lib/cni",
    };
    return () =>
      node.run(["/usr/lib/cni/portmap"], {
        env,
        input: JSON.stringify({ cniVersion: "0.4.0", name: "lab", ...portmap, prevResult, runtimeConfig }),
      });
  };
  const addWithKubeChain = configure({ externalSetMarkChain: "KUBE-MARK-MASQ" });
  await takeOverFrom("iptables");
  expect(await check("portmap", "--cni-conf-dir", dir)).toMatchObject({ state: "failed" });
  expect(await cleanup("--cni-conf-dir", dir)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("externalSetMarkChain"),
  });

  const add = configure({});
  expect(await check("portmap", "--cni-conf-dir", dir)).toMatchObject({ state: "ok" });
  expect(await cleanup("--cni-conf-dir", dir)).toMatchObject({ code: 0 });
  await expect(addWithKubeChain()).rejects.toThrow();
  await add();
  expect(await from.outside.reach({ host: AT.node[4], port: 8443 }, 1)).toEqual([AT.local(0)[4]]);
});

// Neither CNI can be installed in the lab, so a table and a link of their names stand in for them.
test("Calico on nftables holds up the cleanup until its nftablesMode is Enabled, and Cilium's bypass is named", async () => {
  const { node } = lab.site;
  const [CRDS, group] = ["/apis/apiextensions.k8s.io/v1/customresourcedefinitions", "crd.projectcalico.org"];
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  const names = { plural: "felixconfigurations", kind: "FelixConfiguration" };
  await lab.api.create(CRDS, {
    metadata: { name: `${names.plural}.${group}` },
    spec: { group, scope: "Cluster", names, versions: [{ name: "v1", served: true, storage: true, schema }] },
  });
  const felix = {
    apiVersion: `${group}/v1`,
    kind: names.kind,
    metadata: { name: "default" },
    spec: { nftablesMode: "Auto" },
  };
  await waitFor("the CRD to be served", () => lab.api.create(`/apis/${group}/v1/${names.plural}`, felix));
  await takeOverFrom("nftables");
  await node.nft("add table ip calico");
  const admin = ["--kubeconfig", lab.cluster.kubeconfig({ server: lab.cluster.replicas[0]!.address })];
  expect(await check("calico")).toMatchObject({ state: "failed" });
  expect(await cleanup(...admin)).toMatchObject({ code: 1, stderr: expect.stringContaining("nftablesMode") });

  await lab.api.patch(`/apis/${group}/v1/${names.plural}/default`, { spec: { nftablesMode: "Enabled" } });
  expect(await check("calico")).toMatchObject({ state: "ok" });
  expect(await cleanup()).toMatchObject({ code: 1, stderr: expect.stringContaining("give a --kubeconfig") });
  expect(await cleanup(...admin)).toMatchObject({ code: 0 });

  await node.ip("link add cilium_host type veth peer name cilium_net");
  onTestFinished(() => node.ip("link del cilium_host"));
  expect(await check("cilium")).toMatchObject({ state: "todo", detail: expect.stringContaining("topology keys") });
});

test("a NodePort that is in use on loopback holds up the cleanup, unless the proxy serves loopback", async () => {
  const web = await lab.service("registry", { spec: { type: "NodePort" }, endpoints: [remote(0)] });
  const first = await takeOverFrom("iptables");
  onTestFinished(() => lab.site.node.sysctl("net/ipv4/conf/all/route_localnet", "0"));
  const loopback = { host: "127.0.0.1", port: web.nodePort() };
  await lab.site.from.node.hold(loopback);
  expect(await cleanup()).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(`NodePort ${web.nodePort()} has recent`),
  });

  await first.process.stop();
  await lab.proxy(["--proxy-mode=iptables"]);
  expect(await check("localhost-nodeports")).toMatchObject({ state: "ok" });
  expect(await cleanup()).toMatchObject({ code: 0 });
  expect(await lab.site.from.node.reach(loopback)).toEqual([R0]);
});
