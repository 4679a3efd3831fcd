// Records, in a kubeconfig's cluster, what it said before it was pointed at the balancer.
import * as z from "zod";
import { ConfigError } from "../../base/errors.js";

/** It has a name of its own, since release 0.1.0 refuses any new field in `kubemoor.io/servers`. */
export const PREVIOUS_EXTENSION = "kubemoor.io/previous";
const VERSION = 1;

const previous = z.object({
  server: z.string(),
  tlsServerName: z.string().optional(),
  /** This is the `kubemoor.io/servers` extension, if there was one. */
  servers: z.unknown().optional(),
});

export type PreviousCluster = z.output<typeof previous>;

export function readPreviousExtension(value: unknown): PreviousCluster {
  const parsed = previous.extend({ version: z.literal(VERSION) }).safeParse(value);
  if (parsed.success) return previous.parse(parsed.data);
  throw new ConfigError(`${PREVIOUS_EXTENSION} is damaged, or from a newer kubemoor; remove it, and give --server`);
}

export function previousExtension(cluster: PreviousCluster): object {
  return { version: VERSION, ...cluster };
}
