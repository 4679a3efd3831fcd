import { crc32 } from "node:zlib";
import { contentOf, type Part, partId } from "./parts.js";

export interface PartChange {
  readonly before: Part | undefined;
  readonly after: Part | undefined;
}

/** What a table should hold. A part stays for as long as anything needs it. */
export class Ledger {
  /** Of all that is held, in whatever order it came. */
  checksum = 0;
  private readonly held = new Map<string, { part: Part; holders: number }>();
  /** What the kernel has, for each part touched since the last taking. There is nothing to compare with before the first. */
  private touched: Map<string, Part | undefined> | undefined;

  replace(before: readonly Part[], after: readonly Part[]): void {
    for (const part of before) this.count(part, -1);
    for (const part of after) this.count(part, +1);
  }

  takeChanges(): PartChange[] {
    const changes = Array.from(this.touched ?? [], ([id, before]) => ({ before, after: this.held.get(id)?.part }));
    this.touched = new Map();
    return changes.filter(({ before, after }) =>
      before && after ? contentOf(before) !== contentOf(after) : before !== after,
    );
  }

  takeAll(): Part[] {
    this.touched = new Map();
    return Array.from(this.held.values(), ({ part }) => part);
  }

  private count(part: Part, step: 1 | -1): void {
    const id = partId(part);
    const entry = this.held.get(id);
    if (this.touched?.has(id) === false) this.touched.set(id, entry?.part);
    if (entry && (entry.holders += step) > 0) return;
    if (entry) this.held.delete(id);
    else this.held.set(id, { part, holders: 1 });
    this.checksum = (this.checksum + step * crc32(id + contentOf(part))) >>> 0;
  }
}
