// Converts a user entry in place: its credentials give way to our plugin, whose arguments say where they are. So a copy of the file
// names its own user, and no second entry is left to be edited in vain.
import { existsSync, realpathSync } from "node:fs";
import { dirname, resolve } from "node:path";
import * as z from "zod";
import { ConfigError } from "../../base/errors.js";
import { MissingFileError } from "../../base/files.js";
import { StoredFormat } from "../../base/stored-format.js";
import { extensionOf, type UserEntry } from "../../kubeconfig/load.js";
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
import { findDifferingPath, relativePathsOf } from "../plugin/relative-paths.js";
import type { PrivateFileWriter } from "./private-file-writer.js";
import { ON_DEMAND_EXTENSION } from "./version-1.js";

const CREDENTIAL_FIELDS: readonly string[] = [...PATH_FIELDS, ...EMBEDDED_FIELDS];
const PAIR = ["client-certificate", "client-key"];
/** `set-credentials --exec-arg` replaces all of the plugin's arguments, so the login's command is kept here too. */
const LOGIN_FORMAT = new StoredFormat(2, z.object({ command: z.string() }));
const INSTALL_HINT =
  "kubemoor must be on the PATH. For a file that does without it, its owner can run: kubemoor kubeconfig --export";

export function pluginArgumentsOf({ exec }: WrittenFields): PluginArguments | undefined {
  return isMap(exec) && Array.isArray(exec.args) ? parseArguments(exec.args.map(String)) : undefined;
}

/** Gives the entry's fields with no plugin of ours, and with the edits that were made since the conversion. */
export function restoredUser(user: UserEntry): WrittenFields {
  const { exec, extensions, ...edited } = writtenFields(user);
  const parsed = pluginArgumentsOf({ exec });
  if (!isMap(exec) || (!parsed && exec.installHint !== INSTALL_HINT)) return writtenFields(user);
  const others = [extensions ?? []].flat().filter((each) => !isMap(each) || each.name !== ON_DEMAND_EXTENSION);
  const own = Object.entries(edited).filter(([name, value]) => value || !CREDENTIAL_FIELDS.includes(name));
  return {
    ...(parsed ? storedFields(user, exec, parsed) : { exec: editedLogin(user, exec) }),
    ...Object.fromEntries(own),
    extensions: others.length > 0 ? others : undefined,
  };
}

function storedFields(user: UserEntry, exec: WrittenFields, parsed: PluginArguments): WrittenFields {
  const { paths, login } = parsed;
  const privateFile = privateFileOf(user, parsed);
  const kept = Object.entries({ ...paths, ...privateFile?.user }).filter(([name]) => !isReplaced(name, user.fields));
  const own = login && {
    ...exec,
    command: login.command,
    args: login.args.length > 0 ? login.args : undefined,
    provideClusterInfo: login.provideClusterInfo || undefined,
    installHint: login.installHint,
  };
  const stored = { ...Object.fromEntries(kept), exec: own };
  // A relative path means what a client would make of it here, unless that leads nowhere.
  const isHere = relativePathsOf(parsed).every((path) => existsSync(resolve(dirname(user.file.path), path)));
  return privateFile && !isHere ? resolvePaths(stored, privateFile.folder) : stored;
}

/**
 * Credentials that were set in the entry replace the stored ones, since `kubectl config unset` cannot reach those. Only a new
 * certificate may go on with the old key.
 */
function isReplaced(stored: string, fields: WrittenFields): boolean {
  const has = (name: string): boolean => Boolean(fields[name] || fields[`${name}-data`]);
  const half = PAIR.find((name) => stored.startsWith(name));
  if (PAIR.some(has)) return half === undefined || has(half);
  return ["token", "tokenFile", "username"].some(has);
}

/** Our arguments are gone, because `set-credentials` was given another command or other arguments. */
function editedLogin(user: UserEntry, exec: WrittenFields): WrittenFields | undefined {
  const recorded = LOGIN_FORMAT.read(extensionOf(user.fields, ON_DEMAND_EXTENSION)).value?.command;
  const command = exec.command === "kubemoor" ? recorded : exec.command;
  if (command) return { ...exec, command, installHint: undefined };
  return CREDENTIAL_FIELDS.some((name) => user.fields[name])
    ? undefined
    : user.file.refuse(user.at, "the arguments of its plugin are gone; set its credentials again");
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
  // A plugin is not told where its kubeconfig is, so the private file also marks where relative paths start.
  const relative = relativePathsOf({ paths, login: exec });
  refuseIfAmbiguous(kubeconfig, relative);
  const needsFile = relative.length > 0 || Object.keys(embedded).length > 0;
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
    extensions: exec
      ? [
          ...[fields.extensions ?? []].flat(),
          { name: ON_DEMAND_EXTENSION, extension: LOGIN_FORMAT.withVersion({ command: exec.command }) },
        ]
      : fields.extensions,
  };
}

/** A client starts a relative path at the name that it was given, and the plugin could follow only one of the two. */
function refuseIfAmbiguous(kubeconfig: string, relativePaths: readonly string[]): void {
  if (relativePaths.length === 0) return;
  const real = realpathSync(kubeconfig);
  const path = findDifferingPath(relativePaths, [dirname(resolve(kubeconfig)), dirname(real)]);
  if (path)
    throw new ConfigError(
      `${kubeconfig} is a link to ${real}, and ${path} differs between their folders; make that path absolute`,
    );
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
