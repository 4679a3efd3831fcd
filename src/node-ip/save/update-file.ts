import { mkdir, realpath, stat } from "node:fs/promises";
import { dirname } from "node:path";
import { MissingFileError, readText, writeAtomically } from "../../base/files.js";

/** Writes only if the content changes. An existing file keeps its mode and owner, and a symbolic link is followed. */
export async function updateFile(path: string, change: (text: string) => string): Promise<void> {
  const before = await readIfThere(path);
  const after = change(before ?? "");
  if (after === before) return;
  await mkdir(dirname(path), { recursive: true });
  if (before === undefined) return writeAtomically(path, after, { mode: 0o644 });
  await writeAtomically(await realpath(path), after, await stat(path));
}

export function readIfThere(path: string): Promise<string | undefined> {
  return readText(path).catch((error: unknown) =>
    error instanceof MissingFileError ? undefined : Promise.reject(error),
  );
}
