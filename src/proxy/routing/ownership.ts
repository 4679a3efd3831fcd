import { compareText } from "../watch/slice.js";
import { type Frontend, idOf } from "./frontends.js";

export interface FrontendChange {
  readonly before: Frontend | undefined;
  readonly after: Frontend | undefined;
}

/** Decides which Service owns each frontend. Two Services with the same map key would fail the whole transaction. */
export class AddressOwnership {
  /** This lists the frontends that want each id, with the oldest Service's first. */
  private readonly claimants = new Map<string, Frontend[]>();
  private readonly owners = new Map<string, Frontend>();
  private readonly dirty = new Set<string>();
  private reserved: ReadonlySet<string> = new Set();

  get count(): number {
    return this.owners.size;
  }

  ownerOf(id: string): Frontend | undefined {
    return this.owners.get(id);
  }

  replace(before: readonly Frontend[], after: readonly Frontend[]): void {
    for (const frontend of before) this.edit(idOf(frontend), (all) => all.filter((other) => other !== frontend));
    for (const frontend of after) this.edit(idOf(frontend), (all) => [...all, frontend].sort(byAge));
  }

  /** These ids are apiservers' own addresses, which no Service may own. */
  reserve(ids: ReadonlySet<string>): void {
    for (const id of [...this.reserved, ...ids]) this.dirty.add(id);
    this.reserved = ids;
  }

  /** Returns the changes of owner since the last call, and the Services that compete for the ids that were looked at. */
  recompute(): { changes: FrontendChange[]; involved: Set<string> } {
    const changes: FrontendChange[] = [];
    const involved = new Set<string>();
    for (const id of this.dirty) {
      const all = this.claimants.get(id) ?? [];
      const [before, after] = [this.owners.get(id), this.reserved.has(id) ? undefined : all[0]];
      for (const { service } of all) involved.add(service.key);
      if (after) this.owners.set(id, after);
      else this.owners.delete(id);
      if (before !== after) changes.push({ before, after });
    }
    this.dirty.clear();
    return { changes, involved };
  }

  /** Returns why a frontend is not served, or undefined if it is. */
  conflictOf(frontend: Frontend): string | undefined {
    const id = idOf(frontend);
    const owner = this.owners.get(id);
    if (owner === frontend) return undefined;
    return `its ${id} ${owner ? `belongs to ${owner.service.key}, which is older` : "is an apiserver's own address"}`;
  }

  private edit(id: string, change: (all: readonly Frontend[]) => Frontend[]): void {
    const all = change(this.claimants.get(id) ?? []);
    if (all.length > 0) this.claimants.set(id, all);
    else this.claimants.delete(id);
    this.dirty.add(id);
  }
}

/** Creation times are in whole seconds, so names break ties, the same way on every node. */
function byAge({ service: a }: Frontend, { service: b }: Frontend): number {
  return compareText(a.createdAt, b.createdAt) || compareText(a.key, b.key);
}
