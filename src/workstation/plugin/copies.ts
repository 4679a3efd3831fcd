// Finds the kubeconfigs that a client may have read. They can only make the plugin refuse, and it takes nothing from them.
// Nothing else can do that for Python. It prefers a plugin's certificate to its entry's, and says the same to the plugin with either.
import { readdir, stat } from "node:fs/promises";
import { resolve } from "node:path";
import { readText } from "../../base/files.js";
import { defaultKubeconfigs } from "../../kubeconfig/default-paths.js";
import type { Caller } from "./caller.js";

/** A kubeconfig of a hundred clusters is smaller, and a folder may hold much else. */
const MAX_NEIGHBOUR_BYTES = 1024 * 1024;

/** Gives those whose text has `mark`. */
export async function findCopies(mark: string, caller: Caller): Promise<{ path: string; text: string }[]> {
  const paths = new Set(
    [...defaultKubeconfigs(), ...(caller.isPython ? await filesHere() : [])].map((path) => resolve(path)),
  );
  const copies = [];
  for (const path of paths) {
    // A file that this user cannot read is not the client's.
    const text = await readText(path).catch(() => "");
    if (text.includes(mark)) copies.push({ path, text });
  }
  return copies;
}

/** What cannot be listed or followed is passed over, as a file that cannot be read is. */
async function filesHere(): Promise<string[]> {
  const names = await readdir(".").catch(() => []);
  const all = await Promise.all(names.map((name) => stat(name).catch(() => undefined)));
  return names.filter((_, index) => all[index]?.isFile() && all[index].size <= MAX_NEIGHBOUR_BYTES);
}
