import { isInUse, listOutline, type TableName, transactLarge } from "../../kernel/nftables/nft.js";

/** This is all that a ProxyTable asks of the kernel, so that a test can put a model in its place. */
export interface NftablesAccess {
  /** Applies all of the commands, or rejects. After a timeout it is unknown whether they were applied. */
  transact(commands: readonly string[]): Promise<void>;
  /** Lists a table's sets and chains without their elements. It resolves to undefined if the table does not exist. */
  listOutline(table: TableName): Promise<string | undefined>;
  /** Resolves to true if the set exists, holds `element`, and is used by a rule. */
  isInUse(table: TableName, set: string, element: number): Promise<boolean>;
}

export const kernelNftables: NftablesAccess = { transact: transactLarge, listOutline, isInUse };
