import type { Fault } from "../lab/cluster/apiserver.js";
import { Cluster } from "../lab/cluster/cluster.js";
import type { Host } from "../lab/network/host.js";
import { startKubeProxy } from "../lab/peers/kube-proxy.js";
import { clientOn, type Contender, type Lineup, KUBEMOOR, startBalancer } from "./contenders.js";
import { measureFalseAlarms, measureOutages, outageCell, type Outages } from "./failover.js";
import { progress, type Report } from "./report.js";

const RUNS = 5;
const KUBE_PROXY = "kube-proxy";
/** kubeadm probes this often, which makes /readyz repeat its last etcd result where it would otherwise hang. */
const READINESS_PROBE_MS = 1000;
const CASES: readonly { readonly name: string; readonly fault: Fault; readonly probed?: boolean }[] = [
  { name: "unplug", fault: "unplug" },
  { name: "freeze", fault: "freeze" },
  { name: "etcd partition", fault: "etcd partition" },
  { name: "etcd partition, /readyz probed", fault: "etcd partition", probed: true },
];

/** Measures client-go in a pod through the ClusterIP, with the balancer's rule on one node and kube-proxy's on another. */
export async function pods(report: Report): Promise<void> {
  const cluster = await Cluster.start();
  const { network, serviceAddress } = cluster;
  const [ours, theirs] = [await network.addHost("node", 21), await network.addHost("twin", 22)];
  const [ourPod, theirPod] = [await network.addPod(ours), await network.addPod(theirs)];
  await masqueradePods(theirs);
  const kubeProxy = await startKubeProxy(cluster, theirs, "nftables", cluster.replicas[0]?.address ?? "");

  const lineUp = async (withPeer: boolean): Promise<Lineup> => {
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
  report.table("A pod's watches dropped by a false alarm, of one", [
    ["", KUBEMOOR],
    ...alarms.map((row) => row.map(String)),
  ]);
  report.atMost(
    "Pod: watches dropped by false alarms",
    alarms.reduce((sum, [, dropped = 0]) => sum + dropped, 0),
    0,
  );

  const rows = [];
  for (const { name, fault, probed } of CASES) {
    const outages: Outages = new Map();
    for (let run = 1; run <= RUNS; run++) {
      progress(`pod, ${name}, run ${run} of ${RUNS}`);
      const lineup = await lineUp(run === 1 && !probed);
      const probing = probed
        ? setInterval(() => lineup.victim.request("/readyz").catch(() => {}), READINESS_PROBE_MS)
        : undefined;
      await measureOutages(lineup, fault, outages);
      clearInterval(probing);
    }
    rows.push([name, outageCell(outages.get(KUBEMOOR)), probed ? "-" : outageCell(outages.get(KUBE_PROXY))]);
    report.atMost(`Pod: longest outage of any run, ${name}, seconds`, Math.max(...(outages.get(KUBEMOOR) ?? [NaN])), 5);
  }
  report.table("A pod's longest gap between successful reads, in seconds", [["", KUBEMOOR, KUBE_PROXY], ...rows]);
  await cluster.close();
}

/** Masquerades traffic that leaves the pod network, as a CNI plugin does. */
function masqueradePods(node: Host): Promise<void> {
  return node.nft(
    "table ip cni { chain out { type nat hook postrouting priority 110; ip saddr 10.244.0.0/16 masquerade; }; }",
  );
}
