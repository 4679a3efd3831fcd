// The commands that need no systemd: nodes, forget and drain with no controller, a dry run, and a bundle.
import { mkdirSync, readFileSync, statSync } from "node:fs";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { KUBEMOOR } from "../../lab/nodes/kubemoor.js";
import { EVENTUALLY, kubemoor, useCluster } from "../support/lab.js";

const lab = useCluster({ replicas: 2 });
const asAdmin = (...args: string[]) =>
  kubemoor(lab.hub, [...args, "--kubeconfig", lab.cluster.kubeconfig({ server: lab.cluster.replicas[0]!.address })]);
const fleet = async () => JSON.parse((await asAdmin("nodes", "-o", "json")).stdout).nodes;
const createNode = (name: string, more = {}) =>
  lab.cluster.replicas[0]!.request("/api/v1/nodes", "POST", { metadata: { name }, ...more });

async function kubernetesDir(server: string) {
  const dir = lab.cluster.path("kubernetes");
  mkdirSync(dir);
  const user = await lab.cluster.pki.issueUser("system:node:node", "system:nodes");
  return { dir, user, path: lab.cluster.kubeconfig({ server, user, path: `${dir}/kubelet.conf` }) };
}

beforeAll(async () => {
  await lab.cluster.kubectl(["apply", "-f", "-"], await lab.hub.run([...KUBEMOOR, "manifests", "crds", "rbac"]));
  await lab.cluster.kubectl(["wait", "crds", "--all", "--for=condition=Established"]);
  await createNode("node");
});

test("nodes shows each balancer's report, follows a change, and is not fooled by an annotation", async () => {
  await createNode("other", {
    metadata: { name: "other", annotations: { "kubemoor.io/balancer": '{"version":1,"replica":"\\u001b[2J"}' } },
  });
  const { path } = await kubernetesDir(lab.cluster.replicas[0]!.address);
  const balancer = await lab.balancer(["--kubeconfig", path, "--report-interval", "10s"]);
  await expect.poll(fleet, EVENTUALLY).toMatchObject([
    { name: "node", adopted: false, report: { kubelet: "elsewhere", healthy: 2 } },
    { name: "other", adopted: false, error: expect.stringContaining("is not valid") },
  ]);
  await lab.hub.run([...KUBEMOOR, "kubeconfig", path, "--listen", balancer.address, "--write"]);
  await expect
    .poll(async () => (await asAdmin("nodes")).stdout, EVENTUALLY)
    .toMatch(/^node +\w+ +\d\S+ +yes +cp-\d +2 of 2 +- +\d+s ago$/m);
});

test("with no controller, a seed is drained, is forgotten once it has stopped, and is used again if it returns", async () => {
  const { cluster } = lab;
  const leaving = await cluster.addReplica(3);
  onTestFinished(() => cluster.removeReplica(leaving), 60_000);
  await createNode("cp-3", {
    metadata: { name: "cp-3", labels: { "node-role.kubernetes.io/control-plane": "" } },
    status: { addresses: [{ type: "InternalIP", address: leaving.ip }] },
  });
  onTestFinished(async () => void (await cluster.kubectl(["delete", "node", "cp-3"])));
  await cluster.allListed();
  const balancer = await lab.balancer(["--kubeconfig", lab.kubeletConf, "--server", cluster.servers]);
  await balancer.untilHealthy(3);

  expect(await asAdmin("forget", "cp-3")).toMatchObject({ code: 1, stderr: expect.stringContaining("still answers") });
  expect((await asAdmin("drain", "cp-3")).code).toBe(0);
  await expect.poll(() => balancer.printStatus(), EVENTUALLY).toMatch(/cp-3 .*drained/);
  // Now only its Node says where cp-3 was.
  await cluster.kubectl(["delete", "apiserverreplicas", "--all"]);
  await cluster.removeReplica(leaving);
  expect(await asAdmin("forget", "cp-3")).toMatchObject({ code: 0, stdout: expect.stringContaining(leaving.address) });
  await expect.poll(() => balancer.printStatus(), EVENTUALLY).toContain("2 of 2 replicas healthy");
  expect(await balancer.metric("kubemoor_replica_state", leaving.address)).toBe(0);
  expect(await asAdmin("replicas")).toMatchObject({ code: 0 });

  await leaving.start();
  cluster.replicas.push(leaving);
  await cluster.allListed();
  // The balancer would learn of it at its next discovery, within 45 s.
  await balancer.stop();
  await balancer.start();
  await expect.poll(() => balancer.printStatus(), EVENTUALLY).toContain("3 of 3 replicas healthy");
});

test("a dry run prints the plan with no systemd, no capability and nowhere to write, and shows no credential", async () => {
  const host = await lab.cluster.network.addHost("dry", 31);
  const { dir, path } = await kubernetesDir(lab.cluster.replicas[1]!.address);
  const confine =
    'for dir in /etc /var "$0"; do mount --bind -o ro "$dir" "$dir"; done; exec setpriv --bounding-set=-all "$@"';
  const plan = await host.run([
    "unshare",
    "--mount",
    "sh",
    "-ec",
    confine,
    dir,
    ...KUBEMOOR,
    "adopt",
    "node",
    "--dry-run",
    "--kubernetes-dir",
    dir,
  ]);
  expect(plan).toMatch(/write \/etc\/kubemoor\/balancer.yaml.*10.77.0.11:6443.*10.77.0.12:6443.*\+Type=notify/s);
  expect(plan).toMatch(
    new RegExp(
      `point ${path} .*-server: https://10.77.0.12:6443.*\\+server: https://127.0.0.1:7445.*restart kubelet`,
      "s",
    ),
  );
  expect(plan).not.toContain("LS0t");
});

test("a bundle holds the status, settings and rules, and no credential", async () => {
  const host = await lab.cluster.network.addHost("bundled", 32);
  const { dir, path, user } = await kubernetesDir(lab.cluster.replicas[0]!.address);
  const balancer = await lab.balancer(["--kubeconfig", path, "--service-ip", "auto"], { host });
  await balancer.until("the ClusterIP", ({ serviceIp }) => serviceIp?.state === "active");
  await host.nft(`table ip kubemoor_proxy {
    set affinity_1 { typeof ip saddr . numgen random mod 1; flags dynamic, timeout; elements = { 192.0.2.77 . 1, 192.0.2.77 . 2 }; }
    set cluster_ips { type ipv4_addr; elements = { 10.96.7.7 }; }; }`);
  const file = lab.cluster.path("bundle.yaml");
  await kubemoor(host, ["check", "--kubernetes-dir", dir, "--admin-listen", balancer.admin, "--bundle", file]);
  const text = readFileSync(file, "utf8");
  expect(parse(text)).toMatchObject({
    version: 1,
    balancerStatus: { ready: true },
    balancerSettings: expect.stringContaining(balancer.admin),
    rules: expect.stringContaining("kubemoor_balancer"),
    proxyStatus: expect.stringContaining("not collected"),
  });
  for (const secret of [user.key.split("\n")[1]!, btoa(user.key).slice(60, 120)]) expect(text).not.toContain(secret);
  expect([text.includes("192.0.2.77"), text.includes("10.96.7.7")]).toEqual([false, true]);
  expect(statSync(file).mode & 0o777).toBe(0o600);
});
