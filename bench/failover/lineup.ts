// Starts each contender afresh, with a client-go program on the same replica, so that one fault tests them all.
import type { Apiserver } from "../../lab/cluster/apiserver.js";
import type { Cluster } from "../../lab/cluster/cluster.js";
import type { Host } from "../../lab/network/host.js";
import { SLOW_AND_LOSSY } from "../../lab/network/slow-link.js";
import type { LabBalancer } from "../../lab/nodes/kubemoor.js";
import { GoClient, type GoClientOptions } from "../../lab/peers/go-client.js";
import { startKubeProxy } from "../../lab/peers/kube-proxy.js";
import type { PeerName } from "../../lab/peers/load-balancers.js";
import type { LabProcess } from "../../lab/process.js";
import { sleep } from "../../lab/wait.js";
import { KUBEMOOR, startBalancer, startPeerFor } from "../contenders.js";
import { progress } from "../report.js";

export const IN_POD = `${KUBEMOOR}, in a pod`;
export const OURS = [KUBEMOOR, IN_POD];
export const KUBE_PROXY = "kube-proxy";
export type Rival = PeerName | typeof KUBE_PROXY;

/** kubeadm's readiness probe comes this often, which makes /readyz repeat its last etcd result where it would otherwise hang. */
const READINESS_PROBE_MS = 1000;

export interface PodNode {
  readonly node: Host;
  readonly pod: Host;
}

/** The listener and the ClusterIP each have a node and a balancer, so that neither's traffic helps the other. */
export interface Nodes {
  /** The load balancers that are compared with the listener run here too. */
  readonly listener: Host;
  readonly clusterIp: PodNode;
  readonly kubeProxy: PodNode;
}

/** A way is a proxy, and where its clients run and connect. */
export interface Way {
  readonly name: string;
  readonly proxy: LabProcess;
  readonly host: Host;
  readonly server: string;
}

export interface Contender extends Way {
  readonly client: GoClient;
}

export async function addNodes({ network }: Cluster, where: "near" | "far"): Promise<Nodes> {
  const addHost = async (index: number): Promise<Host> => {
    if (where === "near") return network.addHost(`node-${index}`, 20 + index);
    const { host, link } = await network.addDistantHost(`node-${index}`, 20 + index);
    link.set(SLOW_AND_LOSSY);
    return host;
  };
  // A pod's traffic is masqueraded, as a CNI plugin does it.
  const withPod = async (node: Host): Promise<PodNode> => {
    await node.nft(
      "table ip cni { chain out { type nat hook postrouting priority 110; ip saddr 10.244.0.0/16 masquerade; }; }",
    );
    return { node, pod: await network.addPod(node) };
  };
  return {
    listener: await addHost(1),
    clusterIp: await withPod(await addHost(2)),
    kubeProxy: await withPod(await addHost(3)),
  };
}

export class Lineup {
  private readonly clients: GoClient[] = [];
  private isStopped = false;

  private constructor(
    private readonly cluster: Cluster,
    private readonly nodes: Nodes,
    /** The listener's balancer prefers this replica, so the faults strike it. */
    readonly victim: Apiserver,
    readonly ways: readonly Way[],
    private readonly isPodAstray: boolean,
  ) {
    for (const replica of cluster.replicas) void this.keepProbing(replica);
  }

  /** With `isPodAstray`, the pod's node prefers another replica than the victim, as it may after an earlier fault. */
  static async start(cluster: Cluster, nodes: Nodes, rivals: readonly Rival[], isPodAstray: boolean): Promise<Lineup> {
    const listener = await startBalancer(cluster, nodes.listener);
    const victim = cluster.replicaAt(await listener.inUse());
    const isWanted = (address: string): boolean => (address !== victim.address) === isPodAstray;
    const clusterIp = await startClusterIp(cluster, nodes.clusterIp.node, isWanted);
    const ways = [
      { name: KUBEMOOR, proxy: listener.process, host: nodes.listener, server: listener.address },
      { name: IN_POD, proxy: clusterIp.process, host: nodes.clusterIp.pod, server: cluster.serviceAddress },
    ];
    for (const name of rivals) ways.push(await startRival(cluster, nodes, name, victim));
    return new Lineup(cluster, nodes, victim, ways, isPodAstray);
  }

  /** Gives each way a client that is connected to the victim, unless a balancer has left the victim since its start. */
  connect(options?: GoClientOptions): Promise<Contender[]> {
    const connect = async (way: Way): Promise<Contender> => {
      const start = (): Promise<GoClient> => this.clientOnVictim(way, options);
      const isDiverted = way.name === IN_POD && this.isPodAstray;
      return { ...way, client: await (isDiverted ? this.whileClusterIpLeadsToVictim(start) : start()) };
    };
    return Promise.all(this.ways.map(connect));
  }

  /** Starts a client that stops with the lineup. */
  async startClient(host: Host, server: string, options?: GoClientOptions): Promise<GoClient> {
    const client = await GoClient.start(this.cluster, host, this.cluster.kubeconfigThrough(server), options);
    this.clients.push(client);
    return client;
  }

  /** On a lossy link a proxy may have ended a connection by now, and its client would not feel a fault of the victim. */
  async stopIfStrayed(contenders: readonly Contender[]): Promise<boolean> {
    const strayed = contenders.find(({ client }) => client.replica !== this.victim);
    if (!strayed) return false;
    progress(`the client of ${strayed.name} left its replica before the fault, so the trial starts again`);
    await this.stop();
    return true;
  }

  async stop(): Promise<void> {
    this.isStopped = true;
    await Promise.all(this.clients.map((client) => client.stop()));
    await Promise.all(this.ways.map(({ proxy }) => proxy.stop("SIGTERM")));
  }

  private async clientOnVictim({ name, host, server }: Way, options?: GoClientOptions): Promise<GoClient> {
    for (;;) {
      const client = await this.startClient(host, server, options);
      // A balancer sends every client to one replica, so trying again would never end.
      if (client.replica === this.victim || OURS.includes(name)) return client;
      await client.stop();
    }
  }

  /** This leaves a pod's connection where an earlier choice of the balancer's would have. */
  private async whileClusterIpLeadsToVictim<T>(action: () => Promise<T>): Promise<T> {
    const { node } = this.nodes.clusterIp;
    const rule = `ip daddr ${this.cluster.serviceIp} tcp dport 443 dnat to ${this.victim.address}`;
    await node.nft(`table ip earlier { chain in { type nat hook prerouting priority -130; ${rule}; }; }`);
    return action().finally(() => node.nft("delete table ip earlier"));
  }

  /** Like a kubelet, this sends no probe while the last one waits. */
  private async keepProbing(replica: Apiserver): Promise<void> {
    while (!this.isStopped) await Promise.allSettled([replica.request("/readyz"), sleep(READINESS_PROBE_MS)]);
  }
}

/** A balancer draws its replica at random, so this starts balancers until one draws a wanted replica. */
async function startClusterIp(
  cluster: Cluster,
  node: Host,
  isWanted: (address: string) => boolean,
): Promise<LabBalancer> {
  for (;;) {
    const balancer = await startBalancer(cluster, node, ["--service-ip", cluster.serviceIp]);
    if (isWanted(await balancer.inUse())) return balancer;
    await balancer.stop();
  }
}

async function startRival(cluster: Cluster, nodes: Nodes, name: Rival, victim: Apiserver): Promise<Way> {
  if (name !== KUBE_PROXY) {
    const { process, address } = await startPeerFor(cluster, nodes.listener, name);
    return { name, proxy: process, host: nodes.listener, server: address };
  }
  // kube-proxy itself uses a survivor, so that it learns of the victim's removal from the endpoints.
  const survivor = cluster.replicas.find((replica) => replica !== victim) ?? victim;
  const proxy = await startKubeProxy(cluster, nodes.kubeProxy.node, "nftables", survivor.address);
  return { name, proxy, host: nodes.kubeProxy.pod, server: cluster.serviceAddress };
}
