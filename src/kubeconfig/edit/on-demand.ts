// Points one context at a balancer that starts on demand, and back. The context gets a new cluster and a new user, so its old
// entries stay whole, and whatever else uses them is not affected.
import { createHash } from "node:crypto";
import { resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { type Document, isMap, isSeq } from "yaml";
import type { Endpoint } from "../../base/address.js";
import type { YamlFile } from "../../base/yaml-file.js";
import { type ContextEntries, findEntry, selectEntries } from "../load.js";
import { type ClusterFields, readNames } from "../schema.js";
import { SERVERS_EXTENSION, serversExtension } from "../servers-extension.js";
import {
  EXEC_API_VERSION,
  ON_DEMAND_EXTENSION,
  ON_DEMAND_VERSION,
  onDemandOf,
  originalEntries,
} from "./on-demand-entries.js";
import { NAME_IN_EVERY_CERTIFICATE, renderLike, without } from "./rewrite.js";

const AUTHORITY_FIELDS = ["certificate-authority", "certificate-authority-data"] as const;
/** A plugin cannot hand these on, but they may stand beside it. */
const IMPERSONATION_FIELDS = ["as", "as-uid", "as-groups", "as-user-extra"];

export interface Conversion {
  readonly port: number;
  readonly id: string;
  readonly idleSeconds: number;
  readonly seeds: readonly Endpoint[];
}

export function convertedName(cluster: string): string {
  return `${cluster}.kubemoor`;
}

/** The context must not be converted already. Other contexts of its cluster share the new cluster entry. */
export function convert(
  file: YamlFile,
  contextName: string | undefined,
  { port, id, idleSeconds, seeds }: Conversion,
): string {
  const { context, cluster, user } = selectEntries([file], contextName);
  if (!user) return file.refuse(context.at, "it has no user, so no plugin would run; use kubemoor run");
  const clusterName = convertedName(cluster.name);
  const userName = `${user.name}@${clusterName}`;
  const written = (at: readonly PropertyKey[], names: readonly string[]): object => {
    const fields = at.reduce((inner, step) => Object(inner)[step], file.value) ?? {};
    return Object.fromEntries(Object.entries(fields).filter(([name, value]) => names.includes(name) && value));
  };

  const document = file.document.clone();
  const record = {
    version: ON_DEMAND_VERSION,
    cluster: cluster.name,
    id,
    idleSeconds,
    authority: hashOfAuthority(cluster.fields),
  };
  putEntry(file, document, "cluster", clusterName, {
    server: `https://127.0.0.1:${port}`,
    "tls-server-name": cluster.fields["tls-server-name"] ?? NAME_IN_EVERY_CERTIFICATE,
    ...written(cluster.at, [...AUTHORITY_FIELDS, "disable-compression"]),
    extensions: [
      { name: SERVERS_EXTENSION, extension: serversExtension(seeds) },
      { name: ON_DEMAND_EXTENSION, extension: record },
    ],
  });
  putEntry(file, document, "user", userName, {
    ...written(user.at, IMPERSONATION_FIELDS),
    exec: {
      apiVersion: EXEC_API_VERSION,
      command: "kubemoor",
      args: [
        "credential",
        `--kubeconfig=${resolve(file.path)}`,
        `--cluster=${clusterName}`,
        `--user=${user.name}`,
        `--balancer=${id}:${port}`,
      ],
      interactiveMode: "IfAvailable",
      installHint: `kubemoor must be on the PATH. To do without it, give --cluster ${cluster.name} --user ${user.name}.`,
    },
    extensions: [{ name: ON_DEMAND_EXTENSION, extension: { version: ON_DEMAND_VERSION, user: user.name } }],
  });
  pointContext(document, context, clusterName, userName);
  return renderLike(file, document);
}

/** Undoes `convert` on today's file. It gives the text as it is if the context is not converted. */
export function restore(file: YamlFile, contextName: string | undefined): string {
  const entries = selectEntries([file], contextName);
  const record = onDemandOf(entries.cluster);
  if (!record) return file.text;
  const { cluster, user } = originalEntries([file], entries);
  if (cluster.name !== record.cluster)
    file.refuse(cluster.at, `it stands for the cluster "${record.cluster}", which is gone`);

  const document = file.document.clone();
  // A new CA may have been given only to the entry that was in use.
  if (hashOfAuthority(cluster.fields) === record.authority)
    for (const name of AUTHORITY_FIELDS.filter((each) => cluster.fields[each] !== entries.cluster.fields[each])) {
      const value = entries.cluster.fields[name];
      if (value === undefined) document.deleteIn([...cluster.at, name]);
      else document.setIn([...cluster.at, name], value);
    }
  pointContext(document, entries.context, cluster.name, user?.name ?? "");

  const { contexts } = document.toJS() as { contexts: ({ context?: Record<string, unknown> } | null)[] };
  for (const [kind, ours] of [
    ["cluster", entries.cluster],
    ["user", entries.user],
  ] as const)
    if (ours && !contexts.some((each) => each?.context?.[kind] === ours.name)) document.deleteIn(ours.at.slice(0, -1));
  return renderLike(file, document);
}

function hashOfAuthority(fields: ClusterFields): string {
  return createHash("sha256")
    .update(JSON.stringify(AUTHORITY_FIELDS.map((name) => fields[name])))
    .digest("base64url")
    .slice(0, 12);
}

function putEntry(file: YamlFile, document: Document, kind: "cluster" | "user", name: string, fields: object): void {
  const list = document.get(`${kind}s`);
  if (!isSeq(list)) return file.refuse([`${kind}s`], "this list comes from a YAML anchor; write it out");
  const existing = findEntry([file], kind, name);
  if (existing && !JSON.stringify(existing.fields.extensions ?? []).includes(ON_DEMAND_EXTENSION))
    file.refuse(existing.at, `the name "${name}" is needed for a new entry; rename this one`);
  const names = readNames(file)[`${kind}s`];
  list.set(existing ? names.indexOf(name) : names.length, document.createNode({ name, [kind]: fields }));
}

function pointContext(
  document: Document,
  { at, file }: ContextEntries["context"],
  cluster: string,
  user: string,
): void {
  const [fields, before] = [document.getIn(at), without(document, at)];
  if (isMap(fields)) for (const [key, value] of Object.entries({ cluster, user })) fields.set(key, value);
  if (!isMap(fields) || !isDeepStrictEqual(without(document, at), before))
    file.refuse(at, "it shares fields through a YAML anchor; write them out, so that only it changes");
}
