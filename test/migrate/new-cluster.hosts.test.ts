// Makes a cluster that never has a load balancer, with the manual's commands, under real systemd and kubeadm.
import { describe, expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { KubeadmCluster } from "../../lab/kubeadm/cluster.js";
import { Observer } from "../../lab/kubeadm/observer.js";
import { sleep } from "../../lab/wait.js";
import { canBootNodes, expectUndisturbed, findings, SLOWLY } from "../support/kubeadm.js";
import { ManualPage } from "../support/manual.js";

/** This outlasts the 50 s after which a silent Node is NotReady. */
const OUTAGE_MS = 60_000;

describe.runIf(canBootNodes)("a new cluster", () => {
  test("starts on its balancers, and outlives the node that it began on", async () => {
    const page = new ManualPage("new-cluster.md");
    const cluster = await KubeadmCluster.create({ etcd: "stacked" });
    onTestFinished(() => cluster.close());
    const [first, second, third, worker] = await Promise.all([
      cluster.addNode("cp-1"),
      cluster.addNode("cp-2"),
      cluster.addNode("cp-3"),
      cluster.addNode("worker-1"),
    ]);

    for (const node of [first, second, third, worker])
      await node.run(page.commands("1. Start the balancer on every machine").join("\n"));
    const heading = "2. Make the first control-plane node";
    await cluster.init(first, parse(page.yaml(heading)), page.commands(heading).join("\n"));
    const [joinControlPlane, joinWorker] = page.commands("3. Join the other nodes", cluster.secrets);
    for (const node of [second, third]) await node.run(joinControlPlane!);
    await worker.run(joinWorker!);
    await expect.poll(() => first.run("kubemoor nodes"), SLOWLY).toMatch(/( yes .*){4}/s);
    console.log(await first.run(page.commands("4. Install the CRDs").join("\n")));
    expect(page.untried()).toEqual([]);
    await expect.poll(() => findings(worker), SLOWLY).toEqual({});

    const observer = await Observer.start(cluster, worker);
    onTestFinished(() => observer.close());
    await cluster.removeNode("cp-1");
    await sleep(OUTAGE_MS);
    const { notReady, ...rest } = await observer.report();
    expectUndisturbed({ ...rest, notReady: notReady.filter((each) => !each.startsWith("cp-1:")) });
    expect(await cluster.kubectl("get node worker-1")).toMatch(/ Ready /);
  });
});
