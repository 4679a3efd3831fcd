// The proxy shares a node with kube-proxy or the balancer, and takes kube-proxy's configuration.
import { expect, test } from "vitest";
import { parse, parseAllDocuments, stringify } from "yaml";
import { sumMetric } from "../../lab/network/http.js";
import { local, remote } from "../../lab/cluster/services.js";
import { KUBEMOOR } from "../../lab/nodes/kubemoor.js";
import { AT } from "../../lab/nodes/site.js";
import { WITHOUT_PROGRAMS } from "../support/kernel.js";
import { endLease, startStockProxy, untilKubeProxyIsDisarmed } from "../support/kube-proxy.js";
import { kubemoor, EVENTUALLY } from "../support/lab.js";
import { at, R0, R1, reaches, useSites } from "../support/proxy.js";

const lab = useSites();

test.each(["nftables", "iptables"])("it takes over from %s mode and hands back, with no gap", async (mode) => {
  const { node, from } = lab.site;
  const spec = { type: "LoadBalancer", externalTrafficPolicy: "Local" };
  const web = await lab.service("web", { spec, endpoints: [local(0)] });
  const startStock = () => startStockProxy(node, lab.flags, mode);
  const cleanup = (whose: string) => kubemoor(node, ["cleanup", whose]);
  const stock = await startStock();
  if (mode === "iptables") await node.run(["iptables", "-t", "mangle", "-N", "KUBE-KUBELET-CANARY"]);
  const held = await from.pod.hold(at(web));
  const stops = [
    await from.pod.load(at(web), 1, 2),
    await from.outside.load({ host: AT.node[4], port: web.nodePort() }, 1, 2),
  ];

  const proxy = await lab.proxy(["--proxy-mode", mode]);
  await proxy.until(
    "three ports to be held",
    ({ problems }) => new Set(problems.map(({ topic }) => topic.split(":").at(-1))).size === 3,
  );
  expect(await cleanup("kube-proxy")).toMatchObject({ code: 1, stderr: expect.stringContaining("stop it first") });
  await stock.stop("SIGTERM");
  await proxy.until("the ports", ({ problems }) => problems.length === 0);
  expect((await from.outside.get(`http://${AT.node[4]}:${web.spec.healthCheckNodePort}`)).status).toBe(200);
  // kube-proxy's stale rules are still there, and must not take precedence.
  await web.setEndpoints([local(1)]);
  await reaches(from.pod, at(web), [AT.local(1)[4]]);

  await node.ip("link add kube-ipvs0 type bridge");
  expect(await cleanup("kube-proxy")).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("removed link kube-ipvs0"),
  });
  const left = (await node.run(["nft", "list", "ruleset"])).match(/kube-proxy|KUBE-[A-Z-]+/g) ?? [];
  expect(left.filter((name) => name !== "KUBE-FIREWALL")).toEqual(mode === "iptables" ? ["KUBE-KUBELET-CANARY"] : []);

  await startStock();
  expect(await cleanup("proxy")).toMatchObject({ code: 1 });
  await proxy.process.stop("SIGTERM");
  expect(await cleanup("proxy")).toMatchObject({ code: 0 });
  expect(await node.run(["nft", "list", "tables"])).not.toContain("kubemoor");
  for (const stop of stops)
    expect(Object.keys(await stop())).toEqual([0, 1].map((index) => `${AT.local(index)[4]}:8080`));
  expect(await held.again()).toBe(held.first);
});

test.each(["nftables", "iptables"])("frozen rules serve on, until a kube-proxy in %s mode works", async (mode) => {
  const { node, from } = lab.site;
  const [moved, emptied] = [
    await lab.service("moved", { endpoints: [remote(0)] }),
    await lab.service("emptied", { spec: { type: "NodePort" }, endpoints: [remote(0)] }),
  ];
  const stopped = await startStockProxy(node, lab.flags, mode);
  const proxy = await lab.proxy(["--proxy-mode", mode]);
  await stopped.stop();
  await untilKubeProxyIsDisarmed(proxy);
  await moved.setEndpoints([remote(1)]);
  await reaches(from.pod, at(moved), [R1]);

  await proxy.process.stop();
  await endLease(node);
  for (const agent of Object.values(from)) expect(await agent.reach(at(moved))).toEqual([R1]);
  expect(await from.pod.reach(at(emptied))).toEqual([R0]);

  await Promise.all([moved.setEndpoints([local(0)]), emptied.setEndpoints([])]);
  await startStockProxy(node, lab.flags, mode);
  await reaches(from.pod, at(moved), [AT.local(0)[4]]);
  // Our rules stand aside once one of the connections that they sample has been kube-proxy's.
  const stopLoad = await from.pod.load(at(moved), 1, 50);
  await reaches(from.pod, at(emptied), ["reject"]);
  await stopLoad();
  expect(await from.outside.reach({ host: AT.node[4], port: emptied.nodePort() })).toEqual(["reject"]);
});

test.each(["NodePort", "LoadBalancer"])("a connection to a %s also makes frozen rules stand aside", async (type) => {
  const { node, from } = lab.site;
  const [vip, spec] = ["203.0.113.7", { type: "LoadBalancer" }];
  const live = await lab.service("live", { spec, ingress: [{ ip: vip }], endpoints: [remote(0)] });
  const emptied = await lab.service("emptied", { spec: { type: "NodePort" }, endpoints: [remote(0)] });
  await (await lab.proxy()).process.stop();
  await endLease(node);
  await emptied.setEndpoints([]);
  await startStockProxy(node, lab.flags, "iptables");
  await from.outside.reach(type === "NodePort" ? { host: AT.node[4], port: live.nodePort() } : { host: vip, port: 80 });
  expect(await from.outside.reach({ host: AT.node[4], port: emptied.nodePort() })).toEqual(["reject"]);
  const { stdout } = await kubemoor(node, ["check", `--kubeconfig=${lab.kubeconfig}`, "--node-name=node"]);
  expect(stdout).toContain("kubemoor's proxy has left its rules");
  const explain = (name: string) =>
    kubemoor(node, ["explain", name, `--kubeconfig=${lab.kubeconfig}`, "--proxy=kube-proxy"]);
  expect((await explain("emptied")).stdout).toContain("its rules are still in the kernel");
  expect((await explain("default/kubernetes")).stdout).not.toContain("balancer");
});

test.each(["nftables", "iptables"])("what topology keys refuse is not served by %s mode's rules", async (mode) => {
  const { node, from } = lab.site;
  const annotations = { "kubemoor.io/topology-keys": "kubernetes.io/hostname" };
  const web = await lab.service("web", { annotations, spec: { type: "NodePort" }, endpoints: [remote(0)] });
  await startStockProxy(node, lab.flags, mode);
  await reaches(from.pod, at(web), [R0]);
  await lab.proxy(["--proxy-mode", mode]);
  for (const agent of [from.pod, from.node]) expect(await agent.reach(at(web))).toEqual(["reject"]);
  expect(await from.outside.reach({ host: AT.node[4], port: web.nodePort() })).toEqual(["reject"]);
});

test("NodePorts that kube-proxy kept closed pin nothing, and explain names them", async () => {
  const { node } = lab.site;
  const flags = ["--nodeport-addresses=198.51.100.0/24,2001:db8::/64"];
  await node.sysctl("net/ipv4/conf/all/route_localnet", "0");
  await lab.service("web", { spec: { type: "NodePort" }, endpoints: [remote(0)] });
  const stock = await startStockProxy(node, [...lab.flags, ...flags], "iptables");
  const proxy = await lab.proxy([...flags, "--proxy-mode=iptables"]);
  await stock.stop();
  await untilKubeProxyIsDisarmed(proxy);
  const { stdout } = await kubemoor(node, ["explain", "web", `--kubeconfig=${lab.kubeconfig}`]);
  expect(stdout).toContain("No client reaches a NodePort");
});

test("a kube-proxy that started second keeps its rules, and gets the port that shows when it stops", async () => {
  const { node } = lab.site;
  await lab.service("web", { endpoints: [remote(0)] });
  const proxy = await lab.proxy();
  const stock = await startStockProxy(node, lab.flags);
  await proxy.until(
    "the port to be kube-proxy's",
    ({ problems }) => problems.some(({ topic }) => topic.endsWith("10249")),
    30_000,
  );
  expect(await node.run(["nft", "list chain ip kube-proxy services"])).toContain("vmap");
  await stock.stop();
  await untilKubeProxyIsDisarmed(proxy);
  expect(await node.run(["nft", "list chain ip kube-proxy services"])).not.toContain("vmap");
});

test("stale rules that only iptables-legacy can remove stay behind ours with no lease, until they are removed", async () => {
  const { node, from } = lab.twin;
  const web = await lab.service("web", { endpoints: [remote(0)] });
  const input = `*nat\n:KUBE-SERVICES - [0:0]\n-A PREROUTING -j KUBE-SERVICES
-A KUBE-SERVICES -d ${web.clusterIp()} -p tcp -j DNAT --to-destination ${R1}:8080\nCOMMIT\n`;
  await node.run(["iptables-legacy-restore"], { input });
  const proxy = await lab.proxy([], lab.twin);
  await proxy.until("the warning", ({ problems }) =>
    problems.some(({ message }) => message.includes("iptables-legacy")),
  );
  await expect
    .poll(() => node.run(["nft", "list chain ip kubemoor_proxy translate_prerouting"]), EVENTUALLY)
    .not.toContain("@lease");
  await proxy.process.freeze();
  await endLease(node);
  expect(await from.pod.reach(at(web))).toEqual([R0]);
  proxy.process.signal("SIGCONT");

  const blind = node.spawn([...WITHOUT_PROGRAMS, ...KUBEMOOR, "cleanup", "kube-proxy"]);
  expect([await blind.exited, blind.stderr]).toEqual([
    1,
    expect.stringContaining("iptables-legacy-save is not installed"),
  ]);
  expect(await kubemoor(node, ["cleanup", "kube-proxy"])).toMatchObject({ code: 0 });
  await proxy.until("no problem", ({ problems }) => problems.length === 0);
});

test("kubeadm's config file works as generated, and the metrics that dashboards use are there", async () => {
  const print = ["init", "phase", "addon", "kube-proxy", "--print-manifest", "--kubernetes-version=v1.34.0"];
  const manifests = parseAllDocuments(await lab.site.node.run(["kubeadm", ...print]));
  const generated = manifests.map((each) => each.toJS()).find(({ kind }) => kind === "ConfigMap").data["config.conf"];
  const config = lab.cluster.writeFile(
    "config.conf",
    stringify({ ...parse(generated), featureGates: { ServiceTopology: true } }),
  );
  const web = await lab.service("web", {
    spec: { type: "NodePort", internalTrafficPolicy: "Local" },
    endpoints: [remote(0)],
  });
  const proxy = await lab.proxy([`--config=${config}`]);
  expect(proxy.process.stderr).toMatch(/config\.conf:\d+: featureGates\.ServiceTopology has no effect/);
  expect(await lab.site.from.outside.reach({ host: AT.nodeFabric[4], port: web.nodePort() })).toEqual([R0]);

  await web.setEndpoints([remote(1)], {
    "endpoints.kubernetes.io/last-change-trigger-time": new Date().toISOString(),
  });
  const metric = async (name: string, ...having: string[]) => sumMetric(await proxy.metrics(), name, ...having);
  await expect.poll(() => metric("kubeproxy_network_programming_duration_seconds_count", "IPv4"), EVENTUALLY).toBe(1);
  expect(await metric("kubeproxy_sync_proxy_rules_no_local_endpoints_total", "internal", "IPv4")).toBe(2);
  for (const name of [
    "kubeproxy_sync_proxy_rules_duration_seconds_count",
    "kubeproxy_sync_proxy_rules_last_timestamp_seconds",
    "rest_client_requests_total",
    "rest_client_request_duration_seconds_count",
    "process_resident_memory_bytes",
  ])
    expect(await metric(name), name).toBeGreaterThan(0);
});

test("the balancer's ClusterIP rule keeps precedence", async () => {
  const { node } = lab.site;
  const proxy = await lab.proxy();
  const balancer = await lab.balancer(["--kubeconfig", lab.kubeletConf, "--service-ip", lab.cluster.serviceIp], {
    host: node,
  });
  const rules = async () => node.run(["nft", "list", "table", "inet", "kubemoor_balancer"]);
  await expect.poll(rules, EVENTUALLY).toContain("dnat");
  const { stdout } = await kubemoor(node, ["explain", "default/kubernetes", `--kubeconfig=${lab.kubeconfig}`]);
  expect(stdout).toContain("A balancer with --service-ip is on node. While it runs, its rule comes before");
  // With the proxy's own entry turned into a drop, only the balancer's rule can carry the connection.
  // The proxy is paused, or it would repair that.
  proxy.process.child.kill("SIGSTOP");
  const entry = `element ip kubemoor_proxy fronts { ${lab.cluster.serviceIp} . tcp . 443`;
  await node.nft(`delete ${entry} }; add ${entry} : drop }`);
  expect((await lab.site.from.pod.get(`http://${lab.cluster.serviceAddress}/`)).status).toBe(400);
  proxy.process.child.kill("SIGCONT");

  const status = () => kubemoor(node, ["status", "--admin-listen", balancer.admin, "-o", "json"]);
  expect(Object.keys(JSON.parse((await status()).stdout))).toEqual(["balancer", "proxy"]);
  await proxy.process.stop();
  expect(await status()).toMatchObject({ code: 1, stderr: expect.stringContaining("no proxy answers") });
});
