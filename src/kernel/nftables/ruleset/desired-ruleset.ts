import { isDeepStrictEqual } from "node:util";
import type { ElementChanges, RulesetChanges } from "./commands.js";
import type { Packed } from "./data-types.js";
import type { NftChain, NftObject, NftSet } from "./objects.js";
import { TrackedMap } from "./tracked-map.js";

/** This is what the kernel holds in one table. */
export interface TableListing {
  /** A dormant table's chains see no packets. */
  readonly isDormant: boolean;
  readonly sets: ReadonlyMap<string, ListedSet>;
  readonly chains: ReadonlyMap<string, ListedChain>;
}

export interface ListedSet {
  isDeclaredAs(set: NftSet): boolean;
  /** It is undefined if the elements were not asked for. */
  readonly elements: ReadonlyMap<Packed, Packed> | undefined;
}

export interface ListedChain {
  isDeclaredAs(chain: NftChain): boolean;
  hasRulesOf(chain: NftChain): boolean;
}

/** Holds the objects that a table should have, and works out what the kernel lacks. It does no I/O. */
export class DesiredRuleset {
  private readonly sets = new TrackedMap<NftSet>(isDeepStrictEqual);
  private readonly chains = new TrackedMap<NftChain>(isDeepStrictEqual);
  private readonly elements = new Map<string, TrackedMap<Packed>>();
  /** These sets' elements may have changed. A cluster can have thousands of sets, and a change must not visit them all. */
  private readonly touchedSets = new Set<string>();
  private readonly setsToFlush = new Set<string>();
  private tableState: "absent" | "present" | "unusable" = "absent";

  /** Frontends share objects, so an object stays until each call that added it has been undone. */
  replace(before: readonly NftObject[], after: readonly NftObject[]): void {
    for (const object of before) {
      if (object.kind === "element") this.elementsOf(object.set).remove(object.key);
      else (object.kind === "set" ? this.sets : this.chains).remove(object.name);
    }
    for (const object of after) {
      if (object.kind === "element") this.elementsOf(object.set).add(object.key, object.value);
      else if (object.kind === "set") this.sets.add(object.name, object);
      else this.chains.add(object.name, object);
    }
  }

  /** Has a set's elements written again, which restarts their timeouts. */
  renewElements(set: string): void {
    this.setsToFlush.add(set);
  }

  /** Says whether `compareWith` can use this set's elements. */
  ownsElementsOf(name: string): boolean {
    const set = this.sets.wanted.get(name);
    return set !== undefined && !set.isFilledByPackets;
  }

  /** Makes the next changes delete the table and write all of it again, which also empties the sets that packets fill. */
  startOver(): void {
    this.tableState = "unusable";
  }

  /** Learns what the kernel really holds. Returns the names of the objects that are not as they were last written. */
  compareWith(listing: TableListing | undefined): string[] {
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
