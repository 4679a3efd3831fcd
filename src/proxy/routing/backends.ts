// Decides which of a port's backends a node uses, and why. The proxy applies this decision and `explain` prints it.
import { labelOf, type Labels, ZONE_LABEL } from "../../api/objects.js";
import type { OwnNode } from "../watch/node.js";
import type { Backend } from "../watch/slice.js";
import { ANYWHERE, HOSTNAME_LABEL, labelKeys, type Topology } from "../watch/topology.js";

export type RoutingRule = "anywhere" | "node-hints" | "zone-hints" | "topology-keys" | "local";

/** Backends are chosen for one node, with what that node knows of the others. */
export interface RoutingContext {
  readonly node: OwnNode;
  /** `labelsOf` gives undefined for a Node that is not known, which then matches no key that needs its labels. */
  readonly labelsOf: (node: string) => Labels | undefined;
  /** Choosing for thousands of nodes would search the same backends for each, so `explain` gives one that remembers. */
  readonly search?: BackendSearch;
}

/** Finds the backends for which `read` gives `wanted`, alone or in a list. The same `property` always has the same `read`. */
export type BackendSearch = (
  backends: readonly Backend[],
  property: string,
  read: (backend: Backend) => BackendProperty,
  wanted: string | boolean,
) => readonly Backend[];

export type BackendProperty = string | boolean | readonly string[] | undefined;

const scan: BackendSearch = (backends, _, read, wanted) =>
  backends.filter((backend) => {
    const value = read(backend);
    return typeof value === "object" ? value.includes(String(wanted)) : value === wanted;
  });

export interface KeyTried {
  readonly key: string;
  /** The value is that of this node's label. A key that the node lacks is skipped. */
  readonly value: string | undefined;
  readonly matches: number;
}

export interface BackendChoice {
  readonly rule: RoutingRule;
  readonly backends: readonly Backend[];
  /** No ready backend qualified, so these are terminating ones that still serve. */
  readonly terminating: boolean;
  /** `otherwise` says what happens to a new connection if there are no backends. */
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
  const { node, search = scan } = context;
  const ready = search(all, "is ready", isReady, true);
  if (topology) {
    const first = chooseByKeys(ready, topology, context);
    const second = first.winner ? undefined : chooseByKeys(servingTerminating(all, search), topology, context);
    return second?.winner ? { ...second, terminating: true } : first;
  }

  const choice = (rule: RoutingRule, backends: readonly Backend[], terminating: boolean = false): BackendChoice => ({
    rule,
    backends,
    terminating,
    otherwise: "reject",
  });
  if (ready.length === 0) return choice("anywhere", servingTerminating(all, search), true);
  const forNode = hinted(ready, "forNodes", node.name, search);
  if (forNode.length > 0) return choice("node-hints", forNode);
  const forZone = hinted(ready, "forZones", labelOf(node.labels, ZONE_LABEL), search);
  return forZone.length > 0 ? choice("zone-hints", forZone) : choice("anywhere", ready);
}

/** Applies traffic policy Local. It drops if another node could serve, so that the client's retry may be sent there. */
export function chooseOnNode(all: readonly Backend[], { node, search = scan }: RoutingContext): BackendChoice {
  const local = search(all, HOSTNAME_LABEL, (backend) => backend.node, node.name);
  const terminating = !local.some(isReady);
  return {
    rule: "local",
    backends: local.filter(terminating ? isServingTerminating : isReady),
    terminating,
    otherwise: all.some((backend) => isReady(backend) || isServingTerminating(backend)) ? "drop" : "reject",
  };
}

function servingTerminating(all: readonly Backend[], search: BackendSearch): readonly Backend[] {
  return search(all, "serving and terminating", isServingTerminating, true);
}

export function keysNeedingLabels(topology: Topology | undefined, node: OwnNode): string[] {
  return labelKeys(topology).filter((key) => labelOf(node.labels, key) !== undefined);
}

/** The EndpointSlice's `zone` is used only if the Node is unknown, since it lags behind the Node's label. */
export function valueAt({ node, zone }: Backend, key: string, context: RoutingContext): string | undefined {
  if (key === ANYWHERE) return ANYWHERE;
  if (key === HOSTNAME_LABEL) return node;
  const labels =
    node === context.node.name ? context.node.labels : node === undefined ? undefined : context.labelsOf(node);
  return !labels && key === ZONE_LABEL ? zone : labelOf(labels, key);
}

/** The first key with enough matches wins. If none has enough, the one with the most does, the nearest on a tie. */
function chooseByKeys(
  candidates: readonly Backend[],
  { keys, minEndpoints }: Topology,
  context: RoutingContext,
): BackendChoice {
  const { search = scan } = context;
  const tried: KeyTried[] = [];
  let best: Pick<BackendChoice, "backends" | "winner"> = { backends: [] };
  for (const key of keys) {
    const value =
      key === ANYWHERE ? key : key === HOSTNAME_LABEL ? context.node.name : labelOf(context.node.labels, key);
    const backends =
      value === undefined ? [] : search(candidates, key, (backend) => valueAt(backend, key, context), value);
    const attempt = { key, value, matches: backends.length };
    tried.push(attempt);
    if (backends.length > best.backends.length) best = { backends, winner: attempt };
    if (backends.length >= minEndpoints) break;
  }
  return { rule: "topology-keys", ...best, tried, terminating: false, otherwise: "reject" };
}

/** One ready backend without hints turns them off, since the EndpointSlice controller is then midway through a change. */
function hinted(
  ready: readonly Backend[],
  level: "forNodes" | "forZones",
  name: string | undefined,
  search: BackendSearch,
): readonly Backend[] {
  if (!name || !ready[0]?.[level] || search(ready, `has ${level}`, (backend) => !backend[level], true).length > 0)
    return [];
  return search(ready, `hints ${level}`, (backend) => backend[level], name);
}
