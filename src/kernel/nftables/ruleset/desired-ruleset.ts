import { isDeepStrictEqual } from "node:util";
import type { ElementChanges, RulesetChanges } from "./commands.js";
import { INTEGER, type Packed } from "./data-types.js";
import type { NftChain, NftGroup, NftObject, NftSet } from "./objects.js";
import { TrackedMap } from "./tracked-map.js";

/** A TableListing is what the kernel holds in one table. */
export interface TableListing {
  /** A dormant table's chains see no packets. */
  readonly isDormant: boolean;
  readonly sets: ReadonlyMap<string, ListedSet>;
  readonly chains: ReadonlyMap<string, ListedChain>;
}

export interface ListedSet {
  isDeclaredAs(set: NftSet): boolean;
  /** The elements are undefined if they were not asked for. */
  readonly elements: ReadonlyMap<Packed, Packed> | undefined;
}

export interface ListedChain {
  isDeclaredAs(chain: NftChain): boolean;
  /** Returns undefined if the rules were not asked for. */
  hasRulesOf(chain: NftChain): boolean | undefined;
}

/** A listing always has every declaration. It has the elements of these sets, and the rules of these chains. */
export interface ListingScope {
  readonly sets: ReadonlySet<string> | "all";
  readonly chains: ReadonlySet<string> | "all";
}

/** Reading a set or a chain takes about as long as reading this many elements, and so does reading a rule. */
const OBJECT_COST = 100;
const RULE_COST = 10;

/** Holds the objects that a table should have, and works out what the kernel lacks. It does no I/O. */
export class DesiredRuleset {
  private readonly sets = new TrackedMap<NftSet>(isDeepStrictEqual);
  private readonly chains = new TrackedMap<NftChain>(isDeepStrictEqual);
  private readonly elements = new Map<string, TrackedMap<Packed>>();
  /** A touched set's elements may have changed. A cluster can have thousands of sets, and a change must not visit them all. */
  private readonly touchedSets = new Set<string>();
  private readonly slots = new TrackedMap<readonly Packed[]>(Object.is);
  /** The settled slots are what `elements` holds. */
  private readonly settledSlots = new Map<string, readonly Packed[]>();
  private readonly groupOwners = new Map<NftGroup, number>();
  private readonly setsToFlush = new Set<string>();
  private tableState: "absent" | "present" | "unusable" = "absent";

  /** Frontends share objects, so an object stays until each call that added it has been undone. */
  replace(before: readonly NftObject[], after: readonly NftObject[]): void {
    for (const object of before) this.remove(object);
    for (const object of after) this.add(object);
  }

  /** Has a set's elements written again, which restarts their timeouts. */
  renewElements(set: string): void {
    this.setsToFlush.add(set);
  }

  /** Divides the table into parts that each take about as long to read as `elements` do, or as their one set. */
  divide(elements: number): ListingScope[] {
    const parts: { sets: Set<string>; chains: Set<string>; cost: number }[] = [];
    const place = (kind: keyof ListingScope, name: string, cost: number): void => {
      let part = parts.at(-1);
      if (!part || part.cost + cost > elements) parts.push((part = { sets: new Set(), chains: new Set(), cost: 0 }));
      part[kind].add(name);
      part.cost += OBJECT_COST + cost;
    };
    for (const name of this.sets.wanted.keys()) place("sets", name, this.elements.get(name)?.wanted.size ?? 0);
    for (const { name, rules } of this.chains.wanted.values()) place("chains", name, RULE_COST * rules.length);
    return parts;
  }

  /** Makes the next changes delete the table and write all of it again, which also empties the sets that packets fill. */
  startOver(): void {
    this.tableState = "unusable";
  }

  /** Learns what the kernel really holds. Returns the names of the objects that are not as they were last written. */
  compareWith(listing: TableListing | undefined): string[] {
    this.settleSlots();
    const isUsable =
      listing?.isDormant === false &&
      [...this.chains.wanted].every(([name, chain]) => listing.chains.get(name)?.isDeclaredAs(chain) ?? true);
    this.tableState = isUsable ? "present" : listing ? "unusable" : "absent";
    if (!isUsable) return ["the whole table"];

    const chains = this.chains.compareWith(listing.chains, (held, chain) => held.hasRulesOf(chain));
    const sets = new Set(this.sets.compareWith(listing.sets, (held, set) => held.isDeclaredAs(set)));
    for (const name of this.sets.wanted.keys()) {
      const held = listing.sets.get(name);
      if (!held) this.elementsOf(name).assumeKernelIsEmpty();
      else if (held.elements && this.elementsOf(name).compareWith(held.elements, Object.is).length > 0) sets.add(name);
    }
    return [...chains.map((name) => `chain ${name}`), ...Array.from(sets, (name) => `set ${name}`)];
  }

  /** Returns what the kernel lacks, and assumes that the caller writes it. Read the result before the next `replace`. */
  takeChanges(): RulesetChanges {
    this.settleSlots();
    let sets = this.sets.takeChanges();
    // A set's type cannot be changed, and it cannot be deleted while a rule uses it.
    if (sets.replaced.size > 0) this.startOver();
    const table = this.tableState;
    if (table !== "present") {
      for (const each of [this.sets, this.chains]) each.assumeKernelIsEmpty();
      for (const name of this.elements.keys()) this.elementsOf(name).assumeKernelIsEmpty();
      sets = this.sets.takeChanges();
    }
    this.tableState = "present";
    return { table, sets, chains: this.chains.takeChanges(), elements: this.takeElementChanges() };
  }

  private add(object: NftObject): void {
    switch (object.kind) {
      case "element":
        return this.elementsOf(object.set).add(object.key, object.value);
      case "set":
        return this.sets.add(object.name, object);
      case "chain":
        return this.chains.add(object.name, object);
      case "slots":
        return this.slots.add(object.set, object.values);
      case "group": {
        const owners = this.groupOwners.get(object) ?? 0;
        this.groupOwners.set(object, owners + 1);
        if (owners === 0) this.replace([], object.objects);
      }
    }
  }

  private remove(object: NftObject): void {
    switch (object.kind) {
      case "element":
        return this.elementsOf(object.set).remove(object.key);
      case "set":
        return this.sets.remove(object.name);
      case "chain":
        return this.chains.remove(object.name);
      case "slots":
        return this.slots.remove(object.set);
      case "group": {
        const owners = this.groupOwners.get(object) ?? 0;
        if (owners > 1) return void this.groupOwners.set(object, owners - 1);
        this.groupOwners.delete(object);
        this.replace(object.objects, []);
      }
    }
  }

  /** Turns the slots that have changed into changes of elements. */
  private settleSlots(): void {
    const { added, replaced, removed } = this.slots.takeChanges();
    for (const set of [...added.keys(), ...replaced.keys(), ...removed]) {
      const [before, after] = [this.settledSlots.get(set) ?? [], this.slots.wanted.get(set) ?? []];
      const elements = this.elementsOf(set);
      for (let slot = 0; slot < before.length || slot < after.length; slot++) {
        const value = after[slot];
        if (before[slot] === value) continue;
        if (slot < before.length) elements.remove(INTEGER.pack(slot));
        if (value !== undefined) elements.add(INTEGER.pack(slot), value);
      }
      if (after.length > 0) this.settledSlots.set(set, after);
      else this.settledSlots.delete(set);
    }
  }

  private takeElementChanges(): ElementChanges[] {
    for (const name of this.setsToFlush) this.elementsOf(name).assumeKernelIsEmpty();
    const changes: ElementChanges[] = [];
    for (const name of this.touchedSets) {
      const set = this.sets.wanted.get(name);
      // Deleting a set deletes its elements.
      if (!set) this.elements.delete(name);
      else changes.push({ set, isFlushed: this.setsToFlush.has(name), ...this.elementsOf(name).takeChanges() });
    }
    this.touchedSets.clear();
    this.setsToFlush.clear();
    return changes;
  }

  private elementsOf(set: string): TrackedMap<Packed> {
    this.touchedSets.add(set);
    let elements = this.elements.get(set);
    if (!elements) this.elements.set(set, (elements = new TrackedMap<Packed>(Object.is)));
    return elements;
  }
}
