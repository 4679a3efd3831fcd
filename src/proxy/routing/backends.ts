// Decides which of a port's backends a node uses, and why. The proxy applies this decision and `explain` prints it.
import { labelOf, type Labels, ZONE_LABEL } from "../../api/objects.js";
import type { OwnNode } from "../watch/node.js";
import type { Backend } from "../watch/slice.js";
import { ANYWHERE, HOSTNAME_LABEL, labelKeys, type Topology } from "../watch/topology.js";

export type RoutingRule = "anywhere" | "node-hints" | "zone-hints" | "topology-keys" | "local";

/** Backends are chosen for one node, with what that node knows of the others. */
export interface RoutingContext {
  readonly node: OwnNode;
  /** This is undefined if other Nodes cannot be read. */
  readonly labelsOf: ((node: string) => Labels | undefined) | undefined;
}

export interface KeyTried {
  readonly key: string;
  /** This is the value of this node's label. A key that the node lacks is skipped. */
  readonly value: string | undefined;
  readonly matches: number;
}

export interface BackendChoice {
  readonly rule: RoutingRule;
  readonly backends: readonly Backend[];
  /** No ready backend qualified, so these are terminating ones that still serve. */
  readonly terminating: boolean;
  /** This happens to a new connection if there are no backends. */
  readonly otherwise: "reject" | "drop";
  /** With topology keys, these are the keys that were tried, in order. */
  readonly tried?: readonly KeyTried[];
  readonly winner?: KeyTried;
}

export const isReady = ({ ready }: Backend): boolean => ready;
export const isServingTerminating = ({ serving, terminating }: Backend): boolean => serving && terminating;

/** Applies traffic policy Cluster. Topology keys replace hints, and a ready backend beats a nearer terminating one. */
export function chooseInCluster(
  all: readonly Backend[],
  topology: Topology | undefined,
  context: RoutingContext,
): BackendChoice {
  const ready = all.filter(isReady);
  // If Nodes' labels cannot be read the keys are ignored, since rejecting would turn a missing permission into an outage.
  if (topology && (context.labelsOf || keysNeedingLabels(topology, context.node).length === 0)) {
    const first = chooseByKeys(ready, topology, context);
    const second = first.winner ? undefined : chooseByKeys(all.filter(isServingTerminating), topology, context);
    return second?.winner ? { ...second, terminating: true } : first;
  }

  const choice = { terminating: false, otherwise: "reject" } as const;
  if (ready.length === 0)
    return { ...choice, rule: "anywhere", backends: all.filter(isServingTerminating), terminating: true };
  const forNode = hinted(ready, "forNodes", context.node.name);
  if (forNode.length > 0) return { ...choice, rule: "node-hints", backends: forNode };
  const forZone = hinted(ready, "forZones", labelOf(context.node.labels, ZONE_LABEL));
  if (forZone.length > 0) return { ...choice, rule: "zone-hints", backends: forZone };
  return { ...choice, rule: "anywhere", backends: ready };
}

/** Applies traffic policy Local. It drops if another node could serve, so that the client's retry may be sent there. */
export function chooseOnNode(all: readonly Backend[], node: OwnNode): BackendChoice {
  const local = all.filter((backend) => backend.node === node.name);
  const terminating = !local.some(isReady);
  return {
    rule: "local",
    backends: local.filter(terminating ? isServingTerminating : isReady),
    terminating,
    otherwise: all.some((backend) => isReady(backend) || isServingTerminating(backend)) ? "drop" : "reject",
  };
}

export function keysNeedingLabels(topology: Topology | undefined, node: OwnNode): string[] {
  return labelKeys(topology).filter((key) => labelOf(node.labels, key) !== undefined);
}

/** The EndpointSlice's `zone` is used only if the Node is unknown, since it lags behind the Node's label. */
export function valueAt({ node, zone }: Backend, key: string, context: RoutingContext): string | undefined {
  if (key === ANYWHERE) return ANYWHERE;
  if (key === HOSTNAME_LABEL) return node;
  const labels =
    node === context.node.name ? context.node.labels : node === undefined ? undefined : context.labelsOf?.(node);
  return !labels && key === ZONE_LABEL ? zone : labelOf(labels, key);
}

/** The first key with enough matches wins. If none has enough, the one with the most does, the nearest on a tie. */
function chooseByKeys(
  candidates: readonly Backend[],
  { keys, minEndpoints }: Topology,
  context: RoutingContext,
): BackendChoice {
  const tried: KeyTried[] = [];
  let best: Pick<BackendChoice, "backends" | "winner"> = { backends: [] };
  for (const key of keys) {
    const value =
      key === ANYWHERE ? key : key === HOSTNAME_LABEL ? context.node.name : labelOf(context.node.labels, key);
    const backends =
      value === undefined ? [] : candidates.filter((backend) => valueAt(backend, key, context) === value);
    const attempt = { key, value, matches: backends.length };
    tried.push(attempt);
    if (backends.length > best.backends.length) best = { backends, winner: attempt };
    if (backends.length >= minEndpoints) break;
  }
  return { rule: "topology-keys", ...best, tried, terminating: false, otherwise: "reject" };
}

/** One ready backend without hints turns them off, since the EndpointSlice controller is then midway through a change. */
function hinted(ready: readonly Backend[], level: "forNodes" | "forZones", name: string | undefined): Backend[] {
  if (!name || !ready.every((backend) => backend[level])) return [];
  return ready.filter((backend) => backend[level]?.includes(name));
}
