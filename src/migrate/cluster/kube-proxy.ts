// Changes where kube-proxy finds the API.
import { configMapPath, KUBE_PROXY_KUBECONFIG, SERVER_FIELD } from "../../check/cluster/config-maps.js";
import { kubeProxyRoute, RESTART_PENDING } from "../../check/cluster/kube-proxy.js";
import { getIfExists } from "../../kube/api-client.js";
import type { Step } from "../procedure.js";
import { awaitRollout, type ClusterContext, daemonSetPath, editEmbedded, requireReadable } from "./context.js";

export const KUBE_PROXY = "kube-proxy";

/** With no `server`, it only finishes a restart that an earlier run began. */
export function pointKubeProxy(cluster: ClusterContext, server: string | undefined): Step {
  const { api, inputs, listener } = cluster;
  return async () => {
    const kubeconfig = await requireReadable(api, KUBE_PROXY_KUBECONFIG);
    if (!kubeconfig || !(server || kubeProxyRoute(kubeconfig, inputs, [listener])?.isRestartPending)) return [];
    // A run that goes on uses the same time, so that no pod restarts twice.
    const editedAt = server
      ? new Date().toISOString()
      : (kubeconfig.object.metadata.annotations?.[RESTART_PENDING] ?? "");
    const restart = {
      spec: { template: { metadata: { annotations: { "kubectl.kubernetes.io/restartedAt": editedAt } } } },
    };
    const restarting = [
      {
        summary: `restart DaemonSet kube-system/${KUBE_PROXY}`,
        apply: () => api.patch(daemonSetPath(KUBE_PROXY), restart),
      },
      awaitRollout(cluster, KUBE_PROXY),
    ];
    const pending = { [RESTART_PENDING]: editedAt };
    return [
      ...(server
        ? [
            editEmbedded(
              api,
              kubeconfig,
              `set the server to ${server}`,
              (file) => file.setIn(SERVER_FIELD, server),
              pending,
            ),
          ]
        : []),
      ...((await getIfExists(api, daemonSetPath(KUBE_PROXY))) ? restarting : []),
      {
        summary: "record that kube-proxy has restarted",
        apply: () =>
          api.patch(configMapPath(KUBE_PROXY_KUBECONFIG), { metadata: { annotations: { [RESTART_PENDING]: null } } }),
      },
    ];
  };
}
