// Balancers and keepalived on the lab's control-plane hosts, which share one virtual address.
import type { Apiserver } from "../cluster/apiserver.js";
import type { Cluster } from "../cluster/cluster.js";
import type { Host } from "../network/host.js";
import { holds, startKeepalived } from "../peers/keepalived.js";
import type { LabProcess } from "../process.js";
import { waitFor } from "../wait.js";
import { KUBEMOOR, LabBalancer } from "./kubemoor.js";

export const VIRTUAL_IP = "10.77.0.5";

export interface VirtualAddressNode {
  readonly replica: Apiserver;
  readonly balancer: LabBalancer;
  readonly keepalived: LabProcess;
}

export interface VirtualAddressOptions {
  readonly ip?: string;
  readonly manifestFlags?: readonly string[];
  readonly balancerFlags?: readonly string[];
  /** The nodes that are named here get this keepalived.conf. */
  readonly configs?: Readonly<Record<string, string>>;
}

export function startVirtualAddress(
  cluster: Cluster,
  { ip = VIRTUAL_IP, manifestFlags = [], balancerFlags = [], configs = {} }: VirtualAddressOptions = {},
): Promise<VirtualAddressNode[]> {
  return Promise.all(
    cluster.replicas.map(async (replica) => {
      const kubeconfig = cluster.kubeconfig({ server: replica.address });
      const flags = [
        "--kubeconfig",
        kubeconfig,
        "--server",
        `${cluster.servers},${VIRTUAL_IP}`,
        "--virtual-address",
        ip,
        ...balancerFlags,
      ];
      const balancer = await LabBalancer.start(replica.host, flags);
      const config =
        configs[replica.name] ??
        (await replica.host.run([...KUBEMOOR, "manifests", "keepalived", "--address", ip, ...manifestFlags]));
      const keepalived = startKeepalived(cluster, replica.host, config.replaceAll("/7446 ", `/${balancer.port + 1} `));
      return { replica, balancer, keepalived };
    }),
  );
}

/** The host's programs reach no apiserver, though VRRP and its own clients get through. Returns the repair. */
export async function cutOffFromApiservers(host: Host): Promise<() => Promise<void>> {
  await host.nft("table inet no_apiserver { chain out { type filter hook output priority 0; tcp dport 6443 drop; }; }");
  return () => host.nft("delete table inet no_apiserver");
}

export async function holdersOf<T extends { replica: Apiserver }>(
  nodes: readonly T[],
  ip: string = VIRTUAL_IP,
): Promise<T[]> {
  const holding = await Promise.all(nodes.map(({ replica }) => holds(replica.host, ip)));
  return nodes.filter((_, index) => holding[index]);
}

export function untilOneHolds<T extends { replica: Apiserver }>(nodes: readonly T[], ip?: string): Promise<T> {
  return waitFor("one node to hold the address", async () => {
    const [holder, other] = await holdersOf(nodes, ip);
    return other ? undefined : holder;
  });
}
