// Waits for a DaemonSet's pods to be replaced.
import { isReady, type ObjectMeta, type PodObject } from "../../api/objects.js";
import { MINUTE, SECOND } from "../../base/time/clock.js";
import { NAMESPACE } from "../../deploy/rbac.js";
import { type DaemonSetRollout, daemonSetPath } from "../../inspect/cluster/installation.js";
import type { ApiClient } from "../../kube/api-client.js";
import { waitUntil } from "../plan.js";
import type { ClusterAction } from "./actions.js";

/** One more pod must be replaced within this time, and may have to pull its image. */
const ROLLOUT_STALL_MS = 5 * MINUTE;
/** Past a dead node, each look lists the DaemonSet's pods. */
const POD_POLL_MS = SECOND;
const REVISION_LABEL = "controller-revision-hash";

/** The nodes that are not waited for. A function is asked at each look, and so lets the rollout pass a node that dies meanwhile. */
export type DeadNodes = readonly string[] | (() => Promise<readonly string[]>);

export function awaitRollout(name: string, dead: DeadNodes, namespace: string = NAMESPACE): ClusterAction {
  return {
    summary: `wait for DaemonSet ${namespace}/${name}`,
    apply(ports) {
      const look = async (): Promise<string | undefined> => {
        const daemonSet = await ports.api.get<DaemonSetRollout>(daemonSetPath(name, namespace));
        const deadNodes = typeof dead === "function" ? await dead() : dead;
        const isSeen = daemonSet.status?.observedGeneration === daemonSet.metadata.generation;
        return deadNodes.length > 0 && isSeen ? rollPast(ports.api, daemonSet, deadNodes) : whyNotRolledOut(daemonSet);
      };
      const mayListPods = typeof dead === "function" || dead.length > 0;
      return waitUntil(look, ROLLOUT_STALL_MS, ports, mayListPods ? POD_POLL_MS : undefined);
    },
  };
}

export function whyNotRolledOut({ metadata, status = {} }: DaemonSetRollout): string | undefined {
  const {
    observedGeneration,
    desiredNumberScheduled: desired = 0,
    updatedNumberScheduled = 0,
    numberAvailable = 0,
  } = status;
  const name = `DaemonSet ${metadata.namespace}/${metadata.name}`;
  if (observedGeneration !== metadata.generation) return `the controller-manager has not seen the change to ${name}`;
  if (status.numberMisscheduled)
    return `${name} is still on ${status.numberMisscheduled} of the nodes that it must leave`;
  if (updatedNumberScheduled >= desired && numberAvailable >= desired) return undefined;
  return `of the ${desired} pods of ${name}, ${updatedNumberScheduled} are new and ${numberAvailable} available`;
}

/** A dead node's pod uses up `maxUnavailable`, and so halts the rollout. This replaces the others' pods, one at a time. */
async function rollPast(
  api: ApiClient,
  { metadata, spec, status }: DaemonSetRollout,
  deadNodes: readonly string[],
): Promise<string | undefined> {
  const { namespace, name } = metadata;
  const labelSelector = Object.entries(spec.selector.matchLabels)
    .map((pair) => pair.join("="))
    .join();
  const [{ items: pods }, { items: revisions }] = await Promise.all([
    api.list<PodObject>(`/api/v1/namespaces/${namespace}/pods`, { labelSelector }),
    api.list<{ metadata: ObjectMeta; revision: number }>(`/apis/apps/v1/namespaces/${namespace}/controllerrevisions`, {
      labelSelector,
    }),
  ]);
  const latest = revisions.toSorted((a, b) => b.revision - a.revision)[0]?.metadata.labels?.[REVISION_LABEL];
  const live = pods.filter((pod) => !deadNodes.includes(pod.spec.nodeName ?? ""));
  const serving = live.filter((pod) => isReady(pod) && !pod.metadata.deletionTimestamp);
  const old = serving.filter((pod) => pod.metadata.labels?.[REVISION_LABEL] !== latest);
  const desired = (status?.desiredNumberScheduled ?? 0) - (pods.length - live.length);
  const isSettled = serving.length === live.length && live.length >= desired;
  if (isSettled && old.length === 0) return undefined;
  if (isSettled) await api.delete(`/api/v1/namespaces/${namespace}/pods/${old[0]?.metadata.name}`);
  return `DaemonSet ${namespace}/${name} has ${serving.length - old.length} new and ready pods on the nodes that are alive`;
}
