// The one way in which kubemoor reads and writes nftables.
import type { Endpoint } from "../../base/address.js";
import { hasKernelReason, type KernelError, type NetlinkError, refusedTo } from "../errors.js";
import { NetlinkSocket } from "../netlink/socket.js";
import { NftablesMonitor } from "./monitor.js";
import { type Command, TABLE_REMOVAL, type Transaction } from "./ruleset/commands.js";
import type { Packed } from "./ruleset/data-types.js";
import type { ListingScope, TableListing } from "./ruleset/desired-ruleset.js";
import { printCommand } from "./ruleset/print.js";
import { type TableName, TABLES } from "./tables.js";
import { dnatTargetIn, modulesFor, type RandomDnat, randomDnatIn } from "./wire/encode-rule.js";
import { encodeTransaction } from "./wire/encode-transaction.js";
import * as listing from "./wire/listing.js";

const NEEDS = { module: "nf_tables" };
const ELEMENTS_IN_A_MESSAGE = 3;

export const WHOLE_TABLE: ListingScope = { sets: "all", chains: "all" };
export const DECLARATIONS_ONLY: ListingScope = { sets: new Set(), chains: new Set() };

/** NftablesAccess is all that a ManagedTable asks of the kernel, so that a test can put a model in its place. */
export interface NftablesAccess {
  /** Applies all of the commands, or rejects. */
  transact(table: TableName, commands: Transaction): Promise<void>;
  /** Resolves to undefined if there is no such table. */
  listTable(table: TableName, scope: ListingScope): Promise<TableListing | undefined>;
}

export class NftablesClient implements NftablesAccess {
  private opened: NetlinkSocket | undefined;

  transact(table: TableName, commands: Transaction): Promise<void> {
    return this.send(table, commands, false);
  }

  /** Has the kernel check a transaction and then roll it back. It rejects as `transact` would. */
  dryRun(table: TableName, commands: Transaction): Promise<void> {
    return this.send(table, commands, true);
  }

  listTable(table: TableName, scope: ListingScope): Promise<TableListing | undefined> {
    return this.read(`list nftables table ${table}`, (socket) => listing.readTable(socket, table, scope));
  }

  /** Lists every table, ours or not. */
  async listTables(): Promise<TableName[]> {
    return (await this.read("list nftables tables", listing.readTables)).map(({ name }) => name);
  }

  listAllChains(): Promise<listing.ChainSummary[]> {
    return this.read("list nftables chains", listing.readAllChains);
  }

  /** Resolves to an empty map if there is no such set. */
  listElements(table: TableName, set: string): Promise<Map<Packed, Packed>> {
    return this.readSet(table, set, listing.readElements);
  }

  /** Gives the milliseconds that each element has left. It is empty if there is no such set. */
  listExpirations(table: TableName, set: string): Promise<Map<Packed, number>> {
    return this.readSet(table, set, listing.readExpirations);
  }

  /** Resolves to one entry for each rule, and so to none if the chain has been flushed or does not exist. */
  listDnatTargets(table: TableName, chain: string): Promise<(Endpoint | undefined)[]> {
    return this.read(`list chain ${chain} of ${table}`, (socket) =>
      listing.readRules(socket, table, chain, dnatTargetIn),
    );
  }

  /** Finds the rule of a chain that picks a backend from a map. */
  async findRandomDnat(table: TableName, chain: string): Promise<RandomDnat | undefined> {
    const action = `list chain ${chain} of ${table}`;
    return (await this.read(action, (socket) => listing.readRules(socket, table, chain, randomDnatIn))).find(Boolean);
  }

  /** Starts to collect the changes that anyone but this client makes to `tables`. */
  monitor(tables: readonly TableName[], bufferBytes: number): NftablesMonitor {
    return new NftablesMonitor(tables, this.socket.portId, bufferBytes);
  }

  close(): void {
    this.opened?.close();
    this.opened = undefined;
  }

  /** The socket is opened on first use, so that making a client needs no native code and cannot fail. */
  private get socket(): NetlinkSocket {
    return (this.opened ??= new NetlinkSocket("netfilter"));
  }

  private async read<T>(action: string, work: (socket: NetlinkSocket) => Promise<T>): Promise<T> {
    return work(this.socket).catch(refusedTo(action, NEEDS));
  }

  private async readSet<T>(
    table: TableName,
    set: string,
    readEach: (socket: NetlinkSocket, table: TableName, set: string) => Promise<Map<Packed, T>>,
  ): Promise<Map<Packed, T>> {
    try {
      return await this.read(`list set ${set} of ${table}`, (socket) => readEach(socket, table, set));
    } catch (error) {
      if (hasKernelReason(error, "not-found")) return new Map();
      throw error;
    }
  }

  private async send(table: TableName, commands: Transaction, isDryRun: boolean): Promise<void> {
    const action = `change nftables table ${table}`;
    const request = this.socket.request(encodeTransaction(table, commands, isDryRun));
    // Later errors mostly follow from the first.
    const [error] = await request.catch(refusedTo(action, NEEDS));
    if (!error) return;
    const command = commands[(error.sequence ?? 0) - 1];
    throw command ? refusalOf(table, command, error) : error.about(action, NEEDS);
  }
}

export async function withNftables<T>(work: (client: NftablesClient) => Promise<T>): Promise<T> {
  const client = new NftablesClient();
  try {
    return await work(client);
  } finally {
    client.close();
  }
}

/** Gives those of `tables` that exist. */
export async function existingTables(tables: readonly TableName[]): Promise<TableName[]> {
  const all = await withNftables((client) => client.listTables());
  return tables.filter((table) => all.includes(table));
}

export function deleteTable(table: TableName): Promise<void> {
  return withNftables((client) => client.transact(table, TABLE_REMOVAL));
}

function refusalOf(table: TableName, command: Command, error: NetlinkError): KernelError {
  return error.about(printCommand(table, command, ELEMENTS_IN_A_MESSAGE), { module: moduleFor(command) });
}

function moduleFor(command: Command): string | undefined {
  if (command.verb === "add rule") return modulesFor(command.rule);
  if (command.verb === "add chain" && command.chain.hook && command.chain.hook.type !== "filter")
    return "nft_chain_nat";
  return command.verb === "add table" ? NEEDS.module : undefined;
}

/** Returns false if the proxy has no table, and also for a user who may not list nftables tables. */
export async function hasProxyTables(): Promise<boolean> {
  return (await existingTables([TABLES.proxy4, TABLES.proxy6]).catch(() => [])).length > 0;
}
