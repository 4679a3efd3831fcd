import { valueOf } from "../../api/reading.js";
import { countOf } from "../../base/text.js";
import type { EtcdMember } from "../../inspect/cluster/etcd.js";
import { type Check, type CheckResult, failed, notChecked, ok, todo } from "../check.js";

export const etcdCheck: Check = {
  id: "etcd",
  appliesTo: ({ node }) => node.apiserver !== undefined,
  run({ etcd }) {
    if (!etcd) return notChecked("asking etcd needs root, for the apiserver's key");
    return etcd.unknown
      ? failed(etcd.unknown, "Look at etcd's log on each control-plane node.")
      : judgeMembers(valueOf(etcd));
  },
};

export function judgeMembers(members: readonly EtcdMember[]): CheckResult {
  const voters = members.filter(({ isVoter }) => isVoter);
  const unwell = voters.filter(({ trouble }) => trouble !== undefined);
  const needed = Math.floor(voters.length / 2) + 1;
  const spare = voters.length - unwell.length - needed;
  const roleOf = ({ isLeader, isVoter, isAnswering, trouble }: EtcdMember): string => {
    if (!isAnswering) return ` (no answer: ${trouble})`;
    if (!isVoter) return " (learner)";
    return trouble ? ` (${trouble})` : isLeader ? " (leader)" : "";
  };
  const list = members
    .toSorted((a, b) => a.name.localeCompare(b.name))
    .map((each) => each.name + roleOf(each))
    .join(", ");
  const answering = voters.filter(({ isAnswering }) => isAnswering).length;
  if (spare < 0)
    return answering < needed
      ? failed(
          `etcd has lost its quorum, unless this node alone is cut off: it needs ${needed} of its ${voters.length} voters, and this node reaches ${answering}. Its members are ${list}`,
          "Run kubemoor check on another control-plane node, and bring the missing members back. If they are gone for good, follow the runbook for a lost quorum.",
        )
      : failed(
          `too few of etcd's members are healthy: ${list}`,
          "Look at their logs and alarms, and at the network between them.",
        );
  const detail = `etcd's members are ${list}, and ${spare === 0 ? "no more" : `${countOf(spare, "voter")}`} may fail`;
  if (unwell.length > 0)
    return failed(
      detail,
      "Repair that member. If it is gone for good, remove it with etcdctl member remove, since it still counts for the quorum.",
    );
  return spare === 0 ? todo(detail, "Run three members.") : ok(detail);
}
