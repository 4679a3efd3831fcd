// The base chains and sets, which do not depend on any Service. All hooked chains are of type nat, so only a
// connection's first packet meets them, and each makes a fixed number of lookups.
import type { Endpoint } from "../../base/address.js";
import { type Family, familyOf } from "../../base/subnet.js";
import { chain, element, type NftObject, type NftSet, packetKey, SYNTAX } from "./objects.js";

/** DNAT comes after the balancer's rule at -120, and before kube-proxy's rules at -100, which go stale once it stops. */
const DNAT_PRIORITY = -105;
/**
 * Rejection comes after the balancer's fallback at -80 and any other proxy, so it meets only what none of them
 * translated.
 */
const REJECT_PRIORITY = -70;
const SNAT_PRIORITY = 100;

/**
 * This set holds the desired ruleset's checksum. The chain "witness" has a rule that uses it and that no packet meets:
 * `nft flush table` removes rules and keeps sets, so an unused set reveals a flush.
 */
export const CHECKSUM_SET = "checksum";
/** These sets list the UDP frontends that may have conntrack entries. A removed one stays until its entries are cleared. */
export const UDP_SETS = { address: "udp_fronts", nodePort: "udp_nodeports" } as const;

/** A packet from a pod is recognised by its source subnet or by its input interface. */
export type PodMatch = { readonly subnets: readonly string[] } | { readonly link: string };

export interface BaseChainInputs {
  readonly pods: PodMatch;
  readonly masqueradeAll: boolean;
  readonly masqueradeBit: number;
  readonly nodePortSubnets: readonly string[];
  readonly serviceSubnets: readonly string[];
  readonly apiservers: readonly Endpoint[];
}

export function baseObjects(family: Family, inputs: BaseChainInputs): NftObject[] {
  const apiservers = inputs.apiservers.filter(({ host }) => familyOf(host) === family);
  return [
    ...sets(family),
    chain(family, "witness", [`meta mark @${CHECKSUM_SET}`]),
    ...masqueradeChains(family, inputs),
    ...dnatChains(family, inputs),
    ...rejectChains(family, inputs),
    ...apiservers.map(({ host, port }) => element(family, "apiservers", `${host} . tcp . ${port}`)),
  ];
}

function sets(family: Family): NftSet[] {
  const { addressType } = SYNTAX[family];
  const [nodePort, frontend] = ["inet_proto . inet_service", `${addressType} . inet_proto . inet_service`];
  const types = {
    fronts: `${frontend} : verdict`,
    inside_fronts: `${frontend} : verdict`,
    nodeports: `${nodePort} : verdict`,
    inside_nodeports: `${nodePort} : verdict`,
    restricted_fronts: `${frontend} : verdict`,
    rejected_fronts: frontend,
    rejected_nodeports: nodePort,
    apiservers: frontend,
    cluster_ips: addressType,
    hairpins: `${addressType} . ${addressType}`,
    [CHECKSUM_SET]: "mark",
    [UDP_SETS.address]: `${addressType} . inet_service`,
    [UDP_SETS.nodePort]: "inet_service",
  };
  return Object.entries(types).map(([name, type]) => ({
    kind: type.includes(":") ? "map" : "set",
    family,
    name,
    declaration: `type ${type};`,
  }));
}

function dnatChains(family: Family, inputs: BaseChainInputs): NftObject[] {
  const [frontend, nodePort] = [packetKey(family, false), packetKey(family, true)];
  // Packets at the output hook come from the node itself, so they all count as inside clients.
  const insideMatches = { prerouting: podMatchText(family, inputs.pods), output: "" };
  return Object.entries(insideMatches).flatMap(([hook, isInside]) => {
    const lookUp = (key: string, map: string): string[] => [
      ...(isInside === undefined ? [] : [`${isInside} ${key} vmap @inside_${map}`]),
      `${key} vmap @${map}`,
    ];
    const rules = [
      `${frontend} @apiservers accept`,
      `${frontend} vmap @restricted_fronts`,
      ...lookUp(frontend, "fronts"),
      ...onNodePorts(family, inputs, `goto nodeports_${hook}`),
    ];
    return [
      chain(family, `translate_${hook}`, rules, `type nat hook ${hook} priority ${DNAT_PRIORITY};`),
      chain(family, `nodeports_${hook}`, lookUp(nodePort, "nodeports")),
    ];
  });
}

function rejectChains(family: Family, inputs: BaseChainInputs): NftObject[] {
  const { ip } = SYNTAX[family];
  const rules = [
    `${packetKey(family, false)} @apiservers accept`,
    `${packetKey(family, false)} @rejected_fronts goto refuse`,
    ...onNodePorts(family, inputs, `${packetKey(family, true)} @rejected_nodeports goto refuse`),
    // A process on the node may have taken such an address, as a node-local DNS cache does.
    `${ip} daddr @cluster_ips fib daddr type != local goto refuse`,
    ...anonymousSet(family, inputs.serviceSubnets).map(
      (subnets) => `${ip} daddr ${subnets} fib daddr type != local drop`,
    ),
  ];
  return [
    // The kernel rate-limits ICMP errors, and past the limit a reject would look like a drop, so TCP gets a reset.
    chain(family, "refuse", ["meta l4proto tcp reject with tcp reset", "reject"]),
    ...["prerouting", "output"].map((hook) =>
      chain(family, `refuse_${hook}`, rules, `type nat hook ${hook} priority ${REJECT_PRIORITY};`),
    ),
  ];
}

function masqueradeChains(family: Family, { pods, masqueradeAll, masqueradeBit }: BaseChainInputs): NftObject[] {
  const { ip } = SYNTAX[family];
  const bit = `0x${(2 ** masqueradeBit).toString(16)}`;
  const mark = `meta mark set meta mark | ${bit}`;
  const isPod = podMatchText(family, pods);
  const unlessPod = [...(isPod ? [`${isPod} return`] : []), mark];
  const postrouting = [
    // The mark is cleared, or a tunnel's outer packet would inherit it and be masqueraded too.
    `meta mark & ${bit} != 0 meta mark set meta mark ^ ${bit} masquerade fully-random`,
    `ct status dnat ${ip} saddr . ${ip} daddr @hairpins masquerade fully-random`,
  ];
  return [
    chain(family, "mark_always", [mark]),
    chain(family, "mark_unless_pod", unlessPod),
    chain(family, "mark_as_configured", masqueradeAll ? [mark] : isPod ? unlessPod : []),
    chain(family, "source_nat", postrouting, `type nat hook postrouting priority ${SNAT_PRIORITY};`),
  ];
}

function podMatchText(family: Family, pods: PodMatch): string | undefined {
  if ("link" in pods) return `iifname "${pods.link}"`;
  return anonymousSet(family, pods.subnets).map((subnets) => `${SYNTAX[family].ip} saddr ${subnets}`)[0];
}

function onNodePorts(family: Family, { nodePortSubnets }: BaseChainInputs, action: string): string[] {
  const { ip, loopback } = SYNTAX[family];
  return anonymousSet(family, nodePortSubnets).map(
    (subnets) => `${ip} daddr ${subnets} ${ip} daddr != ${loopback} fib daddr type local ${action}`,
  );
}

/** Returns the family's subnets as one anonymous set, or nothing if it has none. */
function anonymousSet(family: Family, subnets: readonly string[]): string[] {
  const own = [...new Set(subnets)].filter((subnet) => familyOf(subnet) === family).sort();
  return own.length > 0 ? [`{ ${own.join(", ")} }`] : [];
}
