import { isDeepStrictEqual } from "node:util";
import { listTable, TABLES, transact } from "../../kernel/nftables/nft.js";
import { type ClusterIpRule, renderRenewal, renderRule } from "./rule.js";

/** Two renewals can fail before the lease runs out. More would disturb other programs, whose nft reads restart on any commit. */
const RENEWALS_PER_LEASE = 3;

export type RuleWrite = "unchanged" | "written" | "restored";

/** Makes the kernel hold a rule: it writes changes, undoes what others do to it, and renews its lease. */
export class RuleWriter {
  /** The kernel was last seen to hold this rule. */
  applied: ClusterIpRule | undefined;
  /** The table as nft listed it just after our write. */
  private listing: string | undefined;
  private renewedAt = 0;

  constructor(private readonly leaseMs: number) {}

  get msUntilRenewal(): number {
    return this.renewedAt + this.leaseMs / RENEWALS_PER_LEASE - performance.now();
  }

  /** Calls must not overlap. */
  async ensure(rule: ClusterIpRule): Promise<RuleWrite> {
    const isNew = !isDeepStrictEqual(rule, this.applied);
    if (!isNew && this.listing !== undefined && this.listing === (await listTable(TABLES.balancer))) {
      if (this.msUntilRenewal <= 0) await this.commit(renderRenewal(rule.ip, this.leaseMs));
      return "unchanged";
    }
    this.applied = undefined;
    await this.commit(renderRule(rule, this.leaseMs));
    this.applied = rule;
    this.listing = await listTable(TABLES.balancer);
    return isNew ? "written" : "restored";
  }

  private async commit(lines: readonly string[]): Promise<void> {
    await transact(lines);
    this.renewedAt = performance.now();
  }
}
