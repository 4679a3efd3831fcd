// What comes before planned work, with no systemd: an apiserver's SIGTERM, drains that tell the truth, and live reports.
import { beforeAll, expect, onTestFinished, test } from "vitest";
import type { Host } from "../../lab/network/host.js";
import { KUBEMOOR } from "../../lab/nodes/kubemoor.js";
import { GoClient } from "../../lab/peers/go-client.js";
import { EVENTUALLY, kubemoor, useCluster } from "../support/lab.js";

const lab = useCluster();
const NAMES = ["worker-1", "worker-2"];
const asAdmin = (...args: string[]) =>
  kubemoor(lab.hub, [
    ...args,
    "--server",
    lab.cluster.servers,
    "--kubeconfig",
    lab.cluster.kubeconfig({ server: lab.cluster.replicas[0]!.address }),
  ]);
const workers: Host[] = [];

async function balancerOn(host: Host) {
  const { cluster } = lab;
  const user = await cluster.pki.issueUser(`system:node:${host.name}`, "system:nodes");
  const kubeconfig = cluster.kubeconfig({ server: cluster.replicas[0]!.address, user });
  const balancer = await lab.balancer(["--kubeconfig", kubeconfig, "--service-ip", cluster.serviceIp], { host });
  await balancer.untilHealthy(3);
  await balancer.until(
    "the rule",
    ({ replicas, serviceIp }) => serviceIp?.target === replicas.find(({ inUse }) => inUse)?.address,
  );
  return balancer;
}

async function goClient(host: Host, kubeconfig: string) {
  const client = await GoClient.start(lab.cluster, host, kubeconfig);
  onTestFinished(() => client.stop());
  return client;
}

async function reportingBalancers() {
  const balancers = await Promise.all(workers.map(balancerOn));
  for (const each of balancers) await each.until("drains to be followed", ({ drains }) => drains.isFollowed);
  onTestFinished(async () => void (await lab.cluster.kubectl(["delete", "apiserverreplicas", "--all"])));
  return balancers;
}

beforeAll(async () => {
  for (const [index, name] of NAMES.entries()) {
    workers.push(await lab.cluster.network.addHost(name, 21 + index));
    const status = { conditions: [{ type: "Ready", status: "True" }] };
    await lab.cluster.replicas[0]!.request("/api/v1/nodes", "POST", { metadata: { name }, status });
  }
});

test("status says that drains are not followed, until the CRDs are installed", async () => {
  const balancer = await balancerOn(workers[0]!);
  await expect
    .poll(() => balancer.printStatus(), EVENTUALLY)
    .toMatch(/Drains are not followed: .*run kubemoor adopt cluster/);
  expect(await asAdmin("nodes", "--live")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("CRDs are not installed"),
  });
  await lab.cluster.kubectl(["apply", "-f", "-"], await lab.hub.run([...KUBEMOOR, "manifests", "crds", "rbac"]));
  await expect.poll(() => balancer.printStatus(), { ...EVENTUALLY, timeout: 40_000 }).not.toContain("Drains");
  expect((await asAdmin("nodes", "--live")).stdout).toMatch(/worker-1 .* 3 of 3 .*\nworker-2 .* never/);
});

test.each(["a worker", "its own node"])(
  "an apiserver's SIGTERM fails no request on %s, or in a pod there",
  async (where) => {
    const { cluster } = lab;
    const host = where === "a worker" ? workers[0]! : cluster.replicas[2]!.host;
    const balancer = await balancerOn(host);
    const toClusterIp = cluster.kubeconfig({ server: cluster.serviceAddress });
    const clients = await Promise.all([
      goClient(await cluster.network.addPod(host), toClusterIp),
      goClient(host, toClusterIp),
      goClient(host, cluster.kubeconfigThrough(balancer.address)),
    ]);
    const [stopping, from] = [clients[0].replica!, performance.now()];
    await lab.inflict(stopping, "stop");
    for (const client of clients) {
      await expect.poll(() => client.replica, EVENTUALLY).not.toBe(stopping);
      expect(await client.recovers()).toBe(true);
      expect(client.since(from)).toMatchObject({ failedWrites: [], failedReads: [] });
    }
  },
);

test("where no replica serves, a pod is still refused, and does not hang", async () => {
  const host = workers[1]!;
  const balancer = await lab.balancer(["--server", `${lab.hub.ipv4}:9`, "--service-ip", lab.cluster.serviceIp], {
    host,
  });
  await balancer.untilState(`${lab.hub.ipv4}:9`, "stopped");
  const dial = `require("net").connect(443, "${lab.cluster.serviceIp}").on("error", ({ code }) => console.log(code))`;
  expect(await (await lab.cluster.network.addPod(host)).run(["timeout", "10", process.execPath, "-e", dial])).toBe(
    "ECONNREFUSED\n",
  );
});

test("drain --wait names the node of a busy pod, and returns when that has gone", async () => {
  const { cluster } = lab;
  await reportingBalancers();
  const client = await goClient(
    await cluster.network.addPod(workers[0]!),
    cluster.kubeconfig({ server: cluster.serviceAddress }),
  );
  const { name } = client.replica!;
  expect(await asAdmin("drain", name, "--wait", "--timeout", "8s")).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(
      `still has clients on worker-1 \\(1 connection\\)\\. .* run kubemoor maintain on ${name}`,
    ),
  });
  const shown = (await asAdmin("nodes", "--live")).stdout;
  expect(shown).toMatch(
    new RegExp(`worker-1 .* ${name} \\(1 connection\\) +- +\\ds ago\n.*${name} \\(0 connections\\)`),
  );
  for (const text of [shown, (await asAdmin("replicas")).stdout]) expect(text).toContain(`${name} is drained, until`);

  const waiting = asAdmin("drain", name, "--wait");
  await expect
    .poll(() => cluster.kubectl(["get", "apiserverreplicas", "-o", "name"]), EVENTUALLY)
    .toContain("report-request");
  await client.stop();
  expect(await waiting).toMatchObject({ code: 0, stdout: expect.stringContaining(`${name} is empty`) });
  expect(await cluster.kubectl(["get", "apiserverreplicas", "-o", "name"])).not.toContain("report-request");
});

test("drain refuses to strand a node that has only just lost its standby replicas, and names a silent balancer", async () => {
  const [cut, silent] = await reportingBalancers();
  const kept = lab.cluster.replicaAt(await cut!.inUse());
  const others = lab.cluster.replicas.filter((each) => each !== kept);
  await workers[0]!.nft(
    `table inet cut { chain out { type filter hook output priority 0; ip daddr { ${others.map(({ ip }) => ip).join()} } drop; }; }`,
  );
  onTestFinished(() => workers[0]!.nft("delete table inet cut"));
  expect(await asAdmin("drain", kept.name)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("worker-1 would be left with no replica"),
  });

  await silent!.stop();
  expect(await asAdmin("drain", others[0]!.name)).toMatchObject({
    code: 0,
    stderr: expect.stringContaining("no answer came from the balancer on worker-2"),
  });
  expect((await asAdmin("nodes", "--live")).stdout).toMatch(/worker-2 .*no answer/);
});

test("a dead replica is drained by its name, and waited for until it is back", async () => {
  const { cluster } = lab;
  await reportingBalancers();
  // These reports replace those of other tests, which may name the replica.
  expect((await asAdmin("nodes", "--live")).stdout).toMatch(/worker-1 .* 3 of 3 .*\nworker-2 .* 3 of 3 /);
  const dead = cluster.replicas[1]!;
  await cluster.withdraw(dead);
  expect(await asAdmin("drain", dead.name)).toMatchObject({ code: 0 });
  expect(await asAdmin("wait", `replica/${dead.name}`, "--timeout", "2s")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(dead.name),
  });
  expect(await asAdmin("wait", "replica/cp-1")).toMatchObject({ code: 0 });
  const waiting = asAdmin("wait", `replica/${dead.name}`);
  await dead.start();
  expect(await waiting).toMatchObject({ code: 0, stdout: `replica/${dead.name}: ready\n` });
});
