import { type Family, familyOf } from "../../base/subnet.js";
import { proxyTable, removal } from "../../kernel/nftables/nft.js";
import { type BaseChainInputs, baseObjects, CHECKSUM_SET } from "../nftables/base-chains.js";
import { DesiredRuleset } from "../nftables/desired-ruleset.js";
import { frontendObjects } from "../nftables/frontend-objects.js";
import { element, type NftObject } from "../nftables/objects.js";
import { renderChanges, renderWhole } from "../nftables/script.js";
import type { Frontend } from "../routing/frontends.js";
import type { FrontendChange } from "../routing/ownership.js";
import type { NftablesAccess } from "./nftables-access.js";

export type SyncKind = "full" | "partial" | "none";

/** Holds one IP family's desired ruleset, and writes it to that family's nftables table. */
export class ProxyTable {
  readonly desired = new DesiredRuleset();
  private base: readonly NftObject[] = [];
  private frontendCount = 0;
  /** A family that the cluster does not use gets no table, so a kernel that cannot route it does no harm. */
  private isWanted = false;
  /** This is what the kernel holds, as far as we know. Only a known checksum allows a partial sync. */
  private kernel: { readonly checksum: number } | "absent" | "unknown" = "unknown";

  constructor(
    readonly family: Family,
    private readonly nodeName: string,
    private readonly nftables: NftablesAccess,
  ) {}

  update(changes: readonly FrontendChange[], inputs: BaseChainInputs): void {
    const objectsOf = (frontend: Frontend | undefined): NftObject[] =>
      frontend ? frontendObjects(frontend, this.nodeName) : [];
    for (const { before, after } of changes) {
      if ((after ?? before)?.family !== this.family) continue;
      this.desired.replace(objectsOf(before), objectsOf(after));
      this.frontendCount += Number(Boolean(after)) - Number(Boolean(before));
    }
    const base = baseObjects(this.family, inputs);
    this.desired.replace(this.base, base);
    this.base = base;
    this.isWanted = this.frontendCount > 0 || inputs.serviceSubnets.some((subnet) => familyOf(subnet) === this.family);
  }

  /**
   * Writes at most one transaction. After a failure the kernel's state is unknown, so the next write replaces the
   * table.
   */
  async write(): Promise<SyncKind> {
    const { kernel, desired, family } = this;
    const { checksum } = desired;
    const checksumElement = (sum: number): NftObject => element(family, CHECKSUM_SET, String(sum));
    this.kernel = "unknown";
    if (!this.isWanted) {
      desired.takeAll();
      if (kernel !== "absent") await this.nftables.transact(removal(proxyTable(family)));
      this.kernel = "absent";
      return "none";
    }
    if (typeof kernel === "string") {
      await this.replaceAll([...desired.takeAll(), checksumElement(checksum)]);
      this.kernel = { checksum };
      return "full";
    }
    const changes = desired.takeChanges();
    if (changes.length > 0)
      await this.nftables.transact(
        renderChanges([...changes, { before: checksumElement(kernel.checksum), after: checksumElement(checksum) }]),
      );
    this.kernel = { checksum };
    return changes.length > 0 ? "partial" : "none";
  }

  markAbsent(): void {
    this.kernel = "absent";
  }

  /** Makes the next write a full sync. */
  invalidate(): void {
    this.kernel = "unknown";
  }

  /**
   * Resolves to false after a flush, or a reload of rules that were saved earlier. Its cost does not grow with the
   * table.
   */
  async isIntact(): Promise<boolean> {
    const { kernel } = this;
    return typeof kernel === "string"
      ? kernel === "absent"
      : this.nftables.isInUse(proxyTable(this.family), CHECKSUM_SET, kernel.checksum);
  }

  private async replaceAll(objects: readonly NftObject[]): Promise<void> {
    // Listing a large table takes seconds, so it is done only if there are session affinity sets to keep.
    const hasAffinity = objects.some((object) => object.kind === "set" && object.isFilledByPackets);
    const outline = hasAffinity ? await this.nftables.listOutline(proxyTable(this.family)) : undefined;
    await this.nftables.transact(renderWhole(this.family, objects, outline));
  }
}

/** One family's failure does not stop the other: both transactions have ended before this rejects. */
export async function writeAll(tables: readonly ProxyTable[]): Promise<SyncKind> {
  const writing = tables.map((table) => table.write());
  await Promise.allSettled(writing);
  const writes = await Promise.all(writing);
  return (["full", "partial"] as const).find((kind) => writes.includes(kind)) ?? "none";
}
