// Records, in a kubeconfig's cluster, what it said before it was pointed at the balancer.
import * as z from "zod";
import { StoredFormat } from "../base/stored-format.js";
import { type ClusterEntry, extensionOf } from "./load.js";

export const PREVIOUS_EXTENSION = "kubemoor.io/previous";

export const PREVIOUS_CLUSTER = z.object({
  server: z.string(),
  tlsServerName: z.string().optional(),
  /** `servers` holds the `kubemoor.io/servers` extension, if there was one. */
  servers: z.unknown().optional(),
});

export const PREVIOUS_FORMAT = new StoredFormat(1, PREVIOUS_CLUSTER);

export type PreviousCluster = z.output<typeof PREVIOUS_CLUSTER>;

/** A file that `kubeadm join` wrote has no record. */
export function previousOf({ fields, file, at }: ClusterEntry): PreviousCluster | undefined {
  const recorded = extensionOf(fields, PREVIOUS_EXTENSION);
  if (recorded === undefined) return undefined;
  return (
    PREVIOUS_FORMAT.read(recorded).value ??
    file.refuse(
      [...at, "extensions"],
      `${PREVIOUS_EXTENSION} is damaged, or from a newer kubemoor; remove it, and give --server`,
    )
  );
}
