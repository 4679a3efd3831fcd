import { Cluster } from "../lab/cluster/cluster.js";
import { installController, widgetCrd } from "../lab/nodes/controller.js";
import { KUBEMOOR } from "../lab/nodes/kubemoor.js";
import { waitFor } from "../lab/wait.js";
import type { ControlPlane } from "../src/api/kubemoor.js";
import { mapConcurrently } from "../src/base/collections.js";
import { median, progress, type Report, spread } from "./report.js";

const RUNS = 5;
const CRDS = 500;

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
    ["A REPORT", `WITH ${CRDS} CRDS`, "DRIFT ON THE OBJECT"],
    [spread(plain, 2), spread(crowded, 2), spread(drifts, 1)],
  ]);
  report.atMost("replicas: seconds for a report", median(plain), 2);
  report.atMost("replicas: seconds for a report with 500 CRDs", median(crowded), 5);
  report.atMost("replicas: seconds until drift shows, at worst", Math.max(...drifts), 30);
}
