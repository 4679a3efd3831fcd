// What a rule can read from a packet, or from its connection.
import { type Family, maskByte } from "../../../base/subnet.js";
import * as types from "./data-types.js";

/** Fields go by nft's names. wire/encode-field.ts says how the kernel loads each. */
export type FieldName =
  | `${"ip" | "ip6"} ${"saddr" | "daddr" | "length"}`
  | `th ${"sport" | "dport"}`
  | "tcp flags"
  | `meta ${"l4proto" | "nfproto" | "mark" | "iifname" | "oifname"}`
  | "fib daddr type"
  | `ct ${"state" | "status" | "direction"}`
  | `ct original ${"ip daddr" | "ip6 daddr" | "proto-dst"}`
  | `ct reply ${"ip saddr" | "ip6 saddr" | "proto-src"}`
  | "numgen random";

export interface Field<Value = never> {
  readonly name: FieldName;
  readonly type: types.DataType<Value>;
  /** A random number is below `modulus`, and then has `offset` added. */
  readonly modulus?: number;
  readonly offset?: number;
  /** Only this many leading bits of an address are read, and the rest are 0. */
  readonly prefixLength?: number;
}

type AddressField = Readonly<Record<Family, Field<string>>>;

const field = <Value>(name: FieldName, type: types.DataType<Value>): Field<Value> => ({ name, type });

export const SOURCE: AddressField = {
  4: field("ip saddr", types.IPV4_ADDRESS),
  6: field("ip6 saddr", types.IPV6_ADDRESS),
};
export const DESTINATION: AddressField = {
  4: field("ip daddr", types.IPV4_ADDRESS),
  6: field("ip6 daddr", types.IPV6_ADDRESS),
};
/** IPv4's length includes its own header, and IPv6's does not. */
export const IP_LENGTH: Readonly<Record<Family, Field<number>>> = {
  4: field("ip length", types.LENGTH),
  6: field("ip6 length", types.LENGTH),
};
export const SOURCE_PORT = field("th sport", types.PORT);
export const DESTINATION_PORT = field("th dport", types.PORT);
export const TCP_FLAGS = field("tcp flags", types.TCP_FLAG);
export const PROTOCOL = field("meta l4proto", types.PROTOCOL);
/** An `inet` table sees both IP versions, so its rules must test this before they read an address. */
export const IP_VERSION = field("meta nfproto", types.IP_VERSION);
export const MARK = field("meta mark", types.MARK);
export const INPUT_LINK = field("meta iifname", types.LINK_NAME);
export const OUTPUT_LINK = field("meta oifname", types.LINK_NAME);
export const DESTINATION_TYPE = field("fib daddr type", types.ADDRESS_TYPE);
export const CONNTRACK_STATE = field("ct state", types.CONNTRACK_STATE);
export const CONNTRACK_STATUS = field("ct status", types.CONNTRACK_STATUS);
export const CONNTRACK_DIRECTION = field("ct direction", types.CONNTRACK_DIRECTION);
/** The original destination and port are those that the client dialled, before DNAT. */
export const ORIGINAL_DESTINATION: AddressField = {
  4: field("ct original ip daddr", types.IPV4_ADDRESS),
  6: field("ct original ip6 daddr", types.IPV6_ADDRESS),
};
export const ORIGINAL_PORT = field("ct original proto-dst", types.PORT);
/** The reply's source address and port are the destination that DNAT chose for the connection. */
export const REPLY_SOURCE: AddressField = {
  4: field("ct reply ip saddr", types.IPV4_ADDRESS),
  6: field("ct reply ip6 saddr", types.IPV6_ADDRESS),
};
export const REPLY_PORT = field("ct reply proto-src", types.PORT);

export function randomBelow(modulus: number): Field<number> {
  return { name: "numgen random", type: types.INTEGER, modulus };
}

/** nft 1.0.6 cannot read back a literal in a lookup's key, so a constant is a random number with one possible value. */
export function constant(value: number): Field<number> {
  return { name: "numgen random", type: types.INTEGER, modulus: 1, offset: value };
}

export function prefixOf(address: Field<string>, prefixLength: number): Field<string> {
  return prefixLength === 8 * address.type.bytes ? address : { ...address, prefixLength };
}

export function prefixMask({ type, prefixLength = 8 * type.bytes }: Field): Buffer {
  return Buffer.from(Array.from({ length: type.bytes }, (_, at) => maskByte(prefixLength, at)));
}
