// What the steps on a cluster share.
import type { Document } from "yaml";
import type { Labels, ObjectMeta } from "../../api/objects.js";
import type { Endpoint } from "../../base/address.js";
import { MINUTE } from "../../base/time/clock.js";
import {
  type ConfigMapKey,
  configMapPath,
  describeConfigMap,
  type EmbeddedFile,
  readEmbedded,
} from "../../check/cluster/config-maps.js";
import type { FleetNode } from "../../check/fleet.js";
import type { ClusterInputs } from "../../check/inputs.js";
import { NAMESPACE } from "../../deploy/rbac.js";
import type { ApiClient } from "../../kube/api-client.js";
import { type Action, diffOf, type Narrator, waitUntil } from "../procedure.js";

/** This is for one more pod to be replaced, which may have to pull its image. */
const ROLLOUT_STALL_MS = 5 * MINUTE;

export interface ClusterContext {
  readonly api: ApiClient;
  /** These are `check`'s own, from before the first step. */
  readonly inputs: ClusterInputs;
  readonly fleet: readonly FleetNode[];
  /** Every node's balancer listens here. */
  readonly listener: Endpoint;
  readonly narrator: Narrator;
}

export interface DaemonSetRollout {
  metadata: ObjectMeta;
  spec: { template: { spec: { affinity?: object; containers: { image: string; args?: string[] }[] } } };
  status?: Partial<
    Record<
      | "observedGeneration"
      | "desiredNumberScheduled"
      | "updatedNumberScheduled"
      | "numberAvailable"
      | "numberMisscheduled",
      number
    >
  >;
}

export function daemonSetPath(name: string, namespace: string = NAMESPACE): string {
  return `/apis/apps/v1/namespaces/${namespace}/daemonsets/${name}`;
}

/** Resolves to null if the cluster has no such file. */
export async function requireReadable(api: ApiClient, at: ConfigMapKey): Promise<EmbeddedFile | null> {
  const { value, unknown } = await readEmbedded(api, at);
  if (unknown !== undefined) throw new Error(`${unknown}; give an administrator's kubeconfig with --kubeconfig`);
  return value;
}

/** The write is refused if somebody has changed the ConfigMap since it was read. */
export function editEmbedded(
  api: ApiClient,
  { at, object, file }: EmbeddedFile,
  change: string,
  edit: (document: Document) => void,
  annotations?: Labels,
): Action {
  const document = file.document.clone();
  edit(document);
  const text = document
    .toString({ lineWidth: 0, indentSeq: false })
    .replace(/\n$/, file.text.endsWith("\n") ? "\n" : "");
  const { resourceVersion } = object.metadata;
  return {
    summary: `${change} in ${describeConfigMap(at)}`,
    diff: diffOf(`${at.name}/${at.key}`, file.text, text),
    apply: () => api.patch(configMapPath(at), { metadata: { resourceVersion, annotations }, data: { [at.key]: text } }),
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

export function awaitRollout(
  { api, narrator }: Pick<ClusterContext, "api" | "narrator">,
  name: string,
  namespace: string = NAMESPACE,
): Action {
  const obstacle = async (): Promise<string | undefined> =>
    whyNotRolledOut(await api.get(daemonSetPath(name, namespace)));
  return {
    summary: `wait for DaemonSet ${namespace}/${name}`,
    apply: () => waitUntil(obstacle, ROLLOUT_STALL_MS, narrator),
  };
}
