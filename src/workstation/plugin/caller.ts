// What a client tells its plugin, in KUBERNETES_EXEC_INFO. `@kubernetes/client-node` tells nothing, and Python before 32 no cluster.
import { fstatSync } from "node:fs";
import type { ExecCluster } from "../../kubeconfig/exec-plugin.js";

const STDOUT = 1;

export interface Caller {
  readonly apiVersion: string | undefined;
  readonly cluster: ExecCluster | undefined;
  /** client-go renews exactly at the expiry, and runs no plugin for an entry that has credentials of its own. */
  readonly isClientGo: boolean;
  /** Python runs its plugin in the kubeconfig's folder, and gives the cluster's fields in the order that they have there. */
  readonly isPython: boolean;
  /** `@kubernetes/client-node` takes from its own entry whichever half of a certificate and key the plugin leaves out. */
  readonly isClientNode: boolean;
}

export function readCaller(info: string = "{}"): Caller {
  const { apiVersion, spec } = JSON.parse(info) as { apiVersion?: string; spec?: { cluster?: ExecCluster } };
  return {
    apiVersion,
    cluster: spec?.cluster,
    // Each one's serializer starts in a way of its own.
    isClientGo: info.startsWith('{"kind":"ExecCredential","apiVersion":'),
    isPython: info.startsWith('{"apiVersion": "'),
    // Node.js reads a child through a socket, where other runtimes use a pipe.
    isClientNode: apiVersion === undefined && fstatSync(STDOUT).isSocket(),
  };
}
