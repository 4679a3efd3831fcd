// Finds the reasons why this node must not leave the control plane now. Each is a cause and then a remedy.
import { KUBELET_UNIT } from "../../deploy/units.js";
import type { EtcdMember } from "../../inspect/cluster/etcd.js";
import { APISERVER } from "../../inspect/node/node.js";
import { describeStranded } from "../../replicas/fleet/verdicts.js";
import type { ObservedControlPlane } from "./state.js";

export function findRefusals(observed: ObservedControlPlane): string[] {
  const { node, own, fleet } = observed;
  const refusals = [
    ...findOtherMaintenance(observed),
    ...findMissingReplicas(observed),
    whyQuorumIsAtRisk(observed),
    describeStranded(fleet, own),
    node.programs(APISERVER).length > 1
      ? "more than one kube-apiserver runs on this host's network, and each would get SIGTERM. Stop the other."
      : undefined,
    node.unit(KUBELET_UNIT).isActive
      ? undefined
      : `${KUBELET_UNIT} is not running, so nothing would start the apiserver again. Start it.`,
  ];
  return refusals.filter((each) => each !== undefined);
}

function findOtherMaintenance({ own, others, leaseHolder }: ObservedControlPlane): string[] {
  const held = others.flatMap(({ maintenance }) =>
    maintenance && maintenance.stage !== "shutdown" ? maintenance.node : [],
  );
  const nodes = new Set([...held, ...(leaseHolder === undefined || leaseHolder === own.name ? [] : [leaseHolder])]);
  return [...nodes].map(
    (name) =>
      `${name} is in maintenance. Wait for that, or run kubemoor maintain --end there. If it is gone for good, run kubemoor forget ${name}.`,
  );
}

function findMissingReplicas({ own, others }: ObservedControlPlane): string[] {
  const missing = others.flatMap(({ name, whyNotServing, maintenance }) => {
    if (maintenance?.stage === "shutdown")
      return `${name} has not come back from a shutdown. Wait for it with kubemoor wait replica/${name}. If it is gone for good, run kubemoor forget ${name}.`;
    return whyNotServing && !maintenance
      ? `${whyNotServing}. Wait for it, or repair it. If it is gone for good, run kubemoor forget ${name}.`
      : [];
  });
  if (others.length === 0) return [`${own.name} is the only replica, so its clients have nowhere to go. Add another.`];
  if (missing.length > 0 || others.some(({ isDrained, maintenance }) => !isDrained || maintenance)) return missing;
  return ["every other replica is drained. Run kubemoor undrain on one."];
}

function whyQuorumIsAtRisk({ etcd }: ObservedControlPlane): string | undefined {
  if (!etcd.value) return `${etcd.unknown}, so its quorum may depend on this node. Repair etcd first.`;
  const voters = etcd.value.filter(({ isVoter }) => isVoter);
  if (!voters.some(({ isOnThisNode }) => isOnThisNode)) return undefined;
  const others = voters.filter(({ isOnThisNode }) => !isOnThisNode);
  const unhealthy = others.filter(({ trouble }) => trouble !== undefined);
  const [needed, left] = [Math.floor(voters.length / 2) + 1, others.length - unhealthy.length];
  if (left >= needed) return undefined;
  const remedy =
    unhealthy.length > 0
      ? `Repair or remove ${unhealthy.map(({ name, trouble }) => `${name} (${trouble})`).join(", ")}.`
      : "Add a member.";
  return `etcd needs ${needed} of its ${voters.length} members, and would have ${left} without this node's. ${remedy}`;
}

/** The member that is furthest on needs no catching up, during which etcd would take no write. */
export function chooseSuccessor(members: readonly EtcdMember[]): EtcdMember | undefined {
  const able = members.filter(({ isOnThisNode, isVoter, trouble }) => !isOnThisNode && isVoter && !trouble);
  return able.toSorted((a, b) => b.raftIndex - a.raftIndex)[0];
}
