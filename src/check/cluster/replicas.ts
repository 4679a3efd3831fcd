import { hasStatusCode } from "../../api/errors.js";
import { ConfigError, messageOf } from "../../base/errors.js";
import type { ReplicaState } from "../../replicas/report.js";
import { type Check, type CheckResult, failed, ok, todo } from "../check.js";
import type { CheckInputs } from "../inputs.js";

const REMEDIES: Readonly<Record<Exclude<ReplicaState, "ready">, string>> = {
  unreachable:
    "Every node must reach every apiserver directly: check that it runs, and the firewalls and routes to it.",
  unready: "Look at the unready kube-apiserver's log, and at its etcd member.",
  untrusted: "Compare the untrusted serving certificate with the kubeconfig's CA and tls-server-name.",
};

export const replicasCheck: Check = { id: "replicas", run: ({ cluster }) => judgeReplicas(cluster) };

export function judgeReplicas(cluster: CheckInputs["cluster"]): CheckResult {
  if ("error" in cluster) return failed(messageOf(cluster.error), remedyFor(cluster.error));
  const { members } = cluster.memberList;
  const notReady = members.filter(({ state }) => state !== "ready");
  if (notReady.length > 0)
    return failed(
      notReady.map(({ address, state, reason }) => `${address} is ${state} (${reason})`).join("; "),
      [...new Set(notReady.flatMap(({ state }) => (state === "ready" ? [] : REMEDIES[state])))].join(" "),
    );
  const names = members.map(({ name }) => name).join(", ");
  if (members.length > 1) return ok(`apiservers ${names} answer directly`);
  return todo(
    members.length === 0
      ? "no apiserver is known"
      : `${names} is the only known apiserver, so this node cannot fail over`,
    "Add replicas, each with its own address in --advertise-address.",
  );
}

function remedyFor(error: unknown): string {
  if (error instanceof ConfigError)
    return "Give a working kubeconfig with --kubeconfig, or its folder with --kubernetes-dir.";
  if (hasStatusCode(error, 401)) return "Renew the kubeconfig's credentials, or give others with --kubeconfig.";
  return "Name the apiservers with --server, open their port to this node, and check that the kubeconfig has their CA.";
}
