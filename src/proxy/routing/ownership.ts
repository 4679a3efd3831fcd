import { compareText } from "../watch/slice.js";
import { type Frontend, type FrontendKind, idOf } from "./frontends.js";

/** The apiserver allocates a ClusterIP or a NodePort, and a controller a load balancer's address. Anyone can name an externalIP. */
const RANKS: Readonly<Record<FrontendKind, number>> = { ClusterIP: 0, NodePort: 0, LoadBalancer: 1, ExternalIP: 2 };

export interface FrontendChange {
  readonly before: Frontend | undefined;
  readonly after: Frontend | undefined;
}

/** Decides which Service owns each frontend. Two Services with the same map key would fail the whole transaction. */
export class AddressOwnership {
  /** An id's claimants are the frontends that want it, with the best claim first. */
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

  claimantsOf(id: string): readonly Frontend[] {
    return this.claimants.get(id) ?? [];
  }

  replace(before: readonly Frontend[], after: readonly Frontend[]): void {
    for (const frontend of before) this.edit(idOf(frontend), (all) => all.filter((other) => other !== frontend));
    for (const frontend of after) this.edit(idOf(frontend), (all) => [...all, frontend].sort(byClaim));
  }

  /** Reserves the ids of the API's addresses, which only a frontend that leads to the apiservers may own. */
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
      const [before, after] = [
        this.owners.get(id),
        this.reserved.has(id) ? all.find((each) => each.leadsToApiservers) : all[0],
      ];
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
    if (this.reserved.has(id) && !frontend.leadsToApiservers) return `its ${id} is an apiserver's own address`;
    const isOutranked = owner && RANKS[owner.kind] < RANKS[frontend.kind];
    return `its ${id} belongs to ${owner?.service.key}, ${isOutranked ? `whose ${owner.kind} it is` : "which is older"}`;
  }

  private edit(id: string, change: (all: readonly Frontend[]) => Frontend[]): void {
    const all = change(this.claimants.get(id) ?? []);
    if (all.length > 0) this.claimants.set(id, all);
    else this.claimants.delete(id);
    this.dirty.add(id);
  }
}

/** Among equals the older Service wins. Creation times are in whole seconds, so names break ties, the same way on every node. */
function byClaim({ service: a, kind: kindOfA }: Frontend, { service: b, kind: kindOfB }: Frontend): number {
  return RANKS[kindOfA] - RANKS[kindOfB] || compareText(a.createdAt, b.createdAt) || compareText(a.key, b.key);
}
