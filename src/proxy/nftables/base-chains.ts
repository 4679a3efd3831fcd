// The part of a table that does not depend on Services. Its chains are all of type nat, so that only the first packet of
// a connection meets them, and each is a fixed number of lookups.
import type { Endpoint } from "../../base/address.js";
import { type Family, familyOf } from "../../base/subnet.js";
import { chain, element, type NftObject, type NftSet, packetKey, SYNTAX } from "./objects.js";

/** After the balancer's leased rule at -120, and before kube-proxy's at -100, which are stale once it has stopped. */
const DNAT_PRIORITY = -105;
/** After the balancer's fallback at -80 and any other proxy, and so only for what none of them translated. */
const REJECT_PRIORITY = -70;
const SNAT_PRIORITY = 100;

/** Holds the sum of the table's content. No packet meets the rule that uses it, which is there so that its loss shows a flush. */
export const CHECKSUM_SET = "checksum";
/** The UDP fronts that flows may have gone through. One stays here after its Service has gone, until its flows have too. */
export const UDP_SETS = { address: "udp_fronts", nodePort: "udp_nodeports" } as const;

/** How a packet from one of this node's pods is recognised. */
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
  // What the output hook sees comes from the node itself, and so from inside.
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
    // The kernel rations ICMP errors, and past the ration a reject would look like a drop.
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
    // Cleared, or a tunnel's outer packet would inherit it and be masqueraded too.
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

/** The family's subnets as one nft set, or nothing if it has none. */
function anonymousSet(family: Family, subnets: readonly string[]): string[] {
  const own = [...new Set(subnets)].filter((subnet) => familyOf(subnet) === family).sort();
  return own.length > 0 ? [`{ ${own.join(", ")} }`] : [];
}
