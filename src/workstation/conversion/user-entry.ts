// Converts a user entry in place: its credentials give way to our plugin, whose arguments say where they are. So a copy of the file
// names its own user, and no second entry is left to be edited in vain.
import { dirname } from "node:path";
import * as z from "zod";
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
import { EMBEDDED_FIELDS, findPrivateFile, type PrivateFile } from "../plugin/private-file.js";
import type { PrivateFileWriter } from "./private-file-writer.js";
import { relativePathsOf, relativePathsThatHold } from "./relative-paths.js";
import { ON_DEMAND_EXTENSION } from "./version-1.js";

const CREDENTIAL_FIELDS: readonly string[] = [...PATH_FIELDS, ...EMBEDDED_FIELDS];
/** The key also stays in the entry, where `set-credentials` replaces it. client-go ignores a key with no certificate. */
const KEY_FIELDS: readonly string[] = ["client-key", "client-key-data"];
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
  const own = Object.fromEntries(
    Object.entries(edited).filter(([name, value]) => value || !CREDENTIAL_FIELDS.includes(name)),
  );
  return {
    ...(parsed ? withStoredFields(own, user, exec, parsed) : { exec: editedLogin(user, exec), ...own }),
    extensions: others.length > 0 ? others : undefined,
  };
}

function withStoredFields(
  own: WrittenFields,
  user: UserEntry,
  exec: WrittenFields,
  parsed: PluginArguments,
): WrittenFields {
  const { paths, login } = parsed;
  const privateFile = privateFileOf(user, parsed);
  const { command, ...relativePaths } = relativePathsThatHold(user.file.path, privateFile);
  const ownLogin = login && {
    ...exec,
    command: command ?? login.command,
    args: login.args.length > 0 ? login.args : undefined,
    provideClusterInfo: login.provideClusterInfo || undefined,
    installHint: login.installHint,
  };
  const stored: WrittenFields = { ...paths, ...relativePaths, ...privateFile?.user };
  // `--flatten` embeds the entry's key and not the certificate, and the two must be renewed together.
  const isOwnKeyOurs = paths["client-key"] && (!own["client-key"] || own["client-key"] === paths["client-key"]);
  const hasNewKey = KEY_FIELDS.some((name) => own[name]) && !isOwnKeyOurs;
  // Credentials that were set in the entry replace the stored ones, since `kubectl config unset` cannot reach those.
  if (own["client-certificate"] || own["client-certificate-data"])
    return { ...(KEY_FIELDS.some((name) => own[name]) ? {} : pick(stored, KEY_FIELDS)), exec: ownLogin, ...own };
  if (own.token || own.tokenFile || own.username) return { exec: ownLogin, ...omit(own, KEY_FIELDS) };
  return hasNewKey
    ? { ...omit(stored, KEY_FIELDS), exec: ownLogin, ...own }
    : { ...stored, exec: ownLogin, ...omit(own, KEY_FIELDS) };
}

/** Our arguments are gone, because `set-credentials` was given another command or other arguments. */
function editedLogin(user: UserEntry, exec: WrittenFields): WrittenFields | undefined {
  const recorded = LOGIN_FORMAT.read(extensionOf(user.fields, ON_DEMAND_EXTENSION)).value?.command;
  const command = exec.command === "kubemoor" ? recorded : exec.command;
  if (command) return { ...exec, command, installHint: undefined };
  return hasOwnCredentials(user)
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
  const fields = resolvePaths(plain, dirname(kubeconfig));
  const paths = pick(fields, PATH_FIELDS);
  const user = pick(fields, EMBEDDED_FIELDS);
  const exec = fields.exec ? EXEC_FIELDS.parse(fields.exec) : undefined;
  // A printed file is saved anywhere, so its paths stay in full even after a restore.
  const relativePaths = privateFiles.beside ? undefined : relativePathsOf(kubeconfig, plain);
  const needsFile = relativePaths !== undefined || Object.keys(user).length > 0;
  const apiVersion = exec?.apiVersion ?? DEFAULT_API_VERSION;
  const args = formatArguments({
    apiVersion,
    paths,
    privateFile: needsFile ? privateFiles.pathFor(kubeconfig, { user, relativePaths }) : undefined,
    balancers,
    login: exec && { ...exec, provideClusterInfo: exec.provideClusterInfo ?? false },
  });
  const base = isMap(fields.exec) ? fields.exec : { apiVersion, interactiveMode: "Never" };
  return {
    ...omit(fields, CREDENTIAL_FIELDS),
    ...pick(fields, KEY_FIELDS),
    exec: { ...base, command: "kubemoor", args, provideClusterInfo: true, installHint: INSTALL_HINT },
    extensions: exec
      ? [
          ...[fields.extensions ?? []].flat(),
          {
            name: ON_DEMAND_EXTENSION,
            extension: LOGIN_FORMAT.withVersion({ command: relativePaths?.command ?? exec.command }),
          },
        ]
      : fields.extensions,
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
    return privateFile === undefined ? undefined : findPrivateFile(privateFile, [user.file.path]);
  } catch (error) {
    // A copy on another machine may have been given credentials of its own.
    if (error instanceof MissingFileError && hasOwnCredentials(user)) return undefined;
    throw error;
  }
}

function hasOwnCredentials({ fields }: UserEntry): boolean {
  return CREDENTIAL_FIELDS.some((name) => fields[name] && !KEY_FIELDS.includes(name));
}

function pick(fields: WrittenFields, names: readonly string[]): Record<string, string> {
  return Object.fromEntries(names.filter((name) => fields[name]).map((name) => [name, String(fields[name])]));
}

function omit(fields: WrittenFields, names: readonly string[]): WrittenFields {
  return Object.fromEntries(Object.entries(fields).filter(([name]) => !names.includes(name)));
}
