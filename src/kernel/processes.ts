import { readdirSync, readFileSync, readlinkSync, writeFileSync } from "node:fs";
import { uptime } from "node:os";

const OWN_NETWORK_NAMESPACE = "/proc/self/ns/net";
const SHORT_NAME_BYTES = 15;
/** The index counts from the field after the name in /proc/PID/stat. */
const START_TIME_FIELD = 19;
const MS_PER_TICK = 10;

/** Makes `ps`, `top` and `ss` show this process as kubemoor, and not as node. */
export function nameThisProcess(): void {
  process.title = ["kubemoor", ...process.argv.slice(2)].join(" ");
  // The title also becomes the short name, cut to 15 bytes.
  if (process.platform === "linux") writeFileSync("/proc/self/comm", "kubemoor");
}

export interface RunningProgram {
  readonly pid: number;
  /** The time is in milliseconds since 1970. */
  readonly startedAt: number;
}

/** Finds a program in our network namespace. A container sees the host's programs only with `hostPID`. */
export function findProgram(name: string): RunningProgram[] {
  const ours = readlinkSync(OWN_NETWORK_NAMESPACE);
  const bootedAt = Date.now() - uptime() * 1000;
  const read = (pid: string): RunningProgram | undefined => {
    const [, shortName, fields = ""] = /\((.*)\) (.*)/s.exec(readFileSync(`/proc/${pid}/stat`, "utf8")) ?? [];
    if (shortName !== name.slice(0, SHORT_NAME_BYTES) || readlinkSync(`/proc/${pid}/ns/net`) !== ours) return undefined;
    return { pid: Number(pid), startedAt: bootedAt + Number(fields.split(" ")[START_TIME_FIELD]) * MS_PER_TICK };
  };
  const pids = readdirSync("/proc").filter((each) => /^\d+$/.test(each));
  return pids.flatMap((pid) => unlessGone(() => read(pid)) ?? []);
}

/** Names the programs that hold each of these sockets, by inode, with the highest process id first. */
export function programsHolding(inodes: readonly number[]): Map<number, string[]> {
  const programs = new Map(inodes.map((inode): [number, string[]] => [inode, []]));
  const pids = readdirSync("/proc").filter((name) => /^\d+$/.test(name));
  for (const pid of pids.sort((a, b) => Number(b) - Number(a))) {
    const targets = (unlessGone(() => readdirSync(`/proc/${pid}/fd`)) ?? []).map((fd) =>
      unlessGone(() => readlinkSync(`/proc/${pid}/fd/${fd}`)),
    );
    for (const target of new Set(targets)) {
      const holders = programs.get(Number(/^socket:\[(\d+)\]$/.exec(target ?? "")?.[1]));
      const name = holders && unlessGone(() => readFileSync(`/proc/${pid}/comm`, "utf8"));
      if (name) holders.push(name.trimEnd());
    }
  }
  return programs;
}

/** A process may end or close a file at any moment, and another user's cannot be read. */
function unlessGone<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
