import { describe, expect, onTestFinished, test } from "vitest";
import type { Apiserver } from "../../lab/cluster/apiserver.js";
import type { AuditedRequest } from "../../lab/cluster/audit-log.js";
import { AFTERMATH_MS, FALSE_ALARMS } from "../../lab/cluster/false-alarms.js";
import { LabCgroup } from "../../lab/nodes/cgroup.js";
import { HARMLESS_FLAGS, spawnKubeProxy, untilKubeProxySynced } from "../../lab/peers/kube-proxy.js";
import { sleep, waitFor } from "../../lab/wait.js";
import type { BalancerStatus } from "../../src/balancer/status.js";
import { canRunContainers, EVENTUALLY, useCluster } from "../support/lab.js";

const lab = useCluster({ auditedUsers: ["system:kube-proxy"] });

/** client-go lists again after a watch that ends within a second with no event, so a watch must be older than that. */
const SHORT_WATCH_MS = 1500;
/** A reflector that gives up on a watch lists after a backoff of 0.8 to 1.6 s. This outlasts it. */
const RELIST_BACKOFF_MS = 2500;

/** Starts a balancer and a client-go client with an idle watch, and finds the replica that they use. */
async function connected(flags: string[] = []) {
  const balancer = await lab.balancer(["--kubeconfig", lab.kubeletConf, ...flags]);
  await balancer.untilHealthy(3);
  const client = await lab.client(balancer.address);
  return { balancer, client, watch: await client.watch(), replica: lab.cluster.replicaAt(await client.replica()) };
}

describe("a client moves, and the log says why", () => {
  test.each([
    ["crash", "stopped", "it refuses connections"],
    ["unplug", "down", "its host had answered nothing"],
    ["freeze", "down", "it had answered no read and no ping"],
    ["etcd partition", "down", "it had served no read"],
    ["large packets lost", "down", "check the MTU of the path"],
  ] as const)("%s, under an idle watch", async (fault, state, reason) => {
    const { balancer, client, watch, replica } = await connected();
    const repair = await lab.inflict(replica, fault);
    await waitFor("the watch to end", () => watch.endedAt, fault === "large packets lost" ? 10_000 : 7000);
    expect(await client.replica()).not.toBe(replica.address);

    expect((await balancer.untilState(replica.address, state)).reason).toContain(reason);
    expect(balancer.log).toContainEqual(
      expect.objectContaining({
        level: "warn",
        replica: replica.name,
        address: replica.address,
        state,
        reason: expect.stringContaining(reason),
      }),
    );
    expect(await balancer.printStatus()).toMatch(
      new RegExp(`${replica.name} +${replica.address} +${state} +\\d+s .*${reason}`),
    );
    expect(await balancer.metric("kubemoor_replica_state", replica.address, `"${state}"`)).toBe(1);
    await repair();
    await balancer.untilHealthy(3);
  });
});

test("a new connection to a replica that has just frozen is handed to another, unseen", async () => {
  const balancer = await lab.balancer();
  const frozen = lab.cluster.replicaAt(await balancer.inUse());
  await lab.inflict(frozen, "freeze");
  const kubeconfig = lab.cluster.kubeconfigThrough(balancer.address);
  const kubectl = lab.hub.spawn(["kubectl", "--kubeconfig", kubeconfig, "get", "--raw", "/api", "-v=6"]);
  expect(await kubectl.output()).not.toContain(frozen.ip);
  expect(kubectl.stderr.match(/"Response"/g)).toHaveLength(1);
});

test("a controller-manager keeps its lease through each fault in turn", async () => {
  const balancer = await lab.balancer();
  const kubeconfig = lab.cluster.kubeconfigThrough(balancer.address);
  const manager = lab.hub.spawn([
    "kube-controller-manager",
    `--kubeconfig=${kubeconfig}`,
    "--controllers=namespace",
    "--secure-port=0",
    `--flex-volume-plugin-dir=${lab.cluster.network.dir}`,
  ]);
  onTestFinished(async () => void (await manager.stop()));
  const path = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager";
  const lease = async (from = lab.cluster.replicas[0]!) => JSON.parse((await from.request(path)).body).spec;
  const first = await manager.until("the lease", lease);

  for (const fault of ["freeze", "etcd partition", "unplug", "crash", "stop"] as const) {
    const { replicas } = await balancer.until("the manager's connections", (status) => status.connections.open > 0);
    const victim = lab.cluster.replicaAt(replicas.toSorted((a, b) => b.connections - a.connections)[0]!.address);
    const repair = await lab.inflict(victim, fault);
    // Only a renewal that began after the fault shows that the manager gets through.
    const faultAt = Date.now() + 100;
    const survivor = lab.cluster.replicas.find((replica) => replica !== victim);
    await manager.until(
      `a renewal after the ${fault}`,
      async () => Date.parse((await lease(survivor)).renewTime) > faultAt,
      15_000,
    );
    await repair();
    await balancer.untilHealthy(3);
  }
  expect(manager.running).toBe(true);
  expect(await lease()).toMatchObject({ holderIdentity: first.holderIdentity, acquireTime: first.acquireTime });
});

test("after its connection is reset, client-go watches again from its last version, and does not list", async () => {
  const { cluster } = lab;
  const node = await cluster.network.addHost("reflector", 21);
  const balancer = await lab.balancer(undefined, { host: node });
  const status = { addresses: [{ type: "InternalIP", address: node.ipv4 }] };
  await cluster.replicas[0]!.request("/api/v1/nodes", "POST", { metadata: { name: node.name }, status });
  // A replica answers 410 to a version from before its own start, and an earlier test may have restarted one.
  const change = { metadata: { annotations: { changed: String(Date.now()) } } };
  for (const path of [
    "/api/v1/namespaces/default/services/kubernetes",
    "/apis/networking.k8s.io/v1/servicecidrs/kubernetes",
    "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes",
  ])
    expect(await cluster.replicas[0]!.request(path, "PATCH", change)).toMatchObject({ status: 200 });
  const user = await cluster.pki.issueUser("system:kube-proxy");
  const kubeconfig = cluster.kubeconfigThrough(balancer.address, user);
  const proxy = spawnKubeProxy(node, [`--kubeconfig=${kubeconfig}`, "--proxy-mode=nftables"]);
  onTestFinished(async () => void (await proxy.stop()));
  await untilKubeProxySynced(proxy, [4]);
  await sleep(SHORT_WATCH_MS);

  const requests = (verb: string, replicas: Apiserver[]) =>
    replicas.flatMap((replica) => replica.auditLog()).filter((request) => request.verb === verb);
  const resources = (all: AuditedRequest[]) => all.map(({ resource }) => resource).sort();
  const victim = cluster.replicaAt(await balancer.inUse());
  const survivors = cluster.replicas.filter((replica) => replica !== victim);
  const watched = resources(requests("watch", [victim]));
  expect(watched).toEqual(expect.arrayContaining(["endpointslices", "nodes", "services"]));
  expect(resources(requests("list", [victim]))).toEqual(watched);

  // A frozen replica closes nothing, so only the balancer's reset can end the watches before client-go's 45 s ping timeout.
  await lab.inflict(victim, "freeze");
  await waitFor(
    "the watches to resume",
    () => requests("watch", survivors).length >= watched.length,
    EVENTUALLY.timeout,
  );
  await sleep(RELIST_BACKOFF_MS);
  const resumed = requests("watch", survivors);
  expect(requests("list", survivors)).toEqual([]);
  expect(resources(resumed)).toEqual(watched);
  for (const { query } of resumed) {
    expect(Number(query.get("resourceVersion"))).toBeGreaterThan(0);
    // With this parameter a watch would be a list in disguise.
    expect(query.has("sendInitialEvents")).toBe(false);
  }
});

test("no false alarm costs a watch", async () => {
  const { balancer, client, watch, replica } = await connected();
  const reader = client.startReading();
  onTestFinished(() => void reader.stop());
  for (const [alarm, raise] of Object.entries(FALSE_ALARMS)) {
    await raise({ cluster: lab.cluster, replica, node: lab.hub, proxies: [balancer.process] });
    await sleep(AFTERMATH_MS);
    expect(watch.endedAt, alarm).toBeUndefined();
  }
  expect(balancer.log.map(({ state }) => state)).toContain("suspect");
  expect(balancer.log.map(({ state }) => state)).not.toContain("down");
});

test("a replica that is shutting down gets no new connections, and is left to finish", async () => {
  const { cluster } = lab;
  const leaving = await cluster.addReplica(4, { flags: ["--shutdown-delay-duration=60s"] });
  onTestFinished(() => cluster.removeReplica(leaving));
  // The balancer runs on that replica's host, so that it prefers that replica.
  const balancer = await lab.balancer(["--kubeconfig", lab.kubeletConf, "--server", cluster.servers], {
    host: leaving.host,
  });
  await balancer.untilHealthy(4);
  const old = await lab.client(balancer.address, leaving.host);
  const watch = await old.watch();
  expect(await old.replica()).toBe(leaving.address);

  leaving.process.signal("SIGTERM");
  expect(await balancer.untilState(leaving.address, "draining")).toMatchObject({ local: true, connections: 1 });
  expect(await (await lab.client(balancer.address, leaving.host)).replica()).not.toBe(leaving.address);
  await sleep(AFTERMATH_MS);
  expect([watch.endedAt, await old.replica()]).toEqual([undefined, leaving.address]);
});

test.runIf(canRunContainers)(
  "load returns to a recovered replica: kube-proxy is moved, kubectl is not, and the setting turns it off",
  async () => {
    const { cluster } = lab;
    const node = await cluster.network.addHost("rebalanced", 61);
    const flags = ["--kubeconfig", lab.kubeletConf, "--return-window", "2s", "--rebalance-interval", "1s"];
    const wrapper = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"];
    const balancer = await lab.balancer(flags, { host: node, wrapper });
    await balancer.untilHealthy(3);
    const preferred = cluster.replicaAt(await balancer.inUse());
    const still = await lab.balancer([...flags, "--no-rebalance"], { host: preferred.host });
    await still.untilHealthy(3);
    const repair = await lab.inflict(preferred, "crash");

    const cgroups = [new LabCgroup(), new LabCgroup(), new LabCgroup(), new LabCgroup()] as const;
    onTestFinished(async () => void (await Promise.all(cgroups.map((each) => each.close()))));
    const [alone, shared, users, unmoved] = cgroups;
    const kubeconfig = (address: string) => `--kubeconfig=${cluster.kubeconfigThrough(address)}`;
    const kubeProxy = (address: string) => [
      "kube-proxy",
      ...HARMLESS_FLAGS,
      "--proxy-mode=nftables",
      kubeconfig(address),
    ];
    const kubectl = ["kubectl", kubeconfig(balancer.address)];
    alone.spawn(node, kubeProxy(balancer.address));
    // These have no Node, so they wait for one, and open no port.
    shared.spawn(node, kubeProxy(balancer.address));
    unmoved.spawn(preferred.host, kubeProxy(still.address));
    const watches = [shared, users].map((each) => each.spawn(node, [...kubectl, "get", "namespaces", "--watch"]));
    // The apiserver has the request, and waits for the rest of its body.
    const write = users.spawn(node, [...kubectl, "create", "--raw", "/api/v1/namespaces", "-f", "-"]);
    write.child.stdin.write('{"metadata": ');
    await balancer.until("every client to connect", ({ connections }) => connections.open >= 5);
    await still.until("its client to connect", ({ connections }) => connections.open > 0);

    await repair();
    const onPreferred = ({ replicas }: BalancerStatus) =>
      replicas.find(({ inUse, address }) => inUse && address === preferred.address)?.connections;
    await balancer.until("kube-proxy to move", onPreferred);
    await sleep(6000);
    write.child.stdin.end('{"name": "waited"}}');
    expect(await write.output()).toContain('"name":"waited"');
    for (const watch of watches) await watch.until("the watch to see it", () => watch.stdout.includes("waited"));
    expect([onPreferred(await balancer.status()), onPreferred(await still.status())]).toEqual([1, 0]);
    expect(await balancer.printStatus()).toContain("its owner is not known: kube-proxy shares the cgroup");
  },
);
