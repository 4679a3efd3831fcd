// The nftables objects that one frontend adds to a table.
import { DESTINATION } from "../../kernel/nftables/ruleset/fields.js";
import {
  element,
  type NftElement,
  type NftGroup,
  type NftObject,
  type NftSet,
  packVerdict,
} from "../../kernel/nftables/ruleset/objects.js";
import { ACCEPT, DROP, goto, type Verdict } from "../../kernel/nftables/ruleset/statements.js";
import type { BackendPool, Frontend, FrontendRoute } from "../routing/frontends.js";
import { API_SERVICE } from "../routing/plan.js";
import type { OwnNode } from "../watch/node.js";
import type { Backend } from "../watch/slice.js";
import { affinityTarget } from "./affinity.js";
import { REFUSE_CHAIN } from "./base-chains.js";
import { BASE_SETS, type FrontendAddress, frontendKey, packEndpoint, setsFor } from "./base-sets.js";
import { randomTarget } from "./random-pick.js";
import { sourceRangeTarget } from "./source-ranges.js";
import type { VerdictTarget } from "./targets.js";

const poolHairpins = { local: new WeakMap<BackendPool, NftGroup>(), all: new WeakMap<BackendPool, NftGroup>() };

export function frontendObjects(frontend: Frontend): NftObject[] {
  const { family, host, route, insideRoute, servicePort } = frontend;
  const { sourceRanges, clusterIps, loadBalancerIps, servedNodePorts } = BASE_SETS[family];
  const { routes, insideRoutes, rejected } = setsFor(frontend);
  const key = frontendKey(frontend, servicePort.protocol);
  const all: NftObject[] = [];
  const addEntry = (verdictMap: NftSet, { verdict, objects }: VerdictTarget): void => {
    for (const object of objects) all.push(object);
    all.push(element(verdictMap, key, packVerdict(verdict)));
  };
  const addRoute = (verdictMap: NftSet, each: FrontendRoute): void => {
    addEntry(verdictMap, targetOf(frontend, each));
    if (isRejected(each)) all.push(element(rejected, key));
    for (const object of hairpins(frontend, each)) all.push(object);
  };
  addRoute(routes, route);
  if (insideRoute) addRoute(insideRoutes, insideRoute);
  const restriction = sourceRangeTarget(frontend);
  if (restriction) addEntry(sourceRanges, restriction);
  if (!host) all.push(element(servedNodePorts, key));
  else if (frontend.kind !== "ExternalIP")
    all.push(
      element(frontend.kind === "ClusterIP" ? clusterIps : loadBalancerIps, DESTINATION[family].type.pack(host)),
    );
  if (servicePort.protocol === "udp") all.push(udpFrontendElement(frontend));
  return all;
}

export function udpFrontendElement(address: FrontendAddress): NftElement {
  return element(setsFor(address).udp, packEndpoint(address.family, address));
}

function isRejected({ choice }: FrontendRoute): boolean {
  return choice.backends.length === 0 && choice.otherwise === "reject";
}

/**
 * A refusal comes at once, or kube-proxy's rules would serve what we have declined. `accept` only ends this chain, and leaves the
 * refusal to a later one: the balancer's fallback rule may still reach the API, and a hostPort may have an externalIP's address.
 */
function refusalOf({ service, kind, leadsToApiservers }: Frontend): Verdict {
  const mayBeServed = leadsToApiservers || service.key === API_SERVICE || (kind === "ExternalIP" && !service.topology);
  return mayBeServed ? ACCEPT : goto(REFUSE_CHAIN);
}

function targetOf(frontend: Frontend, route: FrontendRoute): VerdictTarget {
  if (route.choice.backends.length === 0)
    return { verdict: isRejected(route) ? refusalOf(frontend) : DROP, objects: [] };
  return frontend.service.affinitySeconds
    ? affinityTarget(frontend, route, frontend.service.affinitySeconds)
    : randomTarget(frontend, route);
}

/**
 * A pod that reaches itself through a Service must be masqueraded. A pod on another node can do so here only through an
 * external frontend.
 */
function hairpins({ family, node }: Frontend, { choice, masquerade, pool }: FrontendRoute): NftObject[] {
  if (masquerade === "always") return [];
  const which = masquerade === "unless-pod" ? "all" : "local";
  const elements = (): NftElement[] =>
    choice.backends
      .filter((backend) => which === "all" || mayRunOn(node, backend))
      .map(({ host }) => element(BASE_SETS[family].hairpins, DESTINATION[family].type.pack(host).repeat(2)));
  if (!pool) return elements();
  const group = poolHairpins[which].get(pool) ?? { kind: "group", objects: elements() };
  poolHairpins[which].set(pool, group);
  return [group];
}

/** An endpoint's nodeName may be a longer or shorter form of our name. If no Node has our name, it may be anything. */
function mayRunOn({ name, isMissing }: OwnNode, { node = name }: Backend): boolean {
  return isMissing || node === name || isShortFor(name, node) || isShortFor(node, name);
}

function isShortFor(short: string, long: string): boolean {
  return long[short.length] === "." && long.startsWith(short);
}
