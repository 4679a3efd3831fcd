import { Cluster } from "../lab/cluster/cluster.js";
import { Webhooks, writeThrough } from "../lab/cluster/webhooks.js";
import { installController, widgetCrd } from "../lab/nodes/controller.js";
import { KUBEMOOR, LabBalancer } from "../lab/nodes/kubemoor.js";
import { GoClient } from "../lab/peers/go-client.js";
import { sleep, waitFor } from "../lab/wait.js";
import type { ControlPlane } from "../src/api/kubemoor.js";
import { mapConcurrently } from "../src/base/collections.js";
import { median, progress, type Report, spread } from "./report.js";

const RUNS = 5;
const CRDS = 500;
/** A fault begins at any moment between two of the controller's rounds. */
const ROUND_MS = 15_000;

export async function replicas(report: Report): Promise<void> {
  const cluster = await Cluster.start();
  const { hub } = cluster.network;
  const api = await cluster.connect();
  const [first, , third] = cluster.replicas;
  const env = { KUBECONFIG: cluster.kubeconfig({ server: first?.address ?? "" }) };
  const timeReports = async (): Promise<number[]> => {
    for (const { process } of cluster.replicas) await process.untilIdle();
    return mapConcurrently(Array.from({ length: RUNS }), 1, async () => {
      const startedAt = performance.now();
      await hub.run([...KUBEMOOR, "replicas"], { env });
      return (performance.now() - startedAt) / 1000;
    });
  };
  const plain = await timeReports();

  progress("drift, from a changed replica being ready until the ControlPlane says so");
  const controller = hub.spawn([...KUBEMOOR, "controller", "--kubeconfig", await installController(cluster)]);
  const gatesAre = (reason: string): Promise<unknown> =>
    waitFor(`the gates to be ${reason}`, async () => {
      const { status } = await api.get<ControlPlane>("/apis/kubemoor.io/v1/controlplanes/cluster");
      return (
        status?.readyReplicas === 3 &&
        status.conditions.some((each) => each.type === "FeatureGatesAgree" && each.reason === reason)
      );
    });
  await gatesAre("Agrees");
  const drifts: number[] = [];
  for (const isOn of [true, false, true, false]) {
    await third?.restart({ flags: [`--feature-gates=ImageVolume=${isOn}`] });
    const startedAt = performance.now();
    await gatesAre(isOn ? "Differs" : "Agrees");
    drifts.push((performance.now() - startedAt) / 1000);
  }
  const contained = await timeContainments(cluster);
  await controller.stop();

  progress(`creating ${CRDS} CRDs, each in a group of its own`);
  const names = Array.from({ length: CRDS }, (_, index) => `group${index}`);
  await mapConcurrently(names, 4, (name) =>
    api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", widgetCrd(name)),
  );
  await hub.run([...KUBEMOOR, "wait", `crd/widgets.${names.at(-1)}.example.com`, "--timeout=10m"], { env });
  const crowded = await timeReports();
  await cluster.close();

  report.table("Three replicas, in seconds", [
    ["A REPORT", `WITH ${CRDS} CRDS`, "DRIFT ON THE OBJECT", "CLIENTS OFF A WRONG REPLICA"],
    [spread(plain, 2), spread(crowded, 2), spread(drifts, 1), spread(contained, 0)],
  ]);
  report.atMost("replicas: seconds for a report", median(plain), 2);
  report.atMost("replicas: seconds for a report with 500 CRDs", median(crowded), 5);
  report.atMost("replicas: seconds until drift shows, at worst", Math.max(...drifts), 30);
  report.atMost("replicas: seconds until a busy client has left a wrong replica, at worst", Math.max(...contained), 45);
}

/** Each replica in turn is cut off from a webhook, under a client-go whose balancer prefers it. */
async function timeContainments(cluster: Cluster): Promise<number[]> {
  const webhooks = await Webhooks.start(cluster);
  const unguard = await webhooks.guard("Validating", "guard.example.com");
  const stopWriting = writeThrough(cluster.replicas);
  const seconds: number[] = [];
  for (const [index, replica] of cluster.replicas.entries()) {
    progress(`containment of ${replica.name}`);
    const balancer = await LabBalancer.start(replica.host, [
      "--kubeconfig",
      cluster.kubeconfig({ server: replica.address }),
    ]);
    await balancer.untilHealthy(3);
    const client = await GoClient.start(cluster, replica.host, cluster.kubeconfigThrough(balancer.address));
    await sleep(Math.random() * ROUND_MS);
    const repair = await webhooks.cutOff([replica], index === 0 ? "reject with tcp reset" : "drop");
    const startedAt = performance.now();
    await waitFor("the client to leave", async () => client.replica !== replica, 120_000);
    seconds.push((performance.now() - startedAt) / 1000);
    await repair();
    await balancer.until("the drain to end", ({ replicas }) => replicas.every(({ drained }) => !drained), 120_000);
    await Promise.all([client.stop(), balancer.stop()]);
  }
  await stopWriting();
  await unguard();
  webhooks.close();
  return seconds;
}
