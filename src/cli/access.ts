import type { Access } from "../client/session.js";
import * as kinds from "./kinds.js";
import type { Table } from "./settings.js";

/** The settings of every command that calls the API through the library. */
export const ACCESS_SETTINGS: Table<Access> = {
  server: { kind: kinds.servers, default: "", help: "apiservers to start from; without it, those in the kubeconfig" },
  kubeconfig: {
    kind: kinds.optionalKubeconfigPaths,
    default: "",
    help: "the cluster's CA and credentials; without it, $KUBECONFIG, ~/.kube/config or the pod's service account",
  },
  context: { kind: kinds.optionalName, default: "", help: "the kubeconfig's context, if not its current one" },
};
