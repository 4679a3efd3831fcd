import type { NodeObject, ServiceObject } from "../../api/objects.js";
import { FAMILIES } from "../../base/subnet.js";
import { ipsOf, readNode } from "../watch/node.js";
import { readService } from "../watch/service.js";
import { describeFallback } from "../watch/topology.js";
import { Plan } from "./plan.js";

/** Names each Service that this node would route otherwise than under kube-proxy, with the reason. */
export function differencesFromKubeProxy(services: readonly ServiceObject[], node: NodeObject | undefined): string[] {
  const plan = new Plan(readNode(node ?? { metadata: {} }), FAMILIES);
  const ownIps = node ? ipsOf(node) : [];
  plan.setLabels(() => undefined);
  plan.setNodeAddresses((ip) => ownIps.includes(ip));
  for (const object of services) plan.changeService(undefined, readService(object));
  plan.recompute();
  return [...plan.services()].flatMap(({ key, topology, topologyError }) => {
    const closed = plan.frontendsOf(key).find(({ allowed }) => allowed?.length === 0);
    const reasons = [
      ...(closed ? [`its source ranges have no IPv${closed.family} entry, so ${closed.host} is closed`] : []),
      ...(topology && !topologyError ? [`it is routed ${describeFallback(topology)}`] : []),
      ...(plan.skipped.get(key) ?? []),
    ];
    return reasons.length > 0 ? `${key} (${reasons.join("; ")})` : [];
  });
}
