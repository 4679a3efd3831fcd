import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Cluster, type KubeconfigOptions, TOKENS } from "../lab/cluster/cluster.js";
import { KUBEMOOR } from "../lab/nodes/kubemoor.js";
import { Workstation } from "../lab/nodes/workstation.js";
import { sleep } from "../lab/wait.js";
import { inputsOf } from "../release/build.js";
import { startBalancer } from "./contenders.js";
import { median, progress, type Report, spread } from "./report.js";

const RUNS = 9;
const READS = 20;
/** It prints how long it took after its imports, which take a second with any kubeconfig. */
const PYTHON_SCRIPT = `import time; from kubernetes import client, config
started = time.monotonic(); config.load_kube_config(); api = client.CoreV1Api()
for _ in range(${READS}): api.read_namespace("default")
print(time.monotonic() - started)`;
/** A balancer has found every replica by then, and collected the garbage of its start. */
const SETTLE_MS = 30_000;

type Timings = Record<"plain" | "cold" | "warm", number[]>;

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

    const { kubectl, python } = await timeClients(cluster, new Workstation(cluster, host, executable));
    const cells = [kubectl.plain, kubectl.warm, kubectl.cold, python.plain, python.cold].map((all) => spread(all, 2));
    rows.push([name, balancer.process.memoryMb().toFixed(0), ...cells]);
    const [running, starting] = [kubectl.warm, kubectl.cold].map((all) => Math.max(...all) - median(kubectl.plain));
    report.atMost(`On ${name}: kubectl's worst seconds more, while the balancer runs`, running ?? NaN, 0.1);
    report.atMost(`On ${name}: kubectl's worst seconds more, when it must start`, starting ?? NaN, 0.5);
    const allowed = 2 * median(python.plain) + median(kubectl.cold) - median(kubectl.plain);
    report.atMost(
      `On ${name}: Python's worst seconds for ${READS} reads`,
      Math.max(...python.cold),
      Number(allowed.toFixed(3)),
    );
    report.atMost(`On ${name}: resident MB with --service-ip`, balancer.process.memoryMb(), 80);
    await balancer.process.stop("SIGTERM");
  }
  report.table(`The balancer at rest, and seconds for kubectl get namespaces and for ${READS} reads from Python`, [
    ["", "RESIDENT MB", "PLAIN KUBECTL", "THE BALANCER RUNS", "IT MUST START", "PLAIN PYTHON", "IT MUST START"],
    ...rows,
  ]);
  await cluster.close();
}

/** kubectl has a certificate, and Python a login whose token lasts an hour. */
async function timeClients(cluster: Cluster, desk: Workstation): Promise<Record<"kubectl" | "python", Timings>> {
  const apiVersion = "client.authentication.k8s.io/v1";
  const status = { token: TOKENS.admin, expirationTimestamp: new Date(Date.now() + 3_600_000).toISOString() };
  const answer = JSON.stringify({ apiVersion, kind: "ExecCredential", status });
  writeFileSync(join(desk.home, "reads.py"), PYTHON_SCRIPT);
  const measure = async (user: KubeconfigOptions["user"], time: (env: string) => Promise<number>): Promise<Timings> => {
    const server = cluster.replicaAt("cp-1").address;
    const plain = cluster.kubeconfig({ server, user });
    cluster.kubeconfig({ server, user, path: desk.kubeconfig });
    await desk.run(
      `kubemoor kubeconfig --on-demand --write; kubectl get namespaces; kubectl --kubeconfig ${plain} get namespaces`,
    );
    const timings: Timings = { plain: [], cold: [], warm: [] };
    for (let run = 0; run < RUNS; run++) {
      desk.killBalancers();
      timings.plain.push(await time(`KUBECONFIG=${plain}`));
      timings.cold.push(await time(""));
      timings.warm.push(await time(""));
    }
    desk.killBalancers();
    return timings;
  };
  const kubectl = await measure(undefined, async (env) => {
    const startedAt = performance.now();
    await desk.run(`${env} kubectl get namespaces`);
    return (performance.now() - startedAt) / 1000;
  });
  const exec = { apiVersion, command: "echo", args: [answer], interactiveMode: "Never" };
  const python = await measure({ exec }, async (env) =>
    Number(await desk.run(`${env} ${process.env.OUTSIDE_CLIENTS}/python reads.py`)),
  );
  return { kubectl, python };
}
