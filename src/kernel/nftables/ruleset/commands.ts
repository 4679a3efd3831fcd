// Turns changes into transactions, ordered so that nothing is used before it exists or deleted while in use.
import type { Packed } from "./data-types.js";
import type { NftChain, NftSet } from "./objects.js";
import type { Rule } from "./statements.js";
import type { MapChanges } from "./tracked-map.js";

export type Command =
  | { readonly verb: "add table" | "delete table" }
  | { readonly verb: "flush chain" | "delete chain" | "flush set" | "delete set"; readonly name: string }
  | { readonly verb: "add set"; readonly set: NftSet }
  | { readonly verb: "add chain"; readonly chain: NftChain }
  | { readonly verb: "add rule"; readonly chain: string; readonly rule: Rule }
  | { readonly verb: "add element"; readonly set: NftSet; readonly keys: Packed[]; readonly values: Packed[] }
  | { readonly verb: "delete element"; readonly set: NftSet; readonly keys: Packed[] };

type ElementCommand = Extract<Command, { keys: Packed[] }>;

/** Packets see all of a transaction or none of it. */
export type Transaction = readonly Command[];

export interface ElementChanges extends MapChanges<Packed> {
  readonly set: NftSet;
  readonly isFlushed: boolean;
}

export interface RulesetChanges {
  /** `table` is the table's state before the changes. An unusable table is deleted first. */
  readonly table: "absent" | "present" | "unusable";
  readonly sets: MapChanges<NftSet>;
  readonly chains: MapChanges<NftChain>;
  readonly elements: readonly ElementChanges[];
}

/** A netlink attribute holds at most 64 kB, and an element takes at most about 110 bytes. */
const ELEMENTS_PER_COMMAND = 500;
/** While any program listens for notifications, the kernel holds a page of memory for each element of a transaction. */
const COMMANDS_PER_STAGE = 8;
export const MAX_ELEMENTS_AT_ONCE = COMMANDS_PER_STAGE * ELEMENTS_PER_COMMAND;

/** Adding a table first lets the removal succeed whether or not the table exists. */
export const TABLE_REMOVAL: Transaction = [{ verb: "add table" }, { verb: "delete table" }];

/**
 * Gives one transaction, unless there are very many elements. Then those that no packet can reach yet go in earlier ones,
 * and those that none can reach any more in later ones, so traffic still changes all at once.
 */
export function transactionsFor({ table, sets, chains, elements }: RulesetChanges): Transaction[] {
  const count = elements.reduce((sum, each) => sum + countOf(each), 0);
  const isStaged = count > MAX_ELEMENTS_AT_ONCE && table !== "unusable";
  // A map of addresses is read only for a key that a verdict map has sent to it.
  const canGoApart = ({ set, isFlushed }: ElementChanges): boolean =>
    isStaged && !isFlushed && (sets.added.has(set.name) || Array.isArray(set.value));
  const [apart, together] = [elements.filter(canGoApart), elements.filter((each) => !canGoApart(each))];

  const declarations: Command[] = [
    ...(table === "unusable" ? TABLE_REMOVAL : []),
    ...(table === "present" ? [] : [{ verb: "add table" } as const]),
    ...Array.from(sets.added.values(), (set): Command => ({ verb: "add set", set })),
    ...Array.from(chains.added.values(), (chain): Command => ({ verb: "add chain", chain })),
  ];
  const written = [...chains.added.values(), ...chains.replaced.values()];
  // A listing can miss a chain while other tables change, so even one that seems new is flushed.
  const flushed = table === "present" ? [...written.map(({ name }) => name), ...chains.removed] : [];
  const change: Command[] = [
    ...together.flatMap(({ set, isFlushed }): Command[] => (isFlushed ? [{ verb: "flush set", name: set.name }] : [])),
    ...together.flatMap(({ set, removed }) => deletions(set, removed)),
    ...elements.flatMap(({ set, replaced }) => deletions(set, replaced.keys())),
    ...flushed.map((name): Command => ({ verb: "flush chain", name })),
    ...written.flatMap(({ name, rules }) => rules.map((rule): Command => ({ verb: "add rule", chain: name, rule }))),
    ...elements.flatMap(({ set, replaced }) => additions(set, replaced)),
    ...together.flatMap(({ set, added }) => additions(set, added)),
    ...sets.removed.map((name): Command => ({ verb: "delete set", name })),
    ...chains.removed.map((name): Command => ({ verb: "delete chain", name })),
  ];
  const transactions = isStaged
    ? [
        declarations,
        ...inStages(apart.flatMap(({ set, added }) => additions(set, added))),
        change,
        ...inStages(apart.flatMap(({ set, removed }) => deletions(set, removed))),
      ]
    : [[...declarations, ...change]];
  return transactions.filter((commands) => commands.length > 0);
}

/** A renewal only restarts timeouts, so it changes nothing for a packet. */
export function isMoreThanRenewal({ table, sets, chains, elements }: RulesetChanges): boolean {
  const edited = elements.filter(({ isFlushed }) => !isFlushed);
  return table !== "present" || [sets, chains, ...edited].some((each) => countOf(each) > 0);
}

function countOf({ added, replaced, removed }: MapChanges<unknown>): number {
  return added.size + replaced.size + removed.length;
}

export function additions(set: NftSet, elements: ReadonlyMap<Packed, Packed>): ElementCommand[] {
  const values = chunks([...elements.values()], ELEMENTS_PER_COMMAND);
  return chunks([...elements.keys()], ELEMENTS_PER_COMMAND).map((keys, index) => ({
    verb: "add element",
    set,
    keys,
    values: values[index] ?? [],
  }));
}

export function deletions(set: NftSet, all: Iterable<Packed>): ElementCommand[] {
  return chunks([...all], ELEMENTS_PER_COMMAND).map((keys) => ({ verb: "delete element", set, keys }));
}

export function inStages(commands: readonly ElementCommand[]): Transaction[] {
  return chunks(commands, COMMANDS_PER_STAGE);
}

function chunks<T>(items: readonly T[], size: number): T[][] {
  return Array.from({ length: Math.ceil(items.length / size) }, (_, at) => items.slice(at * size, (at + 1) * size));
}
