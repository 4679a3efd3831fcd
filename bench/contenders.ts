import type { Cluster } from "../lab/cluster/cluster.js";
import type { Host } from "../lab/network/host.js";
import { type BalancerOptions, LabBalancer } from "../lab/nodes/kubemoor.js";
import { type PeerName, startPeer } from "../lab/peers/load-balancers.js";

export const KUBEMOOR = "kubemoor";
export const TUNED = "HAProxy, tuned";

/** Starts the balancer with a kubelet's permissions and one seed, as on a real node. */
export async function startBalancer(
  cluster: Cluster,
  node: Host,
  flags: readonly string[] = [],
  options?: BalancerOptions,
): Promise<LabBalancer> {
  const user = await cluster.pki.issueUser(`system:node:${node.name}`, "system:nodes");
  const kubeconfig = cluster.kubeconfig({ server: cluster.replicas[0]?.address ?? "", user });
  await cluster.allListed();
  const balancer = await LabBalancer.start(node, ["--kubeconfig", kubeconfig, ...flags], options);
  await balancer.untilHealthy(cluster.replicas.length);
  return balancer;
}

export function startPeerFor(cluster: Cluster, node: Host, name: PeerName): ReturnType<typeof startPeer> {
  const servers = cluster.replicas.map(({ address }) => address);
  return startPeer(name, node, { servers, writeFile: (file, content) => cluster.writeFile(file, content) });
}
