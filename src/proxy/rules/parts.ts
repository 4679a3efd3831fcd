// The proxy's tables as a collection of values. Only checked addresses, numbers and hashes are ever put into one.
import type { Family } from "../../base/subnet.js";

export interface SetPart {
  readonly kind: "set" | "map";
  readonly family: Family;
  readonly name: string;
  readonly declaration: string;
  /** Packets fill it, so a restart must leave it as it is. */
  readonly isFilledByPackets?: boolean;
}

export interface ChainPart {
  readonly kind: "chain";
  readonly family: Family;
  readonly name: string;
  readonly hook?: string;
  readonly rules: readonly string[];
}

export interface ElementPart {
  readonly kind: "element";
  readonly family: Family;
  /** Of its set or map. */
  readonly name: string;
  readonly key: string;
  readonly value?: string;
}

export type Part = SetPart | ChainPart | ElementPart;

/** How nft spells things in a family's table. */
export const SYNTAX = {
  4: { ip: "ip", addressType: "ipv4_addr", loopback: "127.0.0.0/8" },
  6: { ip: "ip6", addressType: "ipv6_addr", loopback: "::1" },
} as const;

/** What identifies a front in a packet: a NodePort has no address of its own. */
export function packetKey(family: Family, isNodePort: boolean): string {
  return `${isNodePort ? "" : `${SYNTAX[family].ip} daddr . `}meta l4proto . th dport`;
}

export function element(family: Family, name: string, key: string, value?: string): ElementPart {
  return { kind: "element", family, name, key, value };
}

export function chain(family: Family, name: string, rules: readonly string[], hook?: string): ChainPart {
  return { kind: "chain", family, name, rules, hook };
}

export function partId(part: Part): string {
  return `${part.kind[0]}${part.name}${part.kind === "element" ? ` ${part.key}` : ""}`;
}

/** What can differ between two parts with one id. */
export function contentOf(part: Part): string {
  return part.kind === "element" ? (part.value ?? "") : part.kind === "chain" ? part.rules.join() : part.declaration;
}
