import { kubeProxyRoute } from "../../inspect/cluster/cluster.js";
import {
  describeConfigMap,
  KUBE_PROXY_KUBECONFIG,
  restartPendingSince,
  serverIn,
} from "../../inspect/cluster/config-maps.js";
import { listenersOf } from "../../inspect/node/node.js";
import { type Check, failed, notChecked, ok, todo, withCluster } from "../check.js";
import { remedyForSilentBalancer } from "../node/units.js";

const NAME = describeConfigMap(KUBE_PROXY_KUBECONFIG);

export const kubeProxyCheck: Check = withCluster("kube-proxy", (cluster, { node }) => {
  // A kubelet may read the ConfigMap only while a pod on its node mounts it.
  const { value: kubeconfig, unknown } = cluster.kubeProxy;
  const route = kubeProxyRoute(cluster, listenersOf(node));
  if (!route)
    return node.programs("kube-proxy").length > 0
      ? notChecked(unknown ?? `kube-proxy runs, and ${NAME} does not say how it reaches the API`)
      : ok("kube-proxy does not run on this node");

  const detail = `${NAME} sends kube-proxy to ${serverIn(kubeconfig)}`;
  if (restartPendingSince(kubeconfig) !== undefined)
    return todo(
      `${detail}, but not every pod has restarted since`,
      "Run the interrupted kubemoor adopt cluster or revert cluster again.",
    );
  if (route === "elsewhere") return todo(detail, "Run kubemoor adopt cluster.");
  const balancer = node.balancer.status;
  const isServed = route === "listener" ? balancer !== undefined : balancer?.serviceIp?.state === "active";
  if (isServed) return ok(`${detail}, which the balancer serves`);
  if (node.balancer.state === "stuck") return notChecked(`${detail}, and ${node.balancer.reason}`);
  return failed(
    `${detail}, which no balancer serves on this node, so kube-proxy cannot start after a reboot`,
    balancer ? "Give the balancer --service-ip auto, and look at kubemoor status." : remedyForSilentBalancer(node),
  );
});
