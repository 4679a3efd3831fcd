// Puts the proxy's choice of backends into words.
import { ZONE_LABEL } from "../../api/objects.js";
import { formatEndpoint } from "../../base/address.js";
import { type BackendChoice, isServingTerminating, type RoutingContext, valueAt } from "../routing/backends.js";
import type { Frontend, FrontendRoute } from "../routing/frontends.js";
import type { Backend } from "../watch/slice.js";
import { ANYWHERE, HOSTNAME_LABEL } from "../watch/topology.js";
import type { ClientKind, EndpointExplanation, RoutingDecision } from "./types.js";

export function routeFor({ route, insideRoute }: Frontend, client: ClientKind, detectsPods: boolean): FrontendRoute {
  return (client === "node" || (client === "pod" && detectsPods) ? insideRoute : undefined) ?? route;
}

export function outcomeOf({ backends, otherwise }: BackendChoice): RoutingDecision["outcome"] {
  return backends.length > 0 ? "forward" : otherwise;
}

export function locationOf(
  backend: Backend,
  context: RoutingContext,
): Pick<EndpointExplanation, "address" | "node" | "zone"> {
  const zone = valueAt(backend, ZONE_LABEL, context) ?? backend.zone;
  return { address: formatEndpoint(backend), node: backend.node ?? null, zone: zone ?? null };
}

export function describeChoice(frontend: Frontend, choice: BackendChoice, context: RoutingContext): RoutingDecision {
  const chosen = new Set(choice.backends);
  const isSomeUnused = frontend.backends.some((backend) => (backend.ready || backend.serving) && !chosen.has(backend));
  return {
    outcome: outcomeOf(choice),
    rule: choice.rule,
    reason:
      reasonFor(frontend, choice, context) +
      (choice.terminating && chosen.size > 0 ? ", among terminating endpoints since none that fits is ready" : ""),
    keysTried: (choice.tried ?? []).map((each) => ({
      ...each,
      value: each.value ?? null,
      won: each === choice.winner,
    })),
    endpoints: frontend.backends.map((backend) => ({
      ...locationOf(backend, context),
      used: chosen.has(backend),
      why: chosen.has(backend) ? whyUsed(backend, choice, context) : whyLeftOut(backend, choice, context),
    })),
    ...(frontend.servicePort.protocol === "udp" && isSomeUnused && { udpFlowsMayStay: true }),
  };
}

function reasonFor(
  { kind, service, backends }: Frontend,
  { rule, winner, ...choice }: BackendChoice,
  { node }: RoutingContext,
): string {
  if (!backends.some((backend) => backend.ready || isServingTerminating(backend)))
    return backends.length === 0 ? "the port has no endpoints" : "no endpoint is ready";
  switch (rule) {
    case "local":
      return `${kind === "ClusterIP" ? "internal" : "external"}TrafficPolicy is Local${choice.backends.length > 0 ? "" : `, and ${node.name} has no ready endpoint`}`;
    case "node-hints":
      return `hints name this node, ${node.name}`;
    case "zone-hints":
      return `hints name this node's zone, ${node.labels[ZONE_LABEL]}`;
    case "anywhere":
      return "no topology keys or hints apply, so any endpoint will do";
    case "topology-keys": {
      if (!winner) return "no topology key has a match, and the keys do not end in *";
      const least = service.topology?.minEndpoints ?? 1;
      if (winner.matches < least) return `no topology key has ${least} matches, and ${winner.key} has the most`;
      return `${winner.key} is the first topology key with ${least > 1 ? `${least} matches` : "a match"}`;
    }
  }
}

function whyUsed({ ready }: Backend, { rule, winner }: BackendChoice, { node }: RoutingContext): string {
  const state = ready ? "ready" : "terminating but serving";
  if (rule === "local" || winner?.key === HOSTNAME_LABEL) return `${state}, on this node`;
  if (rule === "node-hints") return `${state}, hinted for this node`;
  if (rule === "zone-hints") return `${state}, hinted for zone ${node.labels[ZONE_LABEL]}`;
  return winner && winner.key !== ANYWHERE ? `${state}, with the same ${winner.key}` : state;
}

function whyLeftOut(
  backend: Backend,
  { rule, winner, terminating, backends }: BackendChoice,
  context: RoutingContext,
): string {
  if (!backend.ready && !isServingTerminating(backend))
    return backend.terminating ? "terminating, and no longer serving" : "not ready";
  if (!backend.ready && !terminating && backends.length > 0) return "terminating, while another is ready";
  if (rule === "local" || winner?.key === HOSTNAME_LABEL) return "not on this node";
  if (rule === "node-hints") return `hinted for node ${backend.forNodes?.join(", ")}`;
  if (rule === "zone-hints") return `hinted for zone ${backend.forZones?.join(", ")}`;
  if (!winner) return "matches no topology key";
  const value = valueAt(backend, winner.key, context);
  return value === undefined ? `its node has no ${winner.key}` : `its ${winner.key} is ${value}, not ${winner.value}`;
}
