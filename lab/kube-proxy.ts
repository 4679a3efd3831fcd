import type { Cluster } from "./cluster.js";
import type { Host } from "./host.js";
import type { LabProcess } from "./process.js";

/** Starts a stock kube-proxy that knows only `server`, and resolves once it has written its rules. */
export async function startKubeProxy(
  cluster: Cluster,
  node: Host,
  mode: "nftables" | "iptables",
  server: string,
): Promise<LabProcess> {
  // It waits for a Node with an address.
  const status = { addresses: [{ type: "InternalIP", address: cluster.family === 4 ? node.ipv4 : node.ipv6 }] };
  await Promise.any(
    cluster.replicas.map((replica) =>
      replica.request("/api/v1/nodes", "POST", { metadata: { name: node.name }, status }),
    ),
  );

  const kubeconfig = cluster.kubeconfig({ server, user: await cluster.pki.issueUser("system:kube-proxy") });
  const flags = [
    `--kubeconfig=${kubeconfig}`,
    `--proxy-mode=${mode}`,
    "--conntrack-max-per-core=0",
    "--oom-score-adj=0",
    "-v=2",
  ];
  const proxy = node.spawn(["kube-proxy", ...flags]);
  await proxy.until("kube-proxy's first sync", () =>
    new RegExp(`"SyncProxyRules complete".*IPv${cluster.family}`, "i").test(proxy.stderr),
  );
  return proxy;
}
