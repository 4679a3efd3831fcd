// Records, in a kubeconfig's cluster, what it said before it was pointed at the balancer.
import * as z from "zod";
import { StoredFormat } from "../../base/stored-format.js";

export const PREVIOUS_EXTENSION = "kubemoor.io/previous";

const previous = z.object({
  server: z.string(),
  tlsServerName: z.string().optional(),
  /** This is the `kubemoor.io/servers` extension, if there was one. */
  servers: z.unknown().optional(),
});

export const PREVIOUS_FORMAT = new StoredFormat(1, previous);

export type PreviousCluster = z.output<typeof previous>;
