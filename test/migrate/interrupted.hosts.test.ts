// Kills adopt and revert at every step of a whole migration, under real systemd and kubeadm.
import { describe, expect, onTestFinished, test } from "vitest";
import { KubeadmCluster } from "../../lab/kubeadm/cluster.js";
import { Observer } from "../../lab/kubeadm/observer.js";
import { IMAGE, pack } from "../../lab/nodes/images.js";
import {
  canBootNodes,
  clusterIn,
  expectUndisturbed,
  findings,
  runWithKills,
  SLOWLY,
  tracesOn,
} from "../support/kubeadm.js";

describe.runIf(canBootNodes)("adopt and revert", () => {
  test("go on after being killed at each step, and a CNI that needs the balancer holds a revert up", async () => {
    const cluster = await KubeadmCluster.create();
    onTestFinished(() => cluster.close());
    await cluster.startBehindLoadBalancer("cp-1", "worker-1");
    const [control, worker, image] = [cluster.control, cluster.node("worker-1"), await pack(cluster.network, "image")];
    const observer = await Observer.start(cluster, worker);
    onTestFinished(() => observer.close());
    const kubeProxy = () =>
      control.run(
        "kubectl get -n kube-system daemonset/kube-proxy configmap/kube-proxy -o jsonpath='{..spec.template.spec}{..data}'",
      );
    const before = [clusterIn(worker), await kubeProxy()];

    for (const node of [worker, control]) {
      await node.importImage(image);
      expect(await runWithKills(node, "kubemoor adopt node")).toBeGreaterThan(5);
    }
    expect(await worker.run("ss -Htnp state established dst 127.0.0.1:7445")).toContain("kubelet");
    const adoptCluster = `kubemoor adopt cluster --proxy --image ${IMAGE}`;
    expect(await runWithKills(control, adoptCluster, 1)).toBeGreaterThan(15);
    await runWithKills(control, "kubemoor adopt node");
    await runWithKills(control, adoptCluster);
    await worker.run("kubemoor cleanup kube-proxy");
    expect(Object.keys(await findings(worker))).toEqual(["replicas"]);

    expect(await runWithKills(control, "kubemoor revert cluster")).toBeGreaterThan(15);
    await worker.write("/etc/cni/net.d/cni-kubeconfig", "server: https://127.0.0.1:7445\n");
    expect(await worker.attempt("kubemoor revert node")).toMatchObject({
      code: 1,
      text: expect.stringContaining("cni-kubeconfig names an address"),
    });
    await worker.run("rm /etc/cni/net.d/cni-kubeconfig");
    for (const node of [worker, control]) {
      expect(await runWithKills(node, "kubemoor revert node")).toBeGreaterThan(2);
      expect(await tracesOn(node)).toBe("");
    }
    expect([clusterIn(worker), await kubeProxy()]).toEqual(before);
    expect(await control.run("kubectl get nodes,crds,configmaps,daemonsets -A -o yaml")).not.toMatch(
      /(?<!lab\.)kubemoor\.io|kubemoor-|:7445/,
    );
    expectUndisturbed(await observer.report());
  });

  test("go on past a Node whose machine is gone", async () => {
    const cluster = await KubeadmCluster.create();
    onTestFinished(() => cluster.close());
    await cluster.startBehindLoadBalancer("cp-1", "worker-1", "worker-2");
    const { control } = cluster;
    for (const node of cluster.nodes.values()) await node.run("kubemoor adopt node");
    await cluster.removeNode("worker-2");
    await expect
      .poll(() => control.attempt("kubemoor adopt cluster --dry-run"), SLOWLY)
      .toMatchObject({ code: 1, text: expect.stringContaining("worker-2 would be cut off: the kubelet is silent") });

    const livePods = async () =>
      (await cluster.kubectl("get pods -n kube-system -l k8s-app=kube-proxy -o wide")).match(
        /^\S+(?=.* (cp|worker)-1 )/gm,
      )!;
    for (const command of ["adopt cluster --force || true", "revert cluster"]) {
      const before = await livePods();
      expect(await control.run(`kubemoor ${command}`)).toContain("record that kube-proxy has restarted");
      expect((await livePods()).map((name) => before.includes(name))).toEqual([false, false]);
    }
  });
});
