// What the controller publishes of replicas that are equal, restart, differ and depart.
import { generateKeyPairSync, randomBytes } from "node:crypto";
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from "vitest";
import { request, sumMetric } from "../../lab/network/http.js";
import { LabCgroup } from "../../lab/nodes/cgroup.js";
import { installController, widgetCrd } from "../../lab/nodes/controller.js";
import { HARMLESS_FLAGS } from "../../lab/peers/kube-proxy.js";
import type { LabProcess } from "../../lab/process.js";
import { sleep, waitFor } from "../../lab/wait.js";
import { connect } from "../../src/client/index.js";
import { canRunContainers, EVENTUALLY } from "../support/lab.js";
import { CRDS, named, PLANE, REPLICAS, useReplicas } from "../support/replicas.js";

const EQUAL = { certificateNames: ["api.example.com"] };
const { lab, run, report, planeStatus, reasons, events, objects, untilEqual, deleteCrds, startController } =
  useReplicas(EQUAL);
const warnings = () => events("involvedObject.kind=ControlPlane,type=Warning");
const third = () => lab.cluster.replicas[2]!;
let controllerConf = "";
let controller: LabProcess;

async function restoreThird() {
  await third().restart(EQUAL);
  await lab.cluster.allListed();
  await untilEqual();
}

beforeAll(async () => {
  await lab.api.create(CRDS, widgetCrd("listed"));
  controllerConf = await installController(lab.cluster);
});
afterAll(() => deleteCrds(/(kubemoor\.io|listed\.example\.com)$/));

beforeEach(async () => void (controller = await startController(controllerConf, "--replica-interval=1s")));

test("kubectl get and wait work, and nothing is written while nothing changes", async () => {
  const kubectl = (line: string) => lab.cluster.kubectl(line.split(" "));
  await kubectl("wait controlplane/cluster --for=condition=APIsAgree --timeout=20s");
  expect(await kubectl("get apiserverreplicas")).toMatch(
    /HOST +STATE +VERSION +DRAINED.*\n10.77.0.11 +cp-1 +ready +v1\.34/,
  );
  expect(await kubectl("get controlplanes")).toMatch(/cluster +3 +3 +v1\.34\S+ +True +True +0/);
  // These apiservers have neither /flagz nor a static pod.
  expect(Object.entries(await reasons()).filter(([, reason]) => reason !== "Agrees")).toEqual([
    ["FlagsAgree", "NotReadable"],
  ]);
  expect((await planeStatus()).apis).toContain("listed.example.com/v1/widgets");

  const writes = async () => {
    const pages = await Promise.all(lab.cluster.replicas.map((replica) => replica.request("/metrics")));
    return sumMetric(
      pages.map(({ body }) => body).join("\n"),
      "apiserver_request_total",
      'group="kubemoor.io"',
      'verb="PUT"',
    );
  };
  await sleep(1500);
  const before = await writes();
  await sleep(3000);
  expect(await writes()).toBe(before);
});

test.runIf(canRunContainers)(
  "a drain moves the library and the balancer with no failed call, spares the last replica, and yields to an outage",
  async () => {
    const client = await lab.cluster.connect();
    const balancer = await lab.balancer(["--kubeconfig", lab.kubeletConf, "--rebalance-interval=1s"]);
    await balancer.untilHealthy(3);
    const cgroup = new LabCgroup();
    onTestFinished(() => cgroup.close());
    const kubeconfig = `--kubeconfig=${lab.cluster.kubeconfigThrough(balancer.address)}`;
    cgroup.spawn(lab.hub, ["kube-proxy", ...HARMLESS_FLAGS, "--proxy-mode=nftables", kubeconfig]);
    await balancer.until("kube-proxy to connect", ({ connections }) => connections.open > 0);
    const answering = async () =>
      (await client.get<{ serverAddressByClientCIDRs: { serverAddress: string }[] }>("/api"))
        .serverAddressByClientCIDRs[0]!.serverAddress;
    const seen = client.cache("/api/v1/namespaces/default/configmaps");
    let [isLoaded, written] = [true, 0];
    const load = async () => {
      while (isLoaded)
        await Promise.all([
          answering(),
          client.create("/api/v1/namespaces/default/configmaps", { metadata: { name: `load-${written++}` } }),
          sleep(20),
        ]);
    };
    const loading = load();

    const used = new Set([await answering(), await balancer.inUse()]);
    const spare = lab.cluster.replicas.findLast(({ address }) => !used.has(address))!;
    const others = lab.cluster.replicas.filter((replica) => replica !== spare);
    for (const each of [others[0]!.name, others[1]!.address])
      expect(await run("drain", each)).toMatchObject({ code: 0 });
    expect(await run("drain", spare.name)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("the last replica"),
    });
    await expect.poll(answering, EVENTUALLY).toBe(spare.address);
    await balancer.until("its connections to move", ({ replicas }) =>
      replicas.every(
        ({ address, connections, drained }) => address === spare.address || (drained && connections === 0),
      ),
    );
    isLoaded = false;
    await loading;
    await expect.poll(() => seen.list().length, EVENTUALLY).toBe(written);

    const repair = await lab.inflict(spare, "unplug");
    expect(await answering()).not.toBe(spare.address);
    await repair();
    for (const { name } of others) expect((await run("undrain", name)).code).toBe(0);
    await balancer.until("the drains to end", ({ replicas }) => replicas.every(({ drained }) => !drained));
    await client.close();
  },
);

test("a replica on a copy of etcd is named from either side, and a drain reaches the clients that it has", async () => {
  await lab.api.patch(PLANE, { spec: { containment: false } });
  const rejoin = await lab.cluster.diverge(third());
  onTestFinished(
    () =>
      rejoin()
        .then(() => lab.cluster.allListed())
        .then(untilEqual),
    120_000,
  );
  const throughThird = lab.cluster.kubeconfig({ server: third().address });
  // A balancer prefers the replica on its own host.
  const balancer = await lab.balancer(["--kubeconfig", lab.kubeletConf, "--server", lab.cluster.servers], {
    host: third().host,
  });
  await balancer.untilHealthy(3);
  const hasLeftEndpoints = async () =>
    !(await third().request("/api/v1/namespaces/default/endpoints/kubernetes")).body.includes(
      lab.cluster.replicas[0]!.ip,
    );
  await waitFor("the copy's endpoints to drop the others", hasLeftEndpoints);

  for (const kubeconfig of [lab.admin, throughThird]) {
    const all = await report("--kubeconfig", kubeconfig);
    expect(named(all)).toEqual(["cluster/etcd cp-3"]);
    const unknown = all.topics.filter(({ state }) => state === "unknown").map(({ topic }) => topic);
    expect(unknown).toEqual(expect.arrayContaining(["watch-caches", "allocation"]));
  }
  await expect.poll(reasons, EVENTUALLY).toMatchObject({ OneCluster: "Differs" });

  expect(await balancer.inUse()).toBe(third().address);
  expect(await run("drain", "cp-3")).toMatchObject({ code: 0, stderr: "" });
  await expect.poll(() => balancer.inUse(), EVENTUALLY).not.toBe(third().address);
});

test("a rolling restart and CRD churn give no difference", async () => {
  onTestFinished(() => deleteCrds(/churn\d+\.example\.com$/));
  let isChurning = true;
  const churn = (async () => {
    for (let round = 0; isChurning; round++) {
      // A write that is in flight on a replica as it is killed may fail.
      await lab.api.create(CRDS, widgetCrd(`churn${round}`)).catch(() => {});
      await lab.api.delete(`${CRDS}/widgets.churn${round - 1}.example.com`).catch(() => {});
      await sleep(500);
    }
  })();
  const found: string[] = [];
  const looking = (async () => {
    while (isChurning)
      found.push(
        ...(await planeStatus()).findings.map(({ message }) => message),
        ...named(await report("--server", lab.cluster.servers)),
      );
  })();
  for (const replica of lab.cluster.replicas) await replica.restart(EQUAL);
  isChurning = false;
  await Promise.all([churn, looking]);
  expect(found.filter((line) => !line.startsWith("reachability/"))).toEqual([]);
  expect(found).toContainEqual(expect.stringMatching(/^reachability\/(unreachable|unready)/));
  expect(await warnings()).toEqual([]);
});

test("a replica with another gate, key, encryption, API, certificate and range is named for each", async () => {
  const { publicKey, privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const file = (name: string, content: unknown) => lab.cluster.writeFile(name, String(content));
  const providers = [
    { aescbc: { keys: [{ name: "other", secret: randomBytes(32).toString("base64") }] } },
    { identity: {} },
  ];
  const encryption = {
    apiVersion: "apiserver.config.k8s.io/v1",
    kind: "EncryptionConfiguration",
    resources: [{ resources: ["secrets"], providers }],
  };
  onTestFinished(restoreThird);
  await third().restart({
    flags: [
      "--feature-gates=ImageVolume=true",
      `--service-account-key-file=${file("sa.pub", publicKey.export({ type: "spki", format: "pem" }))}`,
      `--service-account-signing-key-file=${file("sa.key", privateKey.export({ type: "sec1", format: "pem" }))}`,
      `--encryption-provider-config=${file("encryption.json", JSON.stringify(encryption))}`,
      "--runtime-config=autoscaling/v2=false",
      "--service-cluster-ip-range=10.97.0.0/24",
    ],
  });
  await lab.cluster.allListed();

  await expect
    .poll(async () => named(await report("--probe")), EVENTUALLY)
    .toEqual([
      "feature-gates/ImageVolume cp-3",
      "apis/horizontalpodautoscalers.autoscaling/v2 cp-3",
      "certificates/name api.example.com cp-3",
      expect.stringMatching(/^service-account-keys\/key .* cp-3$/),
      expect.stringMatching(/^service-account-keys\/key .* cp-3$/),
      "configuration/encryption cp-3",
      "service-range/--service-cluster-ip-range cp-3",
      ...["cp-1", "cp-2", "cp-3"].map((name) => `tokens/a token from ${name} cp-3`),
    ]);
  const { code, stdout } = await run("replicas", "--probe");
  expect(code).toBe(1);
  expect(stdout).toMatch(/^Differs: feature-gates\n.*cp-3\n +ImageVolume +off +off +on\n.*\n +Remedy: /);
  expect(stdout).not.toMatch(/eyJ/);
  expect((await run("wait", "apiservice/v2.autoscaling", "--timeout=1ms")).stderr).toMatch(
    /: cp-3 does not serve autoscaling\/v2[^;]*$/,
  );

  // The controller's own token is one that cp-3 now rejects.
  await expect
    .poll(reasons, EVENTUALLY)
    .toMatchObject({ ReplicasReachable: "Differs", CertificatesValid: "Differs", APIsAgree: "NotReadable" });
  await expect
    .poll(warnings, EVENTUALLY)
    .toContainEqual(expect.stringContaining("cp-3 rejects what the others accept"));
  const { body } = await request({ host: "127.0.0.1", port: 7449, path: "/metrics" });
  expect(sumMetric(body, "kubemoor_control_plane_condition", "Differs", "CertificatesValid")).toBe(1);

  const token = (
    await lab.cluster.replicas[0]!.request("/api/v1/namespaces/default/serviceaccounts/default/token", "POST", {})
  ).body;
  const kubeconfig = lab.cluster.kubeconfig({
    server: third().address,
    user: { token: JSON.parse(token).status.token },
  });
  for (let round = 0; round < 6; round++) {
    const client = await connect({ kubeconfig, servers: lab.cluster.servers });
    await expect(client.get("/api").finally(() => client.close())).resolves.toMatchObject({ kind: "APIVersions" });
  }
});

test("a 1.33 replica is an upgrade at first, then a finding, and the spec and ignore list are honoured", async () => {
  onTestFinished(restoreThird);
  await third().restart({ ...EQUAL, version: "1.33" });
  await lab.cluster.allListed();
  const seen = await report();
  expect(named(seen)).toEqual(
    expect.arrayContaining([
      "version/binary cp-3",
      "version/emulated cp-3",
      "apis/deviceclasses.resource.k8s.io/v1 cp-3",
    ]),
  );
  expect((await run("wait", "storage-versions", "--timeout=1ms")).stderr).toContain(
    "ipaddresses.networking.k8s.io: cp-1 v1, cp-2 v1, cp-3 v1beta1",
  );
  expect(seen.topics).toContainEqual({
    topic: "configuration",
    state: "unknown",
    unknown: [expect.stringContaining("before 1.34")],
  });
  await expect
    .poll(reasons, EVENTUALLY)
    .toMatchObject({ VersionsAgree: "Upgrading", APIsAgree: "Upgrading", ReplicasReachable: "Agrees" });
  expect((await planeStatus()).findings).toEqual([]);

  const spec = {
    gracePeriod: "1s",
    version: "1.34",
    featureGates: { ImageVolume: false },
    certificateNames: ["new.example.com"],
    ignore: ["feature-gates", "apis/*.k8s.io/*"],
  };
  await lab.api.patch(PLANE, { spec });
  await expect.poll(reasons, EVENTUALLY).toMatchObject({
    VersionsAgree: "Differs",
    APIsAgree: "Agrees",
    FeatureGatesAgree: "Agrees",
    SpecSatisfied: "Differs",
  });
  expect((await planeStatus()).findings.filter(({ topic }) => topic === "spec")).toMatchObject([
    { subject: "certificate name new.example.com", replicas: ["cp-1", "cp-2", "cp-3"] },
    { subject: "version 1.34", replicas: ["cp-3"] },
  ]);
  await expect(lab.api.patch(PLANE, { spec: { ignore: ["gates"] } })).rejects.toThrow("spec.ignore");
});

test("a replica that departs is collected, and one of another cluster is found", async () => {
  onTestFinished(restoreThird);
  // One object with an address that is none must not stop the publishing of the others.
  const spec = { address: "10.77.0:6443" };
  await lab.api.create(REPLICAS, {
    apiVersion: "kubemoor.io/v1",
    kind: "APIServerReplica",
    metadata: { name: "10.77.0" },
    spec,
  });
  onTestFinished(async () => void (await lab.api.delete(`${REPLICAS}/10.77.0`)));
  await third().process.stop("SIGTERM");
  await lab.api.patch(PLANE, { spec: { forgetAfter: "1s" } });
  await expect
    .poll(async () => (await objects()).flatMap(({ status }) => status?.name ?? []), {
      ...EVENTUALLY,
      timeout: 40_000,
    })
    .toEqual(["cp-1", "cp-2"]);
  expect(controller.stderr).toContain("APIServerReplica 10.77.0 is skipped");
  expect(named(await report())).toEqual(["reachability/missing cp-3"]);

  await controller.stop("SIGTERM");
  await third().start({ ...EQUAL, flags: ["--etcd-prefix=/other"] });
  expect(named(await report("--server", lab.cluster.servers))).toContain("cluster/kube-system's UID cp-3");
});
