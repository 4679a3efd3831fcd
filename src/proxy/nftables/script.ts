// Renders objects as nft commands, ordered so that nothing is used before it exists or deleted while in use.
import type { Family } from "../../base/subnet.js";
import { proxyTable, removal } from "../../kernel/nftables/nft.js";
import type { ObjectChange } from "./desired-ruleset.js";
import type { NftChain, NftElement, NftObject, NftSet } from "./objects.js";

type NamedObject = Pick<NftSet | NftChain, "kind" | "family" | "name">;

const qualifiedName = ({ family, name }: Pick<NftObject, "family" | "name">): string => `${proxyTable(family)} ${name}`;

export function renderChanges(changes: readonly ObjectChange[]): string[] {
  const old = groupByKind(changes.flatMap(({ before }) => before ?? []));
  const gone = groupByKind(changes.flatMap(({ before, after }) => (after ? [] : (before ?? []))));
  const goneSets = new Set(gone.sets.map(qualifiedName));
  const oldElements = old.elements.filter((element) => !goneSets.has(qualifiedName(element)));
  return [
    ...elementLines("delete", oldElements, ({ key }) => key),
    ...old.chains.map((chain) => `flush chain ${qualifiedName(chain)}`),
    ...additions(changes.flatMap(({ after }) => after ?? [])),
    ...deletions([...gone.sets, ...gone.chains]),
  ];
}

/** Replaces whatever the table holds. Given the table's `outline`, it keeps the session affinity sets. */
export function renderWhole(family: Family, objects: readonly NftObject[], outline?: string): string[] {
  const table = proxyTable(family);
  if (outline === undefined) return [...removal(table), `add table ${table}`, ...additions(objects)];

  const kept = new Set(
    objects.filter((object) => object.kind === "set" && object.isFilledByPackets).map(({ name }) => name),
  );
  const found = (kinds: string): NamedObject[] =>
    Array.from(outline.matchAll(new RegExp(`^\\t(${kinds}) (\\S+) \\{$`, "gm")), ([, kind, name = ""]) => ({
      kind: kind as NamedObject["kind"],
      family,
      name,
    }));
  const unwanted = [...found("set|map").filter(({ name }) => !kept.has(name)), ...found("chain")];
  return [`add table ${table}`, `flush table ${table}`, ...deletions(unwanted), ...additions(objects)];
}

function additions(objects: readonly NftObject[]): string[] {
  const { sets, chains, elements } = groupByKind(objects);
  return [
    ...sets.map((set) => `add ${set.kind} ${qualifiedName(set)} { ${set.declaration} }`),
    ...chains.map((chain) => `add chain ${qualifiedName(chain)}${chain.hook ? ` { ${chain.hook} }` : ""}`),
    ...chains.flatMap((chain) => chain.rules.map((rule) => `add rule ${qualifiedName(chain)} ${rule}`)),
    ...elementLines("add", elements, ({ key, value }) => (value === undefined ? key : `${key} : ${value}`)),
  ];
}

function deletions(all: readonly NamedObject[]): string[] {
  return all.map((each) => `delete ${each.kind} ${qualifiedName(each)}`);
}

/** It writes one command for each set, which nft takes much faster than one for each element. */
function elementLines(verb: string, elements: readonly NftElement[], format: (each: NftElement) => string): string[] {
  const bySet = new Map<string, string[]>();
  for (const element of elements) {
    const set = qualifiedName(element);
    if (!bySet.get(set)?.push(format(element))) bySet.set(set, [format(element)]);
  }
  return Array.from(bySet, ([set, formatted]) => `${verb} element ${set} {\n${formatted.join(",\n")} }`);
}

function groupByKind(objects: readonly NftObject[]): { sets: NftSet[]; chains: NftChain[]; elements: NftElement[] } {
  return {
    sets: objects.filter((object): object is NftSet => object.kind === "set" || object.kind === "map"),
    chains: objects.filter((object) => object.kind === "chain"),
    elements: objects.filter((object) => object.kind === "element"),
  };
}
