import type { Fault } from "../lab/cluster/apiserver.js";
import { Cluster } from "../lab/cluster/cluster.js";
import type { Host } from "../lab/network/host.js";
import { startKubeProxy } from "../lab/peers/kube-proxy.js";
import { clientOn, type Contender, type Field, KUBEMOOR, startBalancer } from "./contenders.js";
import { measureFalseAlarms, measureOutages, outageCell, type Outages } from "./failover.js";
import { progress, type Report } from "./report.js";

const RUNS = 5;
const KUBE_PROXY = "kube-proxy";
/** kubeadm's readiness probe. It makes /readyz repeat its last etcd result, where it would otherwise hang. */
const READINESS_PROBE_MS = 1000;
const CASES: readonly { readonly name: string; readonly fault: Fault; readonly probed?: boolean }[] = [
  { name: "unplug", fault: "unplug" },
  { name: "freeze", fault: "freeze" },
  { name: "etcd cut", fault: "etcd cut" },
  { name: "etcd cut, /readyz probed", fault: "etcd cut", probed: true },
];

/** client-go in a pod, through the ClusterIP: on one node with the balancer's rule, and on its twin with kube-proxy's. */
export async function pods(report: Report): Promise<void> {
  const cluster = await Cluster.start();
  const { network, serviceAddress } = cluster;
  const [ours, theirs] = [await network.addHost("node", 21), await network.addHost("twin", 22)];
  const [ourPod, theirPod] = [await network.addPod(ours), await network.addPod(theirs)];
  await masqueradePods(theirs);
  const kubeProxy = await startKubeProxy(cluster, theirs, "nftables", cluster.replicas[0]?.address ?? "");

  const lineUp = async (withPeer: boolean): Promise<Field> => {
    const balancer = await startBalancer(cluster, ours, ["--service-ip", cluster.serviceIp]);
    const victim = cluster.replicaAt(await balancer.inUse());
    const contenders: Contender[] = [
      { name: KUBEMOOR, proxy: balancer.process, client: await clientOn(victim, cluster, ourPod, serviceAddress) },
    ];
    if (withPeer)
      contenders.push({
        name: KUBE_PROXY,
        proxy: kubeProxy,
        client: await clientOn(victim, cluster, theirPod, serviceAddress),
      });
    const stop = async (): Promise<void> => {
      await Promise.all([balancer.stop(), ...contenders.map(({ client }) => client.stop())]);
    };
    return { victim, contenders, stop };
  };

  const alarms = await measureFalseAlarms(cluster, ours, () => lineUp(false));
  report.table("A pod's watches cut by a false alarm, of one", [
    ["", KUBEMOOR],
    ...alarms.map((row) => row.map(String)),
  ]);
  report.atMost(
    "Pod: watches cut by false alarms",
    alarms.reduce((sum, [, cut = 0]) => sum + cut, 0),
    0,
  );

  const rows = [];
  for (const { name, fault, probed } of CASES) {
    const outages: Outages = new Map();
    for (let run = 1; run <= RUNS; run++) {
      progress(`pod, ${name}, run ${run} of ${RUNS}`);
      const field = await lineUp(run === 1 && !probed);
      const probing = probed
        ? setInterval(() => field.victim.request("/readyz").catch(() => {}), READINESS_PROBE_MS)
        : undefined;
      await measureOutages(field, fault, outages);
      clearInterval(probing);
    }
    rows.push([name, outageCell(outages.get(KUBEMOOR)), probed ? "-" : outageCell(outages.get(KUBE_PROXY))]);
    report.atMost(`Pod: longest outage of any run, ${name}, seconds`, Math.max(...(outages.get(KUBEMOOR) ?? [NaN])), 5);
  }
  report.table("A pod's longest gap between successful reads, in seconds", [["", KUBEMOOR, KUBE_PROXY], ...rows]);
  await cluster.close();
}

/** As a CNI plugin does for traffic that leaves the pod network. */
function masqueradePods(node: Host): Promise<void> {
  return node.nft(
    "table ip cni { chain out { type nat hook postrouting priority 110; ip saddr 10.244.0.0/16 masquerade; }; }",
  );
}
