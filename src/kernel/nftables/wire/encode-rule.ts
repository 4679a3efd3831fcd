// Compiles a rule into the kernel's expressions, in the form that nft knows how to print.
import type { Endpoint } from "../../../base/address.js";
import { type Family, familyOf, splitSubnet } from "../../../base/subnet.js";
import { SECOND } from "../../../base/time/clock.js";
import type { Attributes } from "../../netlink/attributes.js";
import { ADDRESS_FAMILIES, bigEndian, hostU32, ipFromBytes } from "../../netlink/bytes.js";
import type { AttributeTree } from "../../netlink/message-writer.js";
import { bytesOf, type Packed, PORT } from "../ruleset/data-types.js";
import { DESTINATION, type Field, MARK, prefixOf } from "../ruleset/fields.js";
import { VERDICT_CODES } from "../ruleset/objects.js";
import type { Rule, Statement, Verdict } from "../ruleset/statements.js";
import { NFTA_DATA, NFTA_EXPR, NFTA_VERDICT } from "./constants.js";
import { bitwise, type Expression, load, NFT_META, NFTA_NG, register, storeTcpSourcePort } from "./encode-field.js";

const NFTA_IMMEDIATE = { DREG: 1, DATA: 2 };
const NFTA_CMP = { SREG: 1, OP: 2, DATA: 3 };
const NFT_CMP = { EQ: 0, NEQ: 1, GT: 4 };
const NFTA_LOOKUP = { SET: 1, SREG: 2, DREG: 3, FLAGS: 5 };
const NFT_LOOKUP_F_INV = 1;
const NFTA_DYNSET = { SET_NAME: 1, OP: 3, SREG_KEY: 4, TIMEOUT: 6 };
const NFT_DYNSET_OP_UPDATE = 1;
const NFTA_META = { KEY: 2, SREG: 3 };
const NFTA_NAT = { TYPE: 1, FAMILY: 2, REG_ADDR_MIN: 3, REG_PROTO_MIN: 5 };
const NFT_NAT_DNAT = 1;
const NFTA_MASQ_FLAGS = 1;
const NF_NAT_RANGE_PROTO_RANDOM_FULLY = 0x10;
const NFTA_REJECT = { TYPE: 1, ICMP_CODE: 2 };
const NFT_REJECT = { ICMP_UNREACH: 0, TCP_RST: 1 };
const PORT_UNREACHABLE: Readonly<Record<Family, number>> = { 4: 3, 6: 4 };
const NFT_REG_VERDICT = 0;
const [FIRST, SECOND_REGISTER] = [register(0), register(4)];

/** The expressions listed here are in kernel modules of their own. The others are part of nf_tables. */
const MODULES: Readonly<Record<string, string>> = {
  nat: "nft_nat",
  masq: "nft_masq",
  numgen: "nft_numgen",
  ct: "nft_ct",
  notrack: "nft_ct",
  fib: "nft_fib_ipv4 or nft_fib_ipv6",
  reject: "nft_reject_ipv4, nft_reject_ipv6 or nft_reject_inet",
};

export function encodeRule(rule: Rule): Expression[] {
  return rule.flatMap(encodeStatement);
}

export function modulesFor(rule: Rule): string | undefined {
  return [...new Set(encodeRule(rule).flatMap(({ name }) => MODULES[name] ?? []))].join(" or ") || undefined;
}

export function encodeVerdict({ code, chain }: Verdict): AttributeTree {
  return { [NFTA_DATA.VERDICT]: { [NFTA_VERDICT.CODE]: VERDICT_CODES[code], [NFTA_VERDICT.CHAIN]: chain } };
}

/** Says whether the kernel's list of a rule's expressions is this rule. */
export function isListingOf(listed: Attributes, rule: Rule): boolean {
  const [actual, wanted] = [listed.items(), encodeRule(rule)];
  return (
    actual.length === wanted.length &&
    wanted.every(({ name, data }, at) => actual[at]?.includes({ [NFTA_EXPR.NAME]: name, [NFTA_EXPR.DATA]: data }))
  );
}

/** Finds the destination of a listed rule that ends in a "dnat" statement. */
export function dnatTargetIn(listed: Attributes): Endpoint | undefined {
  const last = listed.items().slice(-3);
  if (last.map((each) => each.string(NFTA_EXPR.NAME)).join() !== "immediate,immediate,nat") return undefined;
  const [ip, port] = last.map((each) => each.nested(NFTA_EXPR.DATA).nested(NFTA_IMMEDIATE.DATA).bytes(NFTA_DATA.VALUE));
  return ip && port && { host: ipFromBytes(ip), port: port.readUInt16BE() };
}

/** A rule draws a number below `count`, and finds the backend in the map `set`. With a `port`, the map has addresses alone. */
export interface RandomDnat {
  readonly set: string;
  readonly count: number;
  readonly port: number | undefined;
}

/** Reads a listed rule that ends in a "dnat by map" statement. */
export function randomDnatIn(listed: Attributes): RandomDnat | undefined {
  const items = listed.items();
  const named = (name: string): Attributes | undefined =>
    items.find((each) => each.string(NFTA_EXPR.NAME) === name)?.nested(NFTA_EXPR.DATA);
  const [lookupData, count] = [named("lookup"), named("numgen")?.number(NFTA_NG.MODULUS)];
  const set = lookupData?.has(NFTA_LOOKUP.DREG) && lookupData.string(NFTA_LOOKUP.SET);
  const port = named("immediate")?.nested(NFTA_IMMEDIATE.DATA).number(NFTA_DATA.VALUE);
  return named("nat") && set && count ? { set, count, port } : undefined;
}

function encodeStatement(statement: Statement): Expression[] {
  switch (statement.kind) {
    case "verdict":
      return [immediate(NFT_REG_VERDICT, encodeVerdict(statement))];
    case "compare":
      return [...load([statement.field]), compare(statement.isEqual, valueFor(statement.field, statement.value))];
    case "greater":
      return [...load([statement.field]), comparison(NFT_CMP.GT, valueFor(statement.field, statement.value))];
    case "subnet": {
      const { field, isEqual, subnet } = statement;
      const { address, prefixLength } = splitSubnet(subnet);
      return [...load([prefixOf(field, prefixLength)]), compare(isEqual, bytesOf(field.type.pack(address)))];
    }
    case "any bit": {
      const bits = valueFor(statement.field, statement.bits);
      return [...load([statement.field]), bitwise(FIRST, bits), compare(false, Buffer.alloc(bits.length))];
    }
    case "in set":
      return [...load(statement.key), lookup(statement.set)];
    case "not in set":
      return [...load(statement.key), lookup(statement.set, undefined, NFT_LOOKUP_F_INV)];
    case "verdict map":
      return [...load(statement.key), lookup(statement.set, NFT_REG_VERDICT)];
    case "remember": {
      const data = {
        [NFTA_DYNSET.SET_NAME]: statement.set,
        [NFTA_DYNSET.OP]: NFT_DYNSET_OP_UPDATE,
        [NFTA_DYNSET.SREG_KEY]: FIRST,
        [NFTA_DYNSET.TIMEOUT]: bigEndian(statement.seconds * SECOND, 8),
      };
      return [...load(statement.key), { name: "dynset", data }];
    }
    case "change mark": {
      const kept = statement.operator === "|" ? ~statement.bits : ~0;
      const store = { name: "meta", data: { [NFTA_META.KEY]: NFT_META.MARK, [NFTA_META.SREG]: FIRST } };
      return [...load([MARK]), bitwise(FIRST, hostU32(kept), hostU32(statement.bits)), store];
    }
    case "change tcp source port":
      return [immediate(FIRST, { [NFTA_DATA.VALUE]: bigEndian(statement.port, 2) }), storeTcpSourcePort()];
    case "notrack":
      return [{ name: "notrack", data: {} }];
    case "dnat": {
      const { host, port } = statement.to;
      const family = familyOf(host);
      return [
        immediate(FIRST, { [NFTA_DATA.VALUE]: bytesOf(DESTINATION[family].type.pack(host)) }),
        ...destinationNatToPort(family, port),
      ];
    }
    case "dnat by map": {
      const { family, key, set, port } = statement;
      const afterAddress = register(DESTINATION[family].type.bytes / 4);
      const nat = port ? destinationNatToPort(family, port) : [destinationNat(family, afterAddress)];
      return [...load(key), lookup(set, FIRST), ...nat];
    }
    case "masquerade":
      return [{ name: "masq", data: { [NFTA_MASQ_FLAGS]: NF_NAT_RANGE_PROTO_RANDOM_FULLY } }];
    case "tcp reset":
      return [{ name: "reject", data: { [NFTA_REJECT.TYPE]: NFT_REJECT.TCP_RST } }];
    case "port unreachable": {
      const code = Uint8Array.of(PORT_UNREACHABLE[statement.family]);
      return [{ name: "reject", data: { [NFTA_REJECT.TYPE]: NFT_REJECT.ICMP_UNREACH, [NFTA_REJECT.ICMP_CODE]: code } }];
    }
  }
}

/** A lone value is compared without its padding. */
function valueFor({ type }: Field, packed: Packed): Buffer {
  return bytesOf(packed.slice(0, type.bytes));
}

function immediate(destination: number, data: AttributeTree): Expression {
  return { name: "immediate", data: { [NFTA_IMMEDIATE.DREG]: destination, [NFTA_IMMEDIATE.DATA]: data } };
}

function compare(isEqual: boolean, value: Uint8Array): Expression {
  return comparison(isEqual ? NFT_CMP.EQ : NFT_CMP.NEQ, value);
}

function comparison(operator: number, value: Uint8Array): Expression {
  const data = { [NFTA_CMP.SREG]: FIRST, [NFTA_CMP.OP]: operator, [NFTA_CMP.DATA]: { [NFTA_DATA.VALUE]: value } };
  return { name: "cmp", data };
}

/** The flags are given even if they are 0, so that a listed lookup that is inverted does not pass for this one. */
function lookup(set: string, destination?: number, flags: number = 0): Expression {
  const data = {
    [NFTA_LOOKUP.SET]: set,
    [NFTA_LOOKUP.SREG]: FIRST,
    [NFTA_LOOKUP.DREG]: destination,
    [NFTA_LOOKUP.FLAGS]: flags,
  };
  return { name: "lookup", data };
}

function destinationNatToPort(family: Family, port: number): Expression[] {
  const value = bytesOf(PORT.pack(port).slice(0, PORT.bytes));
  return [immediate(SECOND_REGISTER, { [NFTA_DATA.VALUE]: value }), destinationNat(family, SECOND_REGISTER)];
}

function destinationNat(family: Family, portRegister: number): Expression {
  const data = {
    [NFTA_NAT.TYPE]: NFT_NAT_DNAT,
    [NFTA_NAT.FAMILY]: ADDRESS_FAMILIES[family],
    [NFTA_NAT.REG_ADDR_MIN]: FIRST,
    [NFTA_NAT.REG_PROTO_MIN]: portRegister,
  };
  return { name: "nat", data };
}
