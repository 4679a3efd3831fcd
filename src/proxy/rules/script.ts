// Parts as nft commands, in an order in which nothing is used before it exists or removed while in use.
import type { Family } from "../../base/subnet.js";
import { proxyTable, removal } from "../../kernel/nft.js";
import type { PartChange } from "./ledger.js";
import type { ChainPart, ElementPart, Part, SetPart } from "./parts.js";

type Named = Pick<SetPart | ChainPart, "kind" | "family" | "name">;

const where = ({ family, name }: Pick<Part, "family" | "name">): string => `${proxyTable(family)} ${name}`;

export function renderChanges(changes: readonly PartChange[]): string[] {
  const old = sort(changes.flatMap(({ before }) => before ?? []));
  const gone = sort(changes.flatMap(({ before, after }) => (after ? [] : (before ?? []))));
  const goneSets = new Set(gone.sets.map(where));
  const oldElements = old.elements.filter((element) => !goneSets.has(where(element)));
  return [
    ...elementLines("delete", oldElements, ({ key }) => key),
    ...old.chains.map((chain) => `flush chain ${where(chain)}`),
    ...additions(changes.flatMap(({ after }) => after ?? [])),
    ...deletions([...gone.sets, ...gone.chains]),
  ];
}

/** Replaces whatever the table holds. Given its `outline`, it keeps the clients that affinity remembers. */
export function renderWhole(family: Family, parts: readonly Part[], outline?: string): string[] {
  const table = proxyTable(family);
  if (outline === undefined) return [...removal(table), `add table ${table}`, ...additions(parts)];

  const kept = new Set(parts.filter((part) => part.kind === "set" && part.isFilledByPackets).map(({ name }) => name));
  const found = (kinds: string): Named[] =>
    Array.from(outline.matchAll(new RegExp(`^\\t(${kinds}) (\\S+) \\{$`, "gm")), ([, kind, name = ""]) => ({
      kind: kind as Named["kind"],
      family,
      name,
    }));
  const unwanted = [...found("set|map").filter(({ name }) => !kept.has(name)), ...found("chain")];
  return [`add table ${table}`, `flush table ${table}`, ...deletions(unwanted), ...additions(parts)];
}

function additions(parts: readonly Part[]): string[] {
  const { sets, chains, elements } = sort(parts);
  return [
    ...sets.map((set) => `add ${set.kind} ${where(set)} { ${set.declaration} }`),
    ...chains.map((chain) => `add chain ${where(chain)}${chain.hook ? ` { ${chain.hook} }` : ""}`),
    ...chains.flatMap((chain) => chain.rules.map((rule) => `add rule ${where(chain)} ${rule}`)),
    ...elementLines("add", elements, ({ key, value }) => (value === undefined ? key : `${key} : ${value}`)),
  ];
}

function deletions(all: readonly Named[]): string[] {
  return all.map((each) => `delete ${each.kind} ${where(each)}`);
}

/** One command for each set, which nft takes much faster than one for each element. */
function elementLines(verb: string, elements: readonly ElementPart[], spell: (each: ElementPart) => string): string[] {
  const bySet = new Map<string, string[]>();
  for (const element of elements) {
    const set = where(element);
    if (!bySet.get(set)?.push(spell(element))) bySet.set(set, [spell(element)]);
  }
  return Array.from(bySet, ([set, spelled]) => `${verb} element ${set} {\n${spelled.join(",\n")} }`);
}

function sort(parts: readonly Part[]): { sets: SetPart[]; chains: ChainPart[]; elements: ElementPart[] } {
  return {
    sets: parts.filter((part): part is SetPart => part.kind === "set" || part.kind === "map"),
    chains: parts.filter((part) => part.kind === "chain"),
    elements: parts.filter((part) => part.kind === "element"),
  };
}
