import { crc32 } from "node:zlib";
import { contentOf, type NftObject, objectId } from "./objects.js";

export interface ObjectChange {
  readonly before: NftObject | undefined;
  readonly after: NftObject | undefined;
}

/** What a table should hold. A part stays for as long as anything needs it. */
export class DesiredRuleset {
  /** Of all that is held, in whatever order it came. */
  checksum = 0;
  private readonly held = new Map<string, { object: NftObject; holders: number }>();
  /** What the kernel has, for each part touched since the last taking. There is nothing to compare with before the first. */
  private touched: Map<string, NftObject | undefined> | undefined;

  replace(before: readonly NftObject[], after: readonly NftObject[]): void {
    for (const object of before) this.count(object, -1);
    for (const object of after) this.count(object, +1);
  }

  takeChanges(): ObjectChange[] {
    const changes = Array.from(this.touched ?? [], ([id, before]) => ({ before, after: this.held.get(id)?.object }));
    this.touched = new Map();
    return changes.filter(({ before, after }) =>
      before && after ? contentOf(before) !== contentOf(after) : before !== after,
    );
  }

  takeAll(): NftObject[] {
    this.touched = new Map();
    return Array.from(this.held.values(), ({ object }) => object);
  }

  private count(object: NftObject, step: 1 | -1): void {
    const id = objectId(object);
    const entry = this.held.get(id);
    if (this.touched?.has(id) === false) this.touched.set(id, entry?.object);
    if (entry && (entry.holders += step) > 0) return;
    if (entry) this.held.delete(id);
    else this.held.set(id, { object, holders: 1 });
    this.checksum = (this.checksum + step * crc32(id + contentOf(object))) >>> 0;
  }
}
