// The public library. What is exported here stays compatible for good.
import type { Cluster, ConnectOptions } from "./types.js";

export { ConfigError } from "../base/errors.js";
export { ApiError, OutcomeUnknownError, type Status, UnavailableError } from "../api/errors.js";
export { WorkQueue, type WorkQueueOptions } from "../kube/work-queue.js";
export type * from "../api/calls.js";
export type * from "../api/metadata.js";
export type * from "./types.js";

/**
 * Reads the configuration and starts watching the apiservers. It does not wait for one: each call does, up to its
 * deadline, so a program may start before its cluster.
 */
export async function connect(options: ConnectOptions = {}): Promise<Cluster> {
  // The parsers take longer to load than all the rest, and a program may import this without ever connecting.
  const { openCluster } = await import("./cluster.js");
  return openCluster(options);
}
