// Shows an edit of a kubeconfig to a person. It is built from the fields that are known to hold no secret, so it can show none.
import { diffOf } from "../../base/diff.js";
import type { YamlFile } from "../../base/yaml/file.js";
import { toYaml } from "../../base/yaml/write.js";
import { type ChangedFile, ENTRY_KINDS, isMap, KubeconfigFiles } from "./kubeconfig-files.js";

const HIDDEN = "(hidden)";
const PUBLIC_FIELDS = new Set([
  ...["server", "tls-server-name", "certificate-authority", "cluster", "user", "namespace", "name"],
  ...["client-certificate", "client-key", "tokenFile", "as"],
  ...["apiVersion", "command", "interactiveMode", "provideClusterInfo", "installHint"],
]);

export function previewOf(changed: readonly ChangedFile[]): string {
  return changed
    .map(({ before, after }) => diffOf(before.path, withoutSecrets(before), withoutSecrets(after)))
    .join("");
}

function withoutSecrets(file: YamlFile): string {
  const files = new KubeconfigFiles([file]);
  const lists = ENTRY_KINDS.map((kind) => [
    `${kind}s`,
    [...files.all(kind).values()].map(({ name, fields }) => ({ name, [kind]: hide(fields, "") })),
  ]);
  return toYaml(Object.fromEntries(lists), { indentSeq: false });
}

function hide(value: unknown, key: string): unknown {
  if (key === "args" && Array.isArray(value)) return hideArguments(value);
  if (Array.isArray(value)) return value.map((item) => hide(item, key));
  if (!isMap(value)) return PUBLIC_FIELDS.has(key) ? value : HIDDEN;
  if (key === "extensions" && String(value.name).startsWith("kubemoor.io/")) return value;
  return Object.fromEntries(Object.entries(value).map(([name, inner]) => [name, hide(inner, name)]));
}

/** A login's arguments may hold a client secret. Ours hold none, and end with `--` and the login's command. */
function hideArguments(args: readonly unknown[]): unknown[] {
  const isOurs = args[0] === "credential" && args[1] === "--format=2";
  const shown = isOurs ? (args.includes("--") ? args.indexOf("--") + 2 : args.length) : 0;
  return args.map((each, index) => (index < shown ? each : HIDDEN));
}
