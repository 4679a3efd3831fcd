// Reads the two entries that `kubemoor kubeconfig --on-demand` adds to a kubeconfig. Each names the entry that it stands for.
import * as z from "zod";
import type { YamlFile } from "../../base/yaml/file.js";
import { type ContextEntries, findEntry, type KubeconfigEntry } from "../load.js";
import type { ClusterFields } from "../schema.js";

export const ON_DEMAND_EXTENSION = "kubemoor.io/on-demand";
export const ON_DEMAND_VERSION = 1;
/** The plugin must answer with the version that its entry asks for. */
export const EXEC_API_VERSION = "client.authentication.k8s.io/v1";

const version = z.literal(ON_DEMAND_VERSION);
const ofCluster = z.object({
  version,
  cluster: z.string(),
  /** It names the balancer's folder. */
  id: z.string().regex(/^[\da-f]{8}$/),
  idleSeconds: z.int().min(1),
  /** This is a hash of the CA's fields at the conversion, which shows later which entry has been given a new CA. */
  authority: z.string(),
});
const ofUser = z.object({ version, user: z.string() });

export type OnDemandCluster = z.output<typeof ofCluster>;

export function onDemandOf(cluster: KubeconfigEntry<ClusterFields>): OnDemandCluster | undefined {
  return readExtension(cluster, ofCluster);
}

/** Gives the context's entries as they were before a conversion. A cluster whose original was deleted stands for itself. */
export function originalEntries(files: readonly YamlFile[], entries: ContextEntries): ContextEntries {
  const { cluster, user } = entries;
  const [clusterName, userName] = [onDemandOf(cluster)?.cluster, user && readExtension(user, ofUser)?.user];
  return {
    ...entries,
    cluster: (clusterName === undefined ? undefined : findEntry(files, "cluster", clusterName)) ?? cluster,
    user:
      user && userName !== undefined
        ? (findEntry(files, "user", userName) ??
          user.file.refuse(user.at, `its credentials were in the user "${userName}", which is gone`))
        : user,
  };
}

function readExtension<T>(
  { fields, file, at }: KubeconfigEntry<Readonly<Record<string, unknown>>>,
  schema: z.ZodType<T>,
): T | undefined {
  const all: readonly ({ name?: unknown; extension?: unknown } | null)[] = Array.isArray(fields.extensions)
    ? fields.extensions
    : [];
  const found = all.find((each) => each?.name === ON_DEMAND_EXTENSION);
  if (!found) return undefined;
  return (
    schema.safeParse(found.extension).data ??
    file.refuse([...at, "extensions"], `${ON_DEMAND_EXTENSION} is damaged, or from a newer kubemoor`)
  );
}
