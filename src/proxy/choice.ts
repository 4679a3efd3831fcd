// Which of a port's backends a node uses, and why. The proxy applies this decision and `explain` prints it.
import { labelOf, ZONE_LABEL } from "../api/objects.js";
import type { OwnNode } from "./node.js";
import type { Backend } from "./slice.js";

export type Rule = "anywhere" | "node-hints" | "zone-hints" | "local";

export interface Choice {
  readonly rule: Rule;
  readonly backends: readonly Backend[];
  /** Nothing ready would do, so these are ones that are shutting down and still serve. */
  readonly terminating: boolean;
  /** What a new connection meets if there are no backends. */
  readonly otherwise: "reject" | "drop";
}

export const isReady = ({ ready }: Backend): boolean => ready;
export const isDraining = ({ serving, terminating }: Backend): boolean => serving && terminating;

/** Under the Cluster policy. A ready backend anywhere beats a terminating one nearby. */
export function chooseInCluster(all: readonly Backend[], node: OwnNode): Choice {
  const ready = all.filter(isReady);
  const choice = { terminating: false, otherwise: "reject" } as const;
  if (ready.length === 0) return { ...choice, rule: "anywhere", backends: all.filter(isDraining), terminating: true };

  const forNode = hinted(ready, "forNodes", node.name);
  if (forNode.length > 0) return { ...choice, rule: "node-hints", backends: forNode };
  const forZone = hinted(ready, "forZones", labelOf(node.labels, ZONE_LABEL));
  if (forZone.length > 0) return { ...choice, rule: "zone-hints", backends: forZone };
  return { ...choice, rule: "anywhere", backends: ready };
}

/** Under a Local policy. It drops if another node could serve, so that a client's retry may be sent there. */
export function chooseOnNode(all: readonly Backend[], node: OwnNode): Choice {
  const local = all.filter((backend) => backend.node === node.name);
  const terminating = !local.some(isReady);
  return {
    rule: "local",
    backends: local.filter(terminating ? isDraining : isReady),
    terminating,
    otherwise: all.some((backend) => isReady(backend) || isDraining(backend)) ? "drop" : "reject",
  };
}

/** One ready backend without hints turns them off, since the controller is then part of the way through a change. */
function hinted(ready: readonly Backend[], level: "forNodes" | "forZones", name: string | undefined): Backend[] {
  if (!name || !ready.every((backend) => backend[level])) return [];
  return ready.filter((backend) => backend[level]?.includes(name));
}
