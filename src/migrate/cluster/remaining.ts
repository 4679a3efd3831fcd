// Says what still uses the load balancer, as far as the API shows it.
import type { ObjectMeta } from "../../api/objects.js";
import { listSome } from "../../base/text.js";
import { CLUSTER_INFO, KUBE_PROXY_KUBECONFIG, KUBEADM_CONFIG } from "../../inspect/cluster/config-maps.js";
import { ADOPTION_RECORD, type ClusterNode } from "../../inspect/cluster/installation.js";
import { VIRTUAL_ADDRESS_RECORD } from "../../inspect/cluster/virtual-address.js";
import type { ApiClient } from "../../kube/api-client.js";
import { mentions } from "../mentions.js";

const COLLECTIONS = {
  ConfigMap: "/api/v1/configmaps",
  DaemonSet: "/apis/apps/v1/daemonsets",
  Deployment: "/apis/apps/v1/deployments",
  StatefulSet: "/apis/apps/v1/statefulsets",
};
/** `adopt cluster` itself sees to these. */
const HANDLED = [CLUSTER_INFO, KUBE_PROXY_KUBECONFIG, KUBEADM_CONFIG, ADOPTION_RECORD, VIRTUAL_ADDRESS_RECORD].map(
  ({ namespace, name }) => `ConfigMap ${namespace}/${name}`,
);
export const MAX_NAMES = 10;

/** `hosts` are the load balancer's names and addresses. */
export async function describeRemainingUsers(
  api: ApiClient,
  nodes: readonly ClusterNode[],
  hosts: readonly string[],
): Promise<string[]> {
  if (hosts.length === 0) return [];
  const unreported = nodes.filter(({ report }) => !report).map(({ name }) => name);
  const users = nodes
    .filter(({ report }) => report?.kubelet === "elsewhere")
    .map(({ name }) => `the kubelet of ${name}`);
  for (const [kind, path] of Object.entries(COLLECTIONS)) {
    const { items } = await api.list<{ metadata: ObjectMeta; data?: object; spec?: object }>(path);
    const naming = items.filter(({ data, spec }) => hosts.some((host) => mentions([data, spec], host)));
    users.push(
      ...naming
        .map(({ metadata }) => `${kind} ${metadata.namespace}/${metadata.name}`)
        .filter((name) => !HANDLED.includes(name)),
    );
  }
  const address = hosts.join(" or ");
  const findings = [
    users.length > 0 && `These still use ${address}: ${listSome(users, MAX_NAMES)}.`,
    unreported.length > 0 &&
      `No balancer has reported on ${listSome(unreported, MAX_NAMES)}, so a kubelet there may use ${address}. If the node has just joined, run this again in a minute.`,
  ].flatMap((finding) => finding || []);
  return [
    ...(findings.length > 0 ? findings : [`No kubelet, ConfigMap or workload uses ${address}.`]),
    "Secrets, and clients outside the cluster, cannot be seen from here. Look at the load balancer's connections before you stop it.",
  ];
}
