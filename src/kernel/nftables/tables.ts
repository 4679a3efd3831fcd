import type { Family } from "../../base/subnet.js";

/** A table is named as nft names it: by its family, and then its own name. */
export type TableName = `${"ip" | "ip6" | "inet" | "arp" | "bridge" | "netdev"} ${string}`;

/** `TABLES` names every table that kubemoor makes. */
export const TABLES = {
  balancer: "inet kubemoor_balancer",
  virtualAddress: "inet kubemoor_virtual_address",
  proxy4: "ip kubemoor_proxy",
  proxy6: "ip6 kubemoor_proxy",
} as const;
export const KUBE_PROXY_TABLES = ["ip kube-proxy", "ip6 kube-proxy"] as const;

export function proxyTable(family: Family): TableName {
  return family === 4 ? TABLES.proxy4 : TABLES.proxy6;
}
