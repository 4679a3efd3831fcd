// Reads tables back from the kernel. Only the table that is asked for is decoded, so no other program's objects can harm us.
import { KernelError } from "../../errors.js";
import { Attributes } from "../../netlink/attributes.js";
import { aligned } from "../../netlink/bytes.js";
import { type AttributeTree, MessageWriter, NLM_F } from "../../netlink/message-writer.js";
import { netfilterAttributes, netfilterFamily, nfgenmsg } from "../../netlink/netfilter.js";
import type { NetlinkMessage, NetlinkSocket } from "../../netlink/socket.js";
import type { Packed } from "../ruleset/data-types.js";
import type { ListedChain, ListedSet, ListingScope, TableListing } from "../ruleset/desired-ruleset.js";
import { packVerdictCode, VERDICT_CODES } from "../ruleset/objects.js";
import type { TableName } from "../tables.js";
import * as nft from "./constants.js";
import { isListingOf } from "./encode-rule.js";
import { hookDeclaration, setDeclaration } from "./encode-transaction.js";

const { NFT_MSG, NFTA_CHAIN, NFTA_DATA, NFTA_RULE, NFTA_SET, NFTA_SET_ELEM, NFTA_TABLE, NFTA_TABLE_NAME } = nft;
const NFT_TABLE_F_DORMANT = 0x1;
const NFT_CHAIN_BINDING = 0x4;
const NFPROTO_UNSPEC = 0;

export interface TableSummary {
  readonly name: TableName;
  readonly isDormant: boolean;
  /** Only the process with this netlink port may change the table. */
  readonly owner: number | undefined;
}

export interface ChainSummary {
  readonly table: TableName;
  readonly name: string;
  /** `drops` names the hook of a base chain whose policy is drop. */
  readonly drops: "input" | "forward" | undefined;
}

export async function readTables(socket: NetlinkSocket): Promise<TableSummary[]> {
  const tables = await dumpEveryTable(socket, NFT_MSG.TABLE.GET, nfgenmsg(NFPROTO_UNSPEC));
  return tables.map(({ table, attributes }) => ({
    name: table,
    isDormant: ((attributes.number(NFTA_TABLE.FLAGS) ?? 0) & NFT_TABLE_F_DORMANT) !== 0,
    owner: attributes.number(NFTA_TABLE.OWNER),
  }));
}

export async function readAllChains(socket: NetlinkSocket): Promise<ChainSummary[]> {
  const chains = await dumpEveryTable(socket, NFT_MSG.CHAIN.GET, nfgenmsg(NFPROTO_UNSPEC));
  const droppingAt = (hook: "input" | "forward"): AttributeTree => ({
    [NFTA_CHAIN.HOOK]: { [nft.NFTA_HOOK.HOOKNUM]: nft.NF_INET_HOOKS[hook] },
    [NFTA_CHAIN.POLICY]: VERDICT_CODES.drop,
  });
  return chains.map(({ table, attributes }) => ({
    table,
    name: attributes.string(NFTA_CHAIN.NAME) ?? "",
    drops: /^(ip6?|inet) /.test(table)
      ? (["input", "forward"] as const).find((hook) => attributes.includes(droppingAt(hook)))
      : undefined,
  }));
}

/** Resolves to undefined if there is no such table. It leaves out the elements of sets that packets fill. */
export async function readTable(
  socket: NetlinkSocket,
  table: TableName,
  scope: ListingScope,
): Promise<TableListing | undefined> {
  const summary = (await readTables(socket)).find(({ name }) => name === table);
  if (!summary) return undefined;
  if (summary.owner !== undefined)
    throw new KernelError(
      `another program has made nftables table ${table} its own (netlink port ${summary.owner}, which is usually its process id); stop that program`,
    );
  return {
    isDormant: summary.isDormant,
    chains: await readChains(socket, table, scope.chains),
    sets: await readSets(socket, table, scope.sets),
  };
}

export function readElements(socket: NetlinkSocket, table: TableName, set: string): Promise<Map<Packed, Packed>> {
  return mapElements(socket, table, set, (item) => {
    const data = item.nested(NFTA_SET_ELEM.DATA);
    const verdict = data.has(NFTA_DATA.VERDICT) ? data.nested(NFTA_DATA.VERDICT) : undefined;
    return verdict
      ? packVerdictCode(verdict.number(nft.NFTA_VERDICT.CODE) ?? 0, verdict.string(nft.NFTA_VERDICT.CHAIN) ?? "")
      : padded(data.packed(NFTA_DATA.VALUE));
  });
}

/** Gives the milliseconds that each element has left. */
export function readExpirations(socket: NetlinkSocket, table: TableName, set: string): Promise<Map<Packed, number>> {
  return mapElements(socket, table, set, (item) =>
    Number(item.bytes(NFTA_SET_ELEM.EXPIRATION)?.readBigUInt64BE() ?? 0),
  );
}

async function mapElements<T>(
  socket: NetlinkSocket,
  table: TableName,
  set: string,
  valueOf: (item: Attributes) => T,
): Promise<Map<Packed, T>> {
  const elements = new Map<Packed, T>();
  await dump(socket, NFT_MSG.SETELEM.GET, table, { [nft.NFTA_SET_ELEM_LIST.SET]: set }, (attributes) => {
    for (const item of attributes.nested(nft.NFTA_SET_ELEM_LIST.ELEMENTS).items())
      elements.set(padded(item.nested(NFTA_SET_ELEM.KEY).packed(NFTA_DATA.VALUE)), valueOf(item));
  });
  return elements;
}

function padded(value: string = ""): Packed {
  return value.padEnd(aligned(value.length), "\0");
}

/** Gives what `read` finds in each rule of a chain. It is empty if there is no such chain. */
export async function readRules<T>(
  socket: NetlinkSocket,
  table: TableName,
  chain: string,
  read: (expressions: Attributes) => T,
): Promise<T[]> {
  const found: T[] = [];
  await dump(socket, NFT_MSG.RULE.GET, table, { [NFTA_RULE.CHAIN]: chain }, (rule) =>
    found.push(read(rule.nested(NFTA_RULE.EXPRESSIONS))),
  );
  return found;
}

async function readChains(
  socket: NetlinkSocket,
  table: TableName,
  wanted: ListingScope["chains"],
): Promise<Map<string, ListedChain>> {
  const rulesByChain = new Map<string, Attributes[]>();
  for (const only of wanted === "all" ? [undefined] : wanted) {
    await dump(socket, NFT_MSG.RULE.GET, table, { [NFTA_RULE.CHAIN]: only }, (rule) => {
      const [chain = "", expressions] = [rule.string(NFTA_RULE.CHAIN), rule.nested(NFTA_RULE.EXPRESSIONS).copy()];
      if (!rulesByChain.get(chain)?.push(expressions)) rulesByChain.set(chain, [expressions]);
    });
  }
  const chains = new Map<string, ListedChain>();
  for (const { attributes } of await dumpEveryTable(socket, NFT_MSG.CHAIN.GET, nft.addressOf(table).header, table)) {
    // Such a chain is part of a rule, and goes with it.
    if ((attributes.number(NFTA_CHAIN.FLAGS) ?? 0) & NFT_CHAIN_BINDING) continue;
    const name = attributes.string(NFTA_CHAIN.NAME) ?? "";
    const listed = rulesByChain.get(name) ?? [];
    chains.set(name, {
      isDeclaredAs: ({ hook }) =>
        hook ? attributes.includes(hookDeclaration(hook)) : !attributes.has(NFTA_CHAIN.HOOK),
      hasRulesOf: ({ rules }) =>
        isIn(wanted, name)
          ? rules.length === listed.length && listed.every((each, at) => isListingOf(each, rules[at] ?? []))
          : undefined,
    });
  }
  return chains;
}

async function readSets(
  socket: NetlinkSocket,
  table: TableName,
  wanted: ListingScope["sets"],
): Promise<Map<string, ListedSet>> {
  const declarations: Attributes[] = [];
  await dump(socket, NFT_MSG.SET.GET, table, {}, (attributes) => declarations.push(attributes.copy()));
  const sets = new Map<string, ListedSet>();
  for (const attributes of declarations) {
    const [name = "", flags] = [attributes.string(NFTA_SET.NAME), attributes.number(NFTA_SET.FLAGS)];
    // Such a set is part of a rule, and goes with it.
    if ((flags ?? 0) & nft.NFT_SET.ANONYMOUS) continue;
    const isFilledByPackets = (flags ?? 0) & nft.NFT_SET.EVAL;
    const elements = isIn(wanted, name) && !isFilledByPackets ? await readElements(socket, table, name) : undefined;
    sets.set(name, {
      elements,
      isDeclaredAs(set) {
        const declaration = setDeclaration(set);
        // A catch-all element has no key by which it could be deleted.
        return flags === declaration[NFTA_SET.FLAGS] && attributes.includes(declaration) && !elements?.has("");
      },
    });
  }
  return sets;
}

function isIn(names: ReadonlySet<string> | "all", name: string): boolean {
  return names === "all" || names.has(name);
}

/** A commit in any table interrupts a dump. That can shift only a dump of several tables, as this one is. */
const DUMP_ATTEMPTS = 5;

/** If no attempt is consistent, the last one serves: waiting for a busy neighbour could keep us from ever starting. */
async function dumpEveryTable(
  socket: NetlinkSocket,
  type: number,
  header: Uint8Array,
  only?: TableName,
): Promise<{ table: TableName; attributes: Attributes }[]> {
  for (let attempt = 1; ; attempt++) {
    const items: { table: TableName; attributes: Attributes }[] = [];
    const isConsistent = await socket.dump(new MessageWriter().message(type, NLM_F.DUMP, header), (message) => {
      const table = tableOf(message);
      if (table === (only ?? table)) items.push({ table, attributes: netfilterAttributes(message).copy() });
    });
    if (isConsistent || attempt === DUMP_ATTEMPTS) return items;
  }
}

async function dump(
  socket: NetlinkSocket,
  type: number,
  table: TableName,
  filter: AttributeTree,
  take: (attributes: Attributes) => void,
): Promise<void> {
  const { header, inTable } = nft.addressOf(table);
  await socket.dump(new MessageWriter().message(type, NLM_F.DUMP, header, { ...inTable, ...filter }), (message) =>
    take(netfilterAttributes(message)),
  );
}

export function tableOf(message: NetlinkMessage): TableName {
  return nft.tableNamed(netfilterFamily(message), netfilterAttributes(message).string(NFTA_TABLE_NAME));
}
