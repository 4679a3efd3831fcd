// Runs `kubemoor status`: it decides which daemons should run on this node, and whether the node is fine.
import { existsSync } from "node:fs";
import { stateFileIn } from "../apiservers/discovery/state-file.js";
import type { BalancerSettings } from "../balancer/settings.js";
import { BALANCER_STATUS, type BalancerStatus } from "../balancer/status.js";
import type { Endpoint } from "../base/address.js";
import { ConfigError } from "../base/errors.js";
import type { ResolvedSettings } from "../config/settings.js";
import { fetchStatus, type StatusSource, StuckError } from "../daemon/admin-client.js";
import { isTrafficAtRisk } from "../daemon/problems.js";
import { hasProxyTables } from "../kernel/nftables/client.js";
import { PROXY_STATUS, type ProxyStatus } from "../proxy/status.js";
import { askAll, type OnDemandStatus } from "../workstation/balancer/control.js";

interface DaemonQuery {
  readonly only: "balancer" | "proxy" | undefined;
  readonly balancerSettings: ResolvedSettings<BalancerSettings>;
  readonly proxyAdmin: Endpoint | undefined;
  /** The user gave --proxy-admin-listen, and so expects a proxy. */
  readonly isProxyAdminGiven: boolean;
}

interface DaemonReport {
  readonly ok: boolean;
  readonly balancer: BalancerStatus | undefined;
  readonly proxy: ProxyStatus | undefined;
  /** On-demand balancers serve this user's own clients. The list is undefined if none runs. */
  readonly onDemand: readonly OnDemandStatus[] | undefined;
  /** Each of these errors is from a daemon that should have answered. */
  readonly errors: readonly unknown[];
}

/** Rejects if no daemon answers. */
export async function checkDaemons(query: DaemonQuery): Promise<DaemonReport> {
  const { only, balancerSettings, proxyAdmin, isProxyAdminGiven } = query;
  const { adminListen, stateDir } = balancerSettings.values;
  const [proxyAnswer, balancerAnswer] = await Promise.allSettled([
    only === "balancer" ? undefined : readStatus(PROXY_STATUS, proxyAdmin, "--proxy-admin-listen"),
    only === "proxy" ? undefined : readStatus(BALANCER_STATUS, adminListen, "--admin-listen"),
  ]);
  const proxy = proxyAnswer.status === "fulfilled" ? proxyAnswer.value : undefined;
  const balancer = balancerAnswer.status === "fulfilled" ? balancerAnswer.value : undefined;
  const onDemand = only === "proxy" ? [] : await askAll({});

  // A node may run either daemon alone. But a daemon that has left its state file or its tables here should still be running.
  const isBalancerExpected =
    (!proxy && onDemand.length === 0) ||
    balancerSettings.origins.adminListen !== "default" ||
    existsSync(stateFileIn(stateDir));
  const isProxyExpected = only === "proxy" || isProxyAdminGiven || (!proxy && (await hasProxyTables()));
  const errors = [...errorsOf(balancerAnswer, isBalancerExpected), ...errorsOf(proxyAnswer, isProxyExpected)];
  if (!balancer && !proxy && onDemand.length === 0) throw errors[0];

  const isBalancerFine = !balancer || (balancer.ready && balancer.serviceIp?.state !== "failed");
  const isProxyFine = !proxy || (proxy.synced && proxy.healthy);
  const isTrafficFine = !isTrafficAtRisk([...(balancer?.problems ?? []), ...(proxy?.problems ?? [])]);
  const isOnDemandFine = onDemand.every(({ replicas }) => replicas.some(({ state }) => state === "healthy"));
  const ok = isBalancerFine && isProxyFine && isOnDemandFine && isTrafficFine && errors.length === 0;
  return { ok, balancer, proxy, onDemand: onDemand.length > 0 ? onDemand : undefined, errors };
}

async function readStatus<Status extends object>(
  source: StatusSource<Status>,
  admin: Endpoint | undefined,
  flag: string,
): Promise<Status> {
  if (!admin)
    throw new ConfigError(`the ${source.daemon}'s admin port is off, and its status is read from there; set ${flag}`);
  return fetchStatus(source, admin);
}

/** A daemon that holds its port and does not answer is an error even if it was not expected. */
function errorsOf(answer: PromiseSettledResult<unknown>, isExpected: boolean): unknown[] {
  return answer.status === "rejected" && (isExpected || answer.reason instanceof StuckError) ? [answer.reason] : [];
}
