import type { Host } from "../../../lab/network/host.js";

/** The kernel's whole ruleset, in a form that nft can load again. */
export function listRuleset(node: Host): Promise<string> {
  return node.run(["nft", "--stateless", "list", "ruleset"]);
}

/** The names of a ruleset's tables, and of their chains, sets and maps. */
export function nftablesNames(ruleset: string): string[] {
  return ruleset.split(/^(?=table )/m).flatMap((listing) => {
    const [table] = /^table \S+ \S+/.exec(listing) ?? [];
    if (!table) return [];
    const objects = Array.from(listing.matchAll(/^\t((?:chain|set|map) \S+) \{$/gm), ([, object = ""]) => object);
    // A chain's hash stands for its rules, which may change. A set's must stay, or an upgrade would lose session affinity.
    return [table, ...objects.map((object) => `${table} ${object.replace(/^(chain \w+_)[0-9a-f]{20}$/, "$1HASH")}`)];
  });
}
