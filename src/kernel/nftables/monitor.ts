import { refusedTo } from "../errors.js";
import { netfilterAttributes } from "../netlink/netfilter.js";
import { type NetlinkMessage, NetlinkSocket } from "../netlink/socket.js";
import type { TableName } from "./tables.js";
import { NFT_MSG, NFTA_GEN, NFTA_SET } from "./wire/constants.js";
import { tableOf } from "./wire/listing.js";

/**
 * Node's event loop cannot wait on a netlink socket, so the monitor is read this often. That leaves nine tenths of a second
 * for a repair, and an empty read costs microseconds.
 */
export const MONITOR_INTERVAL_MS = 100;

const NFNLGRP_NFTABLES = 7;
const SET_MESSAGES = [NFT_MSG.SET, NFT_MSG.SETELEM]
  .flatMap(({ NEW, DEL }) => [NEW, DEL])
  .concat(NFT_MSG.DESTROYSET, NFT_MSG.DESTROYSETELEM);

/** Another program has committed a transaction that changed a table. */
export interface ForeignChange {
  readonly table: TableName;
  /** The program is given by name and process id. It is undefined if notifications were lost, so that anything may have happened. */
  readonly program: string | undefined;
  /** The elements of these sets may have changed. */
  readonly sets: ReadonlySet<string> | "all";
}

/** Collects nftables' notifications about some tables. */
export class NftablesMonitor {
  private readonly socket = new NetlinkSocket("netfilter");
  /** The kernel names the program only after a transaction's last change, so its changes wait here, by table. */
  private readonly unfinished = new Map<TableName, Set<string>>();

  constructor(
    private readonly tables: readonly TableName[],
    ownPortId: number,
    bufferBytes: number,
  ) {
    try {
      this.socket.subscribe(NFNLGRP_NFTABLES, bufferBytes, ownPortId);
    } catch (error) {
      this.close();
      refusedTo("send nftables' notifications", { module: "nf_tables" })(error);
    }
  }

  /** Returns the changes since the last call. */
  read(): ForeignChange[] {
    const changes: ForeignChange[] = [];
    if (this.socket.readWaiting((message) => this.take(message, changes))) return changes;
    this.unfinished.clear();
    return [...changes, ...this.tables.map((table): ForeignChange => ({ table, program: undefined, sets: "all" }))];
  }

  close(): void {
    this.socket.close();
  }

  private take(message: NetlinkMessage, changes: ForeignChange[]): void {
    const attributes = netfilterAttributes(message);
    if (message.type === NFT_MSG.NEWGEN) {
      const program = `${attributes.string(NFTA_GEN.PROC_NAME)} (process ${attributes.number(NFTA_GEN.PROC_PID)})`;
      for (const [table, sets] of this.unfinished) changes.push({ table, program, sets });
      return this.unfinished.clear();
    }
    const table = tableOf(message);
    if (!this.tables.includes(table)) return;
    const sets = this.unfinished.get(table) ?? new Set();
    this.unfinished.set(table, sets);
    // Deleting a table reports each of its sets too. An element's message has its set's name in the same attribute.
    if (SET_MESSAGES.includes(message.type)) sets.add(attributes.string(NFTA_SET.NAME) ?? "");
  }
}
