// Says which programs live in a socket's cgroup. Any user may read all of this.
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { codeOf } from "../../base/errors.js";
import { KernelError } from "../errors.js";

/** Each new id costs a walk of the whole tree, so this many that led nowhere are remembered. */
const MAX_UNFOUND_IDS = 1000;

export interface CgroupMembers {
  readonly path: string;
  /** The programs are the short names of the cgroup's processes, as `ps -o comm` shows them. One that cannot be read is `?`. */
  readonly programs: readonly string[];
}

export class Cgroups {
  /** A cgroup's id is the inode of its folder, and is never used again. An id that could not be found has no path. */
  private paths = new Map<bigint, string | undefined>();

  /** Throws, with the cause, if this process cannot see all of the cgroup's members. */
  membersOf(id: bigint): CgroupMembers {
    const path = this.pathOf(id);
    if (!path) throw new KernelError("its socket names no cgroup that the balancer can see", "not-found");
    const pids = readFileSync(join(path, "cgroup.procs"), "utf8").split("\n").slice(0, -1);
    // A process of another PID namespace is listed as 0.
    if (pids.includes("0")) throw new KernelError(`the balancer cannot see the processes in ${path}`, "not-found");
    const nameOf = (pid: string): string =>
      unlessGone(() => readFileSync(`/proc/${pid}/comm`, "utf8").trimEnd()) ?? "?";
    return { path, programs: pids.map(nameOf) };
  }

  private pathOf(id: bigint): string | undefined {
    if (this.paths.has(id)) return this.paths.get(id);
    const unfound = [...this.paths].filter(([, path]) => !path).slice(-MAX_UNFOUND_IDS);
    // The top cgroup is left out. Before Linux 5.15, every socket names that one once net_cls or net_prio has been used.
    this.paths = new Map([...unfound, [id, undefined], ...cgroupsUnder(mountPoint())]);
    return this.paths.get(id);
  }
}

function mountPoint(): string {
  const path = /^\S+ (\S+) cgroup2 /m.exec(readFileSync("/proc/self/mounts", "utf8"))?.[1];
  if (!path) throw new KernelError("cgroup v2 is not mounted", "unsupported");
  return path;
}

function cgroupsUnder(parent: string): [id: bigint, path: string][] {
  const entries = unlessGone(() => readdirSync(parent, { withFileTypes: true })) ?? [];
  return entries
    .filter((entry) => entry.isDirectory())
    .flatMap(({ name }): [bigint, string][] => {
      const path = join(parent, name);
      const id = unlessGone(() => statSync(path, { bigint: true }).ino);
      return id === undefined ? [] : [[id, path], ...cgroupsUnder(path)];
    });
}

/** A cgroup or a process may end at any moment, and a user's own cgroups may be closed to us. */
function unlessGone<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (["ENOENT", "ESRCH", "ENODEV", "EACCES"].includes(codeOf(error) ?? "")) return undefined;
    throw error;
  }
}
