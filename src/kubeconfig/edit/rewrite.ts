import { isDeepStrictEqual } from "node:util";
import { type Endpoint, formatEndpoint, isLoopback } from "../../base/address.js";
import { setField } from "../../base/yaml/edit.js";
import type { YamlFile } from "../../base/yaml/file.js";
import { contextOf, selectEntries } from "../load.js";
import type { ClusterFields } from "../schema.js";
import { SERVERS_EXTENSION, serversExtension } from "../servers-extension.js";
import { PREVIOUS_EXTENSION, PREVIOUS_FORMAT, type PreviousCluster } from "./previous-extension.js";

/** Every apiserver's certificate has this name, and kubeadm's have no loopback address. */
export const NAME_IN_EVERY_CERTIFICATE = "kubernetes";

export interface Rewrite {
  readonly balancer: Endpoint;
  readonly seeds: readonly Endpoint[];
  readonly contextName?: string;
  /** The file gets this tls-server-name, unless it has one. */
  readonly serverName?: string | undefined;
}

/** A field or an extension that is given as undefined is removed. */
interface ClusterEdit {
  readonly fields: Readonly<Record<string, string | undefined>>;
  readonly extensions: Readonly<Record<string, unknown>>;
}

/** The file's text with one context's cluster pointed at the balancer, in the file's own style. */
export function pointAtBalancer(file: YamlFile, { balancer, seeds, contextName, serverName }: Rewrite): string {
  const { fields, at } = selectEntries([file], contextName).cluster;
  if (fields["proxy-url"])
    file.refuse([...at, "proxy-url"], "a proxy cannot reach the balancer on this machine's loopback; remove it first");
  const { server } = contextOf([file], contextName);
  const [tlsServerName, servers] = [fields["tls-server-name"], extensionOf(fields, SERVERS_EXTENSION)];
  const wasMoved = isDeepStrictEqual(server, balancer) || (isLoopback(server.host) && servers !== undefined);
  const previous = PREVIOUS_FORMAT.withVersion({ server: fields.server ?? "", tlsServerName, servers });
  return editCluster(file, contextName, {
    fields: {
      server: `https://${formatEndpoint(balancer)}`,
      "tls-server-name": tlsServerName ?? serverName ?? NAME_IN_EVERY_CERTIFICATE,
    },
    extensions: { [SERVERS_EXTENSION]: serversExtension(seeds), ...(!wasMoved && { [PREVIOUS_EXTENSION]: previous }) },
  });
}

/** Undoes `pointAtBalancer`. Whatever else has changed in the file since then, such as its CA, stays. */
export function pointBack(file: YamlFile, previous: PreviousCluster, contextName?: string): string {
  return editCluster(file, contextName, {
    fields: { server: previous.server, "tls-server-name": previous.tlsServerName },
    extensions: { [SERVERS_EXTENSION]: previous.servers, [PREVIOUS_EXTENSION]: undefined },
  });
}

/** Gives what `pointAtBalancer` recorded. A file that `kubeadm join` wrote has no record. */
export function previousOf(file: YamlFile, contextName?: string): PreviousCluster | undefined {
  const { fields, at } = selectEntries([file], contextName).cluster;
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

function extensionOf({ extensions }: ClusterFields, wanted: string): unknown {
  return extensions.find(({ name }) => name === wanted)?.extension;
}

function editCluster(original: YamlFile, contextName: string | undefined, edit: ClusterEdit): string {
  let file = original;
  const { at } = selectEntries([file], contextName).cluster;
  for (const [key, value] of Object.entries(edit.fields)) file = setField(file, [...at, key], value);
  for (const [name, extension] of Object.entries(edit.extensions)) {
    const names = selectEntries([file], contextName).cluster.fields.extensions.map((each) => each.name);
    const index = names.includes(name) ? names.indexOf(name) : names.length;
    const isLastOne = extension === undefined && names.length === 1 && index === 0;
    const entry = extension === undefined ? undefined : { name, extension };
    file = setField(file, [...at, "extensions", ...(isLastOne ? [] : [index])], entry);
  }
  return file.text;
}
