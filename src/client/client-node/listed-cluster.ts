import type { Cluster } from "@kubernetes/client-node";
import { type Endpoint, formatEndpoint } from "../../base/address.js";

/** Where a client's requests go: a kubeconfig's cluster entry, and the replicas that are listed for it. */
export interface ListedCluster {
  readonly cluster: Cluster;
  readonly servers: readonly Endpoint[];
}

/**
 * Clusters may share a `server`, such as a node's balancer or a name behind each one's own proxy. A kubeconfig that is loaded
 * again may have a new CA or another replica, and is still about the same cluster.
 */
export function isSameCluster(a: ListedCluster, b: ListedCluster): boolean {
  const fields = ["server", "name", "proxyUrl", "tlsServerName"] as const;
  if (fields.some((field) => a.cluster[field] !== b.cluster[field])) return false;
  if (a.servers.length === 0 || b.servers.length === 0) return a.servers.length === b.servers.length;
  const listed = a.servers.map(formatEndpoint);
  return b.servers.some((server) => listed.includes(formatEndpoint(server)));
}
