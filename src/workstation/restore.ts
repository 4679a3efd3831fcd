// Plans `kubemoor kubeconfig --restore`, and makes the file of `--export`. Both undo a conversion as well as a node's rewrite.
import { chooseSeeds } from "../apiservers/discovery/membership.js";
import { type Endpoint, formatEndpoint, isLoopback } from "../base/address.js";
import { ConfigError } from "../base/errors.js";
import { toYaml } from "../base/yaml/write.js";
import { type ClusterEntry, contextFrom, readKubeconfigs } from "../kubeconfig/load.js";
import { previousOf } from "../kubeconfig/previous-extension.js";
import { conversionOf } from "./conversion/cluster-entry.js";
import { makePlain, undoConversion } from "./conversion/contexts.js";
import { findSameCluster } from "./conversion/same-cluster.js";
import { pluginArgumentsOf } from "./conversion/user-entry.js";
import type { KubeconfigEdit } from "./files/apply-edit.js";
import { KubeconfigFiles } from "./files/kubeconfig-files.js";
import { flatKubeconfig } from "./files/whole.js";
import { pointBack } from "./node-balancer/rewrite.js";

export interface RestoreRequest {
  readonly contextName: string | undefined;
  readonly isAll: boolean;
  readonly server: Endpoint | undefined;
}

export function planRestore({ contextName, isAll, server }: RestoreRequest): KubeconfigEdit {
  return async (files, privateFiles) => {
    const { context, cluster } = files.select(contextName);
    const conversion = conversionOf(cluster);
    if (conversion && server) throw new ConfigError("--server has no effect here, since the file has its old address");
    const others = isAll ? await findSameCluster(files, context.name, chooseSeeds([], contextFrom({ cluster }))) : [];
    const namedBefore = privateFilesNamedIn(files);
    const restored = undoConversion(files, privateFiles, [
      context.name,
      ...others.filter(({ balancerId }) => balancerId).map(({ name }) => name),
    ]);
    if (files.changed.length === 0) undoRewrite(files, cluster, server);
    if (files.changed.length === 0) return { summary: "does not use a balancer." };

    const stillNamed = privateFilesNamedIn(files);
    const unused = namedBefore.filter((path) => !stillNamed.includes(path));
    return {
      summary: `no longer uses a balancer${restored.length > 1 ? ` in the contexts ${restored.join(", ")}` : ""}.`,
      notes: unused.map((path) => `A converted copy of it may still need ${path}. If there is none, delete that file.`),
    };
  };
}

/** Gives one context as a file that needs neither kubemoor nor any other file. `given` is --server. */
export async function exportKubeconfig(
  paths: readonly string[],
  contextName: string | undefined,
  given: Endpoint | undefined,
): Promise<string> {
  const files = new KubeconfigFiles(await readKubeconfigs(paths));
  makePlain(files, contextName);
  const { cluster } = files.select(contextName);
  const { server, servers } = contextFrom({ cluster });
  // On another machine nothing listens on loopback. A file that joined through its balancer has no older address than its seeds.
  const previous = isLoopback(server.host) ? previousOf(cluster) : undefined;
  const wanted = given ?? (isLoopback(server.host) && !previous ? servers[0] : undefined);
  if (previous) files.replace(pointBack(cluster, previous));
  if (wanted) files.set(cluster.file, [...cluster.at, "server"], `https://${formatEndpoint(wanted)}`);
  return toYaml(await flatKubeconfig(files, contextName), { indentSeq: false });
}

/** `server` is --server. */
function undoRewrite(files: KubeconfigFiles, cluster: ClusterEntry, server: Endpoint | undefined): void {
  const recorded = previousOf(cluster);
  if (!recorded && !isLoopback(contextFrom({ cluster }).server.host)) return;
  const previous = server ? { ...recorded, server: `https://${formatEndpoint(server)}` } : recorded;
  if (!previous)
    throw new ConfigError(`nothing says where ${cluster.file.path} pointed before; give that address with --server`);
  files.replace(pointBack(cluster, previous));
}

function privateFilesNamedIn(files: KubeconfigFiles): string[] {
  return [...files.all("user").values()].flatMap(({ fields }) => pluginArgumentsOf(fields)?.privateFile ?? []);
}
