// Judges the two places from which kubeadm gives new nodes the API's address.
import { valueOf } from "../../api/reading.js";
import { destinationOf } from "../../balancer/destination.js";
import {
  CLUSTER_INFO,
  configurationIn,
  describeConfigMap,
  KUBEADM_CONFIG,
  parseAddress,
  serverIn,
} from "../../inspect/cluster/config-maps.js";
import { listenersOf, type ObservedNode } from "../../inspect/node/node.js";
import { type Check, type CheckResult, notChecked, ok, todo, withCluster } from "../check.js";

/** `kubeadm join` writes the server in this ConfigMap into a new node's kubeconfig. */
export const clusterInfoCheck: Check = withCluster("cluster-info", ({ clusterInfo }, { node }) => {
  const [name, server] = [describeConfigMap(CLUSTER_INFO), serverIn(valueOf(clusterInfo))];
  if (!server) return notChecked(`${name} is missing or names no server, as is usual without kubeadm`);
  return judge(node, server, `${name} sends new nodes to ${server}`);
});

/** kubeadm writes this address into admin.conf on a new control-plane node, and into kube-proxy's kubeconfig at each upgrade. */
export const controlPlaneEndpointCheck: Check = withCluster("control-plane-endpoint", ({ kubeadm }, { node }) => {
  if (!valueOf(kubeadm))
    return notChecked(`${describeConfigMap(KUBEADM_CONFIG)} is missing, as is usual without kubeadm`);
  const { controlPlaneEndpoint } = configurationIn(kubeadm.value);
  return judge(node, controlPlaneEndpoint, `kubeadm's controlPlaneEndpoint is ${controlPlaneEndpoint || "not set"}`);
});

function judge(node: ObservedNode, address: string | undefined, detail: string): CheckResult {
  const local = { listeners: listenersOf(node), ownApiservers: [] };
  const isBalancer = address && destinationOf(parseAddress(address), local) === "balancer";
  return isBalancer ? ok(detail) : todo(detail, "Run kubemoor adopt cluster.");
}
