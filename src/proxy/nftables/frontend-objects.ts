// The nftables objects that one frontend adds to a table. Most add only map elements: all frontends with N backends
// share one chain, which picks a random number below N and looks the backend up in a map.
import { createHash } from "node:crypto";
import { formatEndpoint } from "../../base/address.js";
import type { Frontend, FrontendRoute, Masquerade } from "../routing/frontends.js";
import { UDP_SETS } from "./base-chains.js";
import { chain, element, type NftElement, type NftObject, packetKey, SYNTAX } from "./objects.js";

const MASQUERADE_MARKING: Readonly<Record<Masquerade, { readonly role: string; readonly rules: readonly string[] }>> = {
  "as-configured": { role: "internal", rules: ["jump mark_as_configured"] },
  always: { role: "external", rules: ["jump mark_always"] },
  "unless-pod": { role: "inside", rules: ["jump mark_unless_pod"] },
  never: { role: "outside", rules: [] },
};

/** A verdict map's element needs a verdict, and the objects to which that verdict refers. */
interface VerdictTarget {
  readonly verdict: string;
  readonly objects: readonly NftObject[];
}

export function frontendObjects(frontend: Frontend, nodeName: string): NftObject[] {
  const { family, host, route, insideRoute, allowed } = frontend;
  const maps = host === undefined ? "nodeports" : "fronts";
  const entry = (map: string, { verdict, objects }: VerdictTarget): NftObject[] => [
    ...objects,
    element(family, map, keyOf(frontend), verdict),
  ];
  const routed = (map: string, each: FrontendRoute): NftObject[] => [
    ...entry(map, targetOf(frontend, each)),
    ...(isRejected(each) ? [element(family, `rejected_${maps}`, keyOf(frontend))] : []),
    ...hairpins(frontend, each, nodeName),
  ];
  return [
    ...routed(maps, route),
    ...(insideRoute ? routed(`inside_${maps}`, insideRoute) : []),
    ...(allowed ? entry("restricted_fronts", sourceRangeTarget(frontend, allowed)) : []),
    ...(host && frontend.kind === "ClusterIP" ? [element(family, "cluster_ips", host)] : []),
    ...(frontend.servicePort.protocol === "udp" ? [udpFrontendElement(frontend)] : []),
  ];
}

export function udpFrontendElement({ family, host, port }: Pick<Frontend, "family" | "host" | "port">): NftElement {
  return host === undefined
    ? element(family, UDP_SETS.nodePort, `${port}`)
    : element(family, UDP_SETS.address, `${host} . ${port}`);
}

function keyOf({ host, servicePort: { protocol }, port }: Frontend): string {
  return `${host === undefined ? "" : `${host} . `}${protocol} . ${port}`;
}

function isRejected({ choice }: FrontendRoute): boolean {
  return choice.backends.length === 0 && choice.otherwise === "reject";
}

function targetOf(frontend: Frontend, route: FrontendRoute): VerdictTarget {
  // `accept` only ends this chain. The reject comes in a later base chain, after the balancer's fallback rule.
  if (route.choice.backends.length === 0) return { verdict: isRejected(route) ? "accept" : "drop", objects: [] };
  return frontend.service.affinitySeconds
    ? affinityTarget(frontend, route, frontend.service.affinitySeconds)
    : randomTarget(frontend, route);
}

function randomTarget(frontend: Frontend, { choice: { backends }, masquerade }: FrontendRoute): VerdictTarget {
  const { family, host } = frontend;
  const { ip } = SYNTAX[family];
  const { role, rules } = MASQUERADE_MARKING[masquerade];
  const name = `${role}_${host === undefined ? "nodeport_" : ""}${backends.length}`;
  const slot = `${packetKey(family, host === undefined)} . numgen random mod ${backends.length}`;
  const key = keyOf(frontend);
  return {
    verdict: `goto ${name}`,
    objects: [
      // The map and its rule come and go together: nft 1.0.6 cannot add a rule for such a map once it exists.
      { kind: "map", family, name, declaration: `typeof ${slot} : ${ip} daddr . th dport;` },
      // A packet that races with a transaction can miss the map. If dropped it is resent, but if passed on it is rejected.
      chain(family, name, [...rules, `meta l4proto { tcp, udp, sctp } dnat ${ip} to ${slot} map @${name}`, "drop"]),
      ...backends.map((to, index) => element(family, name, `${key} . ${index}`, `${to.host} . ${to.port}`)),
    ],
  };
}

/**
 * For sessionAffinity ClientIP, each backend has a set of client addresses, which the port's frontends share. The set
 * is deleted with the backend, which ends those clients' affinity.
 */
function affinityTarget(
  { family, service, servicePort }: Frontend,
  route: FrontendRoute,
  seconds: number,
): VerdictTarget {
  const { ip, addressType } = SYNTAX[family];
  const affinities = route.choice.backends.map((to, index, all) => {
    const clients = `clients_${digest(service.key, servicePort.name, servicePort.protocol, formatEndpoint(to))}`;
    return {
      clients,
      // A chance of one in the number of backends left gives each an equal share.
      chance: index < all.length - 1 ? `numgen random mod ${all.length - index} == 0 ` : "",
      remember: `update @${clients} { ${ip} saddr timeout ${seconds}s } `,
      send: `meta l4proto ${servicePort.protocol} dnat to ${formatEndpoint(to)}`,
    };
  });
  const rules = [
    ...MASQUERADE_MARKING[route.masquerade].rules,
    ...affinities.map(({ clients, remember, send }) => `${ip} saddr @${clients} ${remember}${send}`),
    ...affinities.map(({ chance, remember, send }) => chance + remember + send),
    // These rules are reached only if the sets are full.
    ...affinities.map(({ chance, send }) => chance + send),
  ];
  const name = `sticky_${digest(...rules)}`;
  const declaration = `type ${addressType}; flags dynamic, timeout;`;
  return {
    verdict: `goto ${name}`,
    objects: [
      ...affinities.map(({ clients }): NftObject => ({
        kind: "set",
        family,
        name: clients,
        declaration,
        isFilledByPackets: true,
      })),
      chain(family, name, rules),
    ],
  };
}

/** Enforces spec.loadBalancerSourceRanges. */
export function sourceRangeTarget({ family }: Frontend, allowed: readonly string[]): VerdictTarget {
  const rules = [...allowed.map((subnet) => `${SYNTAX[family].ip} saddr ${subnet} return`), "drop"];
  const name = `allow_${digest(...rules)}`;
  return { verdict: `jump ${name}`, objects: [chain(family, name, rules)] };
}

/**
 * A pod that reaches itself through a Service must be masqueraded. A pod on another node can do so here only through an
 * external frontend.
 */
function hairpins({ family }: Frontend, { choice, masquerade }: FrontendRoute, nodeName: string): NftObject[] {
  if (masquerade === "always") return [];
  return choice.backends
    .filter(({ node = nodeName }) => node === nodeName || masquerade === "unless-pod")
    .map(({ host }) => element(family, "hairpins", `${host} . ${host}`));
}

function digest(...texts: readonly string[]): string {
  return createHash("sha256").update(texts.join("\n")).digest("hex").slice(0, 20);
}
