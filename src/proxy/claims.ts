import { type Front, idOf } from "./fronts.js";
import { compareText } from "./slice.js";

export interface FrontChange {
  readonly before: Front | undefined;
  readonly after: Front | undefined;
}

/** Who has each front end. Two Services with one would fail the whole transaction, so it is settled here. */
export class Claims {
  /** Oldest first. */
  private readonly claimants = new Map<string, Front[]>();
  private readonly holders = new Map<string, Front>();
  private readonly unsettled = new Set<string>();
  private reserved: ReadonlySet<string> = new Set();

  get count(): number {
    return this.holders.size;
  }

  holderOf(id: string): Front | undefined {
    return this.holders.get(id);
  }

  replace(before: readonly Front[], after: readonly Front[]): void {
    for (const front of before) this.edit(idOf(front), (all) => all.filter((other) => other !== front));
    for (const front of after) this.edit(idOf(front), (all) => [...all, front].sort(byAge));
  }

  /** These belong to apiservers, and no Service may have them. */
  reserve(ids: ReadonlySet<string>): void {
    for (const id of [...this.reserved, ...ids]) this.unsettled.add(id);
    this.reserved = ids;
  }

  /** Returns the changes of holder since the last call, and the Services whose claims were looked at again. */
  settle(): { changes: FrontChange[]; involved: Set<string> } {
    const changes: FrontChange[] = [];
    const involved = new Set<string>();
    for (const id of this.unsettled) {
      const all = this.claimants.get(id) ?? [];
      const [before, after] = [this.holders.get(id), this.reserved.has(id) ? undefined : all[0]];
      for (const { service } of all) involved.add(service.key);
      if (after) this.holders.set(id, after);
      else this.holders.delete(id);
      if (before !== after) changes.push({ before, after });
    }
    this.unsettled.clear();
    return { changes, involved };
  }

  whyLost(front: Front): string | undefined {
    const id = idOf(front);
    const holder = this.holders.get(id);
    if (holder === front) return undefined;
    return `its ${id} ${holder ? `belongs to ${holder.service.key}, which is older` : "is an apiserver's own address"}`;
  }

  private edit(id: string, change: (all: readonly Front[]) => Front[]): void {
    const all = change(this.claimants.get(id) ?? []);
    if (all.length > 0) this.claimants.set(id, all);
    else this.claimants.delete(id);
    this.unsettled.add(id);
  }
}

/** Creation times are in whole seconds, so names break ties, the same way on every node. */
function byAge({ service: a }: Front, { service: b }: Front): number {
  return compareText(a.createdAt, b.createdAt) || compareText(a.key, b.key);
}
