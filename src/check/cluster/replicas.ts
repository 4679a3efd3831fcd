import { hasStatusCode } from "../../api/errors.js";
import type { HealthState } from "../../apiservers/picker/order.js";
import { SHARED_FAULT_TOPIC } from "../../apiservers/vetting/fault-reporter.js";
import type { BalancerStatus } from "../../balancer/status.js";
import { ConfigError, messageOf } from "../../base/errors.js";
import type { Inspection } from "../../inspect/inspection.js";
import { LostQuorumError } from "../../kube/lost-quorum.js";
import type { ProbedReplica } from "../../replicas/observe/replica-list.js";
import { type Check, type CheckResult, failed, ok, todo } from "../check.js";

/** The balancer holds these against a replica that answers /readyz. */
const READY_AND_WRONG: readonly HealthState[] = ["foreign", "unauthorized", "untrusted"];

export const replicasCheck: Check<Inspection> = {
  id: "replicas",
  run({ cluster, clusterError, node }) {
    const balancer = node.balancer.status;
    if (cluster) return judgeReplicas(cluster.members, balancer);
    if (clusterError instanceof LostQuorumError) return failed(clusterError.message, "Bring a majority of them back.");
    const shared = balancer?.problems.find(({ topic }) => topic === SHARED_FAULT_TOPIC);
    return shared
      ? failed(shared.message, "kubemoor status shows each replica.")
      : failed(messageOf(clusterError), remedyFor(clusterError));
  },
};

export function judgeReplicas(members: readonly ProbedReplica[], balancer?: BalancerStatus): CheckResult {
  const faults = members.flatMap((member) => faultOf(member, balancer) ?? []);
  if (faults.length > 0)
    return failed(
      faults.map(({ what }) => what).join("; "),
      [...new Set(faults.map(({ remedy }) => remedy))].join(" "),
    );
  const names = members.map(({ name }) => name).join(", ");
  if (members.length > 1) return ok(`apiservers ${names} answer directly`);
  return todo(
    members.length === 0
      ? "no apiserver is known"
      : `${names} is the only known apiserver, so this node cannot fail over`,
    members.some(({ isListed }) => isListed)
      ? "Add replicas, each with its own address in --advertise-address."
      : "Give the others in --server. A node that has joined discovers them by itself.",
  );
}

function faultOf(
  member: ProbedReplica,
  balancer: BalancerStatus | undefined,
): { what: string; remedy: string } | undefined {
  const { name, address, state, reason, isListed, rejectsCredentials } = member;
  const who = name === address ? address : `${name} at ${address}`;
  const what = `${who} is ${state} (${reason})`;
  const seen = balancer?.replicas.find((each) => each.address === address);
  if (state === "unready") return { what, remedy: "Look at the unready kube-apiserver's log, and at its etcd member." };
  if (state === "untrusted")
    return { what, remedy: "Compare the untrusted serving certificate with the kubeconfig's CA and tls-server-name." };
  if (state === "unreachable")
    return {
      what,
      remedy: isListed
        ? "Every node must reach every apiserver directly: check that it runs, and the firewalls and routes to it."
        : `Start it again, or if it is gone for good, run kubemoor forget ${name}.`,
    };
  if (seen && READY_AND_WRONG.includes(seen.state))
    return { what: `${who} is ${seen.state} (${seen.reason})`, remedy: "kubemoor status shows each replica." };
  return rejectsCredentials
    ? { what: `${who} answers 401 to these credentials`, remedy: "Compare its --client-ca-file with the others'." }
    : undefined;
}

function remedyFor(error: unknown): string {
  if (error instanceof ConfigError)
    return "Give a working kubeconfig with --kubeconfig, or its folder with --kubernetes-dir.";
  if (hasStatusCode(error, 401)) return "Renew the kubeconfig's credentials, or give others with --kubeconfig.";
  return "Look at the apiservers and at etcd, with kubemoor check on a control-plane node. If they run, name them with --server, open their port to this node, and check that the kubeconfig has their CA.";
}
