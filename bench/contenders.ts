import type { Apiserver } from "../lab/cluster/apiserver.js";
import { ClientGo } from "../lab/peers/client-go.js";
import type { Cluster } from "../lab/cluster/cluster.js";
import type { Host } from "../lab/network/host.js";
import { type BalancerOptions, LabBalancer } from "../lab/nodes/kubemoor.js";
import { type PeerName, startPeer } from "../lab/peers/load-balancers.js";
import type { LabProcess } from "../lab/process.js";

export const KUBEMOOR = "kubemoor";
export const KUBE_PROXY = "kube-proxy";
export const TUNED = "HAProxy, tuned";

export interface Contender {
  readonly name: string;
  readonly proxy: LabProcess;
  readonly client: ClientGo;
}

export interface Lineup<T = Contender> {
  /** The replica that every contender's client is connected to. */
  readonly victim: Apiserver;
  readonly contenders: readonly T[];
  stop(): Promise<void>;
}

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

/** Adds a node with one pod, whose traffic is masqueraded as a CNI plugin does it. */
export async function addPodNode(
  { network }: Cluster,
  name: string,
  number: number,
): Promise<{ node: Host; pod: Host }> {
  const node = await network.addHost(name, number);
  await node.nft(
    "table ip cni { chain out { type nat hook postrouting priority 110; ip saddr 10.244.0.0/16 masquerade; }; }",
  );
  return { node, pod: await network.addPod(node) };
}

export function startPeerFor(cluster: Cluster, node: Host, name: PeerName): ReturnType<typeof startPeer> {
  const servers = cluster.replicas.map(({ address }) => address);
  return startPeer(name, node, { servers, writeFile: (file, content) => cluster.writeFile(file, content) });
}

/** Starts clients until one lands on `victim`. */
export async function clientOn(victim: Apiserver, cluster: Cluster, host: Host, listener: string): Promise<ClientGo> {
  for (;;) {
    const client = await ClientGo.start(cluster, host, cluster.kubeconfigThrough(listener));
    // On a lossy link, HAProxy may cut this very connection.
    if ((await client.replica().catch(() => undefined)) === victim.address) return client;
    await client.stop();
  }
}

/** Starts each proxy with a client-go client on the same replica, so that one fault tests them all. */
export async function lineUp(cluster: Cluster, node: Host, peers: readonly PeerName[]): Promise<Lineup> {
  const balancer = await startBalancer(cluster, node);
  const victim = cluster.replicaAt(await balancer.inUse());
  const contenders: Contender[] = [
    { name: KUBEMOOR, proxy: balancer.process, client: await clientOn(victim, cluster, node, balancer.address) },
  ];
  for (const name of peers) {
    const { address, process: proxy } = await startPeerFor(cluster, node, name);
    contenders.push({ name, proxy, client: await clientOn(victim, cluster, node, address) });
  }
  const stop = async (): Promise<void> => {
    await Promise.all(contenders.map(({ client }) => client.stop()));
    await Promise.all(contenders.map(({ proxy }) => proxy.stop("SIGTERM")));
  };
  return { victim, contenders, stop };
}
