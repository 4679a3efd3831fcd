// Converts and restores contexts. No entry is added or renamed, so a merge or an edit pairs the same user with the same cluster as in
// the original. That is why the contexts that share a cluster entry change together.
import { readNames } from "../../kubeconfig/schema.js";
import type { KubeconfigFiles } from "../files/kubeconfig-files.js";
import type { BalancerArguments } from "../plugin/arguments.js";
import { balancerArgumentsOf, type Conversion, convertCluster, restoreCluster } from "./cluster-entry.js";
import type { PrivateFileWriter } from "./private-file-writer.js";
import { convertedUser, pluginArgumentsOf, restoredUser, whyNoPlugin } from "./user-entry.js";
import { restoreVersionOne } from "./version-1.js";

/** Gives the names of all contexts that it has converted. */
export function applyConversion(
  files: KubeconfigFiles,
  privateFiles: PrivateFileWriter,
  contextNames: readonly string[],
  conversion: Conversion,
): string[] {
  const converted = restoreClusters(files, contextNames);
  for (const name of converted) {
    const { context, user } = files.select(name);
    const obstacle = whyNoPlugin(user?.fields);
    const remedy = contextNames.includes(name) ? "use kubemoor run" : "give it a cluster entry of its own";
    if (obstacle) context.file.refuse(context.at, `"${name}" cannot be converted, since ${obstacle}; ${remedy}`);
  }
  for (const name of contextsWithDistinctClusters(files, converted))
    files.replace(convertCluster(files.select(name).cluster, conversion));
  updateUsers(files, privateFiles, converted);
  return converted;
}

/** Gives the names of all contexts that it has looked at. A user who also serves another converted cluster keeps the plugin. */
export function undoConversion(
  files: KubeconfigFiles,
  privateFiles: PrivateFileWriter,
  contextNames: readonly string[],
): string[] {
  const restored = restoreClusters(files, contextNames);
  updateUsers(files, privateFiles, restored);
  return restored;
}

/** Leaves no plugin of ours in one context. Other contexts of its entries may no longer work, so this is for a file in memory. */
export function makePlain(files: KubeconfigFiles, contextName: string | undefined): void {
  const { name } = files.select(contextName).context;
  restoreVersionOne(files, name);
  files.replace(restoreCluster(files.select(name).cluster));
  const { user } = files.select(name);
  if (user) files.update(user, restoredUser(user));
}

/** Gives the contexts that share a cluster entry with those named, themselves included. */
function restoreClusters(files: KubeconfigFiles, contextNames: readonly string[]): string[] {
  for (const name of withSameCluster(files, contextNames)) restoreVersionOne(files, name);
  const sharing = withSameCluster(files, contextNames);
  for (const name of contextsWithDistinctClusters(files, sharing))
    files.replace(restoreCluster(files.select(name).cluster));
  return sharing;
}

/** A context whose user is gone works for nobody, and is left out. */
function withSameCluster(files: KubeconfigFiles, contextNames: readonly string[]): string[] {
  const users = files.all("user");
  const clusters = new Set(contextNames.map((name) => files.select(name).cluster.name));
  const sharing = [...clusters].flatMap((name) => files.contextsOf("cluster", name));
  return sharing.filter(({ fields: { user } }) => !user || users.has(String(user))).map(({ name }) => name);
}

function contextsWithDistinctClusters(files: KubeconfigFiles, contextNames: readonly string[]): string[] {
  const contexts = files.all("context");
  return [...new Map(contextNames.map((name) => [contexts.get(name)?.fields.cluster, name])).values()];
}

/** Gives each of these contexts' users the balancers of all its contexts, or its own fields back if there are none. */
function updateUsers(files: KubeconfigFiles, privateFiles: PrivateFileWriter, contextNames: readonly string[]): void {
  const contexts = files.all("context");
  for (const name of new Set(contextNames.map((each) => String(contexts.get(each)?.fields.user)))) {
    const user = files.find("user", name);
    if (!user) continue;
    const balancers = new Map<string, BalancerArguments>();
    // A file of users alone may also be merged with files of clusters that are not given now.
    if (readNames(user.file).clusters.length === 0)
      for (const each of pluginArgumentsOf(user.fields)?.balancers ?? [])
        if (!files.original.some((file) => file.path !== user.file.path && file.text.includes(each.id)))
          balancers.set(each.id, each);
    for (const { fields } of files.contextsOf("user", name)) {
      const cluster = files.find("cluster", String(fields.cluster));
      const balancer = cluster && balancerArgumentsOf(cluster);
      if (balancer) balancers.set(balancer.id, balancer);
    }
    const restored = restoredUser(user);
    const isPlain = balancers.size === 0 || whyNoPlugin(restored) !== undefined;
    files.update(
      user,
      isPlain ? restored : convertedUser(user.file.path, restored, [...balancers.values()], privateFiles),
    );
  }
}
