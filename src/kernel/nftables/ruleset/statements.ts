// The vocabulary of kubemoor's rules. A new kind of statement needs a case in print.ts and in wire/encode-rule.ts.
import type { Endpoint } from "../../../base/address.js";
import type { Family } from "../../../base/subnet.js";
import type { Packed } from "./data-types.js";
import { type Field, randomBelow } from "./fields.js";

export type Verdict =
  | { readonly kind: "verdict"; readonly code: "accept" | "drop" | "continue" | "return"; readonly chain?: undefined }
  | { readonly kind: "verdict"; readonly code: "jump" | "goto"; readonly chain: string };

export type Statement =
  | Verdict
  | { readonly kind: "compare"; readonly field: Field; readonly isEqual: boolean; readonly value: Packed }
  | { readonly kind: "greater"; readonly field: Field; readonly value: Packed }
  | { readonly kind: "subnet"; readonly field: Field<string>; readonly isEqual: boolean; readonly subnet: string }
  | { readonly kind: "any bit"; readonly field: Field; readonly bits: Packed }
  | { readonly kind: "in set" | "not in set" | "verdict map"; readonly key: readonly Field[]; readonly set: string }
  | { readonly kind: "remember"; readonly key: readonly Field[]; readonly set: string; readonly seconds: number }
  | { readonly kind: "change mark"; readonly operator: "|" | "^"; readonly bits: number }
  | { readonly kind: "change tcp source port"; readonly port: number }
  | { readonly kind: "notrack" }
  | { readonly kind: "dnat"; readonly to: Endpoint }
  | {
      readonly kind: "dnat by map";
      readonly family: Family;
      readonly key: readonly Field[];
      readonly set: string;
      readonly port: number | undefined;
    }
  | { readonly kind: "masquerade" }
  | { readonly kind: "tcp reset" }
  | { readonly kind: "port unreachable"; readonly family: Family };

/** The kernel runs a rule's statements in order, until one does not match or gives a verdict. */
export type Rule = readonly Statement[];

export const ACCEPT: Verdict = { kind: "verdict", code: "accept" };
export const DROP: Verdict = { kind: "verdict", code: "drop" };
export const RETURN: Verdict = { kind: "verdict", code: "return" };
export const jump = (chain: string): Verdict => ({ kind: "verdict", code: "jump", chain });
export const goto = (chain: string): Verdict => ({ kind: "verdict", code: "goto", chain });

/** The source port is fully random, since concurrent connections would otherwise race for the same one. */
export const MASQUERADE: Statement = { kind: "masquerade" };
/** Conntrack leaves the packet alone, if this comes before its priority of -200. */
export const NOTRACK: Statement = { kind: "notrack" };
export const TCP_RESET: Statement = { kind: "tcp reset" };
export const portUnreachable = (family: Family): Statement => ({ kind: "port unreachable", family });

export function is<Value>(field: Field<Value>, value: NoInfer<Value>): Statement {
  return { kind: "compare", field, isEqual: true, value: field.type.pack(value) };
}

export function isNot<Value>(field: Field<Value>, value: NoInfer<Value>): Statement {
  return { kind: "compare", field, isEqual: false, value: field.type.pack(value) };
}

/** The kernel compares bytes, so the field must be in network order. */
export function exceeds(field: Field<number>, value: number): Statement {
  return { kind: "greater", field, value: field.type.pack(value) };
}

export function hasBit<Value>(field: Field<Value>, bit: NoInfer<Value>): Statement {
  return { kind: "any bit", field, bits: field.type.pack(bit) };
}

export function inSubnet(field: Field<string>, subnet: string): Statement {
  return { kind: "subnet", field, isEqual: true, subnet };
}

export function notInSubnet(field: Field<string>, subnet: string): Statement {
  return { kind: "subnet", field, isEqual: false, subnet };
}

/** Rules that start with one in N, one in N - 1 and so on each get an equal share. The last needs no test. */
export function oneIn(count: number): Statement[] {
  return count > 1 ? [is(randomBelow(count), 0)] : [];
}

/** A lookup reads the same fields from the packet as the set's key has. */
interface Keyed {
  readonly name: string;
  readonly key: readonly Field[];
}

export function inSet({ name, key }: Keyed): Statement {
  return { kind: "in set", key, set: name };
}

export function notInSet({ name, key }: Keyed): Statement {
  return { kind: "not in set", key, set: name };
}

export function verdictFrom({ name, key }: Keyed): Statement {
  return { kind: "verdict map", key, set: name };
}

/** Adds the packet's key to a set, or renews it there. It does not match if the set is full. */
export function remember({ name, key }: Keyed, seconds: number): Statement {
  return { kind: "remember", key, set: name, seconds };
}

export function changeMark(operator: "|" | "^", bits: number): Statement {
  return { kind: "change mark", operator, bits };
}

/** Returns a statement that changes one packet, where NAT changes a connection. */
export function changeTcpSourcePort(port: number): Statement {
  return { kind: "change tcp source port", port };
}

export function dnat({ host, port }: Endpoint): Statement {
  return { kind: "dnat", to: { host, port } };
}

/** The map's values are an address and a port or, if `port` is given, an address alone. */
export function dnatFrom(family: Family, { name, key }: Keyed, port?: number): Statement {
  return { kind: "dnat by map", family, key, set: name, port };
}
