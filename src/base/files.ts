import { createReadStream } from "node:fs";
import { mkdir, open, readdir, realpath, rename, rm, stat } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { buffer } from "node:stream/consumers";
import { codeOf, ConfigError, messageOf } from "./errors.js";

/** The limit leaves room for a kubeconfig of some hundreds of clusters with inline certificates. */
const MAX_FILE_MIB = 4;

/** No new file can take its place if it has an owner or group that we cannot give, or is a mount of its own. */
const IRREPLACEABLE: readonly (string | undefined)[] = ["EPERM", "EBUSY"];

export class MissingFileError extends ConfigError {}

/** The file is there, but holds the wrong thing. */
export class BadFileError extends ConfigError {}

export const STANDARD_INPUT = "standard input";

export async function readText(path: string, maxMib: number = MAX_FILE_MIB): Promise<string> {
  const maxBytes = maxMib * 1024 * 1024;
  const bytes = await buffer(
    createReadStream(path, { end: maxBytes, fd: path === STANDARD_INPUT ? 0 : undefined }),
  ).catch((error: unknown) => {
    if (codeOf(error) === "ENOENT") throw new MissingFileError(`${path} does not exist`);
    throw new ConfigError(`cannot read ${path}: ${messageOf(error)}`);
  });
  if (bytes.length > maxBytes) throw new BadFileError(`${path} is over the limit of ${maxMib} MiB`);
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new BadFileError(`${path} is not UTF-8 text: save it as UTF-8`);
  }
}

export function readTextIfExists(path: string): Promise<string | undefined> {
  return readText(path).catch((error: unknown) =>
    error instanceof MissingFileError ? undefined : Promise.reject(error),
  );
}

export interface Ownership {
  readonly mode: number;
  readonly uid?: number;
  readonly gid?: number;
}

/** After a crash or a power cut, the file holds either all of its old content or all of the new. */
export async function writeAtomically(path: string, content: string | Buffer, owner: Ownership): Promise<void> {
  // The global is loaded only when it is used, which spares the credential plugin a tenth of its time.
  const temporary = `${path}.${crypto.randomUUID()}.tmp`;
  const file = await open(temporary, "wx", 0o600);
  try {
    await file.writeFile(content);
    await file.chown(owner.uid ?? -1, owner.gid ?? -1);
    await file.chmod(owner.mode & 0o7777);
    await file.sync();
    await rename(temporary, path);
  } finally {
    await file.close();
    await rm(temporary, { force: true });
  }
  // Windows cannot sync a folder.
  if (process.platform === "win32") return;
  const folder = await open(dirname(path), "r");
  await folder.sync().finally(() => folder.close());
}

/**
 * Gives a file a new text, and keeps its owner, its mode and any symlink to it. `before` is what the caller has read there, which
 * is undefined for a file that is new.
 */
export async function replaceFile(path: string, before: string | undefined, text: string): Promise<void> {
  if ((await readTextIfExists(path)) !== before)
    throw new Error(`something else has just changed ${path}; run this again`);
  if (before === undefined) await mkdir(dirname(path), { recursive: true });
  const target = before === undefined ? path : await realpath(path);
  await removeTemporaries(target);
  await writeAtomically(target, text, before === undefined ? { mode: 0o644 } : await stat(target)).catch(
    (error: unknown) =>
      before !== undefined && IRREPLACEABLE.includes(codeOf(error)) ? overwrite(target, text) : Promise.reject(error),
  );
}

/** The file is cut to its new length last, so that it is never empty. */
async function overwrite(path: string, text: string): Promise<void> {
  const file = await open(path, "r+");
  try {
    await file.writeFile(text);
    await file.truncate(Buffer.byteLength(text));
    await file.sync();
  } finally {
    await file.close();
  }
}

/** Removes what a killed `writeAtomically` has left beside `path`. */
export async function removeTemporaries(path: string): Promise<void> {
  for (const name of await readdir(dirname(path)))
    if (name.replace(/\.[\da-f-]{36}\.tmp$/, "/") === `${basename(path)}/`) await rm(join(dirname(path), name));
}
