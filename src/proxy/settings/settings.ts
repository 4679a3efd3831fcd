import type { Endpoint } from "../../base/address.js";
import { familyOf } from "../../base/subnet.js";
import type { Access } from "../../kube/settings.js";
import type { PodMatch } from "../nftables/base-chains.js";
import type { OwnNode } from "../watch/node.js";
import type { NodePortAddresses } from "./nodeport-addresses.js";

export const DETECT_LOCAL_MODES = ["ClusterCIDR", "NodeCIDR", "BridgeInterface", "InterfaceNamePrefix"] as const;

export interface ProxySettings extends Access {
  readonly nodeName: string;
  readonly stateDir: string | undefined;
  readonly clusterCidr: readonly string[];
  readonly detectLocalMode: (typeof DETECT_LOCAL_MODES)[number];
  readonly podBridgeInterface: string | undefined;
  readonly podInterfaceNamePrefix: string | undefined;
  readonly masqueradeAll: boolean;
  readonly masqueradeBit: number;
  readonly nodeportAddresses: NodePortAddresses;
  readonly externalIps: boolean;
  readonly dropUnallocated: boolean;
  /** The bind address replaces the one of the same family in the Node's status.addresses. */
  readonly bindAddress: string | undefined;
  readonly healthzBindAddress: Endpoint | undefined;
  readonly metricsBindAddress: Endpoint | undefined;
  readonly proxyAdminListen: Endpoint | undefined;
  readonly conntrackMaxPerCore: number;
  readonly conntrackMin: number;
  readonly conntrackTcpTimeoutEstablished: number;
  readonly conntrackTcpTimeoutCloseWait: number;
  readonly conntrackTcpBeLiberal: boolean;
  readonly conntrackUdpTimeout: number;
  readonly conntrackUdpTimeoutStream: number;
  readonly oomScoreAdj: number;
}

export function podMatch(settings: ProxySettings, node: OwnNode): PodMatch {
  switch (settings.detectLocalMode) {
    case "ClusterCIDR":
      return { subnets: settings.clusterCidr };
    case "NodeCIDR":
      return { subnets: node.podSubnets };
    case "BridgeInterface":
      return { link: `${settings.podBridgeInterface}` };
    case "InterfaceNamePrefix":
      return { link: `${settings.podInterfaceNamePrefix}*` };
  }
}

export function withBindAddress({ bindAddress }: ProxySettings, node: OwnNode): OwnNode {
  if (!bindAddress) return node;
  return { ...node, ips: [bindAddress, ...node.ips.filter((ip) => familyOf(ip) !== familyOf(bindAddress))] };
}

/** Returns a warning if the Node is missing, or lacks a field that these settings need. */
export function whatNodeLacks(settings: ProxySettings, node: OwnNode, exists: boolean): string | undefined {
  if (!exists) return `there is no Node "${node.name}"; if it does not appear, check --node-name`;
  const lacks = [
    settings.nodeportAddresses.includes("primary") &&
      node.ips.length === 0 &&
      "no IP in status.addresses yet, so NodePorts are not served",
    settings.detectLocalMode === "NodeCIDR" &&
      node.podSubnets.length === 0 &&
      "no spec.podCIDRs yet, so its pods are treated as outside clients",
  ].filter(Boolean);
  return lacks.length > 0 ? `Node ${node.name} has ${lacks.join(", and ")}` : undefined;
}
