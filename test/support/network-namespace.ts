import { closeSync, openSync } from "node:fs";
import koffi from "koffi";

const CLONE_NEWNET = 0x40000000;
const setns = koffi.load(null).func("int setns(int fd, int type)");

function enter(fd: number): void {
  if (setns(fd, CLONE_NEWNET) !== 0) throw new Error(`setns failed with errno ${koffi.errno()}`);
}

/** Runs `work`, which must be synchronous, in the network namespace at `path`. A socket that it opens stays there. */
export function inNetworkNamespace<T>(path: string, work: () => T): T {
  const own = openSync("/proc/thread-self/ns/net", "r");
  const other = openSync(path, "r");
  try {
    enter(other);
    return work();
  } finally {
    enter(own);
    for (const fd of [own, other]) closeSync(fd);
  }
}
