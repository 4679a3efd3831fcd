import { isDeepStrictEqual } from "node:util";
import { Document, isMap, isSeq } from "yaml";
import { type Endpoint, formatEndpoint } from "../base/address.js";
import type { FieldPath, YamlFile } from "../base/yaml-file.js";
import { selectEntries } from "./load.js";
import { SERVERS_EXTENSION, serversExtension } from "./servers-extension.js";

/** Every apiserver's certificate has this name, and kubeadm's have no loopback address. */
const NAME_IN_EVERY_CERTIFICATE = "kubernetes";

export interface Rewrite {
  readonly balancer: Endpoint;
  readonly seeds: readonly Endpoint[];
  readonly contextName?: string;
  /** The file gets this tls-server-name, unless it has one. */
  readonly serverName?: string | undefined;
}

/** The file's text with one context's cluster pointed at the balancer, in the file's own style. */
export function pointAtBalancer(file: YamlFile, { balancer, seeds, contextName, serverName }: Rewrite): string {
  const { cluster } = selectEntries([file], contextName);
  if (cluster.fields["proxy-url"])
    file.refuse(
      [...cluster.at, "proxy-url"],
      "a proxy cannot reach the balancer on this machine's loopback; remove it first",
    );
  const document = file.document.clone();
  const fields = document.getIn(cluster.at);
  const extensions = isMap(fields) ? fields.get("extensions") : undefined;
  const refuseSharing = (): never =>
    file.refuse(cluster.at, "it shares fields through a YAML anchor; write them out, so that only it changes");
  if (!isMap(fields) || (cluster.fields.extensions.length > 0 && !isSeq(extensions))) return refuseSharing();

  fields.set("server", `https://${formatEndpoint(balancer)}`);
  fields.set("tls-server-name", cluster.fields["tls-server-name"] ?? serverName ?? NAME_IN_EVERY_CERTIFICATE);
  const ours = document.createNode({ name: SERVERS_EXTENSION, extension: serversExtension(seeds) });
  const index = cluster.fields.extensions.findIndex(({ name }) => name === SERVERS_EXTENSION);
  if (!isSeq(extensions)) fields.set("extensions", document.createNode([ours]));
  else if (index < 0) extensions.add(ours);
  else if (!isDeepStrictEqual(cluster.fields.extensions[index]?.extension, serversExtension(seeds)))
    extensions.set(index, ours);

  if (!isDeepStrictEqual(without(document, cluster.at), without(file.document, cluster.at))) refuseSharing();

  const text = render(document, file.text);
  return file.text.includes("\r\n") ? text.replace(/\r?\n/g, "\r\n") : text;
}

/** The document's values, with aliases followed and one entry left out. */
function without(document: Document, path: FieldPath): unknown {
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
