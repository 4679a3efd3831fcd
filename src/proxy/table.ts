import { type Family, familyOf } from "../base/subnet.js";
import { isInUse, listOutline, proxyTable, removal, transactLarge } from "../kernel/nft.js";
import type { FrontChange } from "./claims.js";
import type { Front } from "./fronts.js";
import { CHECKSUM_SET, frameParts, type Surroundings } from "./rules/frame.js";
import { frontParts } from "./rules/front-parts.js";
import { Ledger } from "./rules/ledger.js";
import { element, type Part } from "./rules/parts.js";
import { renderChanges, renderWhole } from "./rules/script.js";

export type Write = "full" | "partial" | "none";

/** One family's nftables table: what it should hold, and making it hold that. */
export class Table {
  readonly ledger = new Ledger();
  private frame: readonly Part[] = [];
  private fronts = 0;
  /** A family that the cluster does not use gets no table, so a kernel that cannot route it does no harm. */
  private isWanted = false;
  private kernel: { readonly checksum: number } | "absent" | "unknown" = "unknown";

  constructor(
    readonly family: Family,
    private readonly nodeName: string,
  ) {}

  update(changes: readonly FrontChange[], around: Surroundings): void {
    const partsOf = (front: Front | undefined): Part[] => (front ? frontParts(front, this.nodeName) : []);
    for (const { before, after } of changes) {
      if ((after ?? before)?.family !== this.family) continue;
      this.ledger.replace(partsOf(before), partsOf(after));
      this.fronts += Number(Boolean(after)) - Number(Boolean(before));
    }
    const frame = frameParts(this.family, around);
    this.ledger.replace(this.frame, frame);
    this.frame = frame;
    this.isWanted = this.fronts > 0 || around.serviceSubnets.some((subnet) => familyOf(subnet) === this.family);
  }

  /** One transaction. After a failure, the next one replaces everything. */
  async write(): Promise<Write> {
    const { kernel, ledger, family } = this;
    const { checksum } = ledger;
    const stamp = (sum: number): Part => element(family, CHECKSUM_SET, String(sum));
    this.kernel = "unknown";
    if (!this.isWanted) {
      ledger.takeAll();
      if (kernel !== "absent") await transactLarge(removal(proxyTable(family)));
      this.kernel = "absent";
      return "none";
    }
    if (typeof kernel === "string") {
      await this.replaceAll([...ledger.takeAll(), stamp(checksum)]);
      this.kernel = { checksum };
      return "full";
    }
    const changes = ledger.takeChanges();
    if (changes.length > 0)
      await transactLarge(renderChanges([...changes, { before: stamp(kernel.checksum), after: stamp(checksum) }]));
    this.kernel = { checksum };
    return changes.length > 0 ? "partial" : "none";
  }

  noteAbsent(): void {
    this.kernel = "absent";
  }

  distrust(): void {
    this.kernel = "unknown";
  }

  /** False after a flush, and after a reload of rules that were saved earlier. It costs the same at any size. */
  async isIntact(): Promise<boolean> {
    const { kernel } = this;
    return typeof kernel === "string"
      ? kernel === "absent"
      : isInUse(proxyTable(this.family), CHECKSUM_SET, kernel.checksum);
  }

  private async replaceAll(parts: readonly Part[]): Promise<void> {
    // Listing a large table takes seconds, so it is done only if there is something in it to keep.
    const hasAffinity = parts.some((part) => part.kind === "set" && part.isFilledByPackets);
    const outline = hasAffinity ? await listOutline(proxyTable(this.family)) : undefined;
    await transactLarge(renderWhole(this.family, parts, outline));
  }
}

/** The families fail apart: each has had its transaction before this rejects. */
export async function writeAll(tables: readonly Table[]): Promise<Write> {
  const writing = tables.map((table) => table.write());
  await Promise.allSettled(writing);
  const writes = await Promise.all(writing);
  return (["full", "partial"] as const).find((kind) => writes.includes(kind)) ?? "none";
}
