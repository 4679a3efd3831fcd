import type { Check } from "./check.js";
import { certificatesCheck } from "./cluster/certificates.js";
import { controllerCheck } from "./cluster/controller.js";
import { clusterInfoCheck, controlPlaneEndpointCheck } from "./cluster/endpoints.js";
import { etcdCheck } from "./cluster/etcd.js";
import { kubeProxyCheck } from "./cluster/kube-proxy.js";
import { permissionsCheck } from "./cluster/permissions.js";
import { replicasCheck } from "./cluster/replicas.js";
import { nftablesCheck } from "./kernel/nftables.js";
import { portsCheck } from "./kernel/ports.js";
import { routeCheck } from "./kernel/route.js";
import { calicoCheck, ciliumCheck, portmapCheck } from "./neighbours/cni.js";
import { forwardingCheck, healthPortsCheck } from "./neighbours/firewall.js";
import { hostNftCheck } from "./neighbours/nft.js";
import { kubeconfigsCheck } from "./node/kubeconfigs.js";
import { localhostNodePortsCheck } from "./node/localhost-nodeports.js";
import { nodeAddressCheck } from "./node/node-address.js";
import { serviceDifferencesCheck } from "./node/service-differences.js";
import { serviceProxyCheck } from "./node/service-proxy.js";
import { unitsCheck } from "./node/units.js";
import { virtualAddressCheck } from "./node/virtual-address.js";

/**
 * `kubemoor check` prints its rows in this order. To add a check, give it a file in one of these folders, and list it here:
 *
 * - cluster/ asks whether the control plane can be used without its load balancer;
 * - kernel/ asks whether this machine can hold kubemoor's rules and ports;
 * - neighbours/ asks whether this node's firewall and CNI work without kube-proxy;
 * - node/ asks whether anything on this node still depends on the load balancer or on kube-proxy.
 */
export const ALL_CHECKS: readonly Check[] = [
  replicasCheck,
  etcdCheck,
  certificatesCheck,
  permissionsCheck,
  clusterInfoCheck,
  controlPlaneEndpointCheck,
  kubeProxyCheck,
  controllerCheck,
  nftablesCheck,
  portsCheck,
  routeCheck,
  unitsCheck,
  kubeconfigsCheck,
  virtualAddressCheck,
  hostNftCheck,
  forwardingCheck,
  healthPortsCheck,
  portmapCheck,
  calicoCheck,
  ciliumCheck,
  localhostNodePortsCheck,
  serviceDifferencesCheck,
  serviceProxyCheck,
  nodeAddressCheck,
];
