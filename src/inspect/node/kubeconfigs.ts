// Finds the kubeconfigs of this node's cluster. A folder such as /etc/kubernetes also has other clusters', and other kinds of *.conf.
import { join } from "node:path";
import type { Endpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { YamlFile } from "../../base/yaml/file.js";
import { type PreviousCluster, previousOf } from "../../kubeconfig/previous-extension.js";
import { contextOf, selectEntries } from "../../kubeconfig/load.js";
import { readNames } from "../../kubeconfig/schema.js";
import type { Host } from "../host.js";
import type { ObservedFiles } from "./files.js";

const PROGRAMS_FILES = /\/(kubelet|scheduler|controller-manager|admin)\.conf$/;

export interface NodeKubeconfig {
  readonly path: string;
  readonly text: string;
  /** The name is undefined for the current context. */
  readonly contextName: string | undefined;
  readonly server: Endpoint;
  /** The server's name resolves to these. */
  readonly ips: readonly string[];
  readonly tlsServerName: string | undefined;
  readonly previous: PreviousCluster | undefined;
}

export interface NodeKubeconfigs {
  /** The node's own kubeconfigs are in the kubernetes folder. */
  readonly own: readonly NodeKubeconfig[];
  /** `home` is from the home of this process's user, and `caller` from that of the user who ran sudo. Each has one item for each cluster entry. */
  readonly home: readonly NodeKubeconfig[];
  readonly caller: readonly NodeKubeconfig[];
  /** Each says why a file that seems to be a kubeconfig cannot be read. */
  readonly unreadable: readonly { readonly path: string; readonly reason: string }[];
}

export async function observeKubeconfigs(host: Host, files: ObservedFiles, folder: string): Promise<NodeKubeconfigs> {
  const unreadable: { path: string; reason: string }[] = [];
  const read = async (path: string, choose: (file: YamlFile) => (string | undefined)[]): Promise<WithAuthorities[]> => {
    try {
      const text = files.text(path);
      if (text === undefined || !/(^|")clusters"?:/m.test(text)) return [];
      const file = YamlFile.lenient(path, text);
      return await Promise.all(choose(file).map((name) => readContext(host, file, name)));
    } catch (error) {
      unreadable.push({ path, reason: messageOf(error) });
      return [];
    }
  };
  // A file counts once, however many symlinks lead to it. ~/.kube/config is often one.
  const seen = new Set<string>();
  const isFirstName = (path: string): boolean => {
    const isNew = !seen.has(files.realPathOf(path));
    seen.add(files.realPathOf(path));
    return isNew;
  };
  const readHome = async (home: string | undefined): Promise<WithAuthorities[]> => {
    if (home === undefined) return [];
    const path = join(home, ".kube/config");
    await files.add(host, path);
    return isFirstName(path) ? read(path, oneContextOfEachCluster) : [];
  };

  const named = files.pathsIn(folder).filter((path) => path.endsWith(".conf"));
  // A program's own name for a file comes first, since that says what must restart.
  const firstNames = [...named.filter((path) => PROGRAMS_FILES.test(path)), ...named].filter(isFirstName);
  const paths = named.filter((path) => firstNames.includes(path));
  const inFolder = (await Promise.all(paths.map((path) => read(path, () => [undefined])))).flat();
  const homes = await host.homes();
  // A cluster is known by its CA. While that is being rotated, a file has both the old and the new.
  const ours = inFolder.find(({ path }) => path === join(folder, "kubelet.conf"))?.authorities ?? [];
  const isOurs = ({ authorities }: WithAuthorities): boolean =>
    ours.length === 0 || authorities.some((each) => ours.includes(each));
  return {
    own: inFolder.filter(isOurs),
    home: (await readHome(homes.own)).filter(isOurs),
    caller: (await readHome(homes.caller === homes.own ? undefined : homes.caller)).filter(isOurs),
    unreadable,
  };
}

type WithAuthorities = NodeKubeconfig & { readonly authorities: readonly string[] };

async function readContext(host: Host, file: YamlFile, contextName: string | undefined): Promise<WithAuthorities> {
  const { server, tlsServerName, ca } = contextOf([file], contextName);
  const pem = ca && ("inline" in ca ? ca.inline : (await host.read(ca.file))?.value?.text);
  return {
    path: file.path,
    text: file.text,
    contextName,
    server,
    ips: await host.resolve(server.host),
    tlsServerName,
    previous: previousOf(selectEntries([file], contextName).cluster),
    authorities: pem?.replace(/\s/g, "").match(/(?<=BEGINCERTIFICATE-----)[^-]+/g) ?? [],
  };
}

/** A context that cannot be read is no use to its owner either, and must not hide the others. */
function oneContextOfEachCluster(file: YamlFile): string[] {
  const byCluster = new Map<string, string>();
  for (const name of readNames(file).contexts) {
    try {
      contextOf([file], name);
      byCluster.set(selectEntries([file], name).cluster.name, name);
    } catch {
      continue;
    }
  }
  return [...byCluster.values()];
}
