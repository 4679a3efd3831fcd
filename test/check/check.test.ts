// Runs `kubemoor check` through an adoption, on a node with kubeadm's files and the oldest supported Kubernetes.
import { mkdirSync, readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { spawnKubeProxy, untilKubeProxySynced } from "../../lab/peers/kube-proxy.js";
import { KUBEMOOR } from "../../lab/nodes/kubemoor.js";
import { local, remote } from "../../lab/cluster/services.js";
import { AT } from "../../lab/nodes/site.js";
import { loadContext } from "../../src/kubeconfig/load.js";
import { kubemoor, EVENTUALLY } from "../support/lab.js";
import { reaches, useSites } from "../support/proxy.js";

const lab = useSites({ replicas: 2, version: "1.32" });

test("it follows an adoption from start to end, and names each obstacle with a remedy", async () => {
  const { cluster, site } = lab;
  const dir = cluster.path("kubernetes");
  mkdirSync(dir);
  const user = await cluster.pki.issueUser("system:node:node", "system:nodes");
  const kubeletConf = cluster.kubeconfig({ server: cluster.replicas[0]!.address, user, path: `${dir}/kubelet.conf` });
  const check = async (host = site.node) => {
    const { code, stdout } = await kubemoor(host, [
      "check",
      "--kubernetes-dir",
      dir,
      "--node-name",
      "node",
      "-o",
      "json",
    ]);
    const checks: Record<string, string>[] = JSON.parse(stdout).checks;
    for (const { state, remedy } of checks) expect(Boolean(remedy)).toBe(state === "todo" || state === "failed");
    return { code, ...Object.fromEntries(checks.map(({ id, state, detail }) => [id, `${state}: ${detail}`])) };
  };
  const like = (pattern: RegExp) => expect.stringMatching(pattern);
  const registry = await lab.service("registry", { spec: { type: "NodePort" }, endpoints: [remote(0)] });
  const stock = spawnKubeProxy(site.node, [...lab.flags, "--proxy-mode=iptables"]);
  onTestFinished(async () => void (await stock.stop()));
  await untilKubeProxySynced(stock, [4, 6]);

  expect(await check()).toMatchObject({
    code: 0,
    replicas: "ok: apiservers cp-1, cp-2 answer directly",
    certificates: like(/^todo: .*127.0.0.1/),
    kernel: like(/^ok/),
    nft: like(/^ok: this host's nft \d/),
    ports: like(/^ok/),
    kubeconfigs: `todo: ${kubeletConf} points at 10.77.0.11:6443, and not at the balancer`,
    "service-differences": like(/^ok: .* as kube-proxy does/),
    "service-proxy": "ok: kube-proxy serves this node",
    "node-address": like(/^todo: .*not on the link that reaches the apiservers/),
  });
  expect(await site.node.run(["nft", "list", "tables"])).not.toContain("kubemoor");

  await site.from.node.hold({ host: "127.0.0.1", port: registry.nodePort() });
  await site.node.run(["iptables", "-P", "FORWARD", "DROP"]);
  await site.node.ip("route delete default");
  await site.from.node.serve(["127.0.0.1"], [7449, 7448]);
  const repair = await lab.inflict(cluster.replicas[1]!, "freeze");
  expect(await check()).toMatchObject({
    code: 1,
    replicas: like(/^failed: .*10.77.0.12:6443 is unreachable/),
    ports: like(/^failed: TCP port 7448 is held by/),
    route: like(/^failed/),
    forwarding: like(/^failed: table ip filter drops/),
    "localhost-nodeports": like(/^failed: .*default\/registry in recent connections/),
  });
  await repair();

  const { twin } = lab;
  const balancer = twin.node.spawn([
    ...KUBEMOOR,
    "balancer",
    "--kubeconfig",
    kubeletConf,
    "--state-dir",
    cluster.path("state"),
  ]);
  onTestFinished(async () => void (await balancer.stop()));
  const proxy = await lab.proxy([], twin);
  await expect.poll(() => check(twin.node), EVENTUALLY).toMatchObject({ code: 1, kubeconfigs: like(/^failed/) });
  await expect.poll(async () => (await kubemoor(twin.node, ["status"])).stdout, EVENTUALLY).toContain("2 of 2");
  expect((await kubemoor(twin.node, ["kubeconfig", kubeletConf, "--write"])).code).toBe(0);
  expect((await loadContext([kubeletConf])).servers.map(({ host }) => host)).toEqual(
    cluster.replicas.map(({ ip }) => ip),
  );
  expect(await check(twin.node)).toMatchObject({
    code: 0,
    kubeconfigs: like(/^ok/),
    "service-proxy": like(/^ok/),
    ports: like(/^ok/),
  });

  await proxy.process.freeze();
  const bundle = cluster.path("bundle.yaml");
  const stuck = await kubemoor(twin.node, ["check", "--kubernetes-dir", dir, "--bundle", bundle]);
  expect(stuck).toMatchObject({ code: 1, stdout: like(/^failed +service-proxy +the proxy .* gave no answer/m) });
  expect(readFileSync(bundle, "utf8")).toContain("balancerStatus:");
  proxy.process.signal("SIGCONT");

  // A replica that stops in order leaves the endpoints at once.
  const restart = await lab.inflict(cluster.replicas[1]!, "stop");
  await expect.poll(() => cluster.kubectl(["get", "endpoints", "kubernetes"]), EVENTUALLY).not.toContain("10.77.0.12");
  expect(await check(twin.node)).toMatchObject({
    code: 1,
    replicas: like(/^failed: cp-2 at 10.77.0.12:6443 is unreachable/),
  });
  await restart();

  await balancer.freeze();
  expect(await check(twin.node)).toMatchObject({ kubeconfigs: like(/^failed: .* the balancer gives no answer$/) });

  await balancer.stop();
  expect(await check(twin.node)).toMatchObject({
    code: 1,
    replicas: like(/^ok/),
    kubeconfigs: `failed: ${kubeletConf} points at 127.0.0.1:7445, where the balancer is not running`,
  });

  await proxy.process.stop();
  expect(await check(twin.node)).toMatchObject({
    "service-proxy": like(/^failed: kubemoor's proxy has left rules on this node, but no proxy answers/),
  });
});

test("a virtual IP whose holder is not in the endpoints is no replica", async () => {
  const { cluster, site } = lab;
  const holder = cluster.replicas[1]!;
  const { options } = holder;
  onTestFinished(() => holder.restart(options).then(() => cluster.allListed()), 60_000);
  await holder.restart({ ...options, flags: ["--endpoint-reconciler-type=none"] });
  await holder.host.ip("address add 10.77.0.5/32 dev eth0");
  onTestFinished(async () => void (await holder.host.ip("address delete 10.77.0.5/32 dev eth0")));
  await expect
    .poll(() => cluster.kubectl(["get", "endpoints", "kubernetes"]), { timeout: 40_000 })
    .not.toContain(holder.ip);
  const kubeconfig = cluster.kubeconfig({ server: "10.77.0.5:6443", cluster: { "tls-server-name": "kubernetes" } });
  const { stdout } = await kubemoor(site.node, ["check", "--kubeconfig", kubeconfig]);
  expect(stdout).toMatch(/^todo +replicas +cp-1 is the only known apiserver/);
});

test("the balancer and the proxy fail over on Kubernetes 1.32", async () => {
  const { twin, cluster } = lab;
  const balancer = await lab.balancer();
  const client = await lab.client(balancer.address);
  expect(JSON.parse((await client.get("/version")).body).minor).toBe("32");
  const web = await lab.service("web", { endpoints: [remote(0)] });
  const proxy = await lab.proxy([], twin);

  for (const [index, address] of [await balancer.inUse(), undefined].entries()) {
    const victim = cluster.replicaAt(
      address ?? (await proxy.until("an apiserver", ({ apiserver }) => apiserver)).apiserver!,
    );
    const repair = await lab.inflict(victim, "unplug");
    await expect
      .poll(() => client.replica().catch(String), EVENTUALLY)
      .toBe(cluster.replicas.find((each) => each !== victim)!.address);
    await web.setEndpoints([local(index)]);
    for (const family of [4, 6] as const)
      await reaches(twin.from.pod, { host: web.clusterIp(family), port: 80 }, [AT.local(index)[family]]);
    await repair();
  }
  expect((await proxy.status()).problems).toEqual([]);
});
