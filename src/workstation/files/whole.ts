// Makes one kubeconfig that can stand anywhere, and that every client reads alike. Clients disagree on how to merge several files.
import { dirname, resolve } from "node:path";
import { readText } from "../../base/files.js";
import type { EntryKind } from "../../kubeconfig/schema.js";
import { ENTRY_KINDS, isMap, type KubeconfigFiles, type WrittenEntry, type WrittenFields } from "./kubeconfig-files.js";

const PEM_FIELDS = ["certificate-authority", "client-certificate", "client-key"];
const PATH_FIELDS = [...PEM_FIELDS, "tokenFile"];

/** Returns a kubeconfig of every entry, with each path made absolute. */
export function mergedKubeconfig(files: KubeconfigFiles, currentContext: string | undefined): object {
  return kubeconfigOf(currentContext, (kind) => [...files.all(kind).values()].map(withAbsolutePaths));
}

/** Returns a kubeconfig of one context, with the contents of the files that it names written in. */
export async function flatKubeconfig(files: KubeconfigFiles, contextName: string | undefined): Promise<object> {
  const selected = files.select(contextName);
  const entries = new Map<EntryKind, WrittenEntry>();
  for (const kind of ENTRY_KINDS) {
    const entry = selected[kind] && files.all(kind).get(selected[kind].name);
    if (entry) entries.set(kind, await withContents(withAbsolutePaths(entry)));
  }
  return kubeconfigOf(selected.context.name, (kind) => [entries.get(kind) ?? []].flat());
}

function kubeconfigOf(currentContext: string | undefined, entriesOf: (kind: EntryKind) => WrittenEntry[]): object {
  const lists = ENTRY_KINDS.map((kind) => [
    `${kind}s`,
    entriesOf(kind).map(({ name, fields }) => ({ name, [kind]: fields })),
  ]);
  return { apiVersion: "v1", kind: "Config", "current-context": currentContext, ...Object.fromEntries(lists) };
}

function withAbsolutePaths(entry: WrittenEntry): WrittenEntry {
  return { ...entry, fields: resolvePaths(entry.fields, dirname(entry.file.path)) };
}

export function resolvePaths(written: WrittenFields, folder: string): WrittenFields {
  const fields = { ...written };
  for (const name of PATH_FIELDS) {
    const path = fields[name];
    if (typeof path === "string" && path !== "") fields[name] = resolve(folder, path);
  }
  const { exec } = fields;
  // A command with no slash is looked up on the PATH.
  if (isMap(exec) && String(exec.command).includes("/"))
    fields.exec = { ...exec, command: resolve(folder, String(exec.command)) };
  return fields;
}

async function withContents(entry: WrittenEntry): Promise<WrittenEntry> {
  const fields = { ...entry.fields };
  for (const name of PATH_FIELDS.filter((each) => fields[each])) {
    const content = await readText(String(fields[name]));
    delete fields[name];
    if (PEM_FIELDS.includes(name)) fields[`${name}-data`] ||= Buffer.from(content).toString("base64");
    else fields.token = content.trim();
  }
  return { ...entry, fields };
}
