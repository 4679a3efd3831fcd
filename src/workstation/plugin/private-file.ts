// Finds the file that holds what a user entry had embedded. `kubectl config view` would show it among a plugin's arguments.
// The file's name is random and its content never changes, so wherever that name is found, it means the same user.
import { existsSync, readFileSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { ConfigError, describeSystemError } from "../../base/errors.js";
import { MissingFileError } from "../../base/files.js";

export const PRIVATE_FOLDER = ".kubemoor";
export const PRIVATE_FILE_VERSION = 1;
export const EMBEDDED_FIELDS = ["client-certificate-data", "client-key-data", "token"] as const;

export type EmbeddedFields = Partial<Record<(typeof EMBEDDED_FIELDS)[number], string>>;

export interface PrivateContent {
  readonly user: EmbeddedFields;
  /** Paths that were relative are kept as they were written. The key is the user's field, or `command` for its login. */
  readonly relativePaths?: Readonly<Record<string, string>> | undefined;
}

export interface PrivateFile extends PrivateContent {
  readonly path: string;
}

export function privateFolderOf(kubeconfig: string): string {
  return join(dirname(resolve(kubeconfig)), PRIVATE_FOLDER);
}

/** A folder may have been moved, copied or mounted in a container. So the places beside `kubeconfigs` come before the recorded one. */
export function findPrivateFile(recorded: string, kubeconfigs: readonly string[]): PrivateFile {
  const places = [...kubeconfigs.map((each) => join(privateFolderOf(each), basename(recorded))), recorded];
  const first = places.find((path) => existsSync(path));
  if (!first)
    throw new MissingFileError(
      `this user's credentials are in ${recorded}, which is missing or closed to you. ` +
        "If you moved its folder, run kubemoor kubeconfig FILE --on-demand --write. If the file is somebody else's, " +
        "ask for the output of kubemoor kubeconfig --export. Otherwise, set this user's credentials again",
    );
  return read(first);
}

function read(path: string): PrivateFile {
  let content: (Partial<PrivateContent> & { version?: unknown }) | null;
  try {
    content = JSON.parse(readFileSync(path, "utf8")) as typeof content;
  } catch (error) {
    // A parser's message would quote the secret.
    const cause = error instanceof SyntaxError ? "it is damaged" : describeSystemError(error);
    throw new ConfigError(
      `cannot read this user's credentials in ${path}: ${cause}. It needs the owner and mode of its kubeconfig`,
    );
  }
  if (content?.version !== PRIVATE_FILE_VERSION || !content.user)
    throw new ConfigError(`${path} is damaged, or from a newer kubemoor`);
  return { path, user: content.user, relativePaths: content.relativePaths };
}
