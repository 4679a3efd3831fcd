// The nftables objects that one frontend adds to a table. Most add only map elements: all frontends with N backends
// share one chain, which picks a random number below N and looks the backend up in a map.
import { createHash } from "node:crypto";
import { formatEndpoint } from "../../base/address.js";
import { INTEGER } from "../../kernel/nftables/ruleset/data-types.js";
import { DESTINATION, DESTINATION_PORT, PROTOCOL, randomBelow, SOURCE } from "../../kernel/nftables/ruleset/fields.js";
import {
  chain,
  element,
  map,
  type NftElement,
  type NftObject,
  type NftSet,
  packVerdict,
  set,
} from "../../kernel/nftables/ruleset/objects.js";
import { printRule } from "../../kernel/nftables/ruleset/print.js";
import * as statement from "../../kernel/nftables/ruleset/statements.js";
import type { Frontend, FrontendRoute, Masquerade } from "../routing/frontends.js";
import type { OwnNode } from "../watch/node.js";
import type { Backend } from "../watch/slice.js";
import { BASE_SETS, type FrontendAddress, frontendKey, packEndpoint, setsFor } from "./base-sets.js";

const { ACCEPT, DROP, RETURN, dnat, dnatFrom, goto, inSet, inSubnet, is, jump, oneIn, remember } = statement;

const MASQUERADE_MARKING: Readonly<Record<Masquerade, { role: string; rules: readonly statement.Rule[] }>> = {
  "as-configured": { role: "internal", rules: [[jump("mark_as_configured")]] },
  always: { role: "external", rules: [[jump("mark_always")]] },
  "unless-pod": { role: "inside", rules: [[jump("mark_unless_pod")]] },
  never: { role: "outside", rules: [] },
};

/** The name of each chain for a Service with session affinity starts with this. */
export const AFFINITY_CHAIN_PREFIX = "sticky_";

/** A verdict map's element needs a verdict, and the objects to which that verdict refers. */
interface VerdictTarget {
  readonly verdict: statement.Verdict;
  readonly objects: readonly NftObject[];
}

export function frontendObjects(frontend: Frontend): NftObject[] {
  const { family, host, route, insideRoute, allowed, servicePort } = frontend;
  const { sourceRanges, clusterIps } = BASE_SETS[family];
  const { routes, insideRoutes, rejected } = setsFor(frontend);
  const key = frontendKey(frontend, servicePort.protocol);
  const entry = (verdictMap: NftSet, { verdict, objects }: VerdictTarget): NftObject[] =>
    objects.concat(element(verdictMap, key, packVerdict(verdict)));
  const routed = (verdictMap: NftSet, each: FrontendRoute): NftObject[] =>
    entry(verdictMap, targetOf(frontend, each)).concat(
      isRejected(each) ? element(rejected, key) : [],
      hairpins(frontend, each),
    );
  return routed(routes, route).concat(
    insideRoute ? routed(insideRoutes, insideRoute) : [],
    allowed ? entry(sourceRanges, sourceRangeTarget(frontend, allowed)) : [],
    host && frontend.kind === "ClusterIP" ? element(clusterIps, DESTINATION[family].type.pack(host)) : [],
    servicePort.protocol === "udp" ? udpFrontendElement(frontend) : [],
  );
}

export function udpFrontendElement(address: FrontendAddress): NftElement {
  return element(setsFor(address).udp, packEndpoint(address.family, address));
}

function isRejected({ choice }: FrontendRoute): boolean {
  return choice.backends.length === 0 && choice.otherwise === "reject";
}

function targetOf(frontend: Frontend, route: FrontendRoute): VerdictTarget {
  // `accept` only ends this chain. The reject comes in a later base chain, after the balancer's fallback rule.
  if (route.choice.backends.length === 0) return { verdict: isRejected(route) ? ACCEPT : DROP, objects: [] };
  return frontend.service.affinitySeconds
    ? affinityTarget(frontend, route, frontend.service.affinitySeconds)
    : randomTarget(frontend, route);
}

function randomTarget(frontend: Frontend, { choice: { backends }, masquerade }: FrontendRoute): VerdictTarget {
  const { family, host, servicePort } = frontend;
  const { role, rules } = MASQUERADE_MARKING[masquerade];
  const name = `${role}_${host === undefined ? "nodeport_" : ""}${backends.length}`;
  const slot = [...setsFor(frontend).routes.key, randomBelow(backends.length)];
  const slots = map(name, slot, [DESTINATION[family], DESTINATION_PORT]);
  const key = frontendKey(frontend, servicePort.protocol);
  return {
    verdict: goto(name),
    objects: [
      slots,
      // A packet that races with a transaction can miss the map. If dropped it is resent, but if passed on it is rejected.
      chain(name, [...rules, [dnatFrom(family, slots)], [DROP]]),
      ...backends.map((to, index) => element(slots, key + INTEGER.pack(index), packEndpoint(family, to))),
    ],
  };
}

/**
 * For sessionAffinity ClientIP, each backend has a set of client addresses, which the port's frontends share. The set
 * is deleted with the backend, which ends those clients' affinity.
 */
function affinityTarget(frontend: Frontend, { choice, masquerade }: FrontendRoute, seconds: number): VerdictTarget {
  const { family, service, servicePort } = frontend;
  const affinities = choice.backends.map((to, index, all) => {
    const name = `clients_${digest([service.key, servicePort.name, servicePort.protocol, formatEndpoint(to)])}`;
    const clients: NftSet = { ...set(name, [SOURCE[family]]), isFilledByPackets: true };
    return { clients, chance: oneIn(all.length - index), send: [is(PROTOCOL, servicePort.protocol), dnat(to)] };
  });
  const rules = [
    ...MASQUERADE_MARKING[masquerade].rules,
    ...affinities.map(({ clients, send }) => [inSet(clients), remember(clients, seconds), ...send]),
    ...affinities.map(({ clients, chance, send }) => [...chance, remember(clients, seconds), ...send]),
    // These rules are reached only if the sets are full.
    ...affinities.map(({ chance, send }) => [...chance, ...send]),
  ];
  const sets = affinities.map(({ clients }) => clients);
  const name = AFFINITY_CHAIN_PREFIX + digest([masquerade, String(seconds), ...sets.map((each) => each.name)]);
  return { verdict: goto(name), objects: [...sets, chain(name, rules)] };
}

/** Enforces spec.loadBalancerSourceRanges. */
export function sourceRangeTarget({ family }: Frontend, allowed: readonly string[]): VerdictTarget {
  const rules = [...allowed.map((subnet) => [inSubnet(SOURCE[family], subnet), RETURN]), [DROP]];
  const name = `allow_${digest(rules.map(printRule))}`;
  return { verdict: jump(name), objects: [chain(name, rules)] };
}

/**
 * A pod that reaches itself through a Service must be masqueraded. A pod on another node can do so here only through an
 * external frontend.
 */
function hairpins({ family, node }: Frontend, { choice, masquerade }: FrontendRoute): NftElement[] {
  if (masquerade === "always") return [];
  return choice.backends
    .filter((backend) => masquerade === "unless-pod" || mayRunOn(node, backend))
    .map(({ host }) => element(BASE_SETS[family].hairpins, DESTINATION[family].type.pack(host).repeat(2)));
}

/** An endpoint's nodeName may be a longer or shorter form of our name. If no Node has our name, it may be anything. */
function mayRunOn({ name, isMissing }: OwnNode, { node = name }: Backend): boolean {
  return isMissing || node === name || node.startsWith(`${name}.`) || name.startsWith(`${node}.`);
}

function digest(texts: readonly string[]): string {
  return createHash("sha256").update(texts.join("\n")).digest("hex").slice(0, 20);
}
