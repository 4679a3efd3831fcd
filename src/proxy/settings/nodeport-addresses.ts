// --nodeport-addresses takes subnets and, as kube-proxy does from 1.37, the keywords primary, localhost and all in any mix.
import { splitList } from "../../base/address.js";
import {
  FAMILIES,
  familiesOf,
  type Family,
  inAnySubnet,
  isSubnetOfAll,
  subnetOfAll,
  subnetOfOne,
} from "../../base/subnet.js";
import { subnets } from "../../config/kinds.js";
import type { SettingKind } from "../../config/settings.js";
import type { OwnNode } from "../watch/node.js";

export type NodePortAddresses = readonly string[];

const KEYWORDS = ["primary", "localhost", "all"];

export const nodePortAddresses: SettingKind<NodePortAddresses> = {
  placeholder: "primary|localhost|all|subnet",
  isList: true,
  parse(texts) {
    const words = texts.flatMap(splitList).map((word) => word.toLowerCase());
    const items = words.flatMap((word) => (KEYWORDS.includes(word) ? word : subnets.parse([word], "")));
    return items.length > 0 ? [...new Set(items)] : ["all"];
  },
  show: (items) => (items.length === 1 && subnetsIn(items).length === 0 ? items[0] : items),
};

/** The kernel serves NodePorts on this machine's addresses in these subnets, loopback apart. */
export function nodePortSubnets(wanted: NodePortAddresses, node: OwnNode): string[] {
  if (wanted.includes("all")) return FAMILIES.map(subnetOfAll);
  const given = subnetsIn(wanted);
  return [
    ...given,
    ...(wanted.includes("primary") ? node.ips.map(subnetOfOne) : []),
    ...(given.some(isSubnetOfAll) ? unmentionedFamilies(wanted).map(subnetOfAll) : []),
  ];
}

/** Subnets of one IP family close the other, unless they cover every address. kube-proxy leaves it open, so a take-over says so. */
export function describeClosedFamily(wanted: NodePortAddresses, inUse: readonly Family[]): string | undefined {
  const closed = unmentionedFamilies(wanted).find((family) => inUse.includes(family));
  if (!closed || wanted.some(isSubnetOfAll)) return undefined;
  return `no NodePort is served in IPv${closed}, since --nodeport-addresses has no such subnet; to serve them as kube-proxy would, add ${subnetOfAll(closed)}`;
}

function unmentionedFamilies(wanted: NodePortAddresses): Family[] {
  const given = subnetsIn(wanted);
  return given.length < wanted.length ? [] : FAMILIES.filter((family) => !familiesOf(given).includes(family));
}

/** Loopback must be asked for by name or by a subnet of its own. `all` does not include it. */
export function loopbackFamilies(wanted: NodePortAddresses): readonly Family[] {
  if (wanted.includes("localhost")) return FAMILIES;
  return familiesOf(subnetsIn(wanted).filter((subnet) => /^(127\.|::1\/128$)/.test(subnet)));
}

/** kube-proxy's iptables mode serves 127.0.0.1 whenever the addresses cover it. */
export function withImpliedLoopback(wanted: NodePortAddresses): NodePortAddresses {
  const isCovered = wanted.includes("all") || inAnySubnet("127.0.0.1", subnetsIn(wanted));
  return isCovered && loopbackFamilies(wanted).length === 0 ? [...wanted, "127.0.0.1/32"] : wanted;
}

function subnetsIn(wanted: NodePortAddresses): string[] {
  return wanted.filter((item) => !KEYWORDS.includes(item));
}
