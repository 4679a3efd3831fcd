// Picks one of a route's N backends: a chain draws a number below N, and looks the backend up in a map.
import type { Family } from "../../base/subnet.js";
import { INTEGER } from "../../kernel/nftables/ruleset/data-types.js";
import { DESTINATION, DESTINATION_PORT, PROTOCOL, randomBelow } from "../../kernel/nftables/ruleset/fields.js";
import {
  chain,
  element,
  map,
  type NftGroup,
  type NftObject,
  type NftSet,
} from "../../kernel/nftables/ruleset/objects.js";
import { dnatFrom, DROP, goto, is, type Rule } from "../../kernel/nftables/ruleset/statements.js";
import type { BackendPool, Frontend, FrontendRoute } from "../routing/frontends.js";
import type { Backend } from "../watch/slice.js";
import { frontendKey, packEndpoint, setsFor } from "./base-sets.js";
import { assignSlots } from "./slots.js";
import { digest, MASQUERADE_MARKING, shardOf, type VerdictTarget } from "./targets.js";

/** A packet that races with a transaction can miss the map. If dropped it is resent, but if passed on it is rejected. */
const IF_MISSED: Rule = [DROP];

type MapGroup = NftGroup & { readonly map: NftSet };

/** Building these again for each of thousands of frontends would slow a start. There are at most as many as there have been chains. */
const sharedChains = new Map<string, MapGroup>();
const poolMaps = new WeakMap<BackendPool, MapGroup>();

export function randomTarget(frontend: Frontend, route: FrontendRoute): VerdictTarget {
  return route.pool ? poolTarget(frontend, route, route.pool) : sharedTarget(frontend, route);
}

/** A small route adds only elements. It shares its map with the Services of its shard, and its chain with those that have as many backends. */
function sharedTarget(frontend: Frontend, { choice: { backends }, masquerade }: FrontendRoute): VerdictTarget {
  const { family, host, service, servicePort } = frontend;
  const { role, rules } = MASQUERADE_MARKING[masquerade];
  // A frontend's inside route has the same key as its other route.
  const mapName = `${role === "inside" ? "inside_" : ""}${host === undefined ? "nodeport_" : ""}backends_${shardOf(service)}`;
  const name = `${role}_${backends.length}_of_${mapName}`;
  let shared = sharedChains.get(family + name);
  if (!shared) {
    const { key } = setsFor(frontend).routes;
    const slots = map(mapName, [...key, randomBelow(1)], [DESTINATION[family], DESTINATION_PORT]);
    const pick = [dnatFrom(family, { name: mapName, key: [...key, randomBelow(backends.length)] })];
    shared = { kind: "group", map: slots, objects: [slots, chain(name, [...rules, pick, IF_MISSED])] };
    sharedChains.set(family + name, shared);
  }
  const key = frontendKey(frontend, servicePort.protocol);
  const objects: NftObject[] = [shared];
  for (const to of backends)
    objects.push(element(shared.map, key + INTEGER.pack(objects.length - 1), packEndpoint(family, to)));
  return { verdict: goto(name), objects };
}

/** A large Service has each address once, in a map of its own, however many ports and frontends lead there. */
function poolTarget(
  { family, servicePort: { protocol } }: Frontend,
  { choice: { backends }, masquerade }: FrontendRoute,
  pool: BackendPool,
): VerdictTarget {
  const addresses = poolMaps.get(pool) ?? poolMap(family, pool, backends);
  poolMaps.set(pool, addresses);
  const { role, rules } = MASQUERADE_MARKING[masquerade];
  const port = backends[0]?.port;
  const name = `${role}_${protocol}_${port}_of_${addresses.map.name}`;
  const slot = { name: addresses.map.name, key: [randomBelow(backends.length)] };
  const pick = [is(PROTOCOL, protocol), dnatFrom(family, slot, port)];
  return { verdict: goto(name), objects: [addresses, chain(name, [...rules, pick, IF_MISSED])] };
}

function poolMap(family: Family, pool: BackendPool, backends: readonly Backend[]): MapGroup {
  const address = DESTINATION[family];
  const slots = map(`pool_${digest([pool.name])}`, [randomBelow(1)], [address]);
  const values = assignSlots(backends.map(({ host }) => address.type.pack(host)));
  return { kind: "group", map: slots, objects: [slots, { kind: "slots", set: slots.name, values }] };
}
