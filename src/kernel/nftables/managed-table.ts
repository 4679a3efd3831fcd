import { type Clock, SECOND, sleep } from "../../base/time/clock.js";
import { TokenBucket } from "../../base/time/token-bucket.js";
import type { Log } from "../../daemon/log.js";
import { AFFECTS_TRAFFIC, type Problems } from "../../daemon/problems.js";
import { hasKernelReason } from "../errors.js";
import { DECLARATIONS_ONLY, type NftablesAccess, WHOLE_TABLE } from "./client.js";
import type { ForeignChange } from "./monitor.js";
import { isMoreThanRenewal, TABLE_REMOVAL, transactionsFor } from "./ruleset/commands.js";
import { DesiredRuleset, type ListingScope, type TableListing } from "./ruleset/desired-ruleset.js";
import type { TableName } from "./tables.js";

/** A firewall reload is a few transactions, and each is answered at once. Only a program that goes on exhausts this. */
const REPAIR_BURST = 10;
const REPAIR_REFILL_MS = 2 * SECOND;
/** Past the burst, repairs are this far apart. A longer pause would leave traffic without rules for more than a second. */
const CONFLICT_PAUSE_MS = 700;
/** With a large table the pause is this many times the last repair instead, so that a conflict takes at most a quarter of a core. */
const CONFLICT_PAUSE_FACTOR = 3;
/** A conflict is over after this long with no repair. */
const CONFLICT_ENDS_AFTER_MS = 5 * SECOND;
/** If the kernel refuses the difference this often in a row, the table holds something that we cannot take apart. */
const REFUSALS_BEFORE_REPLACING = 3;
/** Reading this many elements takes a few milliseconds, which is the most that a change waits for an audit. */
const ELEMENTS_PER_AUDIT_STEP = 2500;
const OBJECTS_IN_A_MESSAGE = 3;

export const NFTABLES_TOPIC = "nftables";

export interface ManagedTableOptions {
  readonly nftables: NftablesAccess;
  readonly clock: Clock;
  readonly log: Log;
  readonly problems: Pick<Problems, "set">;
}

/**
 * "full" follows a comparison of the whole table, as at the start. "repair" has undone another program's change. After both,
 * packets may have met wrong rules.
 */
export type WriteKind = "full" | "repair" | "partial" | "none";

/** A Doubt says why the kernel must be read before the next write, and how much of it. */
interface Doubt {
  sets: Set<string> | "all";
  chains: ListingScope["chains"];
  /** We do not know what we left in the kernel, so a difference need not be another program's doing. */
  isOwnStateUnknown: boolean;
  isNotified: boolean;
  readonly programs: Set<string>;
}

/** Makes one nftables table hold a desired ruleset: it writes our changes, and undoes those of other programs. */
export class ManagedTable {
  readonly desired = new DesiredRuleset();
  private doubt: Doubt | undefined;
  private earlyListing: Promise<TableListing | undefined> | undefined;
  private auditSteps: ListingScope[] = [];
  private isInKernel = false;
  private refusals = 0;
  private readonly repairBudget: TokenBucket;
  private nextRepairAt = 0;
  private conflictEndsAt = 0;

  constructor(
    readonly name: TableName,
    private readonly options: ManagedTableOptions,
  ) {
    this.repairBudget = new TokenBucket(options.clock, REPAIR_BURST, REPAIR_REFILL_MS);
    this.invalidate();
  }

  get isInConflict(): boolean {
    return this.options.clock.now() < this.conflictEndsAt;
  }

  /** Makes the next write compare the whole table. */
  invalidate(): void {
    Object.assign(this.raiseDoubt(), { ...WHOLE_TABLE, isOwnStateUnknown: true });
    this.auditSteps = [];
  }

  /** Reads the table now for the first write, which then need not wait for that. Call it once the monitor listens. */
  readAhead(): void {
    this.earlyListing = this.options.nftables.listTable(this.name, WHOLE_TABLE);
    // The write awaits the listing, and reports its failure.
    this.earlyListing.catch(() => {});
  }

  /** An audit compares the whole table in small steps, between which changes are written. */
  startAudit(): void {
    if (this.isInKernel) this.auditSteps = this.desired.divide(ELEMENTS_PER_AUDIT_STEP);
    else this.raiseDoubt();
  }

  /** Makes the next write take the audit's next step, and returns whether there is one. */
  continueAudit(): boolean {
    const step = this.doubt ? undefined : this.auditSteps.pop();
    if (step) Object.assign(this.raiseDoubt(), step);
    return this.doubt !== undefined;
  }

  /** Call it with each read of the monitor, even an empty one. It returns whether the table needs a write because of it. */
  notice(changes: readonly ForeignChange[]): boolean {
    if (!this.isInConflict) this.reportConflict(undefined);
    const own = changes.filter(({ table }) => table === this.name);
    for (const { program, sets } of own) {
      const doubt = this.raiseDoubt();
      doubt.isNotified = true;
      doubt.chains = "all";
      this.earlyListing = undefined;
      if (program) doubt.programs.add(program);
      if (sets === "all") doubt.sets = sets;
      else if (doubt.sets !== "all") for (const set of sets) doubt.sets.add(set);
    }
    return own.length > 0;
  }

  /** Writes the desired ruleset, or deletes the table if it is not wanted. Calls must not overlap. */
  async write(isWanted: boolean = true): Promise<WriteKind> {
    const { clock } = this.options;
    if (isWanted !== this.isInKernel) this.invalidate();
    const isOverBudget = Boolean(this.doubt?.isNotified) && this.repairBudget.isEmpty;
    if (isOverBudget) await sleep(clock, this.nextRepairAt - clock.now());

    const [doubt, startedAt] = [this.doubt, clock.now()];
    this.doubt = undefined;
    let isContested = true;
    try {
      const { differences, hasWritten } = await (isWanted ? this.converge(doubt) : this.remove(doubt));
      [this.isInKernel, this.refusals] = [isWanted, 0];
      isContested = differences.length > 0;
      const isRepair = doubt && differences.length > 0 && (doubt.programs.size > 0 || !doubt.isOwnStateUnknown);
      if (isRepair) this.reportRepair(doubt, differences, isOverBudget);
      if (!isWanted) return "none";
      return doubt?.isOwnStateUnknown ? "full" : isRepair ? "repair" : hasWritten ? "partial" : "none";
    } catch (error) {
      if (hasKernelReason(error, "busy") || hasKernelReason(error, "not-found")) this.refusals++;
      this.invalidate();
      for (const program of doubt?.programs ?? []) this.raiseDoubt().programs.add(program);
      throw error;
    } finally {
      if (doubt?.isNotified) {
        this.repairBudget.charge();
        // A busy neighbour that only overflows the monitor must not delay our own changes by the conflict's pause.
        const pauseMs = Math.max(
          isContested ? CONFLICT_PAUSE_MS : 0,
          CONFLICT_PAUSE_FACTOR * (clock.now() - startedAt),
        );
        this.nextRepairAt = clock.now() + pauseMs;
      }
    }
  }

  private async converge(doubt: Doubt | undefined): Promise<{ differences: string[]; hasWritten: boolean }> {
    const { desired, name } = this;
    const { nftables, log } = this.options;
    const differences = doubt ? desired.compareWith(await this.list(doubt)) : [];
    if (this.refusals >= REFUSALS_BEFORE_REPLACING) {
      this.refusals = 0;
      desired.startOver();
    }
    const changes = desired.takeChanges();
    const hasWritten = isMoreThanRenewal(changes);
    for (const commands of transactionsFor(changes)) await nftables.transact(name, commands);
    if (changes.table === "unusable")
      log.warn(
        { table: name },
        `replaced all of nftables table ${name}, since it could not be changed in place; any session affinity in it starts again`,
      );
    return { differences, hasWritten };
  }

  private list(scope: ListingScope): Promise<TableListing | undefined> {
    const listing = this.earlyListing ?? this.options.nftables.listTable(this.name, scope);
    this.earlyListing = undefined;
    return listing;
  }

  private async remove(doubt: Doubt | undefined): Promise<{ differences: string[]; hasWritten: boolean }> {
    const { nftables } = this.options;
    // Nothing is written, but changes must not pile up.
    this.desired.takeChanges();
    const hasWritten = doubt !== undefined && (await this.list(DECLARATIONS_ONLY)) !== undefined;
    if (hasWritten) await nftables.transact(this.name, TABLE_REMOVAL);
    return { differences: hasWritten ? ["the whole table"] : [], hasWritten };
  }

  private raiseDoubt(): Doubt {
    return (this.doubt ??= {
      sets: new Set(),
      chains: new Set(),
      isOwnStateUnknown: false,
      isNotified: false,
      programs: new Set(),
    });
  }

  /** A conflict is reported once, since a line for each of its repairs would flood the log. */
  private reportRepair({ programs }: Doubt, differences: readonly string[], isOverBudget: boolean): void {
    const { clock, log } = this.options;
    const who = abbreviate([...programs]) || "a program whose notifications were lost";
    if (!this.isInConflict && !isOverBudget)
      return log.warn(
        { table: this.name, programs: [...programs] },
        `${who} changed ${abbreviate(differences)} in nftables table ${this.name}; it is repaired`,
      );
    if (!this.isInConflict)
      this.reportConflict(
        `another program keeps changing nftables table ${this.name}, such as ${who}, so traffic fails until each repair; stop it, or have it leave that table alone`,
      );
    this.conflictEndsAt = Math.max(clock.now(), this.nextRepairAt) + CONFLICT_ENDS_AFTER_MS;
  }

  private reportConflict(message: string | undefined): void {
    this.options.problems.set(`${NFTABLES_TOPIC} ${this.name}`, message, AFFECTS_TRAFFIC);
  }
}

function abbreviate(items: readonly string[]): string {
  const more = items.length - OBJECTS_IN_A_MESSAGE;
  return items.slice(0, OBJECTS_IN_A_MESSAGE).join(", ") + (more > 0 ? ` and ${more} more` : "");
}
