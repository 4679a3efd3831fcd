// Reads what the credential plugin needs from a converted kubeconfig.
import { ConfigError } from "../base/errors.js";
import { MissingFileError } from "../base/files.js";
import { SECOND } from "../base/time/clock.js";
import { EXEC_API_VERSION, onDemandOf } from "../kubeconfig/edit/on-demand-entries.js";
import { contextFrom, defaultKubeconfigs, findEntry, readKubeconfigs } from "../kubeconfig/load.js";
import type { PluginEntries } from "./control.js";

export type EntryNames = Readonly<Record<"kubeconfig" | "cluster" | "user", string>>;

/**
 * The file may have been moved or merged since its conversion, so the client's usual files are searched too. `text` is that of
 * the named file, if the entries came from it alone.
 */
export async function findEntries(names: EntryNames): Promise<{ entries: PluginEntries; text: string | undefined }> {
  const named = [names.kubeconfig];
  for (const paths of [named, defaultKubeconfigs()]) {
    const files = await readKubeconfigs(paths).catch((error: unknown) =>
      error instanceof MissingFileError ? [] : Promise.reject(error),
    );
    const [cluster, user] = [findEntry(files, "cluster", names.cluster), findEntry(files, "user", names.user)];
    const record = cluster && onDemandOf(cluster);
    if (!cluster || !user || !record) continue;
    const ours = contextFrom({ cluster, user: undefined, namespace: undefined });
    const entries = {
      apiVersion: EXEC_API_VERSION,
      path: cluster.file.path,
      place: { id: record.id, port: ours.server.port },
      idleMs: record.idleSeconds * SECOND,
      ours,
      original: contextFrom({
        cluster: findEntry(files, "cluster", record.cluster) ?? cluster,
        user,
        namespace: undefined,
      }),
    };
    return { entries, text: paths === named ? cluster.file.text : undefined };
  }
  throw new ConfigError(
    `the cluster "${names.cluster}" and the user "${names.user}" are neither in ${names.kubeconfig} nor in KUBECONFIG; ` +
      "if the file has moved, run kubemoor kubeconfig FILE --on-demand --write on it",
  );
}
