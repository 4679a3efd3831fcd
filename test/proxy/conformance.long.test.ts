// The changes and layouts that Kubernetes' conformance tests try. kube-proxy and kubemoor run on twin nodes, and must both give what is expected.
import { beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { local, remote, SERVICES, SLICES, TERMINATING, UNREADY } from "../../lab/cluster/services.js";
import { Agent, type Target } from "../../lab/network/agent.js";
import { AT, both, type Site } from "../../lab/nodes/site.js";
import { startStockProxy } from "../support/kube-proxy.js";
import { EVENTUALLY } from "../support/lab.js";
import { at, R0, R1, R2, reaches, useSites } from "../support/proxy.js";

const lab = useSites();
const [L0, VIP] = [AT.local(0)[4], { host: "203.0.113.1", port: 80 }];
const INGRESS = [{ ip: VIP.host }];
type Client = keyof Site["from"];

beforeEach(async () => {
  await Promise.all([lab.proxy(), startStockProxy(lab.twin.node, lab.flags)]);
});

const onBoth = <T>(work: (site: Site) => Promise<T>) => Promise.all([lab.site, lab.twin].map(work));
const bothGive = <T>(work: (site: Site) => Promise<T>, expected: T) =>
  expect.poll(() => onBoth(work), EVENTUALLY).toEqual([expected, expected]);
const bothReach = (client: Client, target: Target, backends: string[]) =>
  bothGive(({ from }) => from[client].reach({ silenceMs: 500, ...target }), backends);

test("a Service changes among ClusterIP, NodePort and ExternalName", async () => {
  const endpoints = [remote(0)];
  const first = await lab.service("web", { endpoints });
  const web = await lab.service("web", { spec: { type: "NodePort" }, endpoints });
  const nodePort = { host: AT.node[4], port: web.nodePort() };
  await bothReach("outside", nodePort, [R0]);
  await lab.service("web", { spec: { type: "ClusterIP" }, endpoints });
  await bothReach("outside", nodePort, ["reject"]);
  await bothReach("pod", at(first), [R0]);

  const alias = { type: "ExternalName", externalName: "example.com", ipFamilyPolicy: null, ipFamilies: null };
  await lab.api.patch(`${SERVICES}/web`, { spec: { ...alias, clusterIP: null, clusterIPs: null } });
  await bothReach("pod", at(first), ["drop"]);
  const back = await lab.service("web", { spec: { type: "NodePort" }, endpoints });
  await bothReach("pod", at(back), [R0]);
  await bothReach("outside", { ...nodePort, port: back.nodePort() }, [R0]);
});

test("affinity is turned on and off, times out, and does not go back to a backend that returns", async () => {
  const endpoints = [0, 1, 2].map((index) => remote(index));
  const web = await lab.service("web", { endpoints });
  const reached = ({ from }: Site) => from.pod.reach(at(web));
  const count = async (site: Site) => (await reached(site)).filter((each) => each.startsWith("10.")).length;
  await bothGive(count, 3);
  await lab.service("web", { spec: { sessionAffinity: "ClientIP" }, endpoints });
  await bothGive(count, 1);

  // Whichever backend comes first in the rules, the clients have once been on it.
  for (const index of [0, 1, 2, 1]) {
    await web.setEndpoints(endpoints.map((each, at) => (at === index ? each : { ...each, ...UNREADY })));
    await bothGive(reached, [AT.remote(index)[4]]);
  }
  const marker = await lab.service("marker");
  await web.setEndpoints(endpoints);
  await marker.setEndpoints([remote(0)]);
  await bothReach("pod", at(marker), [R0]);
  expect(await onBoth(reached)).toEqual([[R1], [R1]]);

  const brief = { sessionAffinity: "ClientIP", sessionAffinityConfig: { clientIP: { timeoutSeconds: 1 } } };
  await lab.service("web", { spec: brief, endpoints });
  const seen = [new Set<string>(), new Set<string>()];
  const fewestSeen = async () =>
    Math.min(...(await onBoth(reached)).map(([backend], site) => seen[site]!.add(backend!).size));
  await expect.poll(fewestSeen, { timeout: 40_000, interval: 1200 }).toBeGreaterThan(1);
  await lab.service("web", { spec: { sessionAffinity: "None" }, endpoints });
  await bothGive(count, 3);
});

test("backends on the host's network, under both policies", async () => {
  await onBoth(({ node }) => new Agent(node).serve(both(AT.node), [8080]));
  const [here, there] = [local(0, { at: AT.node }), remote(0, { at: { 4: "192.168.2.2", 6: "fd02::2" } })];
  for (const [policy, endpoint] of [
    ["Cluster", here],
    ["Cluster", there],
    ["Local", here],
  ] as const) {
    const spec = { type: "LoadBalancer", externalTrafficPolicy: policy, internalTrafficPolicy: policy };
    const web = await lab.service("web", {
      spec,
      ingress: INGRESS,
      endpoints: policy === "Local" ? [here, there] : [endpoint],
    });
    await bothReach("pod", at(web), [endpoint.at[4]]);
    await bothReach("outside", VIP, [endpoint.at[4]]);
    const targets = [
      at(web),
      at(web, { host: web.clusterIp(6), protocol: "udp" }),
      VIP,
      { host: AT.node[4], port: web.nodePort() },
    ];
    const survey = ({ from }: Site) =>
      Promise.all(Object.values(from).flatMap((agent) => targets.map((target) => agent.probe(target, 30))));
    await vi.waitFor(async () => {
      const [ours, theirs] = await onBoth(survey);
      // The twins differ only in their address on the link to the control plane.
      expect(String(ours)).toBe(String(theirs).replaceAll(lab.twin.node.ipv4, lab.site.node.ipv4));
    }, EVENTUALLY);
  }
  await bothGive(({ from }) => from.outside.probe(VIP), [`${AT.node[4]}:8080 from ${AT.outside[4]}`]);
});

test("a fragmented datagram and its answer get through", async () => {
  const web = await lab.service("web", { spec: { type: "NodePort" }, endpoints: [remote(0)] });
  for (const family of [4, 6] as const) {
    const large = { protocol: "udp", bytes: 9000 } as const;
    for (const client of ["pod", "node"] as const)
      await bothReach(client, { ...large, host: web.clusterIp(family), port: 80 }, [AT.remote(0)[family]]);
    await bothReach("outside", { ...large, host: AT.node[family], port: web.nodePort("udp") }, [AT.remote(0)[family]]);
  }
});

test.each(["Cluster", "Local"])(
  "a rolling update behind a load balancer loses no connection, under %s",
  async (policy) => {
    const spec = { type: "LoadBalancer", externalTrafficPolicy: policy };
    const web = await lab.service("web", { spec, ingress: INGRESS, endpoints: [local(0)] });
    const health = async ({ from }: Site) =>
      (await from.outside.get(`http://${AT.node[4]}:${web.spec.healthCheckNodePort}`)).status;
    await bothReach("outside", VIP, [L0]);
    const stops = await onBoth(({ from }) => from.outside.load(VIP, 2, 5));
    // The node's last pod terminates before its successor is ready, and serves on until the load balancer has noticed.
    await web.setEndpoints([local(0, TERMINATING), local(1, UNREADY), remote(0)]);
    await (policy === "Local" ? bothGive(health, 503) : bothReach("outside", VIP, [R0]));
    await web.setEndpoints([local(1), remote(0, TERMINATING)]);
    await bothReach("outside", VIP, [AT.local(1)[4]]);
    if (policy === "Local") await bothGive(health, 200);
    for (const stop of stops)
      expect(Object.keys(await stop()).filter((outcome) => !outcome.endsWith(":8080"))).toEqual([]);
  },
);

test("a load balancer with no NodePorts, and then with them", async () => {
  const apply = (allocateLoadBalancerNodePorts: boolean) =>
    lab.service("web", {
      spec: { type: "LoadBalancer", allocateLoadBalancerNodePorts },
      ingress: INGRESS,
      endpoints: [remote(0)],
    });
  expect((await apply(false)).nodePort()).toBe(0);
  for (const client of ["pod", "node", "outside"] as const) await bothReach(client, VIP, [R0]);
  await bothReach("outside", { host: AT.node[4], port: (await apply(true)).nodePort() }, [R0]);
});

test("a second ServiceCIDR is served, and its free addresses are dropped", async () => {
  const [cidrs, free] = ["/apis/networking.k8s.io/v1/servicecidrs", { host: "10.97.0.9", port: 8080 }];
  // Beyond the node, something has that address, so only a rule can drop a connection to it.
  await onBoth(async ({ from: { outside } }) => {
    await outside.host.ip(`address add ${free.host}/32 dev lo`);
    await outside.serve([free.host], [free.port]);
  });
  await bothReach("pod", free, [free.host]);
  await lab.api.create(cidrs, { metadata: { name: "second" }, spec: { cidrs: ["10.97.0.0/24"] } });
  await lab.service("web", { spec: { clusterIP: "10.97.0.5", ipFamilyPolicy: "SingleStack" }, endpoints: [remote(2)] });
  await bothReach("pod", { host: "10.97.0.5", port: 80 }, [R2]);
  await reaches(lab.site.from.pod, free, ["drop"]);
  // kube-proxy writes that rule only in a full sync, which a new zone sets off.
  await lab.api.patch("/api/v1/nodes/node", { metadata: { labels: { "topology.kubernetes.io/zone": "b" } } });
  await bothReach("pod", free, ["drop"]);
});

test("names are resolved through CoreDNS, on the node itself while topology keys find it there", async () => {
  const kubeconfig = lab.cluster.kubeconfig({ server: lab.cluster.replicas[0]!.address });
  await onBoth(async ({ node, localBackends, otherNode }) => {
    await node.nft(
      "table ip cni { chain out { type nat hook postrouting priority 110; tcp dport 6443 masquerade; }; }",
    );
    for (const [host, ip] of [
      [localBackends.host, L0],
      [otherNode, R0],
    ] as const) {
      const corefile = `. {\nbind ${ip}\nkubernetes cluster.local {\nkubeconfig ${kubeconfig}\n}\nhosts {\n${ip} server.test\nfallthrough\n}\n}\n`;
      const server = host.spawn([process.env.COREDNS!, "-conf", lab.cluster.writeFile("Corefile", corefile)]);
      onTestFinished(async () => void (await server.stop()));
    }
  });
  const ports = ["UDP", "TCP"].map((protocol) => ({ name: protocol.toLowerCase(), protocol, port: 53 }));
  const annotations = { "kubemoor.io/topology-keys": "kubernetes.io/hostname, *" };
  const dns = await lab.service("dns", { annotations, spec: { ports, ipFamilyPolicy: "SingleStack" } });
  const setServers = (...all: [string, string][]) =>
    lab.api.patch(`${SLICES}/dns-4`, {
      ports,
      endpoints: all.map(([ip, nodeName]) => ({ addresses: [ip], nodeName })),
    });
  const resolve = (name: string) => (site: Site) => site.from.pod.resolve(dns.clusterIp(), name);
  await setServers([L0, "node"], [R0, "other"]);
  await bothGive(resolve("kubernetes.default.svc.cluster.local"), [lab.cluster.serviceIp]);
  await expect.poll(() => onBoth(resolve("server.test")), EVENTUALLY).toEqual([[L0], [L0, R0]]);
  await setServers([R0, "other"]);
  await bothGive(resolve("server.test"), [R0]);
});
