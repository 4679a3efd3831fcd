// Upgrades a cluster that runs the last release's packages and chart, under traffic, in the manual's order.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { CONTROL_PLANE, WORKER } from "../../lab/kubeadm/adopted.js";
import { KubeadmCluster } from "../../lab/kubeadm/cluster.js";
import { Observer } from "../../lab/kubeadm/observer.js";
import { helmPath } from "../../release/chart.js";
import { VERSION } from "../../src/base/version.js";
import { canBootNodes, expectUndisturbed, SLOWLY } from "../support/kubeadm.js";
import { ManualPage } from "../support/manual.js";
import { artifact, DEB, deliver, runAll } from "../support/release.js";

const PAGE = new ManualPage("install.md");
const RELEASED = process.env.RELEASED_FILES ?? "";

describe.runIf(canBootNodes && RELEASED)("a cluster on the last release", () => {
  let cluster: KubeadmCluster;
  let observer: Observer;
  const onEach = (command: string) => Promise.all([...cluster.nodes.values()].map((node) => node.run(command)));
  const versions = async () =>
    (await onEach("kubemoor status -o json || true")).flatMap((text) => {
      const { balancer, proxy } = JSON.parse(text);
      return [balancer?.version, proxy?.version];
    });

  beforeAll(async () => {
    cluster = await KubeadmCluster.create({ withArchive: false, etcd: "stacked" });
    cluster.certSANs = ["127.0.0.1"];
    await cluster.startBehindLoadBalancer(...CONTROL_PLANE, WORKER);
    const newer = [DEB, ...["chart.tgz", "image.tar"].map((name) => artifact(`kubemoor-${VERSION}-${name}`))];
    const older = readdirSync(RELEASED).map((name) => join(RELEASED, name));
    await deliver(cluster, cluster.nodes.values(), ...older, ...newer, helmPath());
    await onEach(`install helm /usr/local/bin; dpkg -i released.deb; kubemoor adopt node
      for image in *image.tar; do ctr --namespace k8s.io images import --snapshotter=native $image; done`);
    await cluster.control.run(`kubemoor adopt cluster
      helm install kubemoor released-chart.tgz -n kubemoor --create-namespace --wait --set 'proxy.clusterCidr={10.244.0.0/16}'
      kubectl delete -n kube-system daemonset/kube-proxy`);
    await cluster.kubectl("rollout status -n kubemoor daemonset/kubemoor-proxy --timeout=180s");
    observer = await Observer.start(cluster, cluster.node(WORKER));
  }, 600_000);
  afterAll(async () => {
    await observer?.close();
    await cluster?.close();
  });

  test("is upgraded with no connection lost", { timeout: 600_000 }, async () => {
    expect(await versions()).not.toContain(VERSION);
    for (const node of cluster.nodes.values())
      await runAll(node, [PAGE.commands("The packages")[0]!, "kubemoor adopt node"]);
    await runAll(cluster.control, PAGE.commands("Upgrading the chart"));
    await expect.poll(versions, SLOWLY).toEqual(Array(8).fill(VERSION));
    expect(await onEach("ls -d /usr/lib/kubemoor*")).toEqual(Array(4).fill("/usr/lib/kubemoor\n"));
    await expect.poll(() => onEach("kubemoor status > /dev/null; echo $?"), SLOWLY).toEqual(Array(4).fill("0\n"));
    expectUndisturbed(await observer.report());
  });

  test("goes back on a node, where the kubelet's node-ip still finds its address", async () => {
    const nodeIp = "kubemoor node-ip --server 10.77.0.11 --wait";
    const printed = await cluster
      .node(WORKER)
      .run(`${nodeIp}; dpkg -i released.deb >&2; ${nodeIp}; kubemoor --version`);
    expect(printed.split("\n")).toEqual(["10.77.0.21", "10.77.0.21", expect.not.stringContaining(VERSION), ""]);
    expectUndisturbed(await observer.report());
  });
});
