// A balancer that has gone quiet allocates too little to set off a collection, and so would keep what a burst took for ever.
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { messageOf } from "../base/errors.js";
import { trimHeap } from "../kernel/netlink/syscalls.js";
import type { Log } from "../daemon/log.js";

/** Stops the process for two full collections: the first frees the objects, and the second the pages that they were on. */
export function returnUnusedMemory(log: Log): void {
  // Only a context that is made after the first flag has `gc`. Without the second, V8 keeps its empty pages.
  setFlagsFromString("--expose-gc --optimize-for-size");
  runInNewContext("gc(); gc()");
  setFlagsFromString("--no-optimize-for-size");
  try {
    trimHeap();
  } catch (error) {
    log.info({}, `the C library keeps some memory that is no longer used: ${messageOf(error)}`);
  }
}
