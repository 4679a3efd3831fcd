import { isDeepStrictEqual } from "node:util";
import { Document, isMap, isSeq } from "yaml";
import { type Endpoint, formatEndpoint, isLoopback } from "../../base/address.js";
import type { FieldPath, YamlFile } from "../../base/yaml-file.js";
import { contextOf, selectEntries } from "../load.js";
import {
  PREVIOUS_EXTENSION,
  type PreviousCluster,
  previousExtension,
  readPreviousExtension,
} from "./previous-extension.js";
import type { ClusterFields } from "../schema.js";
import { SERVERS_EXTENSION, serversExtension } from "../servers-extension.js";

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
  const previous = previousExtension({ server: fields.server ?? "", tlsServerName, servers });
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

/** Gives what `pointAtBalancer` recorded. Release 0.1.0 and `kubeadm join` record nothing. */
export function previousOf(file: YamlFile, contextName?: string): PreviousCluster | undefined {
  const { fields, at } = selectEntries([file], contextName).cluster;
  const recorded = extensionOf(fields, PREVIOUS_EXTENSION);
  return recorded === undefined ? undefined : file.at([...at, "extensions"], () => readPreviousExtension(recorded));
}

function extensionOf({ extensions }: ClusterFields, wanted: string): unknown {
  return extensions.find(({ name }) => name === wanted)?.extension;
}

function editCluster(file: YamlFile, contextName: string | undefined, edit: ClusterEdit): string {
  const { cluster } = selectEntries([file], contextName);
  const document = file.document.clone();
  const fields = document.getIn(cluster.at);
  const refuseSharing = (): never =>
    file.refuse(cluster.at, "it shares fields through a YAML anchor; write them out, so that only it changes");
  if (!isMap(fields)) return refuseSharing();

  for (const [key, value] of Object.entries(edit.fields)) {
    if (value === undefined) fields.delete(key);
    else fields.set(key, value);
  }
  const extensions = cluster.fields.extensions.length > 0 ? fields.get("extensions") : document.createNode([]);
  if (!isSeq(extensions)) return refuseSharing();
  for (const [name, extension] of Object.entries(edit.extensions)) {
    const index = extensions.items.findIndex((item) => isMap(item) && item.get("name") === name);
    if (isDeepStrictEqual(extensionOf(cluster.fields, name), extension)) continue;
    if (extension === undefined) extensions.delete(index);
    else if (index < 0) extensions.add(document.createNode({ name, extension }));
    else extensions.set(index, document.createNode({ name, extension }));
  }
  if (extensions.items.length > 0) fields.set("extensions", extensions);
  else fields.delete("extensions");

  if (!isDeepStrictEqual(without(document, cluster.at), without(file.document, cluster.at))) refuseSharing();

  return renderLike(file, document);
}

/** Gives the document's text with the file's format, indentation and line ends. */
export function renderLike(file: YamlFile, document: Document): string {
  const text = render(document, file.text);
  return file.text.includes("\r\n") ? text.replace(/\r?\n/g, "\r\n") : text;
}

/** The document's values, with aliases followed and one entry left out. */
export function without(document: Document, path: FieldPath): unknown {
  const expanded = new Document(document.toJS(), { aliasDuplicateObjects: false });
  expanded.deleteIn(path);
  return expanded.toJS();
}

function render(document: Document, original: string): string {
  if (original.trimStart().startsWith("{")) {
    return `${JSON.stringify(document.toJS(), null, /^[ \t]+/m.exec(original)?.[0] ?? "")}\n`;
  }
  // kubectl and kubeadm write list items level with their key.
  return document.toString({ lineWidth: 0, indentSeq: !/^- /m.test(original) });
}
