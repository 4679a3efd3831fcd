import { isSame, type Part, partId } from "./parts.js";

export interface PartChange {
  readonly before: Part | undefined;
  readonly after: Part | undefined;
}

/** What the tables should hold. A part stays for as long as anything needs it. */
export class Ledger {
  private readonly held = new Map<string, { part: Part; holders: number }>();
  /** What the kernel has, for each part touched since the last `takeChanges`. */
  private readonly touched = new Map<string, Part | undefined>();

  replace(before: readonly Part[], after: readonly Part[]): void {
    for (const part of before) this.count(part, -1);
    for (const part of after) this.count(part, +1);
  }

  takeChanges(): PartChange[] {
    const changes = Array.from(this.touched, ([id, before]) => ({ before, after: this.held.get(id)?.part }));
    this.touched.clear();
    return changes.filter(({ before, after }) => (before && after ? !isSame(before, after) : before !== after));
  }

  takeAll(): Part[] {
    this.touched.clear();
    return Array.from(this.held.values(), ({ part }) => part);
  }

  private count(part: Part, step: 1 | -1): void {
    const id = partId(part);
    const entry = this.held.get(id);
    if (!this.touched.has(id)) this.touched.set(id, entry?.part);
    if (!entry) this.held.set(id, { part, holders: 1 });
    else if ((entry.holders += step) === 0) this.held.delete(id);
  }
}
