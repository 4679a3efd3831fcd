// Replaces kube-proxy with kubemoor's proxy, and back. kube-proxy's DaemonSet is only kept off the nodes, so that it can return.
import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import { isLabelKey, isLabelValue } from "../../api/labels.js";
import { ConfigError } from "../../base/errors.js";
import { StoredFormat } from "../../base/stored-format.js";
import { NAMESPACE, PROXY_NAME } from "../../deploy/rbac.js";
import { IDLE_CONTAINER } from "../../deploy/workloads.js";
import {
  type DaemonSetRollout,
  daemonSetPath,
  deadNodesOf,
  type Installation,
  KUBE_PROXY,
} from "../../inspect/cluster/installation.js";
import type { ChangePlan } from "../plan.js";
import { type ClusterAction, type ClusterPorts, deletion } from "./actions.js";
import { type ObjectPreview, planApply } from "./objects.js";
import { kubeProxyMetrics, noteDeadNodes, planCleanup } from "./proxy-removal.js";
import { awaitRollout, whyNotRolledOut } from "./rollout.js";

/** Holds the affinity that kube-proxy's pods had. */
export const PREVIOUS_AFFINITY = "kubemoor.io/previous-affinity";
const AFFINITY_FORMAT = new StoredFormat(1, z.object({ affinity: z.looseObject({}).optional() }));
/** No node has this label, unless the operator wants kube-proxy on it. */
const KEEPS_KUBE_PROXY = { key: "kubemoor.io/kube-proxy", operator: "Exists" };
const REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution";
/** Kubernetes' version skew policy lets kube-proxy be this many minor releases behind an apiserver. */
const MAX_KUBE_PROXY_SKEW = 3;

interface Affinity {
  readonly nodeAffinity?: { readonly [REQUIRED]?: { readonly nodeSelectorTerms: { matchExpressions?: object[] }[] } };
}

export interface ProxyChoice {
  readonly image: string;
  /** Only the nodes with this label change over. */
  readonly label: readonly [key: string, value: string] | undefined;
}

export function parseNodeLabel(text: string): ProxyChoice["label"] {
  const [key = "", value, ...more] = text.split("=").map((part) => part.trim());
  if (isLabelKey(key) && value !== undefined && isLabelValue(value) && more.length === 0) return [key, value];
  throw new ConfigError(`--node-selector: ${JSON.stringify(text)} is not one label; write KEY=VALUE`);
}

export function hasReplacedKubeProxy({ proxy, kubeProxy }: Installation): boolean {
  return proxy !== undefined || kubeProxy?.metadata.annotations?.[PREVIOUS_AFFINITY] !== undefined;
}

/** `preview` is of the proxy's DaemonSet. */
export function planOurProxy(
  installation: Installation,
  { label }: ProxyChoice,
  preview: ObjectPreview,
): ClusterAction[] {
  const { proxy, helmProxy, kubeProxy } = installation;
  if (helmProxy) {
    const { namespace, name } = helmProxy.metadata;
    throw new Error(
      `Helm runs the proxy, as DaemonSet ${namespace}/${name}; leave out --proxy, or uninstall that release`,
    );
  }
  // A server-side apply would keep the containers that an unfinished revert has put there.
  const { containers, initContainers } = (preview.manifest as unknown as DaemonSetRollout).spec.template.spec;
  const repair: ClusterAction = {
    summary: `take the containers that delete the rules out of DaemonSet ${NAMESPACE}/${PROXY_NAME}`,
    apply: ({ api }) =>
      api.patch(daemonSetPath(PROXY_NAME), { spec: { template: { spec: { containers, initContainers } } } }),
  };
  const isCleaning = proxy?.spec.template.spec.containers.some(({ name }) => name === IDLE_CONTAINER);
  const changes = [...(isCleaning ? [repair] : []), ...planApply(preview)];
  const isRolling = changes.length > 0 || (proxy && whyNotRolledOut(proxy));
  const installing = [...changes, ...(isRolling ? [awaitRollout(PROXY_NAME, deadNodesOf(installation))] : [])];
  if (!kubeProxy) return installing;

  const original = originalAffinity(kubeProxy);
  const requirement = label ? { key: label[0], operator: "NotIn", values: [label[1]] } : KEEPS_KUBE_PROXY;
  // A node must match one term, so every term gets the requirement.
  const nodeSelectorTerms = (original?.nodeAffinity?.[REQUIRED]?.nodeSelectorTerms ?? [{}]).map((term) => ({
    ...term,
    matchExpressions: [...(term.matchExpressions ?? []), requirement],
  }));
  const affinity = { ...original, nodeAffinity: { ...original?.nodeAffinity, [REQUIRED]: { nodeSelectorTerms } } };
  const summary = `keep DaemonSet ${NAMESPACE}/${KUBE_PROXY} off ${label ? `the nodes with ${label.join("=")}` : "every node"}`;
  const record = JSON.stringify(AFFINITY_FORMAT.withVersion({ affinity: original && { ...original } }));
  return [...installing, ...planAffinity(installation, kubeProxy, summary, affinity, record)];
}

export function planKubeProxy(installation: Installation): ChangePlan<ClusterPorts> {
  const { proxy, kubeProxy, kubeProxyConfig } = installation;
  if (!kubeProxy) {
    const read = "kubectl get -n kube-system configmap kubeadm-config -o jsonpath={.data.ClusterConfiguration}";
    const command = `${read} > kubeadm.yaml && kubeadm init phase addon kube-proxy --config kubeadm.yaml`;
    return {
      actions: [],
      instructions: [{ where: "a control-plane node", command, purpose: "install kube-proxy, which was deleted" }],
    };
  }
  const summary = `let DaemonSet ${NAMESPACE}/${KUBE_PROXY} back onto its nodes`;
  const deadNodes = deadNodesOf(installation);
  const removal = proxy && [
    ...planCleanup(proxy, kubeProxyMetrics(kubeProxyConfig?.file), deadNodes),
    deletion(`DaemonSet ${NAMESPACE}/${PROXY_NAME}`, daemonSetPath(PROXY_NAME)),
  ];
  return {
    actions: [
      ...planAffinity(installation, kubeProxy, summary, originalAffinity(kubeProxy), undefined),
      ...(removal ?? []),
    ],
    warnings: warnOfSkew(kubeProxy, installation.apiserverVersion),
    notes: proxy ? noteDeadNodes(deadNodes) : [],
  };
}

/** `kubeadm upgrade` skips kube-proxy while ours runs, so its image may be years old. */
function warnOfSkew({ spec }: DaemonSetRollout, apiserverVersion: string): string[] {
  const image = spec.template.spec.containers[0]?.image ?? "";
  const minorIn = (text: string): number => Number(/(?:^|:)v?1\.(\d+)\./.exec(text)?.[1]);
  const skew = minorIn(apiserverVersion) - minorIn(image);
  if (!(skew > MAX_KUBE_PROXY_SKEW)) return [];
  return [
    `DaemonSet ${NAMESPACE}/${KUBE_PROXY} has the image ${image}, which is ${skew} minor releases behind the apiserver's ${apiserverVersion}, and the version skew policy allows ${MAX_KUBE_PROXY_SKEW}. Give it a newer one with kubectl set image`,
  ];
}

function originalAffinity({ metadata, spec }: DaemonSetRollout): Affinity | undefined {
  const recorded = metadata.annotations?.[PREVIOUS_AFFINITY];
  if (recorded === undefined) return spec.template.spec.affinity;
  const { value } = AFFINITY_FORMAT.readJson(recorded);
  if (!value)
    throw new Error(
      `the annotation ${PREVIOUS_AFFINITY} of DaemonSet ${KUBE_PROXY} is damaged, or from a newer kubemoor`,
    );
  return value.affinity;
}

/** One write changes the affinity and the record of the old one. */
function planAffinity(
  installation: Installation,
  daemonSet: DaemonSetRollout,
  summary: string,
  affinity: Affinity | undefined,
  record: string | undefined,
): ClusterAction[] {
  const waiting = awaitRollout(KUBE_PROXY, deadNodesOf(installation));
  const isRecorded = daemonSet.metadata.annotations?.[PREVIOUS_AFFINITY] !== undefined;
  if (isDeepStrictEqual(daemonSet.spec.template.spec.affinity, affinity) && isRecorded === (record !== undefined))
    return whyNotRolledOut(daemonSet) ? [waiting] : [];
  // The other kinds of patch would merge the new affinity into the old.
  const put = (path: string, value: unknown): object => ({ op: "add", path, value });
  const key = `/metadata/annotations/${PREVIOUS_AFFINITY.replace("/", "~1")}`;
  const recording = record === undefined ? (isRecorded ? [{ op: "remove", path: key }] : []) : [put(key, record)];
  const patch = [...recording, put("/spec/template/spec/affinity", affinity ?? null)];
  return [{ summary, apply: ({ api }) => api.patch(daemonSetPath(KUBE_PROXY), patch, { type: "json" }) }, waiting];
}
