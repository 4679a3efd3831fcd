// Defines what `kubemoor manifests` can be asked for. It is apart from manifests.ts, which only that command loads.
import { isIP } from "node:net";
import { BALANCER_SETTINGS } from "../balancer/settings.js";
import * as kinds from "../config/kinds.js";
import type { SettingSources } from "../config/settings.js";
import { CONTROLLER_SETTINGS } from "../controller/settings.js";
import { PROXY_SETTINGS } from "../proxy/settings/table.js";

export const CLUSTER_PARTS = ["crds", "rbac", "proxy", "controller"] as const;
/** Each of these is a file of its own on every node. */
const NODE_PARTS = ["balancer-socket", "balancer-service", "balancer-pod", "keepalived"] as const;
export const MANIFEST_PARTS = [...CLUSTER_PARTS, ...NODE_PARTS] as const;
export type ManifestPart = (typeof MANIFEST_PARTS)[number];

/** The manifests' settings belong to the daemons, and are passed on to them as flags. */
export const MANIFEST_SETTINGS = {
  server: {
    ...BALANCER_SETTINGS.server,
    help: "the apiservers that each daemon starts from; pods need none if every node runs the balancer",
  },
  clusterCidr: PROXY_SETTINGS.clusterCidr,
  allowedSubnets: CONTROLLER_SETTINGS.allowedSubnets,
  serviceIp: BALANCER_SETTINGS.serviceIp,
  controllerListen: CONTROLLER_SETTINGS.controllerListen,
  metricsListen: BALANCER_SETTINGS.metricsListen,
  virtualAddress: BALANCER_SETTINGS.virtualAddress,
  metricsBindAddress: PROXY_SETTINGS.metricsBindAddress,
};

/** The layout settings are for the balancer's parts alone, on a node that is not laid out as kubeadm does it. */
export const NODE_LAYOUT_SETTINGS = {
  listen: BALANCER_SETTINGS.listen,
  adminListen: BALANCER_SETTINGS.adminListen,
  kubeconfig: {
    kind: kinds.plainPath,
    default: "/etc/kubernetes/kubelet.conf",
    help: "the kubelet's kubeconfig on the node",
  },
  pkiDir: {
    kind: kinds.plainPath,
    default: "/var/lib/kubelet/pki",
    help: "for balancer-pod, the node's folder with the kubelet's certificate",
  },
  stateDir: { ...BALANCER_SETTINGS.stateDir, kind: kinds.plainPath },
};

export const VRRP_SETTINGS = {
  interface: {
    kind: kinds.linkName,
    default: "",
    help: "for keepalived, the link, if not this machine's in that subnet",
  },
  routerId: {
    kind: kinds.integer(0, 255),
    default: "0",
    help: "for keepalived, the VRRP group; 0 takes the address's last byte",
  },
  peer: {
    kind: {
      ...BALANCER_SETTINGS.server.kind,
      placeholder: "ip",
      parse: (texts: readonly string[]): string[] =>
        BALANCER_SETTINGS.server.kind
          .parse(texts, ".")
          .map(({ host }) => (isIP(host) ? host : kinds.refuse(`${host} is not an IP address`))),
      show: (ips: readonly string[]): unknown => ips,
    },
    default: "",
    help: "for keepalived, the control-plane nodes, where multicast is blocked",
  },
};

export const KEEPALIVED_SETTINGS = {
  address: { kind: kinds.virtualAddress, default: "off", help: "for keepalived, the address that it moves" },
  ...VRRP_SETTINGS,
};

export type ManifestFlags = SettingSources["flags"] & { readonly image?: string; readonly proxyConfig?: string };
