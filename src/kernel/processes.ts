import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { readdir, stat } from "node:fs/promises";

export const OWN_NETWORK_NAMESPACE = "/proc/self/ns/net";

/** Says whether a program runs in our network namespace. A container sees the host's programs only with `hostPID`. */
export function isProgramRunning(name: string): boolean {
  const ours = readlinkSync(OWN_NETWORK_NAMESPACE);
  return readdirSync("/proc").some((pid) => {
    try {
      return readFileSync(`/proc/${pid}/comm`, "utf8") === `${name}\n` && readlinkSync(`/proc/${pid}/ns/net`) === ours;
    } catch {
      // The process has ended, or this entry of /proc is not a process.
      return false;
    }
  });
}

/** Finds the id of one process in each network namespace but our own. */
export async function pidsInOtherNamespaces(): Promise<string[]> {
  const pids = (await readdir("/proc")).filter((name) => /^\d+$/.test(name));
  const inodeOf = (path: string): Promise<number | undefined> =>
    stat(path).then(
      ({ ino }) => ino,
      () => undefined,
    );
  const byNamespace = new Map(
    await Promise.all(pids.map(async (pid) => [await inodeOf(`/proc/${pid}/ns/net`), pid] as const)),
  );
  byNamespace.delete(undefined);
  byNamespace.delete(await inodeOf(OWN_NETWORK_NAMESPACE));
  return [...byNamespace.values()];
}
