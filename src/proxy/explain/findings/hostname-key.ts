// Finds why the key kubernetes.io/hostname keeps no traffic on its node.
import { groupBy } from "../../../base/collections.js";
import { isReady } from "../../routing/backends.js";
import { HOSTNAME_LABEL, MIN_ANNOTATION } from "../../watch/topology.js";
import type { ServiceFinding } from "../types.js";
import { finding, type FindingInputs } from "./inputs.js";

export function* hostnameKey({ service: { topology }, frontends, proxy }: FindingInputs): Iterable<ServiceFinding> {
  if (!topology?.keys.includes(HOSTNAME_LABEL) || proxy.kind !== "kubemoor") return;
  const { keys, minEndpoints } = topology;
  const cannotWin = (why: string, remedy: string): ServiceFinding =>
    finding("hostname-cannot-win", `The key ${HOSTNAME_LABEL} cannot win, since ${why}.`, remedy);
  if (keys[0] !== HOSTNAME_LABEL)
    yield cannotWin(`it comes after ${keys[0]}, which a node's own endpoints match too`, "Put the nearest key first.");

  for (const { backends } of frontends) {
    const ready = backends.filter(isReady);
    const placed = ready.flatMap(({ node }) => node ?? []);
    const most = groupBy(placed, (node) => node).reduce((count, same) => Math.max(count, same.length), 0);
    if (ready.length > 0 && placed.length === 0)
      yield cannotWin("no ready endpoint has a nodeName", "Give each endpoint in the EndpointSlice its nodeName.");
    else if (most < minEndpoints && most < ready.length && keys.length > 1)
      yield cannotWin(
        `${MIN_ANNOTATION} is ${minEndpoints}, and no node has more than ${most} ready`,
        `Remove that annotation, or run ${minEndpoints} pods on each node.`,
      );
  }
}
