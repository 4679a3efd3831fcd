// Converts a user entry in place: its credentials give way to our plugin, whose arguments say where they are. So a copy of the file
// names its own user, and no second entry is left to be edited in vain.
import { dirname, isAbsolute, resolve } from "node:path";
import { MissingFileError } from "../../base/files.js";
import type { UserEntry } from "../../kubeconfig/load.js";
import { EXEC_FIELDS } from "../../kubeconfig/schema.js";
import { isMap, writtenFields, type WrittenFields } from "../files/kubeconfig-files.js";
import { resolvePaths } from "../files/whole.js";
import {
  type BalancerArguments,
  DEFAULT_API_VERSION,
  formatArguments,
  parseArguments,
  PATH_FIELDS,
  type PluginArguments,
} from "../plugin/arguments.js";
import { EMBEDDED_FIELDS, findPrivateFiles, type PrivateFile } from "../plugin/private-file.js";
import type { PrivateFileWriter } from "./private-file-writer.js";

const CREDENTIAL_FIELDS: readonly string[] = [...PATH_FIELDS, ...EMBEDDED_FIELDS];
/** `kubectl config set-credentials` replaces a stored field when it sets one of these. */
const REPLACED_BY: Readonly<Record<string, readonly string[]>> = {
  "client-certificate": ["client-certificate-data"],
  "client-certificate-data": ["client-certificate"],
  "client-key": ["client-key-data"],
  "client-key-data": ["client-key"],
  token: ["username"],
};
const INSTALL_HINT =
  "kubemoor must be on the PATH. For a file that does without it, its owner can run: kubemoor kubeconfig --export";

export function pluginArgumentsOf({ exec }: WrittenFields): PluginArguments | undefined {
  return isMap(exec) && Array.isArray(exec.args) ? parseArguments(exec.args.map(String)) : undefined;
}

/** Gives the fields that the entry would have had with no conversion, and with the same edits since. */
export function restoredUser(user: UserEntry): WrittenFields {
  const { exec, ...edited } = writtenFields(user);
  const parsed = pluginArgumentsOf({ exec });
  if (!parsed) return writtenFields(user);
  const { paths, login } = parsed;
  const privateFile = privateFileOf(user, parsed);
  const kept = Object.entries({ ...paths, ...privateFile?.user }).filter(
    ([name]) => !REPLACED_BY[name]?.some((other) => edited[other]),
  );
  const own = login && {
    ...Object(exec),
    command: login.command,
    args: login.args.length > 0 ? login.args : undefined,
    provideClusterInfo: login.provideClusterInfo || undefined,
    installHint: login.installHint,
  };
  const stored = { ...Object.fromEntries(kept), exec: own };
  const folder = resolve(dirname(user.file.path));
  const isElsewhere = privateFile !== undefined && privateFile.folder !== folder;
  const newer = Object.entries(edited).filter(([name, value]) => value || !CREDENTIAL_FIELDS.includes(name));
  return { ...(isElsewhere ? resolvePaths(stored, privateFile.folder) : stored), ...Object.fromEntries(newer) };
}

/** `plain` has no plugin of ours, and `kubeconfig` is the path of its file. */
export function convertedUser(
  kubeconfig: string,
  plain: WrittenFields,
  balancers: readonly BalancerArguments[],
  privateFiles: PrivateFileWriter,
): WrittenFields {
  const fields = privateFiles.beside ? resolvePaths(plain, dirname(kubeconfig)) : plain;
  const pick = (names: readonly string[]): Record<string, string> =>
    Object.fromEntries(names.filter((name) => fields[name]).map((name) => [name, String(fields[name])]));
  const paths = pick(PATH_FIELDS);
  const embedded = pick(EMBEDDED_FIELDS);
  const exec = fields.exec ? EXEC_FIELDS.parse(fields.exec) : undefined;
  const command = exec?.command ?? "";
  // A plugin is not told where its kubeconfig is, so the private file also marks where relative paths start.
  const hasRelativePath = [...Object.values(paths), ...(command.includes("/") ? [command] : [])].some(
    (path) => !isAbsolute(path),
  );
  const needsFile = hasRelativePath || Object.keys(embedded).length > 0;
  const apiVersion = exec?.apiVersion ?? DEFAULT_API_VERSION;
  const args = formatArguments({
    apiVersion,
    paths,
    privateFile: needsFile ? privateFiles.pathFor(kubeconfig, embedded) : undefined,
    balancers,
    login: exec && { ...exec, provideClusterInfo: exec.provideClusterInfo ?? false },
  });
  const base = isMap(fields.exec) ? fields.exec : { apiVersion, interactiveMode: "Never" };
  return {
    ...Object.fromEntries(Object.entries(fields).filter(([name]) => !CREDENTIAL_FIELDS.includes(name))),
    exec: { ...base, command: "kubemoor", args, provideClusterInfo: true, installHint: INSTALL_HINT },
  };
}

/** Gives the reason why no plugin can stand in for this user, if there is one. */
export function whyNoPlugin(user: WrittenFields | undefined): string | undefined {
  const field = ["username", "auth-provider"].find((name) => user?.[name]);
  if (field) return `a plugin cannot hand on its user's ${field}`;
  return [...CREDENTIAL_FIELDS, "exec"].some((name) => user?.[name])
    ? undefined
    : "it has no credentials for a plugin to hand on";
}

function privateFileOf(user: UserEntry, { privateFile }: PluginArguments): PrivateFile | undefined {
  try {
    return privateFile === undefined ? undefined : findPrivateFiles(privateFile, [user.file.path])[0];
  } catch (error) {
    // A copy on another machine may have been given credentials of its own.
    if (error instanceof MissingFileError && CREDENTIAL_FIELDS.some((name) => user.fields[name])) return undefined;
    throw error;
  }
}
