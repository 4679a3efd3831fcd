import type { NodeObject, ServiceObject } from "../api/objects.js";
import { messageOf } from "../base/errors.js";
import type { Session } from "../client/session.js";
import type { Members } from "../replicas/members.js";
import { listIfAllowed, SERVICES } from "../replicas/shared.js";
import type { Known } from "../replicas/surveyor.js";
import { certificates, clusterInfo, replicas, rights } from "./cluster.js";
import { forwarding, kernel, otherProxy, ports, route } from "./kernel.js";
import { address, kubeconfigs, localhostNodePorts } from "./node.js";
import { type ClusterFacts, type Facts, notChecked, type Outcome } from "./types.js";

export const CHECKS = [
  replicas,
  certificates,
  rights,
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
  known: readonly Known[],
  nodeName: string,
): Promise<ClusterFacts> {
  const [roll, node, services] = await Promise.all([
    members.call(known),
    session.api.get<NodeObject>(`/api/v1/nodes/${nodeName}`).catch(() => undefined),
    listIfAllowed<ServiceObject>(session.api, SERVICES),
  ]);
  return { session, roll, node, services: services.value };
}

/** A check that cannot run, for want of a tool or of root, has found nothing either way. */
export function runChecks(facts: Facts): Promise<(Outcome & { readonly id: string })[]> {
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
