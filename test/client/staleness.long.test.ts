// Under faults of the control plane, the daemons either follow the API or say that they do not.
import { expect, onTestFinished, test } from "vitest";
import { LabService, remote } from "../../lab/cluster/services.js";
import { sumMetric } from "../../lab/network/http.js";
import { EVENTUALLY, kubemoor } from "../support/lab.js";
import { at, R0, R1, reaches, useSites } from "../support/proxy.js";

const lab = useSites();
const SERVICES = "/api/v1/namespaces/default/services";
const WITHIN_30_S = { ...EVENTUALLY, timeout: 30_000 };
const proxyStatus = () => kubemoor(lab.site.node, ["status", "proxy"]);
const revision = async () => Number((await lab.api.list(SERVICES)).resourceVersion);

test("a proxy whose watches fail keeps its rules, and says why and since when, while /healthz stays up", async () => {
  const web = await lab.service("web", { endpoints: [remote(0)] });
  const proxy = await lab.proxy();
  const cache = lab.api.cache(SERVICES);
  onTestFinished(() => cache.close());
  await cache.synced;
  const failedAt = Date.now();
  const repair = await lab.inflict(lab.cluster.replicas[0]!, "crash");

  const isStale = ({ topic }) => topic === "EndpointSlices";
  const { problems } = await proxy.until("a report", ({ problems }) => problems.some(isStale), 30_000);
  expect(problems.find(isStale)).toMatchObject({
    affectsTraffic: true,
    message: expect.stringContaining("ECONNREFUSED"),
  });
  const since = sumMetric(await proxy.metrics(), "kubemoor_problem_since_seconds", "EndpointSlices");
  expect(since * 1000).toBeCloseTo(failedAt, -4);
  expect(await proxyStatus()).toMatchObject({ code: 1, stdout: expect.stringContaining("traffic may be wrong") });
  expect((await lab.site.from.node.get("http://127.0.0.1:10256/healthz")).status).toBe(200);
  await expect.poll(() => cache.stale?.cause, EVENTUALLY).toMatchObject({ name: "UnavailableError" });
  await reaches(lab.site.from.pod, at(web), [R0]);

  await repair();
  await expect.poll(async () => (await proxyStatus()).code, WITHIN_30_S).toBe(0);
  await expect.poll(() => cache.stale, EVENTUALLY).toBeUndefined();
});

test("a proxy says that it may be stale when its sole apiserver loses etcd, though its streams stay open", async () => {
  await lab.proxy();
  const repair = await lab.inflict(lab.cluster.replicas[0]!, "etcd partition");
  await expect
    .poll(proxyStatus, WITHIN_30_S)
    .toMatchObject({ code: 1, stdout: expect.stringContaining("its apiserver") });
  await repair();
  await expect.poll(async () => (await proxyStatus()).code, WITHIN_30_S).toBe(0);
});

test("a broken connection is not taken for a restore, even if the last object seen changes meanwhile", async () => {
  const web = await lab.service("web", { endpoints: [remote(0)] });
  const proxy = await lab.proxy();
  for (const [index, backend] of [R1, R0].entries()) {
    await proxy.process.freeze();
    await lab.site.node.run(["ss", "--kill", "--tcp", `dst ${lab.cluster.replicas[0]!.address}`]);
    await web.setEndpoints([remote(1 - index)]);
    proxy.process.signal("SIGCONT");
    await reaches(lab.site.from.pod, at(web), [backend]);
  }
  expect(proxy.process.stderr).not.toContain("history");
});

test.each([
  ["is lower", 0, "went back from"],
  ["has passed the old one again", 20, "is no longer the last"],
])("after a restore of etcd, the proxy and the library list again, when the version %s", async (_, ahead, evidence) => {
  const { pod } = lab.site.from;
  const web = await lab.service("web", { endpoints: [remote(0)] });
  const restore = await lab.cluster.snapshotEtcd();
  const proxy = await lab.proxy();
  const cache = lab.api.cache(SERVICES);
  onTestFinished(() => cache.close());
  for (let count = 0; count < 50; count++) await lab.bumpRevision();
  const lost = await LabService.apply(lab.api, "lost", { endpoints: [remote(1)] });
  await web.setEndpoints([remote(1)]);
  await reaches(pod, at(web), [R1]);
  await expect.poll(() => cache.get("lost", "default"), EVENTUALLY).toBeDefined();

  await proxy.process.freeze();
  const seen = await revision();
  await restore();
  if (ahead) while ((await lab.bumpRevision()) < seen + ahead);
  expect((await revision()) > seen).toBe(ahead > 0);
  proxy.process.signal("SIGCONT");

  await expect.poll(() => pod.reach(at(web)), WITHIN_30_S).toEqual([R0]);
  await expect
    .poll(() => lab.site.node.run(["nft", "list", "ruleset"]), EVENTUALLY)
    .not.toContain(`${lost.clusterIp()} `);
  expect(proxy.process.stderr).toContain(evidence);
  await expect.poll(() => cache.list().map(({ metadata }) => metadata!.name), WITHIN_30_S).not.toContain("lost");
});

test("a new proxy and a command whose only seed is dead get the apiservers from the node's balancer", async () => {
  const { node } = lab.site;
  const balancer = await lab.balancer(undefined, { host: node });
  const deadSeed = ["--server=10.77.0.99", `--balancer-admin-listen=${balancer.admin}`];
  const proxy = await lab.proxy(deadSeed);
  expect(proxy.process.stderr).toContain(`${lab.cluster.replicas[0]!.address} from this node's balancer`);
  const explained = await kubemoor(node, [
    "explain",
    "kubernetes",
    "--node=node",
    `--kubeconfig=${lab.kubeconfig}`,
    ...deadSeed,
  ]);
  expect(explained.stdout).toContain("10.96.0.1");
  const stranded = lab.cluster.kubeconfig({ server: "10.77.0.99:6443" });
  const checked = await kubemoor(node, [
    "check",
    "--kubeconfig",
    stranded,
    "--admin-listen",
    balancer.admin,
    "-o",
    "json",
  ]);
  expect(JSON.parse(checked.stdout).checks).toContainEqual(
    expect.objectContaining({ id: "replicas", detail: expect.stringContaining("cp-1 is the only known apiserver") }),
  );
});

test("with a dead seed and no balancer, a pod's proxy says why it waits, or uses the in-cluster address", async () => {
  const { address, ip } = lab.cluster.replicas[0]!;
  const stranded = lab.spawnProxy(["--server=10.77.0.99"]);
  const inPod = lab.spawnProxy(["--server=10.77.0.99"], lab.twin, {
    KUBERNETES_SERVICE_HOST: ip,
    KUBERNETES_SERVICE_PORT: "6443",
  });
  expect((await inPod.synced()).process.stderr).toContain(`${address} from the pod's environment`);
  await expect.poll(() => stranded.process.stderr, WITHIN_30_S).toMatch(/cannot watch Services.*10\.77\.0\.99/);
});

test("with no healthy replica, the balancer leaves the ClusterIP to a service proxy", async () => {
  const { node } = lab.site;
  onTestFinished(() => node.nft("flush ruleset"));
  const balancer = await lab.balancer(["--kubeconfig", lab.kubeletConf, "--service-ip=10.96.0.1"], { host: node });
  const lease = () => node.run(["nft", "list", "set", "inet", "kubemoor_balancer", "lease"]);
  await balancer.untilHealthy(1);
  expect(await lease()).toContain("10.96.0.1");

  const repair = await lab.inflict(lab.cluster.replicas[0]!, "unplug");
  await expect.poll(lease, EVENTUALLY).not.toContain("10.96.0.1");
  expect((await balancer.status()).serviceIp).toMatchObject({
    target: null,
    reason: expect.stringContaining("service proxy"),
  });
  await repair();
  await expect.poll(lease, WITHIN_30_S).toContain("10.96.0.1");
});

test("a sole apiserver's successor is learned within 15 s, and is never healthy before it has loaded RBAC", async () => {
  const balancer = await lab.balancer();
  const second = await lab.cluster.addReplica(2);
  onTestFinished(() => lab.cluster.removeReplica(second));
  await lab.cluster.allListed();
  await balancer.untilState(second.address, "healthy", 15_000);

  await (
    await lab.inflict(second, "crash")
  )();
  await balancer.untilState(second.address, "healthy");
  const healthy = balancer.log.filter(({ state }) => state === "healthy").map(({ reason }) => reason);
  expect(healthy.join()).not.toContain("403");
  expect((await balancer.status()).problems).toEqual([]);
});
