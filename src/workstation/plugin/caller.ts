// What a client tells its plugin, in KUBERNETES_EXEC_INFO. `@kubernetes/client-node` tells nothing, and Python before 32 no cluster.
import type { ExecCluster } from "../../kubeconfig/exec-plugin.js";

export interface Caller {
  readonly apiVersion: string | undefined;
  readonly cluster: ExecCluster | undefined;
  /** client-go renews exactly at the expiry, and runs no plugin for an entry that has credentials of its own. */
  readonly isClientGo: boolean;
  /** Python runs its plugin in the kubeconfig's folder, and gives the cluster's fields in the order that they have there. */
  readonly isPython: boolean;
}

export function readCaller(info: string = "{}"): Caller {
  const { apiVersion, spec } = JSON.parse(info) as { apiVersion?: string; spec?: { cluster?: ExecCluster } };
  // Each one's serializer starts in a way of its own.
  const isClientGo = info.startsWith('{"kind":"ExecCredential","apiVersion":');
  return { apiVersion, cluster: spec?.cluster, isClientGo, isPython: info.startsWith('{"apiVersion": "') };
}
