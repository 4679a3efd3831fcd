// The one planner for a cluster: it gives the actions that lead from what was observed to what is desired. It does no I/O.
import { isDeepStrictEqual } from "node:util";
import { diffOf } from "../../base/diff.js";
import { toYaml } from "../../base/yaml/write.js";
import { NAMESPACE } from "../../deploy/rbac.js";
import type { ObservedCluster } from "../../inspect/cluster/cluster.js";
import {
  configMapPath,
  configurationIn,
  describeConfigMap,
  KUBE_PROXY_KUBECONFIG,
  RESTART_PENDING,
  restartPendingSince,
  SERVER_FIELD,
} from "../../inspect/cluster/config-maps.js";
import {
  ADOPTION_FORMAT,
  ADOPTION_RECORD,
  type ApiAddresses,
  daemonSetPath,
  deadNodesOf,
  type Installation,
  KUBE_PROXY,
} from "../../inspect/cluster/installation.js";
import { VIRTUAL_ADDRESS_RECORD } from "../../inspect/cluster/virtual-address.js";
import { leasePath } from "../../kube/own-objects.js";
import type { ChangePlan } from "../plan.js";
import { type ClusterAction, type ClusterPorts, deletion, EmbeddedEditor, patchConfigMap } from "./actions.js";
import { DELETE_CONTROLLER, isAdopted, planController } from "./controller.js";
import { type ObjectPreview, planApply, planDeletion } from "./objects.js";
import { awaitRollout } from "./rollout.js";
import { hasReplacedKubeProxy, planKubeProxy, planOurProxy, type ProxyChoice } from "./service-proxy.js";

export interface ClusterState extends ObservedCluster {
  readonly installation: Installation;
  /** The previews are of kubemoor's CRDs and permissions. */
  readonly objects: readonly ObjectPreview[];
  readonly observedAt: number;
}

export interface DesiredCluster {
  /** A place that is not named here keeps its address. */
  readonly addresses: ApiAddresses;
  /** A cluster that is to have none of kubemoor's objects has no record. */
  readonly record: ApiAddresses | undefined;
  /** kubeadm's certSANs get these too. */
  readonly certSANs: readonly string[];
  /** With undefined, whichever proxy serves goes on. */
  readonly proxy: (ProxyChoice & { readonly preview: ObjectPreview }) | typeof KUBE_PROXY | undefined;
  /** With undefined, a controller that runs goes on, unless all of kubemoor's objects are to go. */
  readonly controller?: ObjectPreview | undefined;
}

export function planDifference(cluster: ClusterState, desired: DesiredCluster): ChangePlan<ClusterPorts> {
  const { installation } = cluster;
  const { controlPlaneEndpoint, clusterInfo, kubeProxy } = desired.addresses;
  const kubeadm = new EmbeddedEditor(cluster.kubeadm.value);
  const proxy = planProxy(cluster, desired, kubeadm);
  const present = configurationIn(cluster.kubeadm.value).apiServer?.certSANs ?? [];
  const added = desired.certSANs.filter((name) => !present.includes(name));
  const removal: ChangePlan<ClusterPorts> =
    desired.record || proxy.instructions?.length ? { actions: [] } : planRemoval(cluster);
  const controller = planController(installation, desired.controller);
  return {
    ...proxy,
    warnings: [...(proxy.warnings ?? []), ...(removal.warnings ?? []), ...(controller.warnings ?? [])],
    actions: [
      ...(desired.record
        ? [...cluster.objects.flatMap(planApply), ...planRecord(installation.record, desired.record)]
        : []),
      ...planKubeProxyServer(cluster, kubeProxy),
      ...proxy.actions,
      ...added.flatMap((name, index) =>
        kubeadm.set(["apiServer", "certSANs", present.length + index], name, `add ${name} to apiServer.certSANs`),
      ),
      ...(controlPlaneEndpoint === undefined
        ? []
        : kubeadm.set(
            ["controlPlaneEndpoint"],
            controlPlaneEndpoint || undefined,
            controlPlaneEndpoint
              ? `set controlPlaneEndpoint to ${controlPlaneEndpoint}`
              : "remove controlPlaneEndpoint",
          )),
      // The controller-manager then signs the ConfigMap again for each bootstrap token.
      ...(clusterInfo
        ? new EmbeddedEditor(cluster.clusterInfo.value).set(
            SERVER_FIELD,
            clusterInfo,
            `set the server to ${clusterInfo}`,
          )
        : []),
      ...controller.actions,
      ...removal.actions,
    ],
  };
}

/** Unless `proxy.disabled` is set, `kubeadm upgrade` installs kube-proxy afresh, and so drops the affinity that keeps it off nodes. */
function planProxy(
  { installation, kubeadm: config }: ClusterState,
  { proxy }: DesiredCluster,
  kubeadm: EmbeddedEditor,
): ChangePlan<ClusterPorts> {
  const setDisabled = (disabled: boolean): ClusterAction[] =>
    (configurationIn(config.value).proxy?.disabled ?? false) === disabled
      ? []
      : kubeadm.set(["proxy", "disabled"], disabled || undefined, `set proxy.disabled to ${disabled}`);
  if (!proxy || (proxy === KUBE_PROXY && !hasReplacedKubeProxy(installation))) return { actions: [] };
  if (proxy !== KUBE_PROXY)
    return { actions: [...planOurProxy(installation, proxy, proxy.preview), ...setDisabled(true)] };
  const plan = planKubeProxy(installation);
  return { ...plan, actions: [...setDisabled(false), ...plan.actions] };
}

/** With no `server`, it only finishes a restart that an earlier run began. */
function planKubeProxyServer(
  { kubeProxy, installation, observedAt }: ClusterState,
  server: string | undefined,
): ClusterAction[] {
  // A run that goes on uses the same time, so that no pod restarts twice.
  const editedAt = server ? new Date(observedAt).toISOString() : restartPendingSince(kubeProxy.value);
  if (editedAt === undefined) return [];
  const editing = server
    ? new EmbeddedEditor(kubeProxy.value).set(SERVER_FIELD, server, `set the server to ${server}`, {
        [RESTART_PENDING]: editedAt,
      })
    : [];
  const restart = {
    spec: { template: { metadata: { annotations: { "kubectl.kubernetes.io/restartedAt": editedAt } } } },
  };
  const restarting: ClusterAction[] = [
    {
      summary: `restart DaemonSet ${NAMESPACE}/${KUBE_PROXY}`,
      apply: ({ api }) => api.patch(daemonSetPath(KUBE_PROXY), restart),
    },
    awaitRollout(KUBE_PROXY, deadNodesOf(installation)),
  ];
  const done = { metadata: { annotations: { [RESTART_PENDING]: null } } };
  return [
    ...editing,
    ...(installation.kubeProxy ? restarting : []),
    {
      summary: "record that kube-proxy has restarted",
      apply: ({ api }) => api.patch(configMapPath(KUBE_PROXY_KUBECONFIG), done),
    },
  ];
}

function planRecord(before: ApiAddresses = {}, record: ApiAddresses): ClusterAction[] {
  if (isDeepStrictEqual(before, record)) return [];
  const { version } = ADOPTION_FORMAT.withVersion(record);
  return [
    {
      summary: `record the old addresses in ${describeConfigMap(ADOPTION_RECORD)}`,
      diff: diffOf(ADOPTION_RECORD.name, toYaml(before), toYaml(record)),
      apply: ({ api }) => patchConfigMap(api, ADOPTION_RECORD, { version: String(version), ...record }),
    },
  ];
}

function planRemoval({ installation, objects }: ClusterState): ChangePlan<ClusterPorts> {
  const { controller, hasInventories, leases, record, virtualAddress } = installation;
  const records = [...(virtualAddress.value ? [VIRTUAL_ADDRESS_RECORD] : []), ...(record ? [ADOPTION_RECORD] : [])];
  const deletions = records.map((each) => deletion(describeConfigMap(each), configMapPath(each)));
  // The Leases go after the permissions, or a controller that is still stopping could make its own again.
  const releases = leases.map((lease) => deletion(`Lease ${lease.namespace}/${lease.name}`, leasePath(lease)));
  if ((!controller || isAdopted(controller)) && !hasInventories)
    return {
      actions: [
        ...(controller ? [DELETE_CONTROLLER] : []),
        ...objects.toReversed().flatMap(planDeletion),
        ...releases,
        ...deletions,
      ],
    };
  const user = controller
    ? `Deployment ${controller.metadata.namespace}/${controller.metadata.name} needs them`
    : "NodeInventory objects would go with them";
  return {
    actions: [...(controller ? [] : releases), ...deletions],
    warnings: [`kubemoor's CRDs and permissions stay, since ${user}`],
  };
}
