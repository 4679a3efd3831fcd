import { Cluster } from "../lab/cluster/cluster.js";
import type { Host } from "../lab/network/host.js";
import { ClientGo } from "../lab/peers/client-go.js";
import { startKubeProxy } from "../lab/peers/kube-proxy.js";
import { Leader, LEADER_USER } from "../lab/peers/leader.js";
import { addPodNode, KUBE_PROXY, KUBEMOOR, startBalancer, startPeerFor, TUNED } from "./contenders.js";
import { measureOutages, outageCell, type Outages } from "./outages.js";
import { progress, type Report } from "./report.js";

const FREEZES = 10;

/** Freezes whichever replica is in use, again and again, under proxies that remember the earlier times. */
export async function leaders(report: Report): Promise<void> {
  const cluster = await Cluster.start({ auditedUsers: [LEADER_USER] });
  const { serviceAddress, serviceIp, replicas } = cluster;
  const [ours, theirs] = [await addPodNode(cluster, "node", 21), await addPodNode(cluster, "twin", 22)];
  const balancer = await startBalancer(cluster, ours.node, ["--service-ip", serviceIp]);
  const haproxy = await startPeerFor(cluster, theirs.node, TUNED);
  await startKubeProxy(cluster, theirs.node, "nftables", replicas[0]?.address ?? "");
  const ways: readonly (readonly [name: string, Host, server: string])[] = [
    [KUBEMOOR, ours.node, balancer.address],
    [`${KUBEMOOR}, in a pod`, ours.pod, serviceAddress],
    [TUNED, theirs.node, haproxy.address],
    [KUBE_PROXY, theirs.pod, serviceAddress],
  ];

  const outages: Outages = new Map();
  const lost = [];
  for (const [name, host, server] of ways) {
    progress(`${name}, ${FREEZES} freezes`);
    if (name !== KUBE_PROXY) {
      const client = await ClientGo.start(cluster, host, cluster.kubeconfigThrough(server));
      for (let freeze = 0; freeze < FREEZES; freeze++) {
        const victim = cluster.replicaAt(await client.replica());
        await measureOutages({ victim, contenders: [{ name, client }], stop: async () => {} }, "freeze", outages);
      }
      await client.stop();
    }
    const count = await countLostLeaders(cluster, host, server);
    lost.push(String(count));
    if (!name.startsWith(KUBEMOOR)) continue;
    const [first = NaN, ...later] = outages.get(name) ?? [];
    report.atMost(`${name}: worst of ${FREEZES} freezes, to the first`, Math.max(...later) / first, 1.5);
    report.atMost(`${name}: leaders lost`, count, 0);
  }
  report.table(`The replica in use freezes ${FREEZES} times`, [
    ["", ...ways.map(([name]) => name)],
    ["outage, s", ...ways.map(([name]) => (outages.has(name) ? outageCell(outages.get(name)) : "-"))],
    ["leaders lost", ...lost],
  ]);
  await cluster.close();
}

async function countLostLeaders(cluster: Cluster, host: Host, server: string): Promise<number> {
  let leader: Leader | undefined;
  let lost = 0;
  for (let freeze = 0; freeze < FREEZES; freeze++) {
    leader ??= await Leader.start(cluster, host, server);
    if (await leader.survivesFreeze()) continue;
    leader = undefined;
    lost++;
  }
  await leader?.process.stop();
  return lost;
}
