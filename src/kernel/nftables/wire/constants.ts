// nftables' messages and attributes, as linux/netfilter/nf_tables.h defines them.
import { netfilterType, nfgenmsg, NFNL_SUBSYS } from "../../netlink/netfilter.js";
import type { TableName } from "../tables.js";

const type = (message: number): number => netfilterType(NFNL_SUBSYS.NFTABLES, message);
const messages = (first: number): Readonly<Record<"NEW" | "GET" | "DEL", number>> => ({
  NEW: type(first),
  GET: type(first + 1),
  DEL: type(first + 2),
});

export const NFT_MSG = {
  TABLE: messages(0),
  CHAIN: messages(3),
  RULE: messages(6),
  SET: messages(9),
  SETELEM: messages(12),
  NEWGEN: type(15),
  DESTROYTABLE: type(26),
  DESTROYSET: type(29),
  DESTROYSETELEM: type(30),
} as const;
export const NFNL_MSG_BATCH = { BEGIN: 16, END: 17 } as const;

/** Every kind of object names its table in this attribute. */
export const NFTA_TABLE_NAME = 1;
export const NFTA_TABLE = { FLAGS: 2, OWNER: 7 } as const;
export const NFTA_CHAIN = { NAME: 3, HOOK: 4, POLICY: 5, TYPE: 7, FLAGS: 10 } as const;
export const NFTA_HOOK = { HOOKNUM: 1, PRIORITY: 2 } as const;
export const NFTA_RULE = { CHAIN: 2, EXPRESSIONS: 4 } as const;
export const NFTA_EXPR = { NAME: 1, DATA: 2 } as const;
export const NFTA_SET = {
  NAME: 2,
  FLAGS: 3,
  KEY_TYPE: 4,
  KEY_LEN: 5,
  DATA_TYPE: 6,
  DATA_LEN: 7,
  DESC: 9,
  ID: 10,
  USERDATA: 13,
} as const;
export const NFTA_SET_DESC_SIZE = 1;
export const NFTA_SET_ELEM_LIST = { SET: 2, ELEMENTS: 3 } as const;
export const NFTA_SET_ELEM = { KEY: 1, DATA: 2, TIMEOUT: 4, EXPIRATION: 5 } as const;
export const NFTA_LIST_ELEM = 1;
export const NFTA_DATA = { VALUE: 1, VERDICT: 2 } as const;
export const NFTA_VERDICT = { CODE: 1, CHAIN: 2 } as const;
export const NFTA_GEN = { PROC_PID: 2, PROC_NAME: 3 } as const;

export const NFT_SET = { ANONYMOUS: 0x1, MAP: 0x8, TIMEOUT: 0x10, EVAL: 0x20 } as const;
export const NF_INET_HOOKS = { prerouting: 0, input: 1, forward: 2, output: 3, postrouting: 4 } as const;
export const NFPROTO = { inet: 1, ip: 2, arp: 3, netdev: 5, bridge: 7, ip6: 10 } as const;

const FAMILY_NAMES = new Map<number, string>(Object.entries(NFPROTO).map(([name, number]) => [number, name]));

/** Gives the header and the attribute by which a message names a table. */
export function addressOf(table: TableName): { header: Uint8Array; inTable: { [NFTA_TABLE_NAME]: string } } {
  const [family, name = ""] = table.split(" ");
  return { header: nfgenmsg(NFPROTO[family as keyof typeof NFPROTO]), inTable: { [NFTA_TABLE_NAME]: name } };
}

export function tableNamed(family: number, name: string | undefined): TableName {
  return `${FAMILY_NAMES.get(family) ?? family} ${name}` as TableName;
}
