import { crc32 } from "node:zlib";
import { contentOf, type NftObject, objectId } from "./objects.js";

export interface ObjectChange {
  readonly before: NftObject | undefined;
  readonly after: NftObject | undefined;
}

/** Holds the nftables objects that a table should have. Frontends share objects, so each is reference-counted. */
export class DesiredRuleset {
  /** This checksum of the ruleset does not depend on insertion order. */
  checksum = 0;
  private readonly entries = new Map<string, { object: NftObject; references: number }>();
  /** This holds the kernel's version of each object touched since the last take. It is not kept before the first take. */
  private inKernel: Map<string, NftObject | undefined> | undefined;

  replace(before: readonly NftObject[], after: readonly NftObject[]): void {
    for (const object of before) this.addReferences(object, -1);
    for (const object of after) this.addReferences(object, +1);
  }

  /** Returns what has changed since the last take, and assumes that the caller writes it. */
  takeChanges(): ObjectChange[] {
    const changes = Array.from(this.inKernel ?? [], ([id, before]) => ({
      before,
      after: this.entries.get(id)?.object,
    }));
    this.inKernel = new Map();
    return changes.filter(({ before, after }) =>
      before && after ? contentOf(before) !== contentOf(after) : before !== after,
    );
  }

  /** Returns every object, and assumes that the caller writes them. */
  takeAll(): NftObject[] {
    this.inKernel = new Map();
    return Array.from(this.entries.values(), ({ object }) => object);
  }

  private addReferences(object: NftObject, step: 1 | -1): void {
    const id = objectId(object);
    const entry = this.entries.get(id);
    if (this.inKernel?.has(id) === false) this.inKernel.set(id, entry?.object);
    if (entry && (entry.references += step) > 0) return;
    if (entry) this.entries.delete(id);
    else this.entries.set(id, { object, references: 1 });
    this.checksum = (this.checksum + step * crc32(id + contentOf(object))) >>> 0;
  }
}
