// Repeats in the user's own files what a command has changed in the kubeconfig that `run` gave it. kubectl writes there unasked too,
// when it renews an OIDC token, and the old one may then be spent.
import { isDeepStrictEqual } from "node:util";
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { readTextIfExists } from "../../base/files.js";
import { YamlFile } from "../../base/yaml/file.js";
import { type EntryKind, readNames } from "../../kubeconfig/schema.js";
import { applyEdit } from "../files/apply-edit.js";
import { ENTRY_KINDS, isMap, KubeconfigFiles, type WrittenFields } from "../files/kubeconfig-files.js";

/** An entry that is new has no `before`, and one that was deleted no `after`. */
interface EntryChange {
  readonly kind: EntryKind;
  readonly name: string;
  readonly before: WrittenFields | undefined;
  readonly after: WrittenFields | undefined;
}

export interface FinishedRun {
  /** `given` is the file as the command got it. */
  readonly given: YamlFile;
  /** `paths` names the user's own files, and `found` is what they held at the start. */
  readonly paths: readonly string[];
  readonly found: readonly YamlFile[];
  /** The listener is that of the balancer, which is about to close. */
  readonly listener: Endpoint | undefined;
  /** The command was `use-context`, which writes nothing if --context has already chosen that one. */
  readonly isSwitch: boolean;
}

/** Resolves to a warning for each edit that is lost. */
export async function carryBack(run: FinishedRun): Promise<string[]> {
  const { given, isSwitch } = run;
  const warnings: string[] = [];
  try {
    const text = await readTextIfExists(given.path);
    if (text === undefined || (text === given.text && !isSwitch)) return [];
    const before = new KubeconfigFiles([given]);
    const after = new KubeconfigFiles([YamlFile.lenient(given.path, text)]);
    const changes = ENTRY_KINDS.flatMap((kind) => findChanges(kind, before, after));
    const { currentContext } = after;
    const hasNewContext = isSwitch || currentContext !== before.currentContext;
    if (changes.length === 0 && !hasNewContext) return [];
    await applyEdit(run.paths, "write", (files) => {
      for (const change of changes) {
        const cause = whyNotKept(change, changes, files, run);
        if (cause)
          warnings.push(`the command's edit of the ${change.kind} "${change.name}" is not kept, since ${cause}`);
        else repeat(files, change);
      }
      // Renaming the context that --context chose is no switch to it.
      const isRename =
        !after.all("context").has(before.currentContext ?? "") && files.currentContext !== before.currentContext;
      const file = files.current.find((each) => readNames(each)["current-context"]) ?? files.current[0];
      if (hasNewContext && !isRename && file) files.set(file, ["current-context"], currentContext ?? "");
      return { summary: "has the command's edits." };
    });
    return warnings;
  } catch (error) {
    return [`the command's edits of its kubeconfig are not kept: ${messageOf(error)}`];
  }
}

function whyNotKept(
  change: EntryChange,
  all: readonly EntryChange[],
  files: KubeconfigFiles,
  { found, listener }: FinishedRun,
): string | undefined {
  const { kind, name, after } = change;
  if (listener && newlyNames(change, formatEndpoint(listener))) return "it names a port that closes now";
  // The command may have written over the whole file, and did not know that it stands for several.
  if (!after && all.filter((each) => each.kind === kind && !each.after).length > 1)
    return `it is one of several deletions; make those outside kubemoor run`;
  const [atStart, now] = [found, files.original].map((each) =>
    comparable(new KubeconfigFiles(each).all(kind).get(name)?.fields),
  );
  return isDeepStrictEqual(atStart, now) ? undefined : "something else has changed that entry meanwhile";
}

function findChanges(kind: EntryKind, before: KubeconfigFiles, after: KubeconfigFiles): EntryChange[] {
  const [old, present] = [before.all(kind), after.all(kind)];
  return [...new Set([...old.keys(), ...present.keys()])]
    .map((name) => ({
      kind,
      name,
      before: comparable(old.get(name)?.fields),
      after: comparable(present.get(name)?.fields),
    }))
    .filter((change) => !isDeepStrictEqual(change.before, change.after));
}

/** kubectl sorts the extensions whenever it saves a file. Ours speak of this run's balancer, and are not carried back. */
function comparable(fields: WrittenFields | undefined): WrittenFields | undefined {
  const extensions = extensionsIn(fields).filter((each) => !isOurs(each));
  return (
    fields &&
    withoutUnset({ ...fields, extensions: extensions.sort((a, b) => String(a.name).localeCompare(String(b.name))) })
  );
}

function extensionsIn(fields: WrittenFields | undefined): WrittenFields[] {
  return Array.isArray(fields?.extensions) ? fields.extensions.filter(isMap) : [];
}

function isOurs({ name }: WrittenFields): boolean {
  return String(name).startsWith("kubemoor.io/");
}

/** kubectl spells out some fields that are unset whenever it saves a file, and leaves out others. Neither is an edit. */
function withoutUnset(fields: WrittenFields): WrittenFields {
  const defaults: WrittenFields = String(fields.apiVersion).endsWith("/v1beta1")
    ? { interactiveMode: "IfAvailable" }
    : {};
  const entries = Object.entries(fields).filter(
    ([name, value]) => value && !isDeepStrictEqual(value, defaults[name] ?? []),
  );
  return Object.fromEntries(entries.map(([name, value]) => [name, isMap(value) ? withoutUnset(value) : value]));
}

function newlyNames({ before, after = {} }: EntryChange, address: string): boolean {
  const edited = Object.entries(after).filter(([name, value]) => !isDeepStrictEqual(value, before?.[name]));
  return JSON.stringify(edited).includes(address);
}

/** As with kubectl, a new entry goes to the first file. */
function repeat(files: KubeconfigFiles, { kind, name, before, after }: EntryChange): void {
  const entry = files.all(kind).get(name);
  const [first] = files.current;
  const ours = extensionsIn(entry?.fields).filter(isOurs);
  const withOurs = (fields: WrittenFields): WrittenFields =>
    ours.length > 0 ? { ...fields, extensions: [...extensionsIn(fields), ...ours] } : fields;
  if (entry && after) files.update(entry, withOurs(after), before && withOurs(before));
  else if (entry) files.remove(entry);
  else if (after && first) files.set(first, [`${kind}s`, readNames(first)[`${kind}s`].length], { name, [kind]: after });
}
