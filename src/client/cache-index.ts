import type { Indexer } from "./types.js";

/** Finds a cache's objects by the values that a function gives for them. */
export class CacheIndex<T> {
  private readonly objectsByValue = new Map<string, Set<T>>();
  /** The values are kept, since the program may have changed an object by the time that it leaves. */
  private readonly valuesByObject = new Map<T, readonly string[]>();

  constructor(private readonly indexer: Indexer<T>) {}

  get(value: string): T[] {
    return [...(this.objectsByValue.get(value) ?? [])];
  }

  add(object: T): void {
    const values = [this.indexer(object)].flat().filter((value) => value !== undefined);
    this.valuesByObject.set(object, values);
    for (const value of values)
      this.objectsByValue.set(value, (this.objectsByValue.get(value) ?? new Set()).add(object));
  }

  remove(object: T): void {
    for (const value of this.valuesByObject.get(object) ?? []) {
      const objects = this.objectsByValue.get(value);
      objects?.delete(object);
      if (objects?.size === 0) this.objectsByValue.delete(value);
    }
    this.valuesByObject.delete(object);
  }
}
