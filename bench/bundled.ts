import { join } from "node:path";
import { Cluster } from "../lab/cluster/cluster.js";
import { KUBEMOOR } from "../lab/nodes/kubemoor.js";
import { Workstation } from "../lab/nodes/workstation.js";
import { sleep } from "../lab/wait.js";
import { inputsOf } from "../release/build.js";
import { startBalancer } from "./contenders.js";
import { progress, type Report, spread } from "./report.js";

const RUNS = 9;
/** A balancer has found every replica by then, and collected the garbage of its start. */
const SETTLE_MS = 30_000;

/** The other parts run on this machine's Node. This one shows what differs on the Node of the amd64 packages. */
export async function bundled(report: Report): Promise<void> {
  const cluster = await Cluster.start();
  const nodes = {
    "this machine's Node": process.execPath,
    "the packages' Node": join(inputsOf("amd64"), "node/bin/node"),
  };
  const rows = [];
  for (const [index, [name, node]] of Object.entries(nodes).entries()) {
    progress(name);
    const executable = [node, ...KUBEMOOR.slice(1)];
    const host = await cluster.network.addHost(`node-${index}`, 21 + index);
    const balancer = await startBalancer(cluster, host, ["--service-ip", cluster.serviceIp], { executable });
    await sleep(SETTLE_MS);

    const desk = new Workstation(cluster, host, executable);
    cluster.kubeconfig({ server: cluster.replicaAt("cp-1").address, path: desk.kubeconfig });
    await desk.run("kubemoor kubeconfig .kube/config --on-demand --write; kubectl get namespaces");
    const time = async (): Promise<number> => {
      const startedAt = performance.now();
      await desk.run("kubectl get namespaces");
      return (performance.now() - startedAt) / 1000;
    };
    const [cold, warm]: [number[], number[]] = [[], []];
    for (let run = 0; run < RUNS; run++) {
      desk.killBalancers();
      cold.push(await time());
      warm.push(await time());
    }
    desk.killBalancers();
    rows.push([name, balancer.process.memoryMb().toFixed(0), spread(warm, 2), spread(cold, 2)]);
    report.atMost(`On ${name}: resident MB with --service-ip`, balancer.process.memoryMb(), 80);
    await balancer.process.stop("SIGTERM");
  }
  report.table("The balancer at rest, and kubectl get namespaces in seconds", [
    ["", "RESIDENT MB", "THE BALANCER RUNS", "IT MUST START"],
    ...rows,
  ]);
  await cluster.close();
}
