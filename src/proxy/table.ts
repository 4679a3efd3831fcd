import type { Family } from "../base/subnet.js";
import { listChain, listOutline, proxyTable, transactLarge } from "../kernel/nft.js";
import type { FrontChange } from "./claims.js";
import { frameParts, type Surroundings, WITNESS_CHAIN } from "./rules/frame.js";
import { frontParts } from "./rules/front-parts.js";
import { Ledger } from "./rules/ledger.js";
import type { Part } from "./rules/parts.js";
import { renderChanges, renderWhole } from "./rules/script.js";

export type Write = "full" | "partial" | "none";

/** The proxy's nftables tables: what they should hold, and making them hold it. */
export class Tables {
  readonly ledger = new Ledger();
  private frame: readonly Part[] = [];
  /** The kernel is known to hold what it was last given. */
  private isInStep = false;

  constructor(
    private readonly families: readonly Family[],
    private readonly nodeName: string,
  ) {}

  update(changes: readonly FrontChange[], around: Surroundings): void {
    const partsOf = (front: FrontChange["before"]): Part[] => (front ? frontParts(front, this.nodeName) : []);
    for (const { before, after } of changes) this.ledger.replace(partsOf(before), partsOf(after));
    const frame = this.families.flatMap((family) => frameParts(family, around));
    this.ledger.replace(this.frame, frame);
    this.frame = frame;
  }

  /** One transaction. After a failure, the next one replaces everything. */
  async write(): Promise<Write> {
    const isPartial = this.isInStep;
    this.isInStep = false;
    const outlines = isPartial ? undefined : await this.listOutlines();
    const lines = outlines ? renderWhole(this.ledger.takeAll(), outlines) : renderChanges(this.ledger.takeChanges());
    if (lines.length > 0) await transactLarge(lines);
    this.isInStep = true;
    return isPartial ? (lines.length > 0 ? "partial" : "none") : "full";
  }

  distrust(): void {
    this.isInStep = false;
  }

  /** Whether the rules are still there. It reads one short chain, whatever the number of Services. */
  async areIntact(): Promise<boolean> {
    const listings = await Promise.all(this.families.map((family) => listChain(proxyTable(family), WITNESS_CHAIN)));
    return listings.every((listing) => listing?.includes("@fronts"));
  }

  private async listOutlines(): Promise<Map<Family, string>> {
    const outlineOf = async (family: Family): Promise<[Family, string]> => [
      family,
      (await listOutline(proxyTable(family))) ?? "",
    ];
    return new Map(await Promise.all(this.families.map(outlineOf)));
  }
}
