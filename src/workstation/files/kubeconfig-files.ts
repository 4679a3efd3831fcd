// The files that a client merges into one kubeconfig, as they are being edited in memory. An edit goes to the file that defines the entry.
import { resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { fieldAt, setField } from "../../base/yaml/edit.js";
import type { FieldPath, YamlFile } from "../../base/yaml/file.js";
import { type ContextEntries, findEntry, type KubeconfigEntry, selectEntries } from "../../kubeconfig/load.js";
import { type EntryFields, type EntryKind, readNames } from "../../kubeconfig/schema.js";

export const ENTRY_KINDS = ["cluster", "user", "context"] as const;

/** An entry's fields as they are written, with nothing checked or filled in. */
export type WrittenFields = Readonly<Record<string, unknown>>;

export interface WrittenEntry {
  readonly name: string;
  readonly fields: WrittenFields;
  readonly file: YamlFile;
  readonly at: FieldPath;
}

export interface ChangedFile {
  readonly before: YamlFile;
  readonly after: YamlFile;
}

export class KubeconfigFiles {
  readonly original: readonly YamlFile[];
  current: readonly YamlFile[];

  constructor(files: readonly YamlFile[]) {
    const paths = files.map(({ path }) => resolve(path));
    this.original = files.filter(({ path }, index) => paths.indexOf(resolve(path)) === index);
    this.current = this.original;
  }

  get changed(): ChangedFile[] {
    const pairs = this.original.map((before, index) => ({ before, after: this.current[index] ?? before }));
    return pairs.filter(({ before, after }) => before.text !== after.text);
  }

  get currentContext(): string | undefined {
    return this.current.map((file) => readNames(file)["current-context"]).find((name) => name !== undefined);
  }

  select(contextName: string | undefined): ContextEntries {
    return selectEntries(this.current, contextName);
  }

  find<Kind extends EntryKind>(kind: Kind, name: string): KubeconfigEntry<EntryFields<Kind>> | undefined {
    return findEntry(this.current, kind, name);
  }

  /** The first file to define a name wins. No entry is checked, so that a bad one harms only itself. */
  all(kind: EntryKind): Map<string, WrittenEntry> {
    const entries = new Map<string, WrittenEntry>();
    for (const file of this.current)
      for (const [index, name] of readNames(file)[`${kind}s`].entries()) {
        const at = [`${kind}s`, index, kind];
        if (!entries.has(name)) entries.set(name, { name, fields: writtenFields({ file, at }), file, at });
      }
    return entries;
  }

  contextsOf(kind: "cluster" | "user", name: string): WrittenEntry[] {
    return [...this.all("context").values()].filter(({ fields }) => fields[kind] === name);
  }

  set({ path }: YamlFile, at: FieldPath, value: unknown): void {
    this.current = this.current.map((file) => (file.path === path ? setField(file, at, value) : file));
  }

  /** Sets each field in which `wanted` differs from `base`, and leaves the text of the others. */
  update(
    entry: Pick<WrittenEntry, "file" | "at">,
    wanted: WrittenFields,
    base: WrittenFields = writtenFields(entry),
  ): void {
    // Removals come last, so that the entry is never empty and keeps its style.
    for (const key of new Set([...Object.keys(wanted), ...Object.keys(base)])) {
      const inner = { file: entry.file, at: [...entry.at, key] };
      const [from, to] = [base[key], wanted[key]];
      if (isDeepStrictEqual(from, to)) continue;
      if (isMap(from) && isMap(to) && isMap(fieldAt(entry.file.value, inner.at))) this.update(inner, to, from);
      else this.set(inner.file, inner.at, to);
    }
  }

  /** An entry's place may change, so find it again afterwards. */
  remove({ file, at }: Pick<WrittenEntry, "file" | "at">): void {
    this.set(file, at.slice(0, -1), undefined);
  }

  replace(file: YamlFile): void {
    this.current = this.current.map((each) => (each.path === file.path ? file : each));
  }
}

export function writtenFields({ file, at }: Pick<WrittenEntry, "file" | "at">): WrittenFields {
  const fields = fieldAt(file.value, at);
  return isMap(fields) ? fields : {};
}

export function isMap(value: unknown): value is WrittenFields {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
