// Runs `kubemoor cleanup`. Each removal is refused while a daemon would undo it, or while traffic depends on the rules.
import { BALANCER_STATUS } from "../balancer/status.js";
import type { Endpoint } from "../base/address.js";
import { statusIfRunning } from "../daemon/admin-client.js";
import { deleteTable, existingTables } from "../kernel/nftables/client.js";
import { isTrafficAtRisk } from "../daemon/problems.js";
import { type TableName, TABLES } from "../kernel/nftables/tables.js";
import { findLeftovers, isKubeProxyRunning, type Leftover } from "../proxy/kube-proxy-leftovers.js";
import { PROXY_STATUS, type ProxyStatus } from "../proxy/status.js";

interface AdminAddresses {
  readonly balancerAdmin: Endpoint | undefined;
  readonly proxyAdmin: Endpoint | undefined;
}

export interface TableRemoval {
  readonly wanted: readonly TableName[];
  /** These are the wanted tables that existed. */
  readonly removed: readonly TableName[];
}

/** Removes one daemon's nftables tables, or both daemons' if `only` is undefined. */
export async function removeOwnTables(
  only: "balancer" | "proxy" | undefined,
  { balancerAdmin, proxyAdmin }: AdminAddresses,
): Promise<TableRemoval> {
  const proxy = await statusIfRunning(PROXY_STATUS, proxyAdmin);
  const wanted: TableName[] = [];
  if (only !== "proxy") {
    if ((await statusIfRunning(BALANCER_STATUS, balancerAdmin))?.serviceIp)
      throw new Error("the balancer is running with --service-ip, and would put its rule back; stop it first");
    wanted.push(TABLES.balancer);
  }
  if (only !== "balancer") {
    if (proxy) throw new Error("kubemoor's proxy is running, and would put its rules back; stop it first");
    wanted.push(TABLES.proxy4, TABLES.proxy6);
  }
  const removed = await existingTables(wanted);
  for (const table of removed) await deleteTable(table);
  return { wanted, removed };
}

/** Resolves to how many leftovers there were. `onRemoved` reports each at once, since a later removal may fail. */
export async function removeKubeProxyLeftovers(
  { proxyAdmin, force }: Pick<AdminAddresses, "proxyAdmin"> & { readonly force: boolean },
  onRemoved: (leftover: Leftover) => void,
): Promise<number> {
  const proxy = await statusIfRunning(PROXY_STATUS, proxyAdmin);
  if (isKubeProxyRunning()) throw new Error("kube-proxy is running, and would put its rules back; stop it first");
  const leftovers = await findLeftovers();
  if (leftovers.length === 0) return 0;

  const danger = whyProxyCannotServe(proxy) ?? leftovers.find((each) => each.danger)?.danger;
  if (danger && !force) throw new Error(`${danger}, or give --force`);
  for (const leftover of leftovers) {
    await leftover.remove();
    onRemoved(leftover);
  }
  return leftovers.length;
}

function whyProxyCannotServe(proxy: ProxyStatus | undefined): string | undefined {
  if (!proxy) return "kubemoor's proxy is not running on this node, so Services would stop working. Start it first";
  if (proxy.synced && proxy.healthy && !isTrafficAtRisk(proxy.problems)) return undefined;
  return "kubemoor's proxy is not in sync on this node, so Services would stop working. Repair what kubemoor status proxy shows";
}
