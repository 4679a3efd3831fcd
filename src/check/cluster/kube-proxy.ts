import { type Endpoint, isLoopback, parseServer } from "../../base/address.js";
import { HTTPS_PORT } from "../../kubeconfig/load.js";
import { isKubeProxyRunning } from "../../proxy/kube-proxy-leftovers.js";
import { kubernetesServiceIn } from "../../replicas/observe/shared-objects.js";
import { type Check, failed, notChecked, ok, todo, withCluster } from "../check.js";
import type { ClusterInputs } from "../inputs.js";
import { describeConfigMap, type EmbeddedFile, KUBE_PROXY_KUBECONFIG, readEmbedded, serverIn } from "./config-maps.js";

const NAME = describeConfigMap(KUBE_PROXY_KUBECONFIG);
/** kube-proxy reads its kubeconfig only at start. An edit sets this annotation, which stays until every pod is new. */
export const RESTART_PENDING = "kubemoor.io/restart-pending";

export interface KubeProxyRoute {
  readonly server: string;
  readonly through: "listener" | "ClusterIP" | "elsewhere";
  readonly isRestartPending: boolean;
}

export function kubeProxyRoute(
  kubeconfig: EmbeddedFile,
  { services }: ClusterInputs,
  listeners: readonly Endpoint[],
): KubeProxyRoute | undefined {
  const server = serverIn(kubeconfig);
  if (!server) return undefined;
  const { host, port } = parseServer(server, HTTPS_PORT);
  const isListener = isLoopback(host) && listeners.some((each) => each.port === port);
  const isClusterIp = host === kubernetesServiceIn(services)?.spec?.clusterIP;
  return {
    server,
    through: isListener ? "listener" : isClusterIp ? "ClusterIP" : "elsewhere",
    isRestartPending: kubeconfig.object.metadata.annotations?.[RESTART_PENDING] !== undefined,
  };
}

export const kubeProxyCheck: Check = withCluster("kube-proxy", async (cluster, { balancer, listeners }) => {
  // A kubelet may read the ConfigMap only while a pod on its node mounts it.
  const { value, unknown } = await readEmbedded(cluster.session.api, KUBE_PROXY_KUBECONFIG);
  const route = value && kubeProxyRoute(value, cluster, listeners.balancer);
  if (!route)
    return isKubeProxyRunning()
      ? notChecked(unknown ?? `kube-proxy runs, and ${NAME} does not say how it reaches the API`)
      : ok("kube-proxy does not run on this node");

  const detail = `${NAME} sends kube-proxy to ${route.server}`;
  if (route.isRestartPending)
    return todo(
      `${detail}, but not every pod has restarted since`,
      "Run the interrupted kubemoor adopt cluster or revert cluster again.",
    );
  if (route.through === "elsewhere") return todo(detail, "Run kubemoor adopt cluster.");
  const isServed = route.through === "listener" ? balancer !== undefined : balancer?.serviceIp?.state === "active";
  if (isServed) return ok(`${detail}, which the balancer serves`);
  return failed(
    `${detail}, which no balancer serves on this node, so kube-proxy cannot start after a reboot`,
    balancer ? "Give the balancer --service-ip auto, and look at kubemoor status." : "Run kubemoor adopt node.",
  );
});
