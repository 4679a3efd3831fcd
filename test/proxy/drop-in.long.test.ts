// Whoever replaces kube-proxy, in any of its modes, keeps what they had.
import { expect, onTestFinished, test } from "vitest";
import { LabService, local, remote, SLICES } from "../../lab/cluster/services.js";
import { installController } from "../../lab/nodes/controller.js";
import { AT, type Site } from "../../lab/nodes/site.js";
import { spawnKubeProxy, untilKubeProxySynced } from "../../lab/peers/kube-proxy.js";
import { EVENTUALLY, kubemoor } from "../support/lab.js";
import { at, R0, R1, reaches, useSites } from "../support/proxy.js";

const lab = useSites();

/** Sends each request on a connection of its own, and returns the status codes. */
async function statusCodes({ node }: Site, requests: [port: number, line: string][]) {
  const script = `for (const [port, line] of ${JSON.stringify(requests)}) {
    const socket = net.connect(port, port > 20000 ? "${AT.node[4]}" : "127.0.0.1");
    socket.write(line + " HTTP/1.0\\r\\n\\r\\n");
    console.log(port, line, String((await events.once(socket, "data"))[0]).split(" ")[1]);
    socket.destroy();
  }`;
  return node.run([process.execPath, "--eval", `(async () => { ${script} })()`]);
}

test("every flag of kube-proxy's is accepted, and the health ports answer any method as its do", async () => {
  const flags = [...(await lab.hub.run(["kube-proxy", "--help"])).matchAll(/^ +(?:-., )?(--[\w-]+)( \w+)?/gm)];
  const given = flags
    .filter(([, name]) => !["--help", "--version"].includes(name!))
    .map(([, name, type]) => (type ? `${name}=1` : name!));
  const { stderr } = await kubemoor(lab.hub, [
    "proxy",
    "--print-config",
    "--healthz-port=1",
    "--metrics-port=1",
    ...given,
  ]);
  expect([given.length > 50, stderr]).toEqual([true, expect.not.stringContaining("unknown option")]);

  const web = await lab.service("web", {
    spec: { type: "LoadBalancer", externalTrafficPolicy: "Local" },
    endpoints: [local(0)],
  });
  const stock = spawnKubeProxy(lab.twin.node, [...lab.flags, "--proxy-mode=nftables"]);
  onTestFinished(() => stock.stop().then(() => lab.twin.node.nft("flush ruleset")));
  await Promise.all([untilKubeProxySynced(stock, [4, 6]), lab.proxy()]);
  const places = [
    [10256, "/healthz"],
    [10256, "/livez"],
    [10256, "/"],
    [10249, "/healthz"],
    [10249, "/proxyMode"],
    [web.spec.healthCheckNodePort, "/"],
  ] as const;
  const requests = ["GET", "HEAD", "OPTIONS", "POST"].flatMap((method) =>
    places.map(([port, path]): [number, string] => [port, `${method} ${path}`]),
  );
  const ours = await statusCodes(lab.site, requests);
  expect(ours).toBe(await statusCodes(lab.twin, requests));
  expect(ours).toContain("10256 OPTIONS /healthz 200");
});

test.each([
  ["nftables", false],
  ["iptables", true],
])(
  "from mode %s, a segment outside the TCP window and a real host in the Service range are spared: %s",
  async (mode, isSpared) => {
    const { node, otherNode, from } = lab.site;
    const web = await lab.service("web", { endpoints: [remote(0)] });
    await otherNode.ip("address add 10.96.200.5/32 dev lo");
    await node.ip("route add 10.96.200.5 via 192.168.2.2");
    onTestFinished(async () => {
      await Promise.all([otherNode.ip("address del 10.96.200.5/32 dev lo"), node.ip("route del 10.96.200.5")]);
      await otherNode.nft("flush ruleset");
      await node.sysctl("net/netfilter/nf_conntrack_tcp_be_liberal", "0");
    });
    const proxy = await lab.proxy([`--proxy-mode=${mode}`]);
    await proxy.process.untilIdle();
    expect(await from.pod.reach({ host: "10.96.200.5", port: 1, silenceMs: 300 }, 1)).toEqual([
      isSpared ? "reject" : "drop",
    ]);

    // A flipped bit puts the segment far ahead of the window or far behind it, by chance. Only the first is invalid.
    const fates = new Set<boolean>();
    for (let round = 0; round < 20 && !fates.has(false); round++) {
      const held = await from.pod.hold(at(web, { silenceMs: 3000 }));
      await otherNode.nft(
        "flush ruleset; table ip odd { chain out { type filter hook output priority 0; tcp sport 8080 tcp flags & psh == psh limit rate 1/hour burst 1 packets tcp sequence set tcp sequence ^ 0x40000000; }; }",
      );
      fates.add((await held.again()) === held.first);
      if (isSpared && round === 7) break;
    }
    expect(fates.has(false)).toBe(!isSpared);
  },
);

test("TCP NodePorts are served on loopback when asked for, without route_localnet, and follow their endpoints", async () => {
  const { node, from } = lab.site;
  const web = await lab.service("web", { spec: { type: "NodePort" }, endpoints: [remote(0), remote(1)] });
  const sticky = await lab.service("sticky", {
    spec: { type: "NodePort", sessionAffinity: "ClientIP" },
    endpoints: [remote(0), remote(1)],
  });
  const loopback = (service: LabService, host = "127.0.0.1") => ({ host, port: service.nodePort() });
  const first = await lab.proxy(["--nodeport-addresses=all"]);
  expect(await from.node.reach(loopback(web), 1)).toEqual(["reject"]);
  await first.process.stop();

  await lab.proxy(["--nodeport-addresses=primary,localhost"]);
  await reaches(from.node, loopback(web), [R0, R1]);
  await reaches(from.node, loopback(web, "::1"), [AT.remote(0)[6], AT.remote(1)[6]]);
  await reaches(from.outside, loopback(web, AT.node[4]), [R0, R1]);
  expect(await from.node.reach(loopback(sticky))).toHaveLength(1);
  expect(await node.run(["cat", "/proc/sys/net/ipv4/conf/all/route_localnet"])).toBe("0\n");

  const held = await from.node.hold(loopback(web));
  await web.setEndpoints([local(0)]);
  await reaches(from.node, loopback(web), [AT.local(0)[4]]);
  expect(await held.again()).toBe(held.first);
  await web.delete();
  await expect.poll(() => node.run(["ss", "-Hltn", `sport = :${web.nodePort()}`]), EVENTUALLY).toBe("");
});

test("a ClusterIP beats an older Service's externalIP, and AllowServiceExternalIPs=false serves none", async () => {
  const { pod } = lab.site.from;
  const old = await lab.service("a-old", { spec: { externalIPs: ["10.96.7.2", "192.0.2.7"] }, endpoints: [remote(0)] });
  const young = await lab.service("b-new", { spec: { clusterIP: "10.96.7.2" }, endpoints: [remote(1)] });
  const first = await lab.proxy();
  expect(await pod.reach(at(young))).toEqual([R1]);
  expect(await pod.reach(at(old, { host: "192.0.2.7" }))).toEqual([R0]);
  expect(first.process.stderr).toContain("is on the ClusterIP of default/b-new");
  await first.process.stop();

  await lab.proxy(["--feature-gates=AllowServiceExternalIPs=false"]);
  // A UDP address stays on record until its flows are deleted, which follows the first write.
  await expect.poll(() => lab.site.node.run(["nft", "list", "ruleset"]), EVENTUALLY).not.toContain("192.0.2.7");
  const explained = await kubemoor(lab.site.node, ["explain", "a-old", "--kubeconfig", lab.kubeconfig]);
  expect(explained.stdout).toMatch(/AllowServiceExternalIPs is false.*/s);
  expect(explained.stdout).toContain("The kernel agrees");
});

test.each([
  ["a longer name of this node", "node.example.test", []],
  ["any name, while no Node has ours", "i-0123", ["--hostname-override=unknown"]],
])("a pod reaches itself through its Service if its endpoint has %s", async (_, nodeName, flags) => {
  const web = await lab.service("web", { endpoints: [local(0, { nodeName })] });
  await lab.proxy(flags);
  expect(await lab.site.localBackends.reach(at(web, { source: AT.local(0)[4] }), 1)).toEqual([AT.local(0)[4]]);
});

test("the API's own LoadBalancer address is served, but only from the status and only by apiservers", async () => {
  const { node } = lab.site;
  const [VIP, replica] = ["192.0.2.50", lab.cluster.replicas[0]!];
  const ports = [{ name: "https", protocol: "TCP", port: 6443 }];
  const publish = async (spec: object, ingress: object[], addresses: string[]) => {
    await LabService.apply(lab.api, "api", {
      spec: { type: "LoadBalancer", ipFamilyPolicy: "SingleStack", ports, ...spec },
      ingress,
    });
    await lab.api.patch(`${SLICES}/api-4`, {
      ports,
      endpoints: addresses.map((address) => ({ addresses: [address] })),
    });
  };
  await lab.service("api", { spec: { ipFamilyPolicy: "SingleStack" } });
  await publish({}, [{ ip: VIP }], [replica.ip]);
  const stock = spawnKubeProxy(node, [...lab.flags, "--proxy-mode=nftables"]);
  await untilKubeProxySynced(stock, [4, 6]).finally(() => stock.stop());
  const kubeconfig = lab.cluster.kubeconfigThrough(`${VIP}:6443`);
  const proxy = await lab.proxy([`--kubeconfig=${kubeconfig}`]);
  const rules = () => node.run(["nft", "list", "table", "ip", "kubemoor_proxy"]);
  const servedBy = async () =>
    Array.from((await rules()).matchAll(/192\.0\.2\.50 \. tcp \. 6443 \. \d : (\S+)/g), ([, ip]) => ip);

  await publish({ externalIPs: [VIP] }, [], [replica.ip]);
  await expect.poll(servedBy, EVENTUALLY).toEqual([]);
  const refused = await kubemoor(node, ["cleanup", "kube-proxy"]);
  expect(refused).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/skips part of Service default\/api.*reaches the API at 192.0.2.50:6443/s),
  });

  await proxy.process.freeze();
  const unanswered = await kubemoor(node, ["cleanup", "kube-proxy"]).finally(() => proxy.process.signal("SIGCONT"));
  expect(unanswered).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/gave no answer in 3 s.*restart the proxy/),
  });

  await publish({}, [{ ip: VIP }, { ip: replica.ip }], [R0]);
  await proxy.until("the replica's address to be refused", ({ skipped }) =>
    skipped.some(({ reason }) => reason.includes(replica.ip)),
  );
  expect(await servedBy()).toEqual([]);
  await publish({}, [{ ip: VIP }], [replica.ip, R0]);
  await expect.poll(servedBy, EVENTUALLY).toEqual([replica.ip]);
  expect(await kubemoor(node, ["cleanup", "kube-proxy"])).toMatchObject({ code: 0 });
  expect(await node.run(["kubectl", "--kubeconfig", kubeconfig, "get", "--raw", "/readyz"])).toBe("ok");
});

test("a kubelet that may not get Endpoints discovers the replicas with the permission that manifests grants", async () => {
  // The Node authorizer passes over a user whose name is not a Node's, which leaves only the group's RBAC.
  const user = await lab.cluster.pki.issueUser("future-kubelet", "system:nodes");
  const flags = ["--kubeconfig", lab.cluster.kubeconfig({ server: lab.cluster.replicas[0]!.address, user })];
  await (
    await lab.balancer(flags)
  ).until("the refusal", ({ problems }) => problems.some(({ topic }) => topic === "discovery"));
  await installController(lab.cluster, ["rbac"]);
  await (
    await lab.balancer(flags)
  ).until("discovery", ({ replicas }) => replicas[0]?.learnedFrom.includes("endpoints"));
});
