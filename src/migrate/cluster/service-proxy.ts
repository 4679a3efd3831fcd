// Replaces kube-proxy with kubemoor's proxy, and back. kube-proxy's DaemonSet is only kept off the nodes, so that it can return.
import { isDeepStrictEqual } from "node:util";
import { isLabelKey, isLabelValue } from "../../api/labels.js";
import { ConfigError } from "../../base/errors.js";
import { configurationIn, KUBE_PROXY_KUBECONFIG, KUBEADM_CONFIG } from "../../check/cluster/config-maps.js";
import { buildProxy } from "../../deploy/manifests.js";
import { PROXY_NAME } from "../../deploy/rbac.js";
import { getIfExists } from "../../kube/api-client.js";
import { listOwnWorkloads } from "../../kube/own-objects.js";
import type { Action, Step } from "../procedure.js";
import {
  awaitRollout,
  type ClusterContext,
  type DaemonSetRollout,
  daemonSetPath,
  editEmbedded,
  requireReadable,
  whyNotRolledOut,
} from "./context.js";
import { KUBE_PROXY } from "./kube-proxy.js";
import { planApply } from "./objects.js";
import { isFromHelm, planRemoval } from "./proxy-removal.js";

/** It holds `{ "version": 1, "affinity": ... }`, with the affinity that kube-proxy's pods had. */
const PREVIOUS_AFFINITY = "kubemoor.io/previous-affinity";
/** No node has this label, unless the operator wants kube-proxy on it. */
const KEEPS_KUBE_PROXY = { key: "kubemoor.io/kube-proxy", operator: "Exists" };
const REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution";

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

export function installProxy(cluster: ClusterContext, { image, label }: ProxyChoice): Step {
  const { api, narrator } = cluster;
  return async () => {
    const released = (await listOwnWorkloads<DaemonSetRollout>(api, "proxy")).find(isFromHelm);
    if (released) {
      const { namespace, name } = released.metadata;
      throw new Error(
        `Helm runs the proxy, as DaemonSet ${namespace}/${name}; leave out --proxy, or uninstall that release`,
      );
    }
    const config = await requireReadable(api, { ...KUBE_PROXY_KUBECONFIG, key: "config.conf" });
    const nodeSelector = label && Object.fromEntries([label]);
    const actions = await planApply(api, buildProxy({ image }, config?.file, narrator.warn, nodeSelector));
    const present = await getIfExists<DaemonSetRollout>(api, daemonSetPath(PROXY_NAME));
    return actions.length > 0 || !present || whyNotRolledOut(present)
      ? [...actions, awaitRollout(cluster, PROXY_NAME)]
      : [];
  };
}

export function withdrawKubeProxy(cluster: ClusterContext, { label }: ProxyChoice): Step {
  return async () => {
    const daemonSet = await getIfExists<DaemonSetRollout>(cluster.api, daemonSetPath(KUBE_PROXY));
    if (!daemonSet) return [];
    const original = originalAffinity(daemonSet);
    const requirement = label ? { key: label[0], operator: "NotIn", values: [label[1]] } : KEEPS_KUBE_PROXY;
    // A node must match one term, so every term gets the requirement.
    const nodeSelectorTerms = (original?.nodeAffinity?.[REQUIRED]?.nodeSelectorTerms ?? [{}]).map((term) => ({
      ...term,
      matchExpressions: [...(term.matchExpressions ?? []), requirement],
    }));
    const affinity = { ...original, nodeAffinity: { ...original?.nodeAffinity, [REQUIRED]: { nodeSelectorTerms } } };
    const summary = `keep DaemonSet kube-system/${KUBE_PROXY} off ${label ? `the nodes with ${label.join("=")}` : "every node"}`;
    return planAffinity(cluster, daemonSet, summary, affinity, JSON.stringify({ version: 1, affinity: original }));
  };
}

/** `kubeadm upgrade` installs kube-proxy afresh unless this is set. */
export function setKubeadmProxyDisabled({ api }: ClusterContext, disabled: boolean): Step {
  return async () => {
    const config = await requireReadable(api, KUBEADM_CONFIG);
    if (!config || (configurationIn(config).proxy?.disabled ?? false) === disabled) return [];
    return [
      editEmbedded(api, config, `set proxy.disabled to ${disabled}`, (file) =>
        file.set("proxy", file.createNode(disabled ? { disabled } : {})),
      ),
    ];
  };
}

export function restoreKubeProxy(cluster: ClusterContext): Step {
  const { api } = cluster;
  return async () => {
    const ours = await getIfExists<DaemonSetRollout>(api, daemonSetPath(PROXY_NAME));
    const theirs = await getIfExists<DaemonSetRollout>(api, daemonSetPath(KUBE_PROXY));
    if (!ours && theirs?.metadata.annotations?.[PREVIOUS_AFFINITY] === undefined) return [];
    const enabling = await setKubeadmProxyDisabled(cluster, false)();
    if (!theirs) {
      const read = "kubectl get -n kube-system configmap kubeadm-config -o jsonpath={.data.ClusterConfiguration}";
      const command = `${read} > kubeadm.yaml && kubeadm init phase addon kube-proxy --config kubeadm.yaml`;
      return [
        ...enabling,
        { where: "a control-plane node", command, purpose: "install kube-proxy, which was deleted" },
      ];
    }
    const summary = `let DaemonSet kube-system/${KUBE_PROXY} back onto its nodes`;
    return [
      ...enabling,
      ...planAffinity(cluster, theirs, summary, originalAffinity(theirs), undefined),
      ...(ours && !isFromHelm(ours) ? planRemoval(cluster, ours) : []),
    ];
  };
}

function originalAffinity({ metadata, spec }: DaemonSetRollout): Affinity | undefined {
  const recorded = metadata.annotations?.[PREVIOUS_AFFINITY];
  return recorded === undefined
    ? spec.template.spec.affinity
    : (JSON.parse(recorded) as { affinity?: Affinity }).affinity;
}

/** One write changes the affinity and the record of the old one. */
function planAffinity(
  cluster: ClusterContext,
  daemonSet: DaemonSetRollout,
  summary: string,
  affinity: Affinity | undefined,
  record: string | undefined,
): Action[] {
  const waiting = awaitRollout(cluster, KUBE_PROXY);
  if (isDeepStrictEqual(daemonSet.spec.template.spec.affinity, affinity))
    return whyNotRolledOut(daemonSet) ? [waiting] : [];
  // The other kinds of patch would merge the new affinity into the old.
  const put = (path: string, value: unknown): object => ({ op: "add", path, value });
  const patch = [
    put("/metadata/annotations", { ...daemonSet.metadata.annotations, [PREVIOUS_AFFINITY]: record }),
    put("/spec/template/spec/affinity", affinity ?? null),
  ];
  return [{ summary, apply: () => cluster.api.patch(daemonSetPath(KUBE_PROXY), patch, { type: "json" }) }, waiting];
}
