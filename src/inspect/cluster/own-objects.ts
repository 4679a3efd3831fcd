// Reads the API objects that concern one node, as far as its kubelet may.
import { hasStatusCode } from "../../api/errors.js";
import type { ConfigMapObject, LeaseObject, NodeObject, PodObject } from "../../api/objects.js";
import { needsPermission, type Reading, readingOf } from "../../api/reading.js";
import { messageOf } from "../../base/errors.js";
import { NAMESPACE, PROXY_NAME } from "../../deploy/rbac.js";
import { type ApiClient, getIfExists } from "../../kube/api-client.js";
import { NODE_LEASES, nodeOfCredentials } from "../../kube/own-objects.js";
import { configMapPath } from "./config-maps.js";

const FELIX_CONFIGURATION = "/apis/crd.projectcalico.org/v1/felixconfigurations/default";

export interface NodePod extends PodObject {
  /** The configuration is the data of the ConfigMaps that a pod on the host's network refers to. */
  readonly configuration: readonly unknown[];
}

export interface FelixConfiguration {
  readonly spec?: { readonly nftablesMode?: string };
}

export interface OwnObjects {
  readonly nodeName: string;
  readonly nodeObject: Reading<NodeObject>;
  readonly leaseRenewedAt: number | undefined;
  readonly pods: Reading<readonly NodePod[]>;
  /** `mayWatch` is undefined if these credentials may not ask. */
  readonly proxyAccount: { readonly name: string; readonly mayWatch: boolean | undefined };
  readonly felix: FelixConfiguration | undefined;
}

/** A kubelet's credentials name its Node. With others, it is `givenName`. */
export async function observeOwnObjects(api: ApiClient, givenName: string): Promise<OwnObjects> {
  const nodeName = (await readingOf(nodeOfCredentials(api))).value ?? givenName;
  const [nodeObject, { value: leaseRenewedAt }, pods, felix] = await Promise.all([
    readNode(api, nodeName),
    readingOf(readLeaseRenewal(api, nodeName)),
    readingOf(listPods(api, nodeName)),
    readFelix(api),
  ]);
  return { nodeName, nodeObject, leaseRenewedAt, pods, felix, proxyAccount: await reviewProxyAccount(api, pods.value) };
}

/** The kubelet wrote that time, so it is by its node's clock. */
export async function readLeaseRenewal(api: ApiClient, nodeName: string): Promise<number | undefined> {
  const renewTime = (await getIfExists<LeaseObject>(api, `${NODE_LEASES}/${nodeName}`))?.spec?.renewTime;
  return renewTime === undefined ? undefined : Date.parse(renewTime);
}

/** A kubelet may not read it, and the finding then says how to. */
export async function readFelix(api: ApiClient): Promise<FelixConfiguration | undefined> {
  return (await readingOf(api.get<FelixConfiguration>(FELIX_CONFIGURATION))).value;
}

async function readNode(api: ApiClient, name: string): Promise<Reading<NodeObject>> {
  try {
    return { value: await api.get<NodeObject>(`/api/v1/nodes/${name}`) };
  } catch (error) {
    if (hasStatusCode(error, 403)) return { unknown: needsPermission(`get Node ${name}`) };
    if (hasStatusCode(error, 404)) return { unknown: `Node ${name} does not exist; --node-name sets the name` };
    return { unknown: `Node ${name} cannot be read: ${messageOf(error)}` };
  }
}

async function listPods(api: ApiClient, nodeName: string): Promise<NodePod[]> {
  const fieldSelector = `spec.nodeName=${nodeName},status.phase=Running`;
  const withConfiguration = async (pod: PodObject): Promise<NodePod> => {
    const { namespace = "" } = pod.metadata;
    // A reference may be optional, so the ConfigMap need not exist.
    const reads = (pod.spec.hostNetwork ? configMapsIn(pod.spec) : []).map((name) =>
      getIfExists<ConfigMapObject>(api, configMapPath({ namespace, name })),
    );
    return { ...pod, configuration: (await Promise.all(reads)).map((each) => each?.data) };
  };
  return Promise.all((await api.list<PodObject>("/api/v1/pods", { fieldSelector })).items.map(withConfiguration));
}

/** Volumes, `env` and `envFrom` refer to a ConfigMap by `configMap`, `configMapKeyRef` and `configMapRef`. */
function configMapsIn(object: unknown): string[] {
  if (typeof object !== "object" || object === null) return [];
  return Object.entries(object).flatMap(([key, value]: [string, { name?: string }]) =>
    key.startsWith("configMap") ? (value.name ?? []) : configMapsIn(value),
  );
}

/** A kubelet may list no DaemonSet, so the proxy's account is taken from its pod. */
async function reviewProxyAccount(
  api: ApiClient,
  pods: readonly PodObject[] = [],
): Promise<OwnObjects["proxyAccount"]> {
  const pod = pods.find(({ metadata }) => metadata.labels?.["app.kubernetes.io/name"] === PROXY_NAME);
  const [namespace, name] = [pod?.metadata.namespace ?? NAMESPACE, pod?.spec.serviceAccountName ?? PROXY_NAME];
  const spec = {
    user: `system:serviceaccount:${namespace}:${name}`,
    resourceAttributes: { verb: "watch", group: "discovery.k8s.io", resource: "endpointslices" },
  };
  const path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
  const review = await readingOf(api.create<{ spec: object; status?: { allowed: boolean } }>(path, { spec }));
  return { name: `${namespace}/${name}`, mayWatch: review.value?.status?.allowed };
}
