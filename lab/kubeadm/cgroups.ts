// systemd needs a cgroup to manage. Cgroups belong to the real machine, so they are the one thing that a sandbox does not take with it.
import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmdirSync, statSync } from "node:fs";
import { join } from "node:path";

const PREFIX = "kubemoor-lab-";
/** A cgroup that is still empty after this long was left by a lab that was killed. */
const ABANDONED_AFTER_MS = 60_000;

/** Gives this process's cgroups in systemd's own hierarchies. The unified one comes first. */
function ownCgroups(): string[] {
  const pathIn = (hierarchy: string): string =>
    new RegExp(`^\\d+:${hierarchy}:(.*)`, "m").exec(readFileSync("/proc/self/cgroup", "utf8"))?.[1] ?? "/";
  return existsSync("/sys/fs/cgroup/unified")
    ? [join("/sys/fs/cgroup/unified", pathIn("")), join("/sys/fs/cgroup/systemd", pathIn("name=systemd"))]
    : [join("/sys/fs/cgroup", pathIn(""))];
}

/** Returns the folders of a new cgroup. */
export function createCgroup(): string[] {
  const [parents, name] = [ownCgroups(), PREFIX + randomUUID()];
  const [unified = ""] = parents;
  for (const old of readdirSync(unified).filter((each) => each.startsWith(PREFIX))) {
    const folders = parents.map((parent) => join(parent, old));
    if (isEmpty(folders) && Date.now() - statSync(join(unified, old)).mtimeMs > ABANDONED_AFTER_MS)
      removeCgroup(folders);
  }
  const folders = parents.map((parent) => join(parent, name));
  for (const folder of folders) mkdirSync(folder);
  return folders;
}

export function isEmpty([unified = ""]: readonly string[]): boolean {
  return readFileSync(join(unified, "cgroup.events"), "utf8").includes("populated 0");
}

export function removeCgroup(folders: readonly string[]): void {
  for (const folder of folders.filter((each) => existsSync(each))) {
    const children = readdirSync(folder, { withFileTypes: true }).filter((entry) => entry.isDirectory());
    removeCgroup(children.map(({ name }) => join(folder, name)));
    rmdirSync(folder);
  }
}
