// Finds what on this node would lose the API if the balancer went.
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import type { ConfigMapObject, ObjectMeta } from "../../api/objects.js";
import type { BalancerStatus } from "../../balancer/status.js";
import { parseServer } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { readText } from "../../base/files.js";
import { configMapPath, KUBE_PROXY_KUBECONFIG, readEmbedded } from "../../check/cluster/config-maps.js";
import { kubeProxyRoute } from "../../check/cluster/kube-proxy.js";
import { type ApiClient, getIfExists } from "../../kube/api-client.js";
import { isKubeProxyRunning } from "../../proxy/kube-proxy-leftovers.js";
import { mentions } from "../mentions.js";
import type { NodeContext } from "./context.js";

const REVERT_CLUSTER = "Run kubemoor revert cluster first.";
const REPOINT = "Give it the load balancer's address first.";

interface HostPod {
  readonly metadata: ObjectMeta;
  readonly spec: { readonly hostNetwork?: boolean };
}

/** Each obstacle is its cause, and then its remedy. With `portStays`, another proxy will serve the listener's address. */
export async function findDependants(node: NodeContext, portStays: boolean): Promise<string[]> {
  const { proxy, cluster, listeners, cniConfDir } = node.inputs;
  const balancer = node.inputs.balancer && { ...node.inputs.balancer, ...(portStays && { listen: [] }) };
  if (!balancer || !node.hasJoined) return [];
  if ("error" in cluster)
    return [`what needs the balancer is not known, since the API cannot be read: ${messageOf(cluster.error)}.`];

  const { value: kubeconfig } = await readEmbedded(cluster.session.api, KUBE_PROXY_KUBECONFIG);
  const route = kubeconfig && kubeProxyRoute(kubeconfig, cluster, portStays ? [] : listeners.balancer);
  const isNeededByKubeProxy = route && (route.through !== "elsewhere" || route.isRestartPending);
  const names = await node.asKubelet((api, nodeName) => podsThatName(api, nodeName, balancer));
  const files = await filesThatName(cniConfDir, balancer);
  return [
    ...(isNeededByKubeProxy ? [`kube-proxy reaches the API through the balancer. ${REVERT_CLUSTER}`] : []),
    ...(balancer.virtualAddress
      ? [
          `this node serves ${balancer.virtualAddress.address}. Run kubemoor adopt node --virtual-address off, and give that address back to the load balancer.`,
        ]
      : []),
    ...(proxy ? [`kubemoor's proxy runs here, and may need the balancer to start. ${REVERT_CLUSTER}`] : []),
    ...names.map((name) => `Pod ${name} names an address that the balancer serves. ${REPOINT}`),
    ...files.map((path) => `${path} names an address that the balancer serves. ${REPOINT}`),
  ];
}

/** A CNI takes the host and the port as one URL, or as two variables. */
function namesBalancer(object: unknown, { listen, serviceIp }: BalancerStatus): boolean {
  const isListenerNamed = listen
    .map((address) => parseServer(address))
    .some(
      ({ host, port }) => mentions(object, String(port)) && (mentions(object, host) || mentions(object, "localhost")),
    );
  // kube-proxy goes on serving the ClusterIP.
  return (
    isListenerNamed ||
    (Boolean(serviceIp?.address) && !isKubeProxyRunning() && mentions(object, serviceIp?.address ?? ""))
  );
}

async function podsThatName(api: ApiClient, nodeName: string, balancer: BalancerStatus): Promise<string[]> {
  const { items } = await api.list<HostPod>("/api/v1/pods", {
    fieldSelector: `spec.nodeName=${nodeName},status.phase=Running`,
  });
  // The control plane's static pods use the node's kubeconfigs, and the two proxies have guards of their own.
  const isCandidate = ({ spec, metadata: { name = "", annotations } }: HostPod): boolean =>
    spec.hostNetwork === true && !annotations?.["kubernetes.io/config.mirror"] && !/^(kube|kubemoor)-proxy-/.test(name);
  const found = await Promise.all(
    items.filter(isCandidate).map(async ({ metadata: { namespace = "", name }, spec }) => {
      const data = await Promise.all(configMapsIn(spec).map((each) => readData(api, namespace, each)));
      return namesBalancer([spec, data], balancer) ? [`${namespace}/${name}`] : [];
    }),
  );
  return found.flat();
}

/** Volumes, `env` and `envFrom` refer to a ConfigMap by `configMap`, `configMapKeyRef` and `configMapRef`. */
function configMapsIn(object: unknown): string[] {
  if (typeof object !== "object" || object === null) return [];
  return Object.entries(object).flatMap(([key, value]: [string, { name?: string }]) =>
    key.startsWith("configMap") ? (value.name ?? []) : configMapsIn(value),
  );
}

/** A reference may be optional, so the ConfigMap need not exist. */
async function readData(api: ApiClient, namespace: string, name: string): Promise<unknown> {
  return (await getIfExists<ConfigMapObject>(api, configMapPath({ namespace, name })))?.data;
}

async function filesThatName(dir: string, balancer: BalancerStatus): Promise<string[]> {
  // A node need not have a CNI.
  const entries = await readdir(dir, { withFileTypes: true }).catch(() => []);
  const paths = entries.filter((entry) => entry.isFile()).map(({ name }) => join(dir, name));
  const texts = await Promise.all(paths.map((path) => readText(path)));
  return paths.filter((_, index) => namesBalancer(texts[index], balancer));
}
