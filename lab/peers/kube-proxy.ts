import type { Cluster } from "../cluster/cluster.js";
import type { Host } from "../network/host.js";
import type { LabProcess } from "../process.js";

/** Starts a stock kube-proxy that knows only `server`, and resolves once it has written its rules. */
export async function startKubeProxy(
  cluster: Cluster,
  node: Host,
  mode: "nftables" | "iptables",
  server: string,
): Promise<LabProcess> {
  // kube-proxy waits for a Node with an address.
  const status = { addresses: [{ type: "InternalIP", address: cluster.family === 4 ? node.ipv4 : node.ipv6 }] };
  await Promise.any(
    cluster.replicas.map((replica) =>
      replica.request("/api/v1/nodes", "POST", { metadata: { name: node.name }, status }),
    ),
  );

  const proxy = spawnKubeProxy(node, [
    `--kubeconfig=${await proxyKubeconfig(cluster, server)}`,
    `--proxy-mode=${mode}`,
  ]);
  await untilKubeProxySynced(proxy, [cluster.family]);
  return proxy;
}

/** Writes a kubeconfig with the stock `system:node-proxier` role, and no more. */
export async function proxyKubeconfig(cluster: Cluster, server: string): Promise<string> {
  return cluster.kubeconfig({ server, user: await cluster.pki.issueUser("system:kube-proxy") });
}

/** These flags keep a proxy from changing settings that belong to the real host. */
export const HARMLESS_FLAGS = ["--conntrack-max-per-core=0", "--oom-score-adj=0"];

export function spawnKubeProxy(node: Host, flags: readonly string[]): LabProcess {
  return node.spawn(["kube-proxy", ...HARMLESS_FLAGS, "-v=2", ...flags]);
}

export async function untilKubeProxySynced(proxy: LabProcess, families: readonly number[]): Promise<void> {
  const hasSynced = (family: number): boolean =>
    new RegExp(`"SyncProxyRules complete".*IPv${family}`, "i").test(proxy.stderr);
  await proxy.until("kube-proxy's first sync", () => families.every(hasSynced));
}
