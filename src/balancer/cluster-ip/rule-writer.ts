import { isDeepStrictEqual } from "node:util";
import { NftablesClient } from "../../kernel/nftables/client.js";
import { ManagedTable, type ManagedTableOptions } from "../../kernel/nftables/managed-table.js";
import type { NftablesMonitor } from "../../kernel/nftables/monitor.js";
import type { NftObject } from "../../kernel/nftables/ruleset/objects.js";
import { TABLES } from "../../kernel/nftables/tables.js";
import { type ClusterIpRule, LEASE_SET, ruleObjects } from "./rule.js";

/** Two renewals can fail before the lease runs out. More would disturb other programs, whose nft reads restart on any commit. */
const RENEWALS_PER_LEASE = 3;
/** A service proxy's large write overflows this. That costs only a comparison of our small table. */
const MONITOR_BUFFER_BYTES = 1024 * 1024;

/** Makes the kernel hold a rule: it writes changes, undoes what others do to it, and renews its lease. */
export class RuleWriter {
  /** The kernel was last seen to hold this rule. */
  applied: ClusterIpRule | undefined;
  /** A change that is made through this client is not taken for another program's. */
  readonly nftables = new NftablesClient();
  private objects: readonly NftObject[] = [];
  private renewedAt = 0;
  private readonly table: ManagedTable;
  private monitor: NftablesMonitor | undefined;

  constructor(
    private readonly leaseMs: number,
    private readonly options: Omit<ManagedTableOptions, "nftables">,
  ) {
    this.table = new ManagedTable(TABLES.balancer, { ...options, nftables: this.nftables });
  }

  get msUntilRenewal(): number {
    return this.renewedAt + this.leaseMs / RENEWALS_PER_LEASE - this.options.clock.now();
  }

  /** Returns whether another program may have changed the table, so that `ensure` is due. */
  readNotifications(): boolean {
    return this.table.notice(this.monitor?.read() ?? []);
  }

  /** The table also gets the `extra` objects. It resolves to whether it undid another program's change. Calls must not overlap. */
  async ensure(rule: ClusterIpRule, extra: readonly NftObject[]): Promise<boolean> {
    const { desired } = this.table;
    this.monitor ??= this.nftables.monitor([TABLES.balancer], MONITOR_BUFFER_BYTES);
    this.readNotifications();
    const objects = [...ruleObjects(rule, this.leaseMs), ...extra];
    const isNew = !this.applied || !isDeepStrictEqual(objects, this.objects);
    if (isNew) {
      desired.replace(this.objects, objects);
      this.objects = objects;
    }
    if (isNew || this.msUntilRenewal <= 0) {
      desired.renewElements(LEASE_SET);
      this.renewedAt = this.options.clock.now();
    }
    try {
      const kind = await this.table.write();
      this.applied = rule;
      return kind === "repair";
    } catch (error) {
      this.applied = undefined;
      throw error;
    }
  }

  close(): void {
    this.monitor?.close();
    this.nftables.close();
  }
}
