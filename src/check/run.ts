import type { NodeObject, ServiceObject } from "../api/objects.js";
import { messageOf } from "../base/errors.js";
import type { Session } from "../kube/session.js";
import type { KnownReplica } from "../replicas/collector.js";
import type { Members } from "../replicas/observe/members.js";
import { listIfAllowed, SERVICES } from "../replicas/observe/shared-objects.js";
import { certificates, clusterInfo, permissions, replicas } from "./cluster.js";
import { forwarding, kernel, otherProxy, ports, route } from "./kernel.js";
import { address, kubeconfigs, localhostNodePorts } from "./node.js";
import { type CheckInputs, type CheckResult, type ClusterInputs, notChecked } from "./types.js";

export const CHECKS = [
  replicas,
  certificates,
  permissions,
  clusterInfo,
  kernel,
  ports,
  route,
  kubeconfigs,
  forwarding,
  localhostNodePorts,
  otherProxy,
  address,
];

export async function gatherClusterFacts(
  session: Session,
  members: Members,
  known: readonly KnownReplica[],
  nodeName: string,
): Promise<ClusterInputs> {
  const [memberList, node, services] = await Promise.all([
    members.call(known),
    session.api.get<NodeObject>(`/api/v1/nodes/${nodeName}`).catch(() => undefined),
    listIfAllowed<ServiceObject>(session.api, SERVICES),
  ]);
  return { session, memberList, node, services: services.value };
}

/** A check that cannot run, for want of a tool or of root, has found nothing either way. */
export function runChecks(facts: CheckInputs): Promise<(CheckResult & { readonly id: string })[]> {
  return Promise.all(
    CHECKS.map(async (check) => {
      try {
        return { id: check.id, ...(await check.run(facts)) };
      } catch (error) {
        return { id: check.id, ...notChecked(messageOf(error)) };
      }
    }),
  );
}
