// The base chains, which do not depend on any Service. All hooked chains are of type nat, so only a connection's first
// packet meets them, and each makes a fixed number of lookups.
import type { Endpoint } from "../../base/address.js";
import { type Family, familyOf } from "../../base/subnet.js";
import * as field from "../../kernel/nftables/ruleset/fields.js";
import { chain, element, type NftChain, type NftObject } from "../../kernel/nftables/ruleset/objects.js";
import {
  ACCEPT,
  changeMark,
  DROP,
  goto,
  hasBit,
  inSet,
  inSubnet,
  is,
  isNot,
  jump,
  MASQUERADE,
  notInSubnet,
  portUnreachable,
  RETURN,
  type Rule,
  TCP_RESET,
  verdictFrom,
} from "../../kernel/nftables/ruleset/statements.js";
import { allBaseSets, BASE_SETS, frontendKey, type FrontendSets } from "./base-sets.js";
import { type Precedence, precedenceObjects, standingAside } from "./precedence.js";

/** The last chain of refusals comes after the balancer's fallback at -80 and any other proxy, so it meets only what none of them translated. */
const REJECT_PRIORITY = -70;
/**
 * The first chain that translates a packet is the last that it meets. So marked packets are masqueraded ahead of iptables at
 * 100, where a CNI's rule would otherwise leave our mark on them.
 */
const MARKED_SNAT_PRIORITY = 99;
const SNAT_PRIORITY = 100;
const ENTRY_HOOKS = ["prerouting", "output"] as const;
const LOOPBACK: Readonly<Record<Family, string>> = { 4: "127.0.0.0/8", 6: "::1/128" };

export const REFUSE_CHAIN = "refuse";
/** Each of these chains has rules, unless another program has flushed it. */
export const DNAT_CHAINS = ENTRY_HOOKS.flatMap((hook) => [`translate_${hook}`, `services_${hook}`]);

/** A packet from a pod is recognised by its source subnet or by its input interface. */
export type PodMatch = { readonly subnets: readonly string[] } | { readonly link: string };

export interface BaseChainInputs {
  readonly pods: PodMatch;
  readonly masqueradeAll: boolean;
  readonly masqueradeBit: number;
  readonly nodePortSubnets: readonly string[];
  readonly serviceSubnets: readonly string[];
  readonly dropUnallocated: boolean;
  readonly apiservers: readonly Endpoint[];
  readonly precedence: Precedence;
}

export function baseObjects(family: Family, inputs: BaseChainInputs): NftObject[] {
  const { apiservers } = BASE_SETS[family];
  return [
    ...allBaseSets(family),
    ...masqueradeChains(family, inputs),
    ...precedenceObjects(family, inputs.precedence, (hook) => goto(`services_${hook}`)),
    ...dnatChains(family, inputs),
    ...rejectChains(family, inputs),
    ...inputs.apiservers
      .filter(({ host }) => familyOf(host) === family)
      .map((endpoint) => element(apiservers, frontendKey({ family, ...endpoint }, "tcp"))),
  ];
}

function dnatChains(family: Family, inputs: BaseChainInputs): NftChain[] {
  const { apiservers, sourceRanges, addresses, nodePorts } = BASE_SETS[family];
  return ENTRY_HOOKS.flatMap((hook) => {
    // Packets at the output hook come from the node itself, so they all count as inside clients.
    const insideMatches = hook === "output" ? [[]] : podMatches(family, inputs.pods);
    const lookUp = ({ insideRoutes, routes }: FrontendSets): Rule[] => [
      ...insideMatches.map((isInside) => [...isInside, verdictFrom(insideRoutes)]),
      [verdictFrom(routes)],
    ];
    const rules = [
      [inSet(apiservers), ACCEPT],
      [verdictFrom(sourceRanges)],
      // A NodePort was allocated, so it comes before an address that a Service has merely named.
      ...onNodePorts(family, inputs, [jump(`nodeports_${hook}`)]),
      ...lookUp(addresses),
    ];
    return [chain(`services_${hook}`, rules), chain(`nodeports_${hook}`, lookUp(nodePorts))];
  });
}

function rejectChains(family: Family, inputs: BaseChainInputs): NftChain[] {
  const { apiservers, addresses, nodePorts, clusterIps } = BASE_SETS[family];
  // A process on the node may have taken a Service's address, as a node-local DNS cache does.
  const isNotOwnAddress = isNot(field.DESTINATION_TYPE, "local");
  const rules = [
    [inSet(apiservers), ACCEPT],
    ...standingAside(family, inputs.precedence),
    [inSet(addresses.rejected), goto(REFUSE_CHAIN)],
    ...onNodePorts(family, inputs, [inSet(nodePorts.rejected), goto(REFUSE_CHAIN)]),
    [inSet(clusterIps), isNotOwnAddress, goto(REFUSE_CHAIN)],
    ...subnetsOf(family, inputs.dropUnallocated ? inputs.serviceSubnets : []).map((subnet) => [
      inSubnet(field.DESTINATION[family], subnet),
      isNotOwnAddress,
      DROP,
    ]),
  ];
  return [
    // The kernel rate-limits ICMP errors, and past the limit a reject would look like a drop, so TCP gets a reset.
    chain(REFUSE_CHAIN, [[is(field.PROTOCOL, "tcp"), TCP_RESET], [portUnreachable(family)]]),
    ...ENTRY_HOOKS.map((hook) => chain(`refuse_${hook}`, rules, { name: hook, priority: REJECT_PRIORITY })),
  ];
}

function masqueradeChains(family: Family, { pods, masqueradeAll, masqueradeBit }: BaseChainInputs): NftChain[] {
  const bit = 2 ** masqueradeBit;
  const mark = [changeMark("|", bit)];
  const isPod = podMatches(family, pods);
  const unlessPod = [...isPod.map((match) => [...match, RETURN]), mark];
  // The mark is cleared, or a tunnel's outer packet would inherit it and be masqueraded too.
  const marked = [hasBit(field.MARK, bit), changeMark("^", bit), MASQUERADE];
  const hairpin = [hasBit(field.CONNTRACK_STATUS, "dnat"), inSet(BASE_SETS[family].hairpins), MASQUERADE];
  return [
    chain("mark_always", [mark]),
    chain("mark_unless_pod", unlessPod),
    chain("mark_as_configured", masqueradeAll ? [mark] : isPod.length > 0 ? unlessPod : []),
    chain("source_nat_marked", [marked], { name: "postrouting", priority: MARKED_SNAT_PRIORITY }),
    chain("source_nat", [hairpin], { name: "postrouting", priority: SNAT_PRIORITY }),
  ];
}

/** A packet is from a pod if any one of these matches. */
function podMatches(family: Family, pods: PodMatch): Rule[] {
  if ("link" in pods) return [[is(field.INPUT_LINK, pods.link)]];
  return subnetsOf(family, pods.subnets).map((subnet) => [inSubnet(field.SOURCE[family], subnet)]);
}

function onNodePorts(family: Family, { nodePortSubnets }: BaseChainInputs, action: Rule): Rule[] {
  return subnetsOf(family, nodePortSubnets).map((subnet) => [
    inSubnet(field.DESTINATION[family], subnet),
    notInSubnet(field.DESTINATION[family], LOOPBACK[family]),
    is(field.DESTINATION_TYPE, "local"),
    ...action,
  ]);
}

function subnetsOf(family: Family, subnets: readonly string[]): string[] {
  return [...new Set(subnets)].filter((subnet) => familyOf(subnet) === family).sort();
}
