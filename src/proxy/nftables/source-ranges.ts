// Enforces spec.loadBalancerSourceRanges. Each range is an element, in a set for its prefix length. A rule for each would slow every
// change, since the kernel validates all rules at each commit.
import { isSubnetOfAll, splitSubnet } from "../../base/subnet.js";
import { prefixOf, SOURCE } from "../../kernel/nftables/ruleset/fields.js";
import { chain, element, type NftSet, set } from "../../kernel/nftables/ruleset/objects.js";
import { DROP, inSet, jump, RETURN } from "../../kernel/nftables/ruleset/statements.js";
import type { Frontend } from "../routing/frontends.js";
import { BASE_SETS, frontendKey } from "./base-sets.js";
import { digest, shardOf, type VerdictTarget } from "./targets.js";

/** Returns undefined for a frontend that admits every source. */
export function sourceRangeTarget(frontend: Frontend): VerdictTarget | undefined {
  const { family, service, servicePort, allowed } = frontend;
  if (!allowed || allowed.some(isSubnetOfAll)) return undefined;
  const [source, fields] = [SOURCE[family], BASE_SETS[family].sourceRanges.key];
  const [shard, key] = [shardOf(service), frontendKey(frontend, servicePort.protocol)];
  const sets = new Map<number, NftSet>();
  const elements = allowed.map((subnet) => {
    const { address, prefixLength: length } = splitSubnet(subnet);
    const ranges = sets.get(length) ?? set(`sources_by_${length}_${shard}`, [...fields, source]);
    sets.set(length, ranges);
    return element(ranges, key + source.type.pack(address));
  });
  const lookups = [...sets]
    .sort(([a], [b]) => a - b)
    .map(([length, { name }]) => ({ name, key: [...fields, prefixOf(source, length)] }));
  const name = `allow_${digest(lookups.map((lookup) => lookup.name))}`;
  const rules = [...lookups.map((lookup) => [inSet(lookup), RETURN]), [DROP]];
  return { verdict: jump(name), objects: [...sets.values(), chain(name, rules), ...elements] };
}
