import type { Labels } from "../../api/objects.js";
import { isLoopback, parseServer } from "../../base/address.js";
import { HTTPS_PORT } from "../../kubeconfig/load.js";
import { type Check, notChecked, ok, todo, withCluster } from "../check.js";

const CLUSTER_INFO = "ConfigMap kube-public/cluster-info";

/** `kubeadm join` writes the server in this ConfigMap into a new node's kubeconfig. */
export const clusterInfoCheck: Check = withCluster("cluster-info", async ({ memberList }) => {
  const client = memberList.members.find(({ state }) => state === "ready")?.client;
  // kubeadm lets only anonymous users read it.
  const info = await client?.readJson<{ data?: Labels }>(
    "/api/v1/namespaces/kube-public/configmaps/cluster-info",
    "get configmaps/cluster-info in kube-public",
    { anonymously: true },
  );
  if (!info) return notChecked(`no apiserver is ready to read ${CLUSTER_INFO} from`);
  if (info.unknown !== undefined)
    return notChecked(
      [401, 403, 404].includes(info.status ?? 0)
        ? `${CLUSTER_INFO} is missing or closed to anonymous readers, as is usual without kubeadm`
        : `${CLUSTER_INFO} cannot be read: ${info.unknown}`,
    );
  const server = /server: (\S+)/.exec(info.value?.data?.kubeconfig ?? "")?.[1];
  if (!server) return notChecked(`${CLUSTER_INFO} names no server`);
  const detail = `${CLUSTER_INFO} sends new nodes to ${server}`;
  return isLoopback(parseServer(server, HTTPS_PORT).host)
    ? ok(detail)
    : todo(
        detail,
        "Before that address goes, change it there and in kubeadm's controlPlaneEndpoint: see docs/joining.md.",
      );
});
