// Runs `kubemoor cleanup`. Each removal is refused while a daemon would undo it, or while traffic depends on the rules.
import { BALANCER_STATUS } from "../balancer/status.js";
import type { Endpoint } from "../base/address.js";
import { statusIfRunning } from "../daemon/admin-client.js";
import { deleteTable, existingTables } from "../kernel/nftables/client.js";
import { type TableName, TABLES } from "../kernel/nftables/tables.js";
import { findLeftovers, isKubeProxyRunning, type Leftover } from "../proxy/kube-proxy-leftovers.js";
import { PROXY_STATUS, type ProxyStatus } from "../proxy/status.js";
import { findDangers, type TakeOver } from "./take-over-guards.js";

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
    const { serviceIp, virtualAddress } = (await statusIfRunning(BALANCER_STATUS, balancerAdmin)) ?? {};
    if (serviceIp || virtualAddress)
      throw new Error(
        `the balancer is running with ${serviceIp ? "--service-ip" : "--virtual-address"}, and would put its rule back; stop it first`,
      );
    wanted.push(TABLES.balancer, ...(await existingTables([TABLES.virtualAddress])));
  }
  if (only !== "balancer") {
    if (proxy) throw new Error("kubemoor's proxy is running, and would put its rules back; stop it first");
    wanted.push(TABLES.proxy4, TABLES.proxy6);
  }
  const removed = await existingTables(wanted);
  for (const table of removed) await deleteTable(table);
  return { wanted, removed };
}

export interface LeftoverRemoval extends Omit<TakeOver, "proxy">, Pick<AdminAddresses, "proxyAdmin"> {
  readonly force: boolean;
  /** It hears of each part of a Service that kube-proxy's rules may serve, and ours do not. */
  onSkipped(skipped: ProxyStatus["skipped"][0]): void;
  /** It hears of each removal at once, since a later one may fail. */
  onRemoved(leftover: Leftover): void;
}

/** Resolves to how many leftovers there were. */
export async function removeKubeProxyLeftovers(removal: LeftoverRemoval): Promise<number> {
  const proxy = await statusIfRunning(PROXY_STATUS, removal.proxyAdmin);
  if (isKubeProxyRunning()) throw new Error("kube-proxy is running, and would put its rules back; stop it first");
  const leftovers = await findLeftovers();
  if (leftovers.length === 0) return 0;

  for (const skipped of proxy?.skipped ?? []) removal.onSkipped(skipped);
  const dangers = removal.force
    ? []
    : [...(await findDangers({ ...removal, proxy })), ...leftovers.flatMap(({ danger }) => danger ?? [])];
  if (dangers.length > 0)
    throw new Error(`${dangers.join("\n")}\nNothing was removed. To remove the rules all the same, give --force`);
  for (const leftover of leftovers) {
    await leftover.remove();
    removal.onRemoved(leftover);
  }
  return leftovers.length;
}
