// Finds what on this node would lose the API if the balancer went. It goes by the settings, since a stopped balancer's rule still serves.
import { valueOf } from "../../api/reading.js";
import { formatEndpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { SERVICE_UNIT } from "../../deploy/units.js";
import { kubeProxyRoute } from "../../inspect/cluster/cluster.js";
import { restartPendingSince } from "../../inspect/cluster/config-maps.js";
import type { NodePod } from "../../inspect/cluster/own-objects.js";
import type { Inspection } from "../../inspect/inspection.js";
import { listenersOf } from "../../inspect/node/node.js";
import { TABLES } from "../../kernel/nftables/tables.js";
import { mentions } from "../mentions.js";

const REVERT_CLUSTER = "Run kubemoor revert cluster first.";
const REPOINT = "Give it the load balancer's address first.";

/** Each obstacle is its cause, and then its remedy. With `portStays`, another proxy will serve the listener's address. */
export function findDependants({ node, cluster, clusterError }: Inspection, portStays: boolean): string[] {
  const isInstalled =
    node.balancer.state !== "absent" ||
    node.unit(SERVICE_UNIT).isEnabled ||
    node.tables.value?.includes(TABLES.balancer);
  if (!isInstalled || !node.hasJoined) return [];
  if (node.settings.configError && !node.balancer.status)
    return [`what uses the balancer is not known, since its settings cannot be read: ${node.settings.configError}.`];
  if (!cluster)
    return [`what needs the balancer is not known, since the API cannot be read: ${messageOf(clusterError)}.`];

  const { balancer, cniConfDir } = node.settings;
  const listeners = portStays ? [] : listenersOf(node);
  // kube-proxy goes on serving the ClusterIP.
  const servesClusterIp =
    (balancer.serviceIp ?? node.balancer.status?.serviceIp) && node.programs("kube-proxy").length === 0;
  const clusterIp = servesClusterIp ? cluster.clusterIp.value : undefined;
  // A CNI takes the host and the port as one URL, or as two variables.
  const namesBalancer = (object: unknown): boolean =>
    listeners.some(
      ({ host, port }) => mentions(object, String(port)) && (mentions(object, host) || mentions(object, "localhost")),
    ) ||
    (clusterIp !== undefined && mentions(object, clusterIp));

  const route = kubeProxyRoute(cluster, listeners);
  const isNeededByKubeProxy = route && (route !== "elsewhere" || restartPendingSince(cluster.kubeProxy.value));
  const virtualAddress =
    node.balancer.status?.virtualAddress?.address ??
    (balancer.virtualAddress && formatEndpoint(balancer.virtualAddress));
  const pods = valueOf(cluster.pods).filter(
    (pod) => hasOwnSettings(pod) && namesBalancer([pod.spec, pod.configuration]),
  );
  const files = node.files.textsUnder(cniConfDir).filter(([, text]) => namesBalancer(text));
  return [
    isNeededByKubeProxy && `kube-proxy reaches the API through the balancer. ${REVERT_CLUSTER}`,
    virtualAddress &&
      `this node can hold ${virtualAddress}. Run kubemoor adopt node --virtual-address off, and give that address back to the load balancer.`,
    node.proxy.state !== "absent" &&
      `kubemoor's proxy runs here, and may need the balancer to start. ${REVERT_CLUSTER}`,
    ...pods.map(
      ({ metadata }) =>
        `Pod ${metadata.namespace}/${metadata.name} names an address that the balancer serves. ${REPOINT}`,
    ),
    ...files.map(([path]) => `${path} names an address that the balancer serves. ${REPOINT}`),
  ].flatMap((obstacle) => obstacle || []);
}

/** The control plane's static pods use the node's kubeconfigs, and the two proxies have guards of their own. */
function hasOwnSettings({ spec, metadata: { name = "", annotations } }: NodePod): boolean {
  return (
    spec.hostNetwork === true && !annotations?.["kubernetes.io/config.mirror"] && !/^(kube|kubemoor)-proxy-/.test(name)
  );
}
