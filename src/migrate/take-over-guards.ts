// Finds what would break if kube-proxy's rules were removed now. It uses `check`'s own checks, so the two cannot disagree.
import type { CheckResult } from "../check/check.js";
import { checkCalico, checkPortmap } from "../check/neighbours/cni.js";
import { checkForwarding, checkHealthPorts } from "../check/neighbours/firewall.js";
import { LOOPBACK_REMEDY, loopbackPortsInUse } from "../check/node/localhost-nodeports.js";
import { isTrafficAtRisk } from "../daemon/problems.js";
import { readFilterTables } from "../kernel/firewall.js";
import type { ApiClient } from "../kube/api-client.js";
import type { ProxyStatus } from "../proxy/status.js";

export interface TakeOver {
  readonly proxy: ProxyStatus | undefined;
  readonly cniConfDir: string;
  /** It is only needed to read Calico's settings. */
  readonly api: ApiClient | undefined;
}

/** Each danger is its cause, and then its remedy. */
export async function findDangers({ proxy, cniConfDir, api }: TakeOver): Promise<string[]> {
  if (!proxy) return ["kubemoor's proxy is not running on this node, so Services would stop working. Start it first."];
  if (!proxy.synced || !proxy.healthy || isTrafficAtRisk(proxy.problems))
    return [
      "kubemoor's proxy is not in sync on this node, so Services would stop working. Repair what kubemoor status proxy shows.",
    ];

  const tables = await readFilterTables();
  const calico = await checkCalico(api);
  const findings = [checkForwarding(tables), checkHealthPorts(tables, []), await checkPortmap(cniConfDir)];
  const describe = (result: CheckResult): string[] =>
    "remedy" in result ? [`${result.detail}. ${result.remedy}`] : [];
  const loopback = proxy.loopbackNodePortsIn?.includes(4) ? [] : await loopbackPortsInUse(proxy.nodePorts ?? []);
  return [
    ...(proxy.unservedApiAddresses ?? []).map(
      ({ service, address }) =>
        `this node reaches the API at ${address}, which kube-proxy serves for Service ${service} and kubemoor's proxy skips. Make that a LoadBalancer Service whose endpoints are the apiservers.`,
    ),
    ...loopback.map((port) => `NodePort ${port} has recent connections on 127.0.0.1. ${LOOPBACK_REMEDY}`),
    ...[...findings.filter(({ state }) => state === "failed"), calico].flatMap(describe),
  ];
}
