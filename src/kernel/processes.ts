import { readdirSync, readFileSync, readlinkSync, writeFileSync } from "node:fs";

const OWN_NETWORK_NAMESPACE = "/proc/self/ns/net";

/** Makes `ps`, `top` and `ss` show this process as kubemoor, and not as node. */
export function nameThisProcess(): void {
  process.title = ["kubemoor", ...process.argv.slice(2)].join(" ");
  // The title also becomes the short name, cut to 15 bytes.
  if (process.platform === "linux") writeFileSync("/proc/self/comm", "kubemoor");
}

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
