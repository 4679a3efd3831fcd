// The sets, chains and elements of the proxy's tables, as values. They hold only validated addresses, numbers and hashes.
import type { Family } from "../../base/subnet.js";

export interface NftSet {
  readonly kind: "set" | "map";
  readonly family: Family;
  readonly name: string;
  readonly declaration: string;
  /** Packets fill this set with session affinity entries, so a full sync must keep it. */
  readonly isFilledByPackets?: boolean;
}

export interface NftChain {
  readonly kind: "chain";
  readonly family: Family;
  readonly name: string;
  readonly hook?: string;
  readonly rules: readonly string[];
}

export interface NftElement {
  readonly kind: "element";
  readonly family: Family;
  /** This names the set or map that holds the element. */
  readonly name: string;
  readonly key: string;
  readonly value?: string;
}

export type NftObject = NftSet | NftChain | NftElement;

/** These keywords differ between the `ip` and `ip6` tables. */
export const SYNTAX = {
  4: { ip: "ip", addressType: "ipv4_addr", loopback: "127.0.0.0/8" },
  6: { ip: "ip6", addressType: "ipv6_addr", loopback: "::1" },
} as const;

/** Returns the packet fields that identify a frontend. A NodePort has no address of its own. */
export function packetKey(family: Family, isNodePort: boolean): string {
  return `${isNodePort ? "" : `${SYNTAX[family].ip} daddr . `}meta l4proto . th dport`;
}

export function element(family: Family, name: string, key: string, value?: string): NftElement {
  return { kind: "element", family, name, key, value };
}

export function chain(family: Family, name: string, rules: readonly string[], hook?: string): NftChain {
  return { kind: "chain", family, name, rules, hook };
}

export function objectId(object: NftObject): string {
  return `${object.kind[0]}${object.name}${object.kind === "element" ? ` ${object.key}` : ""}`;
}

/** Returns what can differ between two objects with the same id. */
export function contentOf(object: NftObject): string {
  return object.kind === "element"
    ? (object.value ?? "")
    : object.kind === "chain"
      ? object.rules.join()
      : object.declaration;
}
