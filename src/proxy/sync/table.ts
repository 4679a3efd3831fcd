import { isDeepStrictEqual } from "node:util";
import { type Family, familyOf } from "../../base/subnet.js";
import { ManagedTable, type ManagedTableOptions, type WriteKind } from "../../kernel/nftables/managed-table.js";
import type { NftObject } from "../../kernel/nftables/ruleset/objects.js";
import { proxyTable } from "../../kernel/nftables/tables.js";
import { type BaseChainInputs, baseObjects } from "../nftables/base-chains.js";
import { frontendObjects } from "../nftables/frontend-objects.js";
import { RENEWED_SETS } from "../nftables/precedence.js";
import type { Frontend } from "../routing/frontends.js";
import type { FrontendChange } from "../routing/ownership.js";

/** Turns one IP family's frontends into the desired ruleset of that family's nftables table. */
export class ProxyTable {
  readonly managed: ManagedTable;
  private inputs: BaseChainInputs | undefined;
  private base: readonly NftObject[] = [];
  private frontendCount = 0;

  constructor(
    readonly family: Family,
    options: ManagedTableOptions,
  ) {
    this.managed = new ManagedTable(proxyTable(family), options);
  }

  update(changes: readonly FrontendChange[], inputs: BaseChainInputs): void {
    const { desired } = this.managed;
    const objectsOf = (frontend: Frontend | undefined): NftObject[] => (frontend ? frontendObjects(frontend) : []);
    for (const { before, after } of changes) {
      if ((after ?? before)?.family !== this.family) continue;
      desired.replace(objectsOf(before), objectsOf(after));
      this.frontendCount += Number(Boolean(after)) - Number(Boolean(before));
    }
    if (isDeepStrictEqual(inputs, this.inputs)) return;
    const base = baseObjects(this.family, inputs);
    desired.replace(this.base, base);
    [this.inputs, this.base] = [inputs, base];
  }

  renewLease(): void {
    for (const set of RENEWED_SETS) this.managed.desired.renewElements(set);
  }

  /** A family that the cluster does not use gets no table, so a kernel that cannot route it does no harm. */
  write(): Promise<WriteKind> {
    const hasServiceRange = this.inputs?.serviceSubnets.some((subnet) => familyOf(subnet) === this.family) ?? false;
    return this.managed.write(this.frontendCount > 0 || hasServiceRange);
  }
}
