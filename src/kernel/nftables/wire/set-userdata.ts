// The kernel ignores a set's user data, but the host's nft needs it to print the set's elements. This writes what nft 1.0.6
// does, which later versions read too. nft 1.1.3 writes more, and that crashes 1.0.6.
import { hostU32 } from "../../netlink/bytes.js";
import type { Field, FieldName } from "../ruleset/fields.js";
import { needsTypeof, type NftSet } from "../ruleset/objects.js";
import { NFT_META, NFT_NG_RANDOM } from "./encode-field.js";

const NFTNL_UDATA_SET = { KEYBYTEORDER: 0, DATABYTEORDER: 1, KEY_TYPEOF: 3, DATA_TYPEOF: 4 };
const BYTEORDER = { INVALID: 0, HOST_ENDIAN: 1, BIG_ENDIAN: 2 };
/** `EXPR` and `DESCRIPTIONS` hold nft's own numbers for its kinds of expression, its protocols and their header fields. */
const EXPR = { PAYLOAD: 7, META: 9, CONCAT: 13, NUMGEN: 23 };
const DESCRIPTIONS: Partial<Record<FieldName, readonly [kind: number, ...numbers: number[]]>> = {
  "ip saddr": [EXPR.PAYLOAD, 12, 11],
  "ip6 saddr": [EXPR.PAYLOAD, 13, 8],
  "ip daddr": [EXPR.PAYLOAD, 12, 12],
  "ip6 daddr": [EXPR.PAYLOAD, 13, 9],
  "th dport": [EXPR.PAYLOAD, 11, 2],
  "meta l4proto": [EXPR.META, NFT_META.L4PROTO],
};

export function setUserdata(set: NftSet): Buffer {
  const value = set.value === "verdict" ? [] : set.value;
  return Buffer.concat([
    entry(NFTNL_UDATA_SET.KEYBYTEORDER, hostU32(byteOrderOf(set.key))),
    ...(value ? [entry(NFTNL_UDATA_SET.DATABYTEORDER, hostU32(byteOrderOf(value)))] : []),
    ...(needsTypeof(set) ? [entry(NFTNL_UDATA_SET.KEY_TYPEOF, describeFields(set.key))] : []),
    ...(needsTypeof(set) && value?.length ? [entry(NFTNL_UDATA_SET.DATA_TYPEOF, describeFields(value))] : []),
  ]);
}

function byteOrderOf([first, ...others]: readonly Field[]): number {
  if (!first || others.length > 0) return BYTEORDER.INVALID;
  return first.type.isHostOrder ? BYTEORDER.HOST_ENDIAN : BYTEORDER.BIG_ENDIAN;
}

function describeFields(fields: readonly Field[]): Buffer {
  const parts = fields.map(describeField);
  return parts.length > 1 ? describe(EXPR.CONCAT, parts) : Buffer.concat(parts);
}

function describeField({ name, modulus }: Field): Buffer {
  const [kind, ...numbers] = modulus ? [EXPR.NUMGEN, NFT_NG_RANDOM, modulus, 0] : (DESCRIPTIONS[name] ?? []);
  if (kind === undefined) throw new RangeError(`${name} cannot be described to nft as part of a set's typeof`);
  return describe(kind, numbers.map(hostU32));
}

/** An expression is described by its kind, and then by its parts, which are numbered from 0. */
function describe(kind: number, parts: readonly Buffer[]): Buffer {
  return Buffer.concat([entry(0, hostU32(kind)), entry(1, Buffer.concat(parts.map((part, at) => entry(at, part))))]);
}

function entry(type: number, value: Buffer): Buffer {
  return Buffer.concat([Uint8Array.of(type, value.length), value]);
}
