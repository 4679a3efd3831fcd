// Points one context at a balancer that starts on demand, and back. The context gets a new cluster and a new user, so its old
// entries stay whole, and whatever else uses them is not affected.
import { createHash } from "node:crypto";
import { resolve } from "node:path";
import type { Endpoint } from "../../base/address.js";
import { fieldAt, setField } from "../../base/yaml/edit.js";
import type { YamlFile } from "../../base/yaml/file.js";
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
import { NAME_IN_EVERY_CERTIFICATE } from "./rewrite.js";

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
    const fields = fieldAt(file.value, at) ?? {};
    return Object.fromEntries(Object.entries(fields).filter(([name, value]) => names.includes(name) && value));
  };

  const record = {
    version: ON_DEMAND_VERSION,
    cluster: cluster.name,
    id,
    idleSeconds,
    authority: hashOfAuthority(cluster.fields),
  };
  const withCluster = putEntry(file, "cluster", clusterName, {
    server: `https://127.0.0.1:${port}`,
    "tls-server-name": cluster.fields["tls-server-name"] ?? NAME_IN_EVERY_CERTIFICATE,
    ...written(cluster.at, [...AUTHORITY_FIELDS, "disable-compression"]),
    extensions: [
      { name: SERVERS_EXTENSION, extension: serversExtension(seeds) },
      { name: ON_DEMAND_EXTENSION, extension: record },
    ],
  });
  const withUser = putEntry(withCluster, "user", userName, {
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
  return pointContext(withUser, context, clusterName, userName).text;
}

/** Undoes `convert` on today's file. It gives the text as it is if the context is not converted. */
export function restore(file: YamlFile, contextName: string | undefined): string {
  const entries = selectEntries([file], contextName);
  const record = onDemandOf(entries.cluster);
  if (!record) return file.text;
  const { cluster, user } = originalEntries([file], entries);
  if (cluster.name !== record.cluster)
    file.refuse(cluster.at, `it stands for the cluster "${record.cluster}", which is gone`);

  let restored = pointContext(file, entries.context, cluster.name, user?.name ?? "");
  // A new CA may have been given only to the entry that was in use.
  if (hashOfAuthority(cluster.fields) === record.authority)
    for (const name of AUTHORITY_FIELDS.filter((each) => cluster.fields[each] !== entries.cluster.fields[each]))
      restored = setField(restored, [...cluster.at, name], entries.cluster.fields[name]);

  const { contexts } = restored.value as { contexts: ({ context?: Record<string, unknown> } | null)[] };
  for (const kind of ["cluster", "user"] as const) {
    const ours = entries[kind];
    if (ours && !contexts.some((each) => each?.context?.[kind] === ours.name))
      restored = setField(restored, ours.at.slice(0, -1), undefined);
  }
  return restored.text;
}

function hashOfAuthority(fields: ClusterFields): string {
  return createHash("sha256")
    .update(JSON.stringify(AUTHORITY_FIELDS.map((name) => fields[name])))
    .digest("base64url")
    .slice(0, 12);
}

function putEntry(file: YamlFile, kind: "cluster" | "user", name: string, fields: object): YamlFile {
  const existing = findEntry([file], kind, name);
  if (existing && !JSON.stringify(existing.fields.extensions ?? []).includes(ON_DEMAND_EXTENSION))
    file.refuse(existing.at, `the name "${name}" is needed for a new entry; rename this one`);
  const names = readNames(file)[`${kind}s`];
  return setField(file, [`${kind}s`, existing ? names.indexOf(name) : names.length], { name, [kind]: fields });
}

function pointContext(file: YamlFile, { at }: ContextEntries["context"], cluster: string, user: string): YamlFile {
  return setField(setField(file, [...at, "cluster"], cluster), [...at, "user"], user);
}
