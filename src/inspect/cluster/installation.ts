// Reads what `adopt cluster` and `revert cluster` act on, besides kubeadm's ConfigMaps. It needs an administrator's credentials.
import * as z from "zod";
import { INVENTORIES } from "../../api/kubemoor.js";
import {
  type ConfigMapObject,
  isReady,
  type Labels,
  type LeaseObject,
  type NodeObject,
  type ObjectMeta,
  type PodObject,
} from "../../api/objects.js";
import { type Reading, readingOf, valueOf } from "../../api/reading.js";
import { StoredFormat } from "../../base/stored-format.js";
import { SECOND } from "../../base/time/clock.js";
import { CONTROLLER_LEASE } from "../../controller/settings.js";
import { NAMESPACE, PROXY_NAME } from "../../deploy/rbac.js";
import { type ApiClient, getIfExists } from "../../kube/api-client.js";
import { type LeaseName, leasePath, listOwnWorkloads, NODE_LEASES } from "../../kube/own-objects.js";
import { MAINTENANCE_LEASE } from "../../replicas/change/maintenance-lease.js";
import { listIfAllowed } from "../../replicas/observe/shared-objects.js";
import {
  configMapPath,
  describeConfigMap,
  type EmbeddedFile,
  KUBE_PROXY_KUBECONFIG,
  readEmbedded,
} from "./config-maps.js";
import { type FleetNode, fleetNodeOf } from "./fleet.js";
import { readVirtualAddress, type VirtualAddressRecord } from "./virtual-address.js";

export const KUBE_PROXY = "kube-proxy";
/** Keeps the addresses that the cluster had before `adopt cluster`. kubeadm rewrites its own ConfigMaps, so they need one of ours. */
export const ADOPTION_RECORD = { namespace: "kube-system", name: "kubemoor-adoption" };
/** A kubelet renews its Lease every 10 s, and its Node stays Ready for 50 s after the last renewal. */
const SILENT_AFTER_MS = 25 * SECOND;

/** A field is missing if that place already named the balancer. `controlPlaneEndpoint` is empty if kubeadm had none. */
const addresses = z
  .object({ controlPlaneEndpoint: z.string(), clusterInfo: z.string(), kubeProxy: z.string() })
  .partial();
export const ADOPTION_FORMAT = new StoredFormat(1, addresses);

export type ApiAddresses = z.output<typeof addresses>;

export interface DaemonSetRollout {
  metadata: ObjectMeta;
  spec: {
    selector: { matchLabels: Labels };
    template: { spec: PodObject["spec"] & { affinity?: object; initContainers?: object[] } };
  };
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

export interface ClusterNode extends FleetNode {
  /** The Node is Ready, and its kubelet renews its Lease. */
  readonly isAlive: boolean;
  readonly labels: Labels;
}

export interface Installation {
  readonly nodes: readonly ClusterNode[];
  readonly record: ApiAddresses | undefined;
  readonly virtualAddress: Reading<VirtualAddressRecord | undefined>;
  readonly kubeProxy: DaemonSetRollout | undefined;
  readonly kubeProxyConfig: EmbeddedFile | null;
  /** The first is the DaemonSet that `adopt cluster` makes, and the second one that Helm runs. */
  readonly proxy: DaemonSetRollout | undefined;
  readonly helmProxy: DaemonSetRollout | undefined;
  readonly controller: { readonly metadata: ObjectMeta } | undefined;
  readonly hasInventories: boolean;
  /** Those of kubemoor's own Leases that exist. */
  readonly leases: readonly LeaseName[];
  /** The version of the apiserver that answered, as in v1.34.3. */
  readonly apiserverVersion: string;
}

export function daemonSetPath(name: string, namespace: string = NAMESPACE): string {
  return `/apis/apps/v1/namespaces/${namespace}/daemonsets/${name}`;
}

export function deadNodesOf({ nodes }: Pick<Installation, "nodes">): string[] {
  return nodes.filter(({ isAlive }) => !isAlive).map(({ name }) => name);
}

export async function observeInstallation(api: ApiClient): Promise<Installation> {
  const [nodes, record, virtualAddress, kubeProxy, config, proxies, [controller], inventories, leases, { gitVersion }] =
    await Promise.all([
      listNodes(api),
      getIfExists<ConfigMapObject>(api, configMapPath(ADOPTION_RECORD)),
      readingOf(readVirtualAddress(api)),
      getIfExists<DaemonSetRollout>(api, daemonSetPath(KUBE_PROXY)),
      readEmbedded(api, { ...KUBE_PROXY_KUBECONFIG, key: "config.conf" }),
      listOwnWorkloads<DaemonSetRollout>(api, "proxy"),
      listOwnWorkloads(api, "controller"),
      listIfAllowed(api, INVENTORIES),
      listOwnLeases(api),
      api.get<{ gitVersion: string }>("/version"),
    ]);
  const recorded = record && ADOPTION_FORMAT.read(record.data);
  if (recorded?.fault)
    throw new Error(
      `${describeConfigMap(ADOPTION_RECORD)} is damaged, or from a newer kubemoor; use that release, or delete it`,
    );
  const helmProxy = proxies.find(({ metadata }) => metadata.labels?.["app.kubernetes.io/managed-by"] === "Helm");
  return {
    ...{ nodes, kubeProxy, helmProxy, controller, leases },
    apiserverVersion: gitVersion,
    record: recorded?.value,
    virtualAddress,
    kubeProxyConfig: valueOf(config),
    proxy: proxies.find(
      (each) => each !== helmProxy && each.metadata.namespace === NAMESPACE && each.metadata.name === PROXY_NAME,
    ),
    hasInventories: (inventories.value?.length ?? 0) > 0,
  };
}

async function listOwnLeases(api: ApiClient): Promise<LeaseName[]> {
  const names = [CONTROLLER_LEASE, MAINTENANCE_LEASE];
  const found = await Promise.all(names.map((name) => getIfExists(api, leasePath(name))));
  return names.filter((_, index) => found[index] !== undefined);
}

export async function listNodes(api: ApiClient): Promise<ClusterNode[]> {
  const [nodes, leases] = await Promise.all([
    api.list<NodeObject>("/api/v1/nodes"),
    api.list<LeaseObject>(NODE_LEASES),
  ]);
  // An apiserver wrote the times in managedFields, so no node's clock comes into this, and nor does this machine's.
  const renewals = new Map(
    leases.items.map(({ metadata, spec }) => {
      const times = metadata.managedFields?.map(({ time }) => time) ?? [spec?.renewTime];
      return [metadata.name, Math.max(0, ...times.map((time) => Date.parse(time ?? "") || 0))];
    }),
  );
  const latest = [...renewals.values()].reduce((most, time) => Math.max(most, time), 0);
  // A Node that has just joined may be Ready before its kubelet has made a Lease.
  const lastSeen = ({ name, creationTimestamp = "" }: ObjectMeta): number =>
    Math.max(renewals.get(name) ?? 0, Date.parse(creationTimestamp) || 0);
  return nodes.items.map((node) => ({
    ...fleetNodeOf(node.metadata, Date.now()),
    labels: node.metadata.labels ?? {},
    isAlive: isReady(node) && latest - lastSeen(node.metadata) < SILENT_AFTER_MS,
  }));
}
