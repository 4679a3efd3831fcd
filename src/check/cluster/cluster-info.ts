import type { ConfigMapObject } from "../../api/objects.js";
import { isLoopback, parseServer } from "../../base/address.js";
import { HTTPS_PORT } from "../../kubeconfig/load.js";
import { type Check, type CheckResult, notChecked, ok, todo, withCluster } from "../check.js";
import {
  CLUSTER_INFO,
  configMapPath,
  describeConfigMap,
  type EmbeddedFile,
  embeddedIn,
  serverIn,
} from "./config-maps.js";

const NAME = describeConfigMap(CLUSTER_INFO);

/** `kubeadm join` writes the server in this ConfigMap into a new node's kubeconfig. */
export const clusterInfoCheck: Check = withCluster("cluster-info", async ({ memberList }) => {
  const client = memberList.members.find(({ state }) => state === "ready")?.client;
  // kubeadm lets only anonymous users read it.
  const info = await client?.readJson<ConfigMapObject>(configMapPath(CLUSTER_INFO), `get ${NAME}`, {
    anonymously: true,
  });
  if (!info) return notChecked(`no apiserver is ready to read ${NAME} from`);
  if (info.value) return judgeClusterInfo(embeddedIn(info.value, CLUSTER_INFO));
  return notChecked(
    [401, 403, 404].includes(info.status ?? 0)
      ? `${NAME} is missing or closed to anonymous readers, as is usual without kubeadm`
      : `${NAME} cannot be read: ${info.unknown}`,
  );
});

export function judgeClusterInfo(info: EmbeddedFile | null): CheckResult {
  const server = info && serverIn(info);
  if (!server) return notChecked(`${NAME} names no server`);
  const detail = `${NAME} sends new nodes to ${server}`;
  return isLoopback(parseServer(server, HTTPS_PORT).host) ? ok(detail) : todo(detail, "Run kubemoor adopt cluster.");
}
