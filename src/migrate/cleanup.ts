// Runs `kubemoor cleanup`. Each removal is refused while a daemon would undo it, or while traffic depends on the rules.
import { valueOf } from "../api/reading.js";
import { BALANCER_STATUS } from "../balancer/status.js";
import { type Endpoint, formatEndpoint } from "../base/address.js";
import { messageOf } from "../base/errors.js";
import { foregroundClock, MINUTE, SECOND } from "../base/time/clock.js";
import { readLocalPage, statusIfRunning } from "../daemon/admin-client.js";
import { SERVICE_UNIT, SOCKET_UNIT } from "../deploy/units.js";
import { readFelix } from "../inspect/cluster/own-objects.js";
import { observeNeighbours } from "../inspect/node/neighbours.js";
import { type NodeSettings, observeNode } from "../inspect/node/node.js";
import { THIS_HOST } from "../inspect/this-host.js";
import { deleteTable, existingTables } from "../kernel/nftables/client.js";
import { type TableName, TABLES } from "../kernel/nftables/tables.js";
import type { ApiClient } from "../kube/api-client.js";
import type { Leftover } from "../proxy/neighbours/kube-proxy-leftovers.js";
import { PROXY_STATUS, type ProxyStatus } from "../proxy/status.js";
import { waitUntil } from "./plan.js";
import { findDangers } from "./take-over-guards.js";

/** kube-proxy's first sync takes minutes among 10,000 Services. */
const KUBE_PROXY_TIMEOUT_MS = 4 * MINUTE;
const METRICS_TIMEOUT_MS = 5 * SECOND;

interface AdminAddresses {
  readonly balancerAdmin: Endpoint | undefined;
  readonly proxyAdmin: Endpoint | undefined;
}

export interface TableRemoval {
  readonly wanted: readonly TableName[];
  /** The removed tables are the wanted ones that existed. */
  readonly removed: readonly TableName[];
}

/** Removes one daemon's nftables tables, or both daemons' if `only` is undefined. */
export async function removeOwnTables(
  only: "balancer" | "proxy" | undefined,
  { balancerAdmin, proxyAdmin }: AdminAddresses,
): Promise<TableRemoval> {
  const wanted: TableName[] = [];
  if (only !== "proxy") {
    const { serviceIp, virtualAddress } = (await statusIfRunning(BALANCER_STATUS, balancerAdmin)) ?? {};
    if (serviceIp || virtualAddress)
      throw new Error(
        `the balancer is running with ${serviceIp ? "--service-ip" : "--virtual-address"}, and would put its rule back; stop it first, under systemd with systemctl stop ${SOCKET_UNIT} ${SERVICE_UNIT}`,
      );
    wanted.push(TABLES.balancer, ...(await existingTables([TABLES.virtualAddress])));
  }
  if (only !== "balancer") {
    if (await statusIfRunning(PROXY_STATUS, proxyAdmin))
      throw new Error("kubemoor's proxy is running, and would put its rules back; stop it first");
    wanted.push(TABLES.proxy4, TABLES.proxy6);
  }
  const removed = await existingTables(wanted);
  for (const table of removed) await deleteTable(table);
  return { wanted, removed };
}

/** Its rules cannot be told from those that it left long ago, but its metrics can. */
export async function untilKubeProxyHasSynced(metrics: Endpoint, waiting: (reason: string) => void): Promise<void> {
  if ((await existingTables([TABLES.proxy4, TABLES.proxy6])).length === 0) return;
  const look = (): Promise<string | undefined> =>
    readLocalPage(metrics, "/metrics", METRICS_TIMEOUT_MS).then(
      (page) => {
        const syncs = page.match(/(?<=^kubeproxy_sync_proxy_rules_last_timestamp_seconds\S* )\S+/gm) ?? [];
        return syncs.length > 0 && syncs.every((time) => Number(time) > 0)
          ? undefined
          : "kube-proxy has not written its rules";
      },
      (error: unknown) => `kube-proxy's metrics cannot be read at ${formatEndpoint(metrics)}: ${messageOf(error)}`,
    );
  await waitUntil(look, KUBE_PROXY_TIMEOUT_MS, { clock: foregroundClock, waiting });
}

export interface LeftoverRemoval {
  readonly settings: NodeSettings;
  /** The API client is needed only to read Calico's settings. */
  readonly api: ApiClient | undefined;
  readonly force: boolean;
  /** `onSkipped` hears of each part of a Service that kube-proxy's rules may serve, and ours do not. */
  onSkipped(skipped: ProxyStatus["skipped"][0]): void;
  /** `onRemoved` hears of each removal at once, since a later one may fail. */
  onRemoved(leftover: Leftover): void;
}

/** Resolves to how many leftovers there were. */
export async function removeKubeProxyLeftovers(removal: LeftoverRemoval): Promise<number> {
  const [node, neighbours] = await Promise.all([
    observeNode(THIS_HOST, removal.settings),
    observeNeighbours(THIS_HOST),
  ]);
  if (node.programs("kube-proxy").length > 0)
    throw new Error("kube-proxy is running, and would put its rules back; stop it first");
  const leftovers = valueOf(neighbours.leftovers);
  if (leftovers.length === 0) return 0;

  for (const skipped of node.proxy.status?.skipped ?? []) removal.onSkipped(skipped);
  const dangers = removal.force ? [] : findDangers(node, neighbours, removal.api && (await readFelix(removal.api)));
  if (dangers.length > 0)
    throw new Error(`${dangers.join("\n")}\nNothing was removed. To remove the rules all the same, give --force`);
  for (const leftover of leftovers) {
    await leftover.remove();
    removal.onRemoved(leftover);
  }
  return leftovers.length;
}
