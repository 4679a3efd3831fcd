// Says how the kernel loads each field into its registers.
import type { AttributeTree } from "../../netlink/message-writer.js";
import { type Field, type FieldName, prefixMask } from "../ruleset/fields.js";
import { NFTA_DATA } from "./constants.js";

/** An expression is one instruction of nftables' virtual machine. */
export interface Expression {
  readonly name: string;
  readonly data: AttributeTree;
}

const NFTA_PAYLOAD = { BASE: 2, OFFSET: 3, LEN: 4, SREG: 5, CSUM_TYPE: 6, CSUM_OFFSET: 7 };
const NFT_PAYLOAD = { NETWORK_HEADER: 1, TRANSPORT_HEADER: 2 };
const NFT_PAYLOAD_CSUM_INET = 1;
const TCP_CHECKSUM_OFFSET = 16;
const NFTA_BITWISE = { SREG: 1, DREG: 2, LEN: 3, MASK: 4, XOR: 5 };
const NFTA_META_KEY = 2;
export const NFT_META = { MARK: 3, IIFNAME: 6, OIFNAME: 7, NFPROTO: 15, L4PROTO: 16 };
const NFTA_CT = { KEY: 2, DIRECTION: 3 };
const NFT_CT = {
  STATE: 0,
  DIRECTION: 1,
  STATUS: 2,
  PROTO_SRC: 11,
  PROTO_DST: 12,
  SRC_IP: 19,
  DST_IP: 20,
  SRC_IP6: 21,
  DST_IP6: 22,
};
const IP_CT_DIR_ORIGINAL = Uint8Array.of(0);
const IP_CT_DIR_REPLY = Uint8Array.of(1);
const NFTA_FIB = { RESULT: 2, FLAGS: 3 };
const [NFT_FIB_RESULT_ADDRTYPE, NFTA_FIB_F_DADDR] = [3, 2];
export const NFTA_NG = { MODULUS: 2, TYPE: 3, OFFSET: 4 };
export const NFT_NG_RANDOM = 1;
/** Each of these expressions has its destination register in this attribute. */
const DREG = 1;

const payload = (base: number, offset: number, length: number): Expression => ({
  name: "payload",
  data: { [NFTA_PAYLOAD.BASE]: base, [NFTA_PAYLOAD.OFFSET]: offset, [NFTA_PAYLOAD.LEN]: length },
});
const meta = (key: number): Expression => ({ name: "meta", data: { [NFTA_META_KEY]: key } });
const ct = (key: number, direction?: Uint8Array): Expression => ({
  name: "ct",
  data: { [NFTA_CT.KEY]: key, [NFTA_CT.DIRECTION]: direction },
});

const LOADS: Readonly<Record<FieldName, Expression>> = {
  "ip saddr": payload(NFT_PAYLOAD.NETWORK_HEADER, 12, 4),
  "ip daddr": payload(NFT_PAYLOAD.NETWORK_HEADER, 16, 4),
  "ip6 saddr": payload(NFT_PAYLOAD.NETWORK_HEADER, 8, 16),
  "ip6 daddr": payload(NFT_PAYLOAD.NETWORK_HEADER, 24, 16),
  "ip length": payload(NFT_PAYLOAD.NETWORK_HEADER, 2, 2),
  "ip6 length": payload(NFT_PAYLOAD.NETWORK_HEADER, 4, 2),
  "th sport": payload(NFT_PAYLOAD.TRANSPORT_HEADER, 0, 2),
  "th dport": payload(NFT_PAYLOAD.TRANSPORT_HEADER, 2, 2),
  "tcp flags": payload(NFT_PAYLOAD.TRANSPORT_HEADER, 13, 1),
  "meta l4proto": meta(NFT_META.L4PROTO),
  "meta nfproto": meta(NFT_META.NFPROTO),
  "meta mark": meta(NFT_META.MARK),
  "meta iifname": meta(NFT_META.IIFNAME),
  "meta oifname": meta(NFT_META.OIFNAME),
  "fib daddr type": {
    name: "fib",
    data: { [NFTA_FIB.RESULT]: NFT_FIB_RESULT_ADDRTYPE, [NFTA_FIB.FLAGS]: NFTA_FIB_F_DADDR },
  },
  "ct state": ct(NFT_CT.STATE),
  "ct status": ct(NFT_CT.STATUS),
  "ct original ip daddr": ct(NFT_CT.DST_IP, IP_CT_DIR_ORIGINAL),
  "ct original ip6 daddr": ct(NFT_CT.DST_IP6, IP_CT_DIR_ORIGINAL),
  "ct original proto-dst": ct(NFT_CT.PROTO_DST, IP_CT_DIR_ORIGINAL),
  "ct reply ip saddr": ct(NFT_CT.SRC_IP, IP_CT_DIR_REPLY),
  "ct reply ip6 saddr": ct(NFT_CT.SRC_IP6, IP_CT_DIR_REPLY),
  "ct reply proto-src": ct(NFT_CT.PROTO_SRC, IP_CT_DIR_REPLY),
  "ct direction": ct(NFT_CT.DIRECTION),
  "numgen random": { name: "numgen", data: { [NFTA_NG.TYPE]: NFT_NG_RANDOM } },
};

/**
 * Names the register that starts at a 32-bit word. Every fourth word also has an older name, NFT_REG_1 and on, and the
 * kernel lists it by that one. Using it too lets a listed rule be compared with a wanted one.
 */
export function register(word: number): number {
  const [NFT_REG_1, NFT_REG32_00] = [1, 8];
  return word % 4 === 0 ? NFT_REG_1 + word / 4 : NFT_REG32_00 + word;
}

/** Writes the first register to a TCP packet's source port, and corrects the checksum. */
export function storeTcpSourcePort(): Expression {
  const { name, data } = LOADS["th sport"];
  const store = {
    [NFTA_PAYLOAD.SREG]: register(0),
    [NFTA_PAYLOAD.CSUM_TYPE]: NFT_PAYLOAD_CSUM_INET,
    [NFTA_PAYLOAD.CSUM_OFFSET]: TCP_CHECKSUM_OFFSET,
  };
  return { name, data: { ...data, ...store } };
}

/** Loads fields side by side from the first register on, which is how a concatenation is made. */
export function load(fields: readonly Field[]): Expression[] {
  let word = 0;
  return fields.flatMap((field) => {
    const { type, modulus, offset = 0, prefixLength } = field;
    const { name, data } = LOADS[field.name];
    const target = register(word);
    const range = modulus && { [NFTA_NG.MODULUS]: modulus, [NFTA_NG.OFFSET]: offset };
    const loading = { name, data: { ...data, [DREG]: target, ...range } };
    word += Math.ceil(type.bytes / 4);
    return prefixLength === undefined ? [loading] : [loading, bitwise(target, prefixMask(field))];
  });
}

/** The register becomes (register & mask) ^ xor. */
export function bitwise(target: number, mask: Uint8Array, xor: Uint8Array = new Uint8Array(mask.length)): Expression {
  const data = {
    [NFTA_BITWISE.SREG]: target,
    [NFTA_BITWISE.DREG]: target,
    [NFTA_BITWISE.LEN]: mask.length,
    [NFTA_BITWISE.MASK]: { [NFTA_DATA.VALUE]: mask },
    [NFTA_BITWISE.XOR]: { [NFTA_DATA.VALUE]: xor },
  };
  return { name: "bitwise", data };
}
