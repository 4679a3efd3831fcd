// A model of nftables, for property tests that the real kernel would make too slow.
import { KernelError } from "../../src/kernel/errors.js";
import type { ForeignChange } from "../../src/kernel/nftables/monitor.js";
import type { Command, Transaction } from "../../src/kernel/nftables/ruleset/commands.js";
import type { ListingScope, TableListing } from "../../src/kernel/nftables/ruleset/desired-ruleset.js";
import { unpackVerdict } from "../../src/kernel/nftables/ruleset/objects.js";
import { printCommand, printRule } from "../../src/kernel/nftables/ruleset/print.js";
import type { TableName } from "../../src/kernel/nftables/tables.js";

/** A chain's entries are its printed rules by position, and a set's entries are its packed elements. */
type ModelObject = { declaration: string; entries: Record<string, string> };
/** The keys are "chain NAME" and "set NAME". */
export type ModelTable = Record<string, ModelObject>;

const declarationOf = (command: Command) => printCommand("ip model", command);

function referencesOf(id: string, { declaration, entries }: ModelObject) {
  const values = Object.values(entries);
  if (id.startsWith("chain "))
    return Array.from(
      values.join().matchAll(/(?:goto |jump |(@))(\w+)/g),
      ([, at, name]) => `${at ? "set" : "chain"} ${name}`,
    );
  const chains = declaration.includes(": verdict") ? values.flatMap((each) => unpackVerdict(each).chain ?? []) : [];
  return chains.map((name) => `chain ${name}`);
}

/** Like the kernel, it applies all of a transaction or none, and refuses dangling references and deleting what is absent. */
export class NftablesModel {
  tables: Record<string, ModelTable> = {};
  /** These are the notifications that nobody has read yet. */
  readonly changes: ForeignChange[] = [];

  apply(table: TableName, commands: Transaction) {
    const draft = this.save();
    for (const command of commands) applyCommand(draft, table, command);
    this.tables = draft;
  }

  /** Changes a table as another program would. The notification names the sets that differ. */
  tamper(table: TableName, change: (objects: ModelTable) => ModelTable | undefined) {
    const before = this.tables[table] ?? {};
    const after = change(structuredClone(before));
    if (after) this.tables[table] = after;
    else delete this.tables[table];
    const differs = (id: string) => JSON.stringify(before[id]) !== JSON.stringify(after?.[id]);
    const sets = Object.keys({ ...before, ...after }).filter((id) => id.startsWith("set ") && differs(id));
    this.changes.push({ table, program: "firewall (process 7)", sets: new Set(sets.map((id) => id.slice(4))) });
  }

  save(): Record<string, ModelTable> {
    return JSON.parse(JSON.stringify(this.tables));
  }

  list(table: TableName, scope: ListingScope): TableListing | undefined {
    const objects = this.save()[table];
    if (!objects) return undefined;
    const isRead = (kind: keyof ListingScope, name: string) => scope[kind] === "all" || scope[kind].has(name);
    const each = <T>(kind: string, describe: (object: ModelObject, name: string) => T) =>
      new Map(
        Object.entries(objects).flatMap(([id, object]) => {
          const [itsKind, name = ""] = id.split(" ");
          return itsKind === kind ? [[name, describe(object, name)] as const] : [];
        }),
      );
    return {
      isDormant: false,
      sets: each("set", ({ declaration, entries }, name) => ({
        isDeclaredAs: (set) => declaration === declarationOf({ verb: "add set", set }),
        elements:
          isRead("sets", name) && !declaration.includes("dynamic") ? new Map(Object.entries(entries)) : undefined,
      })),
      chains: each("chain", ({ declaration, entries }, name) => ({
        isDeclaredAs: (chain) => declaration === declarationOf({ verb: "add chain", chain }),
        hasRulesOf: ({ rules }) =>
          isRead("chains", name) ? rules.map(printRule).join() === Object.values(entries).join() : undefined,
      })),
    };
  }
}

function applyCommand(tables: Record<string, ModelTable>, name: TableName, command: Command) {
  const refuse = (why: string, reason: "not-found" | "busy" = "not-found"): never => {
    throw new KernelError(`${why}: ${printCommand(name, command)}`, reason);
  };
  if (command.verb === "add table") return void (tables[name] ??= {});
  const table = tables[name] ?? refuse("no such table");
  const find = (id: string) => table[id] ?? refuse(`no such ${id}`);
  const addEntries = (id: string, entries: [string, string][]) => {
    const object = find(id);
    referencesOf(id, { ...object, entries: Object.fromEntries(entries) }).forEach(find);
    for (const [key, value] of entries)
      if ((object.entries[key] ??= value) !== value) refuse("an element exists with another value", "busy");
  };

  switch (command.verb) {
    case "delete table":
      return void delete tables[name];
    case "add chain":
    case "add set": {
      const id = command.verb === "add set" ? `set ${command.set.name}` : `chain ${command.chain.name}`;
      const { declaration } = (table[id] ??= { declaration: declarationOf(command), entries: {} });
      return void (declaration === declarationOf(command) || refuse("it exists with another declaration", "busy"));
    }
    case "flush chain":
    case "flush set":
      return void (find(`${command.verb.slice("flush ".length)} ${command.name}`).entries = {});
    case "delete chain":
    case "delete set": {
      const id = `${command.verb.slice("delete ".length)} ${command.name}`;
      if (find(id) && Object.entries(table).some(([other, object]) => referencesOf(other, object).includes(id)))
        refuse("resource busy", "busy");
      return void delete table[id];
    }
    case "add rule": {
      const id = `chain ${command.chain}`;
      return addEntries(id, [[String(Object.keys(find(id).entries).length), printRule(command.rule)]]);
    }
    case "add element":
      return addEntries(
        `set ${command.set.name}`,
        command.keys.map((key, index) => [key, command.values[index]!]),
      );
    case "delete element": {
      const { entries } = find(`set ${command.set.name}`);
      for (const key of command.keys) if (key in entries || refuse("no such element")) delete entries[key];
    }
  }
}
