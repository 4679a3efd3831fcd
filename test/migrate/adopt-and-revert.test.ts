// Adopts and reverts a small cluster that real kubeadm made, under real systemd. test/migrate/day-two.hosts.test.ts has the long version.
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { KubeadmCluster } from "../../lab/kubeadm/cluster.js";
import { Observer } from "../../lab/kubeadm/observer.js";
import { canBootNodes, clusterIn, expectUndisturbed, findings, LISTENER_URL, tracesOn } from "../support/kubeadm.js";

const TIMEOUT_MS = 400_000;

describe.runIf(canBootNodes)("a kubeadm cluster behind HAProxy", () => {
  let cluster: KubeadmCluster;
  let observer: Observer;
  beforeAll(async () => {
    cluster = await KubeadmCluster.create();
    await cluster.startBehindLoadBalancer("cp-1", "worker-1");
    observer = await Observer.start(cluster, cluster.node("worker-1"));
  }, TIMEOUT_MS);
  afterAll(async () => {
    await observer?.close();
    await cluster?.close();
  });

  test("is adopted, lives without HAProxy, and is reverted to what it was", { timeout: TIMEOUT_MS }, async () => {
    const [control, worker] = [cluster.control, cluster.node("worker-1")];
    const before = [clusterIn(worker), clusterIn(control, "/etc/kubernetes/admin.conf")];

    await control.run("kubemoor adopt node");
    expect(await control.attempt("kubemoor adopt cluster")).toMatchObject({
      code: 1,
      text: expect.stringContaining("worker-1 would be cut off"),
    });
    await worker.run("kubemoor adopt node");
    expect([clusterIn(worker).server, clusterIn(control).server]).toEqual([LISTENER_URL, "https://10.77.0.11:6443"]);
    expect(await control.attempt("kubemoor adopt cluster")).toMatchObject({
      code: 1,
      text: expect.stringMatching(/on .*run: kubemoor adopt node/),
    });
    await control.run("kubemoor adopt node");
    expect(await control.run("kubemoor adopt cluster")).toContain(
      "No kubelet, ConfigMap or workload uses api.example.com",
    );

    await cluster.stopLoadBalancer();
    expect(await worker.run("kubemoor adopt node")).toMatch(/^Nothing to do/);
    expect(Object.keys(await findings(worker))).toEqual(["replicas"]);
    expect(await control.run("kubemoor nodes")).toMatch(/cp-1 .* yes .*\nworker-1 .* yes /);
    expect((await control.attempt("kubemoor revert cluster")).code).toBe(1);

    await cluster.startLoadBalancer();
    expect(await worker.attempt("kubemoor revert node")).toMatchObject({
      code: 1,
      text: expect.stringContaining("Run kubemoor revert cluster first"),
    });
    await control.run("kubemoor revert cluster");
    for (const node of [worker, control]) {
      await node.run("kubemoor revert node");
      expect(await tracesOn(node)).toBe("");
    }
    expect([clusterIn(worker), clusterIn(control, "/etc/kubernetes/admin.conf")]).toEqual(before);
    expect(await control.run("kubectl get nodes,crds,configmaps,clusterroles -A -o yaml")).not.toMatch(
      /(?<!lab\.)kubemoor|:7445/,
    );
    expectUndisturbed(await observer.report());
  });
});
