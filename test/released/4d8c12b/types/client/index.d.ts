import type { Cluster, ConnectOptions } from "./types.js";
export { ConfigError } from "../base/errors.js";
export { ApiError, OutcomeUnknownError, type Status, UnavailableError } from "./errors.js";
export type * from "./types.js";
/**
 * Reads the configuration and starts watching the apiservers. It does not wait for one: each call does, up to its
 * deadline, so a program may start before its cluster.
 */
export declare function connect(options?: ConnectOptions): Promise<Cluster>;
