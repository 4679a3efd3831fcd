// Finds what would break if kube-proxy's rules were removed now. It uses `check`'s own checks, so the two cannot disagree.
import { valueOf } from "../api/reading.js";
import { describeResults } from "../check/check.js";
import { checkCalico, checkPortmap } from "../check/neighbours/cni.js";
import { checkForwarding, checkHealthPorts } from "../check/neighbours/firewall.js";
import { LOOPBACK_REMEDY } from "../check/node/localhost-nodeports.js";
import { isTrafficAtRisk } from "../daemon/problems.js";
import type { FelixConfiguration } from "../inspect/cluster/own-objects.js";
import type { ObservedNeighbours } from "../inspect/node/neighbours.js";
import type { ObservedNode } from "../inspect/node/node.js";
import { PROXY_STATUS } from "../proxy/status.js";

/** Each danger is its cause, and then its remedy. */
export function findDangers(
  node: ObservedNode,
  neighbours: ObservedNeighbours,
  felix: FelixConfiguration | undefined,
): string[] {
  if (node.proxy.state === "stuck") return [`${node.proxy.reason}. ${PROXY_STATUS.stuckRemedy}`];
  const proxy = node.proxy.status;
  if (!proxy) return ["kubemoor's proxy is not running on this node, so Services would stop working. Start it first."];
  if (!proxy.synced || !proxy.healthy || isTrafficAtRisk(proxy.problems))
    return [
      "kubemoor's proxy is not in sync on this node, so Services would stop working. Repair what kubemoor status proxy shows.",
    ];

  const tables = valueOf(neighbours.filterTables);
  const loopback = proxy.loopbackNodePortsIn.includes(4)
    ? []
    : proxy.nodePorts.filter((port) => valueOf(neighbours.loopbackPorts).includes(port));
  return [
    ...proxy.unservedApiAddresses.map(
      ({ service, address }) =>
        `this node reaches the API at ${address}, which kube-proxy serves for Service ${service} and kubemoor's proxy skips. Make that a LoadBalancer Service whose endpoints are the apiservers.`,
    ),
    ...loopback.map((port) => `NodePort ${port} has recent connections on 127.0.0.1. ${LOOPBACK_REMEDY}`),
    ...describeResults([checkForwarding(tables), checkHealthPorts(tables, []), checkPortmap(node)], "failed"),
    ...describeResults([checkCalico(node, felix)], "failed", "todo"),
    ...valueOf(neighbours.leftovers).flatMap(({ danger }) => danger ?? []),
  ];
}
