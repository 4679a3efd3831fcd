// `npm run demo`: a real control plane loses replicas under a live client.
import { createInterface } from "node:readline";
import { formatSeconds } from "../src/base/time/duration.js";
import { paint } from "../src/base/colour.js";
import { renderTable } from "../src/cli/output.js";
import type { Fault } from "./cluster/apiserver.js";
import { ClientGo } from "./peers/client-go.js";
import { Cluster } from "./cluster/cluster.js";
import { LabBalancer, type LogLine } from "./nodes/kubemoor.js";
import { Workstation } from "./nodes/workstation.js";

const RECOVERY_LIMIT_MS = 30_000;
const ACTS: readonly [Fault, (name: string) => string][] = [
  ["crash", (name) => `Killing ${name} with SIGKILL.`],
  ["freeze", (name) => `Freezing ${name} with SIGSTOP. Its kernel still accepts connections.`],
  ["unplug", (name) => `Unplugging ${name}. Nothing comes back, not even a reset.`],
];

const startedAt = performance.now();
const say = (text: string): void => console.log(`${formatSeconds(performance.now() - startedAt).padStart(7)}  ${text}`);

say("Starting three control-plane nodes with stacked etcd, in network namespaces with no link to this machine...");
const cluster = await Cluster.start();
const node = await cluster.network.addHost("node", 21);

say("Starting the balancer on a node, with a kubelet's kubeconfig that names cp-1 alone.");
const user = await cluster.pki.issueUser("system:node:node", "system:nodes");
const kubeconfig = cluster.kubeconfig({ server: cluster.replicaAt("cp-1").address, user });
const balancer = await LabBalancer.start(node, ["--kubeconfig", kubeconfig, "--service-ip", cluster.serviceIp]);
await balancer.untilHealthy(3);
await balancer.until("the ClusterIP's rule", ({ serviceIp }) => serviceIp?.state === "active");
const pod = await cluster.network.addPod(node);
const desk = new Workstation(cluster, await cluster.network.addHost("desk", 31));
cluster.kubeconfig({ server: cluster.replicaAt("cp-1").address, path: desk.kubeconfig });
say("On a machine outside the cluster: kubemoor kubeconfig --on-demand --write");
await desk.run("kubemoor kubeconfig --on-demand --write");
const clients = {
  "the node": await ClientGo.start(cluster, node, cluster.kubeconfigThrough(balancer.address)),
  "the pod": await ClientGo.start(cluster, pod, cluster.kubeconfig({ server: cluster.serviceAddress })),
};
say("Two kubectls will read ten times a second, each on one HTTP/2 connection: one on the node, through");
say(`${balancer.address}, and one in a pod, through ${cluster.serviceAddress}. There is no kube-proxy.`);
console.log(`\n$ kubemoor status\n${await balancer.printStatus()}`);

createInterface({ input: balancer.process.child.stderr }).on("line", (line) => {
  const { level, msg } = JSON.parse(line) as LogLine;
  say(`  ${paint(level === "info" ? "green" : "yellow", "balancer:")} ${msg}`);
});

const summary = [["LONGEST PAUSE", ...Object.keys(clients).map((name) => name.toUpperCase())]];
for (const [fault, describe] of ACTS) {
  const victim = cluster.replicaAt(await clients["the node"].replica());
  // An election would add its own second or two to the pause.
  await cluster.etcd.moveLeaderOff(victim.etcd);
  const readers = Object.entries(clients).map(([name, client]) => ({ name, client, reader: client.startReading() }));
  say(paint("red", describe(victim.name)));
  const repair = await victim.inflict(fault);
  const pauses = await Promise.all(
    readers.map(async ({ name, client, reader }) => {
      if (!(await reader.recovers(RECOVERY_LIMIT_MS))) throw new Error(`${name} did not recover from the ${fault}`);
      const pause = formatSeconds(reader.stop());
      say(
        `The client of ${name} reads from ${cluster.replicaAt(await client.replica()).name}, after a pause of ${pause}.`,
      );
      return pause;
    }),
  );
  const askedAt = performance.now();
  await desk.run("kubectl get namespaces");
  say(`Outside the cluster, kubectl get namespaces takes ${formatSeconds(performance.now() - askedAt)}.`);
  summary.push([fault, ...pauses]);
  if (fault === "unplug") console.log(`\n$ kubemoor status\n${await balancer.printStatus()}`);
  say(`Bringing ${victim.name} back.`);
  await repair();
  await balancer.untilHealthy(3);
  console.log();
}

console.log(renderTable(summary));
desk.killBalancers();
await cluster.close();
