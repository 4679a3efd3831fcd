import { once } from "node:events";
import { createServer } from "node:http";
import { describe, expect, onTestFinished, test } from "vitest";
import { AFTERMATH_MS, FALSE_ALARMS } from "../../lab/cluster/false-alarms.js";
import type { Host } from "../../lab/network/host.js";
import { proxyKubeconfig, spawnKubeProxy, startKubeProxy, untilKubeProxySynced } from "../../lab/peers/kube-proxy.js";
import { sleep, waitFor } from "../../lab/wait.js";
import { ONLY_NET_ADMIN } from "../support/resets.js";
import { WITHOUT_CAPABILITIES, WITHOUT_PROGRAMS } from "../support/kernel.js";
import { EVENTUALLY, kubemoor, useCluster } from "../support/lab.js";

type Lab = ReturnType<typeof useCluster>;
const KUBELET = "system:node:node";
/** client-go lists again after a watch that ends within a second with no event, so a watch must be older than that. */
const SHORT_WATCH_MS = 1500;
/** A reflector that gives up on a watch lists after a backoff of 0.8 to 1.6 s. This outlasts it. */
const RELIST_BACKOFF_MS = 2500;
let nodeCount = 0;

/** Adds a node with an empty ruleset, and a pod on it. */
async function newNode({ cluster }: Lab) {
  const node = await cluster.network.addHost(`node-${++nodeCount}`, 20 + nodeCount);
  onTestFinished(() => node.stopProcesses());
  return { node, pod: await cluster.network.addPod(node) };
}

async function serving(lab: Lab, host: Host, flags: string[] = [], wrapper?: string[]) {
  const balancer = await lab.balancer(
    ["--kubeconfig", lab.kubeletConf, "--service-ip", lab.cluster.serviceIp, ...flags],
    { host, wrapper },
  );
  await balancer.until("the rule to settle", ({ replicas, serviceIp }) => {
    const settled = replicas.filter(({ state }) => state === "healthy").length === lab.cluster.replicas.length;
    return settled && serviceIp?.target === replicas.find(({ inUse }) => inUse)?.address;
  });
  return balancer;
}

/** Returns the replica that a new connection to the ClusterIP reaches, verified as in-cluster clients do it. */
async function reached({ cluster }: Lab, from: Host) {
  const kubeconfig = cluster.kubeconfig({ server: cluster.serviceAddress });
  const api = await from.run(["kubectl", "--kubeconfig", kubeconfig, "--request-timeout=3s", "get", "--raw", "/api"]);
  return JSON.parse(api).serverAddressByClientCIDRs[0].serverAddress;
}

/** Starts a program that holds one idle TCP connection, and exits when it ends. */
async function idleSocket(from: Host, host: string, port: number) {
  const script = `require("net").connect(${port}, "${host}", () => console.log("open")).on("error", (error) => console.log(error.code)).resume()`;
  const holder = from.spawn([process.execPath, "-e", script]);
  await holder.until("the connection", () => holder.stdout.includes("open"));
  return holder;
}

const warnings = ({ problems }) => problems.map(({ message }) => message).join("\n");

/** With every replica in use, probes are 4.6 s apart. The fault comes just after one, so only the pod's requests can reveal it in time. */
async function expectRequestsRevealFault(lab: Lab) {
  const { cluster } = lab;
  const { node, pod } = await newNode(lab);
  const clients = [];
  for (const { address } of cluster.replicas) {
    const pinned = await lab.balancer(["--server", address, "--service-ip", cluster.serviceIp], { host: node });
    clients.push(await lab.client(cluster.serviceAddress, pod));
    await pinned.stop();
  }
  const balancer = await serving(lab, node, ["--server", cluster.servers]);
  const inUse = await balancer.inUse();
  const victim = cluster.replicas.find(({ address }) => address !== inUse)!;
  const client = clients[cluster.replicas.indexOf(victim)]!;
  const [watch, reader] = [await client.watch(), client.startReading()];
  onTestFinished(() => void reader.stop());
  const probes = () => victim.auditLog().length;
  const before = probes();
  await waitFor("a probe", () => probes() > before);

  await lab.inflict(victim, "freeze");
  await waitFor("the watch to end before the next probe", () => watch.endedAt, 4000);
  expect(await reader.recovers(5000)).toBe(true);
  expect(warnings(await balancer.status())).not.toContain("pods fail over");
}

async function expectEjectionWakesOnlyItsClients(
  lab: Lab,
  fault: "unplug" | "freeze" | "etcd partition",
  mapped: string,
) {
  const { cluster } = lab;
  const { node, pod } = await newNode(lab);
  const balancer = await serving(lab, node, [], [...WITHOUT_PROGRAMS, ...ONLY_NET_ADMIN]);
  const victim = cluster.replicaAt(await balancer.inUse());
  const clients = [await lab.client(cluster.serviceAddress, node), await lab.client(cluster.serviceAddress, pod)];
  const watches = await Promise.all(clients.map((client) => client.watch()));
  const [dualStack, direct] = [await idleSocket(pod, mapped, 443), await idleSocket(node, victim.ip, 6443)];

  await lab.inflict(victim, fault);
  await waitFor("the idle watches to end", () => watches.every(({ endedAt }) => endedAt), 7000);
  for (const client of clients) expect(await client.replica()).not.toBe(victim.address);
  await dualStack.until("the dual-stack socket to end", () => !dualStack.running, 2000);
  expect(dualStack.stdout).toBe("open\nECONNRESET\n");
  expect(direct.stdout).toBe("open\n");
  await balancer.process.until("the log", () =>
    balancer.log.some(({ connections, woken }) => connections === 3 && woken === 3),
  );
}

describe("IPv4", () => {
  const lab = useCluster({ auditedUsers: [KUBELET] });

  test("the rule is written from seeds alone, with no apiserver in reach", async () => {
    const { node } = await newNode(lab);
    await lab.cluster.network.unplug(node);
    const balancer = await lab.balancer(["--server", "10.77.0.11", "--service-ip", "10.96.0.1"], { host: node });
    expect(await node.run(["nft", "list", "table", "inet", "kubemoor_balancer"])).toContain(
      "dnat ip to 10.77.0.11:6443",
    );
    await expect
      .poll(() => balancer.printStatus(), EVENTUALLY)
      .toMatch(/ClusterIP 10.96.0.1:443 is active: no replica is healthy, .* go to 10.77.0.11:6443/);
    expect((await balancer.status()).ready).toBe(false);
  });

  test.each(["unplug", "freeze", "etcd partition"] as const)(
    "%s: idle clients on the host and in a pod are woken, and no one else",
    (fault) => expectEjectionWakesOnlyItsClients(lab, fault, "::ffff:10.96.0.1"),
  );

  test("on a control-plane node, the clients of its own replica are woken too", async () => {
    const replica = lab.cluster.replicas[2]!;
    const pod = await lab.cluster.network.addPod(replica.host);
    const balancer = await serving(lab, replica.host, [], ONLY_NET_ADMIN);
    expect(await balancer.inUse()).toBe(replica.address);
    const holders = [await idleSocket(replica.host, "10.96.0.1", 443), await idleSocket(pod, "10.96.0.1", 443)];
    await lab.inflict(replica, "freeze");
    await expect
      .poll(() => holders.map(({ stdout }) => stdout), EVENTUALLY)
      .toEqual(Array(2).fill("open\nECONNRESET\n"));
    await balancer.process.until("the log", () =>
      balancer.log.some(({ connections, woken }) => connections === 2 && woken === 2),
    );
  });

  test("a busy pod's unanswered requests reveal a fault before any probe does", () => expectRequestsRevealFault(lab));

  test("connections made before a restart are still watched, and those to other replicas outlive an ejection", async () => {
    const { cluster } = lab;
    const { node, pod } = await newNode(lab);
    const watches = [];
    for (const { address } of cluster.replicas) {
      // With no credentials and no state file, the balancer knows only its seed.
      const pinned = await lab.balancer(["--server", address, "--service-ip", cluster.serviceIp], { host: node });
      watches.push(await (await lab.client(cluster.serviceAddress, pod)).watch());
      await pinned.stop();
    }
    const inUse = await (await serving(lab, node, ["--server", cluster.servers])).inUse();
    const victim = cluster.replicas.findIndex(({ address }) => address !== inUse);
    await lab.inflict(cluster.replicas[victim]!, "freeze");
    await waitFor("the watch to end", () => watches[victim].endedAt, 8000);
    expect(watches.map(({ endedAt }) => endedAt !== undefined)).toEqual(watches.map((_, index) => index === victim));
  });

  test("no pause, etcd stall or starved node costs a busy pod its watch", async () => {
    const { node, pod } = await newNode(lab);
    const balancer = await serving(lab, node);
    const client = await lab.client(lab.cluster.serviceAddress, pod);
    const [watch, replica] = [await client.watch(), lab.cluster.replicaAt(await client.replica())];
    const reader = client.startReading();
    onTestFinished(() => void reader.stop());
    for (const [alarm, raise] of Object.entries(FALSE_ALARMS)) {
      if (!alarm.includes("loss")) await raise({ cluster: lab.cluster, replica, node, proxies: [balancer.process] });
      await sleep(1000);
    }
    await sleep(AFTERMATH_MS);
    expect(watch.endedAt).toBeUndefined();
  });

  test("it works on a host whose default route leads elsewhere, and on a control-plane node", async () => {
    const { node, pod } = await newNode(lab);
    await node.ip(
      "link add wan type veth peer name isp",
      "address add 192.0.2.2/24 dev wan",
      "link set isp up",
      "link set wan up",
      "route replace default via 192.0.2.1",
    );
    const inUse = await (await serving(lab, node)).inUse();
    expect([await reached(lab, node), await reached(lab, pod)]).toEqual([inUse, inUse]);

    const { host, address } = lab.cluster.replicas[1]!;
    const localPod = await lab.cluster.network.addPod(host);
    await serving(lab, host);
    expect([await reached(lab, host), await reached(lab, localPod)]).toEqual([address, address]);
  });

  test("it is back after a flush, changes no other table, and cleanup removes it", async () => {
    const { node, pod } = await newNode(lab);
    const ruleset = () => node.run(["nft", "list", "ruleset"]);
    const firewall =
      "flush ruleset; table inet firewall { chain input { type filter hook input priority 0; tcp dport 23 drop; }; }";
    await node.nft(firewall);
    const before = await ruleset();
    const balancer = await serving(lab, node);

    for (const damage of [firewall, "flush table inet kubemoor_balancer", "flush set inet kubemoor_balancer lease"]) {
      await node.nft(damage);
      await waitFor(
        "the rule to be back",
        async () => /elements = \{ 10.96.0.1.*dnat ip to/s.test(await ruleset()),
        5000,
      );
    }
    expect(await reached(lab, pod)).toBe(await balancer.inUse());
    expect(balancer.process.stderr.match(/nft \(process \d+\) changed [^"]*; it is repaired/g)).toHaveLength(3);

    const cleanup = () => kubemoor(node, ["cleanup", "--admin-listen", balancer.admin]);
    expect(await cleanup()).toMatchObject({ code: 1, stderr: expect.stringContaining("stop it first") });
    await balancer.process.stop("SIGTERM");
    expect(await cleanup()).toMatchObject({ code: 0, stdout: "table inet kubemoor_balancer removed\n" });
    expect(await ruleset()).toBe(before);
    expect((await cleanup()).code).toBe(0);
  });

  test.each(["nftables", "iptables"] as const)(
    "it outranks kube-proxy's %s rule while it lives, and is only the fallback once dead",
    async (mode) => {
      const { cluster } = lab;
      const { node, pod } = await newNode(lab);
      const only = cluster.replicas[0]!.address;
      // With no credentials it knows one replica, where kube-proxy spreads over three.
      const balancer = await lab.balancer(
        ["--server", only, "--service-ip", cluster.serviceIp, "--service-ip-lease", "3s"],
        { host: node },
      );
      const proxy = await startKubeProxy(cluster, node, mode, cluster.serviceAddress);
      const watch = await (await lab.client(cluster.serviceAddress, pod)).watch();
      const backends = async (from: Host) => {
        const script = `for (let i = 0; i < 40; i++) require("tls").connect({ host: "${cluster.serviceIp}", port: 443, ca: process.env.CA }, function () { console.log(this.getPeerCertificate().subjectaltname); this.end(); })`;
        return [
          ...new Set(
            (await from.run([process.execPath, "-e", script], { env: { CA: cluster.pki.ca } })).match(/cp-\d/g),
          ),
        ].toSorted();
      };
      await sleep(3500);
      expect([await backends(node), await backends(pod)]).toEqual([["cp-1"], ["cp-1"]]);

      await balancer.stop();
      await sleep(3500);
      expect([await backends(node), await backends(pod)]).toEqual(Array(2).fill(["cp-1", "cp-2", "cp-3"]));

      await proxy.stop();
      await node.run(["kube-proxy", "--cleanup"]).catch(() => {});
      expect([await backends(node), await backends(pod)]).toEqual([["cp-1"], ["cp-1"]]);
      await balancer.start();
      expect(watch.endedAt).toBeUndefined();
    },
  );

  test("kube-proxy, given only the ClusterIP, starts on an empty node, and again after a reboot with the seed dead", async () => {
    const { cluster, hub } = lab;
    const seed = cluster.replicas[0]!;
    const web = createServer((_, response) => response.end("hello from the Service"));
    await once(web.listen(8080, hub.ipv4), "listening");
    onTestFinished(() => void web.close());
    await seed.request("/api/v1/namespaces/default/services", "POST", {
      metadata: { name: "web" },
      spec: { clusterIP: "10.96.0.80", ports: [{ port: 80 }] },
    });
    await seed.request("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", "POST", {
      metadata: { name: "web", labels: { "kubernetes.io/service-name": "web" } },
      addressType: "IPv4",
      endpoints: [{ addresses: [hub.ipv4] }],
      ports: [{ name: "", port: 8080 }],
    });
    const { node } = await newNode(lab);
    const expectServiceWorks = async () => {
      await startKubeProxy(cluster, node, "nftables", cluster.serviceIp);
      const script = 'fetch("http://10.96.0.80").then((response) => response.text()).then(console.log)';
      expect(await node.run([process.execPath, "-e", script])).toBe("hello from the Service\n");
    };

    const balancer = await lab.balancer(["--kubeconfig", lab.kubeletConf, "--service-ip", "auto"], { host: node });
    await balancer.until("the address to be learned", ({ serviceIp }) => serviceIp?.address === "10.96.0.1:443");
    await expectServiceWorks();

    await node.stopProcesses();
    await node.nft("flush ruleset");
    await node.run(["conntrack", "-F"]);
    await lab.inflict(seed, "unplug");
    // With no kubeconfig now, the address and the other replicas can come only from the state file.
    await balancer.start(["--server", seed.address, "--service-ip", "auto"]);
    await expectServiceWorks();
  });

  test("a client that cannot be woken is reported, and its next request moves it", async () => {
    const { node, pod } = await newNode(lab);
    await node.nft(
      `table inet firewall { chain output { type filter hook output priority 0; oifname ${pod.name} ct state untracked drop; }; }`,
    );
    const balancer = await serving(lab, node);
    const [onHost, inPod] = [
      await lab.client(lab.cluster.serviceAddress, node),
      await lab.client(lab.cluster.serviceAddress, pod),
    ];
    const [hostWatch, podWatch] = [await onHost.watch(), await inPod.watch()];
    const victim = lab.cluster.replicaAt(await inPod.replica());

    await lab.inflict(victim, "unplug");
    await balancer.process.until("the resets", () =>
      balancer.log.some(({ connections, woken }) => connections === 2 && woken === 1),
    );
    expect(await balancer.printStatus()).toMatch(/1 of its 2 clients did not confirm the reset.*output chain/);
    await waitFor("the host's watch to end", () => hostWatch.endedAt, 1000);
    expect(podWatch.endedAt).toBeUndefined();
    expect(await waitFor("the pod to move", () => inPod.replica(), 5000)).not.toBe(victim.address);
    expect(balancer.log.filter(({ woken }) => woken !== undefined)).toHaveLength(1);
    expect(await balancer.metric("kubemoor_cuts_total")).toBe(1);
  });

  test.each([
    ["this needs CAP_NET_ADMIN: run as root", "no privileges"],
    ["there is no route to 10.96.0.1", "no route"],
    ["--service-ip is 10.96.0.2, but the kubernetes Service has 10.96.0.1", "a wrong address"],
  ])("%j is said, and the listener serves regardless", async (message, lack) => {
    const { node } = await newNode(lab);
    const wrapper = lack === "no privileges" ? WITHOUT_CAPABILITIES : undefined;
    if (lack === "no route") await node.ip("route delete default");
    const flags = [
      "--kubeconfig",
      lab.kubeletConf,
      "--service-ip",
      lack === "a wrong address" ? "10.96.0.2" : "10.96.0.1",
    ];
    const balancer = await lab.balancer(flags, { host: node, wrapper });
    await balancer.until("the message", (status) => warnings(status).includes(message));
    expect(await balancer.printStatus()).toContain(message);
    expect((await (await lab.client(balancer.address, node)).get("/api")).status).toBe(200);

    if (lack !== "no route") return;
    await node.ip("route add 10.96.0.1 dev eth0");
    await balancer.until("the warning to go", ({ problems }) => problems.length === 0);
    expect(await reached(lab, node)).toBe(await balancer.inUse());
  });
});

describe("a reflector in a pod", () => {
  const lab = useCluster({ replicas: 2, auditedUsers: ["system:kube-proxy"] });

  test("an ejection makes client-go watch again from its last version, and list nothing", async () => {
    const { cluster } = lab;
    const { node, pod } = await newNode(lab);
    const balancer = await serving(lab, node, [], ONLY_NET_ADMIN);
    const status = { addresses: [{ type: "InternalIP", address: pod.ipv4 }] };
    await cluster.replicas[0]!.request("/api/v1/nodes", "POST", { metadata: { name: pod.name }, status });
    // A replica answers 410 to a version from before its own start.
    for (const path of [
      "/api/v1/namespaces/default/services/kubernetes",
      "/apis/networking.k8s.io/v1/servicecidrs/kubernetes",
      "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes",
    ])
      await cluster.replicas[0]!.request(path, "PATCH", { metadata: { annotations: { changed: "yes" } } });
    const kubeconfig = await proxyKubeconfig(cluster, cluster.serviceAddress);
    const proxy = spawnKubeProxy(pod, [`--kubeconfig=${kubeconfig}`, "--proxy-mode=nftables"]);
    onTestFinished(async () => void (await proxy.stop()));
    await untilKubeProxySynced(proxy, [4]);
    // kube-proxy is only the client here. Its own rules would take its next connection past the node's.
    await pod.nft("table ip raw { chain output { type filter hook output priority raw; notrack; }; }");
    await sleep(SHORT_WATCH_MS);

    const victim = cluster.replicaAt(await balancer.inUse());
    const survivor = cluster.replicas.find((replica) => replica !== victim)!;
    const requests = (replica: typeof victim, wanted: string) =>
      replica.auditLog().filter(({ verb }) => verb === wanted);
    const watched = requests(victim, "watch").length;
    expect(watched).toBeGreaterThanOrEqual(3);

    await lab.inflict(victim, "freeze");
    await waitFor("the watches to resume", () => requests(survivor, "watch").length >= watched, EVENTUALLY.timeout);
    await sleep(RELIST_BACKOFF_MS);
    expect(requests(survivor, "list").map(({ resource }) => resource)).toEqual([]);
    // With this parameter a watch would be a list in disguise.
    expect(requests(survivor, "watch").filter(({ query }) => query.has("sendInitialEvents"))).toEqual([]);
  });
});

describe("IPv6", () => {
  const lab = useCluster({ replicas: 2, family: 6, auditedUsers: [KUBELET] });

  test("the host and a pod are served, and woken by an ejection", () =>
    expectEjectionWakesOnlyItsClients(lab, "unplug", "fd96::1"));

  test("a busy pod's unanswered requests reveal a fault before any probe does", () => expectRequestsRevealFault(lab));
});
