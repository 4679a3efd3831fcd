// `kubemoor replicas` and `wait` on equal replicas, with nothing installed.
import { expect, onTestFinished, test } from "vitest";
import { store } from "../../lab/cluster/bulk.js";
import { TOKENS } from "../../lab/cluster/cluster.js";
import { unlessMissing } from "../../lab/cluster/services.js";
import { widgetCrd } from "../../lab/nodes/controller.js";
import { Machine } from "../../lab/nodes/machine.js";
import { sleep } from "../../lab/wait.js";
import { canRunContainers, EVENTUALLY } from "../support/lab.js";
import { CRDS, named, useReplicas } from "../support/replicas.js";

const { lab, run, report, untilEqual, deleteCrds } = useReplicas({ flags: ["--feature-gates=ComponentFlagz=true"] });

test("they agree on every topic, through a round-robin load balancer too, and nothing is stored", async () => {
  const stored = async () =>
    await lab.cluster.kubectl(["get", "secrets,configmaps,serviceaccounts,events", "-A", "-o", "name"]);
  const before = await stored();
  const all = await report("--probe");
  expect(all).toMatchObject({ code: 0, ok: true, replicas: [{ name: "cp-1" }, { name: "cp-2" }, { name: "cp-3" }] });
  expect(all.topics.filter(({ state }) => state !== "agrees")).toEqual([]);
  expect(await stored()).toBe(before);

  const spread = lab.cluster.replicas.map(({ ip }, index) => `${index} : ${ip}`).join(", ");
  await lab.hub.nft(
    `table ip round_robin { chain out { type nat hook output priority 0; ip daddr 10.77.0.99 dnat to numgen inc mod 3 map { ${spread} }; }; }`,
  );
  onTestFinished(() => lab.hub.nft("delete table ip round_robin"));
  const balanced = lab.cluster.kubeconfigThrough("10.77.0.99:6443");
  const { stdout } = await run("replicas", "--kubeconfig", balanced);
  expect(stdout).toMatch(/version +v1\.34\S+ +v1\.34\S+ +v1\.34\S+ +agrees.*The 3 replicas agree/s);
  expect(await run("drain", "cp-1")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("CRDs are not installed"),
  });
});

test("what may not be read is unknown, with the missing permission", async () => {
  const { code, topics } = await report("--kubeconfig", lab.kubeletConf, "--probe");
  expect(code).toBe(0);
  const alone = await report(
    "--kubeconfig",
    lab.cluster.kubeconfig({ server: lab.cluster.replicas[0]!.address, user: { token: TOKENS.nobody } }),
  );
  expect(alone.topics.filter(({ state }) => state !== "unknown")).toEqual([]);
  expect(Object.fromEntries(topics.map(({ topic, state, unknown }) => [topic, `${state} ${unknown}`]))).toMatchObject({
    version: "agrees ",
    "feature-gates": expect.stringMatching(/^unknown .* get \/metrics/),
    "service-account-keys": expect.stringMatching(/^unknown .* get \/openid/),
    tokens: expect.stringMatching(/^unknown .* create serviceaccounts\/token/),
  });
});

test("wait returns once all serve a CRD, and names a replica that cannot reach an aggregated API", async () => {
  const waiting = run("wait", "crd/widgets.first.example.com", "storage-versions");
  await sleep(700);
  await lab.api.create(CRDS, widgetCrd("first"));
  onTestFinished(() => deleteCrds(/first\.example\.com$/));
  expect(await waiting).toMatchObject({ code: 0 });
  for (const replica of lab.cluster.replicas)
    expect((await replica.request("/apis/first.example.com/v1/widgets")).status).toBe(200);

  const spec = {
    group: "down.example.com",
    version: "v1",
    groupPriorityMinimum: 1,
    versionPriority: 1,
    insecureSkipTLSVerify: true,
    service: { namespace: "default", name: "nothing" },
  };
  const path = "/apis/apiregistration.k8s.io/v1/apiservices";
  await lab.api.create(path, { metadata: { name: "v1.down.example.com" }, spec });
  onTestFinished(async () => void (await lab.api.delete(`${path}/v1.down.example.com`)));
  expect(await run("wait", "apiservice/v1.down.example.com", "--timeout", "1ms")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("cp-2 does not serve down.example.com/v1"),
  });
  expect((await run("wait", "apiservice/v1.first.example.com")).code).toBe(0);
  expect((await run("wait", "pod/x")).code).toBe(2);
});

test("a frozen replica is named, with the step that timed out and how long it was given", async () => {
  const frozen = lab.cluster.replicas[2]!;
  const repair = await lab.inflict(frozen, "freeze");
  const { code, stdout } = await run("replicas", "--server", lab.cluster.servers).finally(repair);
  expect(code).toBe(1);
  expect(stdout).toContain(`unreachable: ${frozen.address} did not answer a TLS handshake within 1500ms`);
  await lab.cluster.allListed();
});

test.runIf(canRunContainers)("a kubelet with another gate is found", async () => {
  const machine = await Machine.create(lab.cluster, await lab.cluster.network.addHost("worker", 40), 40);
  onTestFinished(async () => {
    await machine.powerOff();
    await lab.api.delete("/api/v1/nodes");
  });
  machine.kubeletSettings = {
    authentication: { anonymous: { enabled: true } },
    authorization: { mode: "AlwaysAllow" },
    featureGates: { ImageVolume: true, ComponentFlagz: true },
  };
  await machine.startKubelet("worker");
  await expect
    .poll(async () => (await report("--components")).findings, EVENTUALLY)
    .toMatchObject([
      { topic: "components", subject: "ImageVolume", values: { apiservers: "off", "kubelet worker": "on" } },
    ]);
});

test("duplicate, stray and leaked Service addresses are found", async () => {
  const spec = { type: "NodePort", clusterIP: "10.96.5.5", ports: [{ port: 80, nodePort: 30500 }] };
  const real = await lab.api.create("/api/v1/namespaces/default/services", { metadata: { name: "real" }, spec });
  onTestFinished(async () => {
    for (const name of ["real", "copy", "stray"])
      await lab.api.delete(`/api/v1/namespaces/default/services/${name}`).catch(unlessMissing);
    for (const ip of ["10.96.5.5", "10.96.6.6", "10.200.0.1"])
      await lab.api.delete(`/apis/networking.k8s.io/v1/ipaddresses/${ip}`).catch(unlessMissing);
    await untilEqual();
  });
  const stray = JSON.parse(
    JSON.stringify(real).replaceAll("10.96.5.5", "10.200.0.1").replace("30500", "30501").replace('"real"', '"stray"'),
  );
  // No apiserver would write these, but a restore from a backup does.
  await store(lab.cluster, "services/specs", [{ ...real, metadata: { ...real.metadata, name: "copy" } }, stray]);
  const address = await lab.api.get<{ metadata: object }>("/apis/networking.k8s.io/v1/ipaddresses/10.96.5.5");
  await store(lab.cluster, "ipaddresses", [
    { ...address, metadata: { name: "10.96.6.6", creationTimestamp: "2020-01-01T00:00:00Z" } },
  ]);
  expect(named(await report("--ignore", "reachability"))).toEqual(
    ["ClusterIP 10.96.5.5", "node port 30500", "ClusterIP 10.200.0.1", "IPAddress 10.96.6.6"].map(
      (subject) => `allocation/${subject}`,
    ),
  );
});
