// Points a cluster entry at a balancer on loopback, and back. Each kind of balancer keeps its own record in an extension.
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { setField } from "../../base/yaml/edit.js";
import type { YamlFile } from "../../base/yaml/file.js";
import { type ClusterEntry, extensionOf, findEntry, NAME_IN_EVERY_CERTIFICATE } from "../../kubeconfig/load.js";
import type { PreviousCluster } from "../../kubeconfig/previous-extension.js";
import { SERVERS_EXTENSION, serversExtension } from "../../kubeconfig/servers-extension.js";

/** The keys are the extensions' names. One that is given as undefined is removed. */
type Extensions = Readonly<Record<string, unknown>>;

export interface Redirection {
  readonly balancer: Endpoint;
  readonly seeds: readonly Endpoint[];
  /** The entry gets this tls-server-name, unless it has one. */
  readonly serverName?: string | undefined;
}

/** Gives what `redirect` replaces, and `undoRedirect` needs. */
export function addressOf({ fields }: ClusterEntry): PreviousCluster {
  return {
    server: fields.server ?? "",
    tlsServerName: fields["tls-server-name"],
    servers: extensionOf(fields, SERVERS_EXTENSION),
  };
}

export function redirect(
  cluster: ClusterEntry,
  { balancer, seeds, serverName }: Redirection,
  records: Extensions,
): YamlFile {
  const tlsServerName = cluster.fields["tls-server-name"] ?? serverName ?? NAME_IN_EVERY_CERTIFICATE;
  const address = { server: `https://${formatEndpoint(balancer)}`, tlsServerName, servers: serversExtension(seeds) };
  return setAddress(cluster, address, records);
}

/** Whatever else has changed in the entry, such as its CA, stays. */
export function undoRedirect(cluster: ClusterEntry, previous: PreviousCluster, record: string): YamlFile {
  return setAddress(cluster, previous, { [record]: undefined });
}

function setAddress(cluster: ClusterEntry, address: PreviousCluster, records: Extensions): YamlFile {
  const { at } = cluster;
  let file = setField(cluster.file, [...at, "server"], address.server);
  file = setField(file, [...at, "tls-server-name"], address.tlsServerName);
  for (const [name, extension] of Object.entries({ [SERVERS_EXTENSION]: address.servers, ...records })) {
    const names = findEntry([file], "cluster", cluster.name)?.fields.extensions.map((each) => each.name) ?? [];
    const index = names.includes(name) ? names.indexOf(name) : names.length;
    const isLastOne = extension === undefined && names.length === 1 && index === 0;
    const entry = extension === undefined ? undefined : { name, extension };
    file = setField(file, [...at, "extensions", ...(isLastOne ? [] : [index])], entry);
  }
  return file;
}
