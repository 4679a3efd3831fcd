// sessionAffinity ClientIP. A set holds each client's address together with a number for its backend, which a port's frontends share.
import { formatEndpoint } from "../../base/address.js";
import { hashOf } from "../../base/hash.js";
import { constant, PROTOCOL, SOURCE } from "../../kernel/nftables/ruleset/fields.js";
import { chain, type NftSet, set } from "../../kernel/nftables/ruleset/objects.js";
import { dnat, goto, inSet, is, oneIn, remember } from "../../kernel/nftables/ruleset/statements.js";
import type { Frontend, FrontendRoute } from "../routing/frontends.js";
import type { Backend } from "../watch/slice.js";
import { randomTarget } from "./random-pick.js";
import { digest, MASQUERADE_MARKING, shardOf, type VerdictTarget } from "./targets.js";

/** A full set takes about 25 MB. The kernel reads the low 16 bits as a hint, and would allocate a table of that size at once. */
const MAX_CLIENTS_PER_SET = 2 ** 18;

/** The name of each chain for a Service with session affinity starts with this, and that of each set with the other. */
export const AFFINITY_CHAIN_PREFIX = "sticky_";
export const AFFINITY_SET_PREFIX = "affinity_";

export function affinitySetOf({ family, service }: Frontend): NftSet {
  const clients = set(AFFINITY_SET_PREFIX + shardOf(service), [SOURCE[family], constant(0)]);
  return { ...clients, isFilledByPackets: true, size: MAX_CLIENTS_PER_SET };
}

export function affinityIdOf({ service, servicePort }: Frontend, backend: Backend): number {
  return hashOf(`${service.key} ${servicePort.name} ${servicePort.protocol} ${formatEndpoint(backend)}`);
}

export function affinityTarget(frontend: Frontend, route: FrontendRoute, seconds: number): VerdictTarget {
  const { family, service, servicePort } = frontend;
  const { choice, masquerade } = route;
  const clients = affinitySetOf(frontend);
  const isProtocol = is(PROTOCOL, servicePort.protocol);
  const backends = choice.backends.map((to) => {
    const entry = { name: clients.name, key: [SOURCE[family], constant(affinityIdOf(frontend, to))] };
    return { isKnown: inSet(entry), send: [remember(entry, seconds), isProtocol, dnat(to)] };
  });
  const ifFull = randomTarget(frontend, route);
  const rules = [
    ...MASQUERADE_MARKING[masquerade].rules,
    ...backends.map(({ isKnown, send }) => [isKnown, ...send]),
    ...backends.map(({ send }, index) => [...oneIn(backends.length - index), ...send]),
    [ifFull.verdict],
  ];
  const identity = [service.key, servicePort.name, servicePort.protocol, String(seconds), ifFull.verdict.chain ?? ""];
  const name = AFFINITY_CHAIN_PREFIX + digest([...identity, ...choice.backends.map(formatEndpoint)]);
  return { verdict: goto(name), objects: [...ifFull.objects, clients, chain(name, rules)] };
}
