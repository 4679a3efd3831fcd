// Writes a transaction as one netlink batch, with one message for each command.
import { bigEndian } from "../../netlink/bytes.js";
import { type AttributeTree, MessageWriter, NLM_F } from "../../netlink/message-writer.js";
import { nfgenmsg, NFNL_SUBSYS } from "../../netlink/netfilter.js";
import type { Command, Transaction } from "../ruleset/commands.js";
import { type Packed, paddedBytes } from "../ruleset/data-types.js";
import type { Field } from "../ruleset/fields.js";
import { type Hook, type NftSet, unpackVerdict, VERDICT_CODES } from "../ruleset/objects.js";
import type { Rule } from "../ruleset/statements.js";
import type { TableName } from "../tables.js";
import * as nft from "./constants.js";
import { encodeRule, encodeVerdict } from "./encode-rule.js";
import { setUserdata } from "./set-userdata.js";

const { NFT_MSG, NFTA_CHAIN, NFTA_RULE, NFTA_SET, NFTA_SET_ELEM, NFTA_SET_ELEM_LIST, NFT_SET } = nft;
const NFT_DATA_VERDICT = 0xffffff00;
/** nft numbers a concatenation's type by putting its parts' numbers side by side, in this many bits each. */
const TYPE_BITS = 6;
const BATCH_HEADER = nfgenmsg(0, NFNL_SUBSYS.NFTABLES);

/** The first command has sequence number 1. The kernel checks a batch that has no end, and then rolls it back. */
export function encodeTransaction(table: TableName, commands: Transaction, isDryRun: boolean): MessageWriter {
  const writer = new MessageWriter().message(nft.NFNL_MSG_BATCH.BEGIN, 0, BATCH_HEADER);
  const { header, inTable } = nft.addressOf(table);
  for (const command of commands) {
    const [type, flags, attributes, writeList] = messageFor(command, writer);
    writer.message(type, flags, header, () => {
      writer.attributes(inTable);
      writer.attributes(attributes);
      writeList?.();
    });
  }
  return isDryRun ? writer : writer.message(nft.NFNL_MSG_BATCH.END, 0, BATCH_HEADER);
}

/** A listed set is the wanted one if it has these attributes. */
export function setDeclaration({ key, value, isFilledByPackets, elementTimeoutMs, size }: NftSet): AttributeTree {
  const flags =
    (value ? NFT_SET.MAP : 0) |
    (isFilledByPackets ? NFT_SET.EVAL : 0) |
    (isFilledByPackets || elementTimeoutMs ? NFT_SET.TIMEOUT : 0);
  return {
    [NFTA_SET.FLAGS]: flags || undefined,
    [NFTA_SET.KEY_TYPE]: typeOf(key),
    [NFTA_SET.KEY_LEN]: lengthOf(key),
    [NFTA_SET.DATA_TYPE]: value === "verdict" ? NFT_DATA_VERDICT : value && typeOf(value),
    [NFTA_SET.DATA_LEN]: value === "verdict" ? undefined : value && lengthOf(value),
    [NFTA_SET.DESC]: size === undefined ? undefined : { [nft.NFTA_SET_DESC_SIZE]: size },
  };
}

export function hookDeclaration({ type = "nat", name, priority }: Hook): AttributeTree {
  return {
    [NFTA_CHAIN.HOOK]: { [nft.NFTA_HOOK.HOOKNUM]: nft.NF_INET_HOOKS[name], [nft.NFTA_HOOK.PRIORITY]: priority },
    [NFTA_CHAIN.POLICY]: VERDICT_CODES.accept,
    [NFTA_CHAIN.TYPE]: type,
  };
}

type CommandMessage = [type: number, flags: number, attributes: AttributeTree, writeList?: () => void];

function messageFor(command: Command, writer: MessageWriter): CommandMessage {
  switch (command.verb) {
    case "add table":
      return [NFT_MSG.TABLE.NEW, NLM_F.CREATE, {}];
    case "delete table":
      return [NFT_MSG.TABLE.DEL, 0, {}];
    case "add set": {
      const { set } = command;
      const identity = {
        [NFTA_SET.NAME]: set.name,
        [NFTA_SET.ID]: writer.count,
        [NFTA_SET.USERDATA]: setUserdata(set),
      };
      return [NFT_MSG.SET.NEW, NLM_F.CREATE, { ...identity, ...setDeclaration(set) }];
    }
    case "flush set":
      return [NFT_MSG.SETELEM.DEL, 0, { [NFTA_SET_ELEM_LIST.SET]: command.name }];
    case "delete set":
      return [NFT_MSG.SET.DEL, 0, { [NFTA_SET.NAME]: command.name }];
    case "add chain": {
      const { name, hook } = command.chain;
      return [NFT_MSG.CHAIN.NEW, NLM_F.CREATE, { [NFTA_CHAIN.NAME]: name, ...(hook && hookDeclaration(hook)) }];
    }
    case "flush chain":
      return [NFT_MSG.RULE.DEL, 0, { [NFTA_RULE.CHAIN]: command.name }];
    case "delete chain":
      return [NFT_MSG.CHAIN.DEL, 0, { [NFTA_CHAIN.NAME]: command.name }];
    case "add rule": {
      const write = (): void => writeExpressions(writer, command.rule);
      return [NFT_MSG.RULE.NEW, NLM_F.CREATE | NLM_F.APPEND, { [NFTA_RULE.CHAIN]: command.chain }, write];
    }
    case "add element": {
      const write = (): void => writeElements(writer, command.set, command.keys, command.values);
      return [NFT_MSG.SETELEM.NEW, NLM_F.CREATE, { [NFTA_SET_ELEM_LIST.SET]: command.set.name }, write];
    }
    case "delete element": {
      const write = (): void => writeElements(writer, command.set, command.keys);
      return [NFT_MSG.SETELEM.DEL, 0, { [NFTA_SET_ELEM_LIST.SET]: command.set.name }, write];
    }
  }
}

function writeExpressions(writer: MessageWriter, rule: Rule): void {
  const list = writer.beginNest(NFTA_RULE.EXPRESSIONS);
  for (const { name, data } of encodeRule(rule))
    writer.attribute(nft.NFTA_LIST_ELEM, { [nft.NFTA_EXPR.NAME]: name, [nft.NFTA_EXPR.DATA]: data });
  writer.endNest(list);
}

/** Elements are most of a large table, so they are written straight into the buffer. */
function writeElements(writer: MessageWriter, set: NftSet, keys: readonly Packed[], values?: readonly Packed[]): void {
  const writeValue = (type: number, packed: Packed, fields: readonly Field[]): void => {
    const nest = writer.beginNest(type);
    writer.packedAttribute(nft.NFTA_DATA.VALUE, fields.length > 1 ? packed : packed.slice(0, lengthOf(fields)));
    writer.endNest(nest);
  };
  const list = writer.beginNest(NFTA_SET_ELEM_LIST.ELEMENTS);
  keys.forEach((key, index) => {
    const item = writer.beginNest(nft.NFTA_LIST_ELEM);
    writeValue(NFTA_SET_ELEM.KEY, key, set.key);
    const value = values?.[index];
    if (value && set.value === "verdict") writer.attribute(NFTA_SET_ELEM.DATA, encodeVerdict(unpackVerdict(value)));
    else if (value && typeof set.value === "object") writeValue(NFTA_SET_ELEM.DATA, value, set.value);
    if (values && set.elementTimeoutMs) writer.attribute(NFTA_SET_ELEM.TIMEOUT, bigEndian(set.elementTimeoutMs, 8));
    writer.endNest(item);
  });
  writer.endNest(list);
}

function typeOf(fields: readonly Field[]): number {
  return fields.reduce((id, { type }) => (id << TYPE_BITS) | type.id, 0);
}

/** Only the parts of a concatenation are padded. */
function lengthOf(fields: readonly Field[]): number {
  return fields.reduce((sum, { type }) => sum + (fields.length > 1 ? paddedBytes(type) : type.bytes), 0);
}
