import type { Apiserver, Fault } from "../lab/cluster/apiserver.js";
import { Cluster } from "../lab/cluster/cluster.js";
import { startKubeProxy } from "../lab/peers/kube-proxy.js";
import {
  addPodNode,
  clientOn,
  type Contender,
  KUBE_PROXY,
  KUBEMOOR,
  type Lineup,
  startBalancer,
  startPeerFor,
  TUNED,
} from "./contenders.js";
import { measureFalseAlarms, measureOutages, outageCell, type Outages } from "./outages.js";
import { median, progress, type Report } from "./report.js";

/** The trials take turns between the node's own replica and another. */
const TRIALS = 20;
/** kubeadm probes this often, which makes /readyz repeat its last etcd result where it would otherwise hang. */
const READINESS_PROBE_MS = 1000;
/** Each case has the most that kubemoor's worst trial may take, as a ratio to the tuned HAProxy's median. */
const CASES: readonly (readonly [Fault, number])[] = [
  ["unplug", 1],
  ["freeze", 1],
  ["etcd partition", 1.3],
];

/** Measures client-go in a pod through the ClusterIP, beside a pod under kube-proxy and a client of the tuned HAProxy. */
export async function pods(report: Report): Promise<void> {
  const cluster = await Cluster.start();
  const { serviceAddress, serviceIp, replicas } = cluster;
  const [ours, theirs] = [await addPodNode(cluster, "node", 21), await addPodNode(cluster, "twin", 22)];
  const kubeProxy = await startKubeProxy(cluster, theirs.node, "nftables", replicas[0]?.address ?? "");

  const lineUp = async (peers: readonly string[], isOnAnother: boolean = false): Promise<Lineup> => {
    const balancer = await startBalancer(cluster, ours.node, ["--service-ip", serviceIp]);
    const preferred = cluster.replicaAt(await balancer.inUse());
    const victim = (isOnAnother && replicas.find((replica) => replica !== preferred)) || preferred;
    const connect = (): ReturnType<typeof clientOn> => clientOn(victim, cluster, ours.pod, serviceAddress);
    const client = await (isOnAnother ? whileRuleLeadsTo(victim, connect) : connect());
    const contenders: Contender[] = [{ name: KUBEMOOR, proxy: balancer.process, client }];
    const haproxy = peers.includes(TUNED) ? await startPeerFor(cluster, theirs.node, TUNED) : undefined;
    if (haproxy)
      contenders.push({
        name: TUNED,
        proxy: haproxy.process,
        client: await clientOn(victim, cluster, theirs.node, haproxy.address),
      });
    if (peers.includes(KUBE_PROXY))
      contenders.push({
        name: KUBE_PROXY,
        proxy: kubeProxy,
        client: await clientOn(victim, cluster, theirs.pod, serviceAddress),
      });
    const stop = async (): Promise<void> => {
      await Promise.all([balancer.stop(), haproxy?.process.stop(), ...contenders.map((each) => each.client.stop())]);
    };
    return { victim, contenders, stop };
  };

  /** This leaves a pod's connection where an earlier choice of the balancer's would have. */
  const whileRuleLeadsTo = async <T>({ address }: Apiserver, action: () => Promise<T>): Promise<T> => {
    await ours.node.nft(
      `table ip earlier { chain in { type nat hook prerouting priority -130; ip daddr ${serviceIp} tcp dport 443 dnat to ${address}; }; }`,
    );
    return action().finally(() => ours.node.nft("delete table ip earlier"));
  };

  const alarms = await measureFalseAlarms(cluster, ours.node, () => lineUp([]));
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
  const names = [KUBEMOOR, TUNED, KUBE_PROXY];
  for (const [fault, ratio] of CASES) {
    const outages: Outages = new Map();
    for (let trial = 1; trial <= TRIALS; trial++) {
      // kube-proxy can take over a minute, so it runs once.
      const lineup = await lineUp(trial === 1 ? [TUNED, KUBE_PROXY] : [TUNED], trial % 2 === 0);
      const probing = setInterval(() => lineup.victim.request("/readyz").catch(() => {}), READINESS_PROBE_MS);
      await measureOutages(lineup, fault, outages);
      clearInterval(probing);
      progress(`pod, ${fault}, trial ${trial} of ${TRIALS}: ${outages.get(KUBEMOOR)?.at(-1)?.toFixed(1)} s`);
    }
    rows.push([fault, ...names.map((name) => outageCell(outages.get(name)))]);
    const worst = Math.max(...(outages.get(KUBEMOOR) ?? [NaN]));
    report.atMost(
      `Pod, ${fault}: worst trial, to tuned HAProxy's median`,
      worst / median(outages.get(TUNED) ?? []),
      ratio,
    );
  }
  report.table("A pod's longest gap between successful reads, in seconds", [["", ...names], ...rows]);
  await cluster.close();
}
