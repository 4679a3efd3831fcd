// Works out where every node sends a port's traffic, in a time that grows with the nodes plus the endpoints, and not with their product.
import { ZONE_LABEL } from "../../api/objects.js";
import { formatEndpoint } from "../../base/address.js";
import { type BackendSearch, chooseInCluster, chooseOnNode, type RoutingContext } from "../routing/backends.js";
import type { OwnNode } from "../watch/node.js";
import type { Service } from "../watch/service.js";
import type { Backend } from "../watch/slice.js";
import { locationOf, outcomeOf } from "./describe-choice.js";
import type { TrafficShares } from "./types.js";

/** Thousands of nodes that each list thousands of endpoints would be gigabytes of JSON. */
const MAX_LISTED_ENDPOINTS = 100;

export interface NodeRouting {
  readonly node: OwnNode;
  /** The Service is given as that node's proxy sees it. */
  readonly service: Service;
}

export function trafficSharesOf(
  backends: readonly Backend[],
  context: RoutingContext,
  routings: readonly NodeRouting[],
): TrafficShares {
  const search = indexedSearch();
  const groups = new Map<readonly Backend[], { senders: number; readonly sendsTo: string[] }>();
  const nodes = routings.map(({ node, service }) => {
    const there = { node, labelsOf: context.labelsOf, search };
    const choice =
      service.internalPolicy === "Local"
        ? chooseOnNode(backends, there)
        : chooseInCluster(backends, service.topology, there);
    const group = groups.get(choice.backends) ?? {
      senders: 0,
      sendsTo: choice.backends.slice(0, MAX_LISTED_ENDPOINTS).map(formatEndpoint),
    };
    group.senders++;
    groups.set(choice.backends, group);
    return {
      name: node.name,
      zone: node.labels[ZONE_LABEL] ?? null,
      outcome: outcomeOf(choice),
      rule: choice.rule,
      sendsTo: group.sendsTo,
      endpointCount: choice.backends.length,
    };
  });
  const shares = new Map<Backend, number>();
  for (const [chosen, { senders }] of groups)
    for (const backend of chosen)
      shares.set(backend, (shares.get(backend) ?? 0) + senders / chosen.length / nodes.length);
  return {
    nodes,
    endpoints: backends.map((backend) => ({ ...locationOf(backend, context), share: shares.get(backend) ?? 0 })),
    unservedShare: nodes.filter(({ endpointCount }) => endpointCount === 0).length / Math.max(1, nodes.length),
  };
}

/** Returns a search that reads each property of each list once, and gives the same array for the same question. */
function indexedSearch(): BackendSearch {
  type Index = Map<string | boolean | undefined, Backend[]>;
  const indexes = new Map<readonly Backend[], Map<string, Index>>();
  const none: readonly Backend[] = [];
  return (backends, property, read, wanted) => {
    const byProperty = indexes.get(backends) ?? new Map<string, Index>();
    indexes.set(backends, byProperty);
    let index = byProperty.get(property);
    if (!index) {
      byProperty.set(property, (index = new Map()));
      for (const backend of backends)
        for (const value of new Set([read(backend)].flat()))
          if (!index.get(value)?.push(backend)) index.set(value, [backend]);
    }
    return index.get(wanted) ?? none;
  };
}
