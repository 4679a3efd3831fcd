// The sets, chains and elements of a table, as values.
import type { Packed } from "./data-types.js";
import type { Field } from "./fields.js";
import type { Rule, Verdict } from "./statements.js";

export interface NftSet {
  readonly kind: "set";
  readonly name: string;
  readonly key: readonly Field[];
  /** With this, the set is a map. */
  readonly value?: "verdict" | readonly Field[];
  /** Rules, or transactions apart from a sync, add this set's elements, so a sync neither compares nor removes them. */
  readonly isFilledByPackets?: true;
  /** Each element that we add ends after this time. */
  readonly elementTimeoutMs?: number;
  /** Packets fill the set up to this many elements. The kernel's default is 65,535. */
  readonly size?: number;
}

export interface Hook {
  /** Only a connection's first packet meets a nat chain, which is the default. Every packet meets a filter chain. */
  readonly type?: "nat" | "filter";
  readonly name: "prerouting" | "output" | "postrouting";
  readonly priority: number;
}

export interface NftChain {
  readonly kind: "chain";
  readonly name: string;
  /** With this, it is a base chain. */
  readonly hook?: Hook | undefined;
  readonly rules: readonly Rule[];
}

export interface NftElement {
  readonly kind: "element";
  readonly set: string;
  readonly key: Packed;
  /** The value is empty unless the set is a map. */
  readonly value: Packed;
}

/** All the elements of a map whose keys are 0, 1, 2 and so on. Two versions are compared by position, which is quick. */
export interface NftSlots {
  readonly kind: "slots";
  readonly set: string;
  readonly values: readonly Packed[];
}

/** Many owners may hold the same group, and only the first and the last pay for its size. */
export interface NftGroup {
  readonly kind: "group";
  readonly objects: readonly NftObject[];
}

export type NftObject = NftSet | NftChain | NftElement | NftSlots | NftGroup;

/** The numbers are the kernel's NF_* and NFT_* verdict codes. */
export const VERDICT_CODES = { drop: 0, accept: 1, continue: -1, jump: -3, goto: -4, return: -5 } as const;

export function set(name: string, key: readonly Field[]): NftSet {
  return { kind: "set", name, key };
}

export function map(name: string, key: readonly Field[], value: NonNullable<NftSet["value"]>): NftSet {
  return { kind: "set", name, key, value };
}

export function chain(name: string, rules: readonly Rule[], hook?: Hook): NftChain {
  return { kind: "chain", name, rules, hook };
}

export function element({ name }: NftSet, key: Packed, value: Packed = ""): NftElement {
  return { kind: "element", set: name, key, value };
}

/** A packed verdict is the low byte of its code, and then the name of any chain. */
export function packVerdict({ code, chain = "" }: Verdict): Packed {
  return packVerdictCode(VERDICT_CODES[code], chain);
}

export function packVerdictCode(code: number, chain: string): Packed {
  return String.fromCharCode(code & 0xff) + chain;
}

export function unpackVerdict(packed: Packed): Verdict {
  const names = Object.keys(VERDICT_CODES) as Verdict["code"][];
  const code = names.find((name) => (VERDICT_CODES[name] & 0xff) === packed.charCodeAt(0)) ?? "continue";
  return code === "jump" || code === "goto"
    ? { kind: "verdict", code, chain: packed.slice(1) }
    : { kind: "verdict", code };
}

/** nft has no name for the type of a random number, so a set with one is declared by its fields, with `typeof`. */
export function needsTypeof({ key }: NftSet): boolean {
  return key.some(({ modulus }) => modulus !== undefined);
}
