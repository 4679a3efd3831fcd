const ABSENT = Symbol("the kernel lacks this key");
const DIFFERENT = Symbol("the kernel has this key, with a value that is not ours");

export interface MapChanges<Value> {
  readonly added: ReadonlyMap<string, Value>;
  readonly replaced: ReadonlyMap<string, Value>;
  readonly removed: readonly string[];
}

/** Holds wanted values by key, and knows where the kernel differs. Several owners may want one key, and the latest gives its value. */
export class TrackedMap<Value> {
  private readonly values = new Map<string, Value>();
  /** Most keys have one owner, so only the further ones are counted. */
  private readonly extraOwners = new Map<string, number>();
  /** `inKernel` holds the kernel's version of each key where it may differ. It is undefined while the kernel has nothing at all. */
  private inKernel: Map<string, Value | typeof ABSENT | typeof DIFFERENT> | undefined;

  constructor(private readonly isSame: (a: Value, b: Value) => boolean) {}

  get wanted(): ReadonlyMap<string, Value> {
    return this.values;
  }

  add(key: string, value: Value): void {
    const before = this.values.get(key);
    if (before !== undefined) this.extraOwners.set(key, (this.extraOwners.get(key) ?? 0) + 1);
    if (before === value) return;
    if (this.inKernel?.has(key) === false) this.inKernel.set(key, before ?? ABSENT);
    this.values.set(key, value);
  }

  remove(key: string): void {
    const extra = this.extraOwners.get(key);
    if (extra) return void (extra > 1 ? this.extraOwners.set(key, extra - 1) : this.extraOwners.delete(key));
    if (this.inKernel?.has(key) === false) this.inKernel.set(key, this.values.get(key) ?? ABSENT);
    this.values.delete(key);
  }

  assumeKernelIsEmpty(): void {
    this.inKernel = undefined;
  }

  /**
   * Learns what the kernel really holds. Returns the keys that differ although we have not changed them. `matches` gives undefined
   * for a value that was not read, which is then taken to be as we left it.
   */
  compareWith<Held>(
    held: ReadonlyMap<string, Held>,
    matches: (held: Held, wanted: Value) => boolean | undefined,
  ): string[] {
    const expected = this.inKernel;
    const found: typeof expected = (this.inKernel = new Map());
    for (const [key, value] of this.values) {
      const actual = held.get(key);
      if (actual === undefined) found.set(key, ABSENT);
      else if (!(matches(actual, value) ?? expected?.has(key) === false)) found.set(key, DIFFERENT);
    }
    for (const key of held.keys()) if (!this.values.has(key)) found.set(key, DIFFERENT);
    // A key that was removed and added again with the same value is no change of ours.
    const isOurChange = (key: string): boolean => {
      const [before, after] = [expected?.get(key), this.values.get(key)];
      if (before === undefined) return false;
      return before === ABSENT || before === DIFFERENT || after === undefined || !this.isSame(before as Value, after);
    };
    return [...found.keys()].filter((key) => (expected ? !isOurChange(key) : held.has(key)));
  }

  /** Assumes that the caller writes the result. `added` may be the live map, so read it before the next change. */
  takeChanges(): MapChanges<Value> {
    const { inKernel } = this;
    this.inKernel = new Map();
    if (!inKernel) return { added: this.values, replaced: new Map(), removed: [] };
    const changes = { added: new Map<string, Value>(), replaced: new Map<string, Value>(), removed: [] as string[] };
    for (const [key, before] of inKernel) {
      const after = this.values.get(key);
      if (after === undefined) {
        if (before !== ABSENT) changes.removed.push(key);
      } else if (before === ABSENT) changes.added.set(key, after);
      else if (before === DIFFERENT || !this.isSame(before, after)) changes.replaced.set(key, after);
    }
    return changes;
  }
}
