import { homedir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import { type Endpoint, parseServer } from "../base/address.js";
import { ConfigError } from "../base/errors.js";
import { MissingFileError } from "../base/files.js";
import { type FieldPath, YamlFile } from "../base/yaml-file.js";
import {
  type ClusterFields,
  type ExecFields,
  type KubeconfigFields,
  readClusters,
  readFields,
  type UserFields,
} from "./schema.js";
import { readServersExtension, SERVERS_EXTENSION } from "./servers-extension.js";

/** A certificate, key or token: given in place, or in a file that may change. */
export type Material = { readonly inline: string } | { readonly file: string };

/** One context of a kubeconfig, with every path made absolute. */
export interface Context {
  readonly server: Endpoint;
  /** These come from the `kubemoor.io/servers` extension. */
  readonly servers: readonly Endpoint[];
  readonly namespace?: string;
  readonly tlsServerName?: string;
  readonly ca?: Material;
  readonly cert?: Material;
  readonly key?: Material;
  readonly token?: Material;
  readonly exec?: ExecFields & { readonly clusterConfig?: unknown };
  /** A sentence for each field that is set and that kubemoor does not act on. */
  readonly unsupported: readonly string[];
}

/** A named entry, and where it is written. */
export interface KubeconfigEntry<T> {
  readonly name: string;
  readonly fields: T;
  readonly file: YamlFile;
  readonly at: FieldPath;
}

export const HTTPS_PORT = 443;
const UNSUPPORTED_CLUSTER_FIELDS = ["insecure-skip-tls-verify", "proxy-url"];
const UNSUPPORTED_USER_FIELDS = ["auth-provider", "username", "password", "as", "as-uid", "as-groups", "as-user-extra"];

export function splitKubeconfigPaths(text: string): string[] {
  return text.split(delimiter).filter((path) => path !== "");
}

export function homeKubeconfig(): string {
  return join(homedir(), ".kube", "config");
}

/** Merges the files as kubectl does: missing ones are passed over, and the first to define a name wins. */
export async function loadContext(paths: readonly string[], contextName?: string): Promise<Context> {
  const files: YamlFile[] = [];
  for (const path of paths) {
    try {
      files.push(await YamlFile.read(path));
    } catch (error) {
      if (!(error instanceof MissingFileError)) throw error;
    }
  }
  if (files.length === 0) throw new MissingFileError(`there is no kubeconfig at ${paths.join(" or ")}`);
  return contextOf(files, contextName);
}

export function contextOf(files: readonly YamlFile[], contextName?: string): Context {
  const { cluster, user, namespace } = selectEntries(files, contextName);
  return {
    server: cluster.file.at([...cluster.at, "server"], () => {
      if (cluster.fields.server === undefined) throw new ConfigError(`cluster "${cluster.name}" has no server`);
      return parseServer(cluster.fields.server, HTTPS_PORT);
    }),
    servers: extensionServers(cluster),
    namespace,
    tlsServerName: cluster.fields["tls-server-name"],
    ca: pemField(cluster, "certificate-authority"),
    ...(user && userMaterial(user, cluster)),
    unsupported: [
      ...unsupportedFields(cluster, UNSUPPORTED_CLUSTER_FIELDS),
      ...(user ? unsupportedFields(user, UNSUPPORTED_USER_FIELDS) : []),
    ],
  };
}

export interface ContextEntries {
  readonly cluster: KubeconfigEntry<ClusterFields>;
  readonly user: KubeconfigEntry<UserFields> | undefined;
  readonly namespace: string | undefined;
}

export function selectEntries(files: readonly YamlFile[], contextName?: string): ContextEntries {
  const parsed = files.map((file) => ({ file, all: readFields(file) }));
  const entries = <T>(kind: string, pick: (all: KubeconfigFields) => [string, T][]): KubeconfigEntry<T>[] =>
    parsed.flatMap(({ file, all }) =>
      pick(all).map(([name, fields], index) => {
        const at = [`${kind}s`, index, kind];
        if (pick(all).findIndex(([other]) => other === name) < index) file.refuse(at, `"${name}" is defined twice`);
        return { name, fields, file, at };
      }),
    );
  const contexts = entries("context", (all) => all.contexts.map((each) => [each.name, each.context]));
  const clusters = entries("cluster", (all) => all.clusters.map((each) => [each.name, each.cluster]));
  const users = entries("user", (all) => all.users.map((each) => [each.name, each.user]));

  const wanted = contextName ?? parsed.map(({ all }) => all["current-context"]).find((name) => name !== undefined);
  const context =
    wanted === undefined && contexts.length === 1 ? contexts[0] : contexts.find(({ name }) => name === wanted);
  if (!context) {
    const known = contexts.map(({ name }) => JSON.stringify(name)).join(", ");
    const cause = wanted === undefined ? "has no current-context" : `has no context "${wanted}"`;
    const next = known === "" ? "it defines no contexts at all" : `choose one of ${known}`;
    throw new ConfigError(`${files.map(({ path }) => path).join(delimiter)} ${cause}: ${next}`);
  }
  const named = <T>(among: KubeconfigEntry<T>[], kind: "cluster" | "user"): KubeconfigEntry<T> =>
    among.find(({ name }) => name === (context.fields[kind] ?? "")) ??
    context.file.refuse([...context.at, kind], `there is no ${kind} "${context.fields[kind] ?? ""}"`);
  const { user, namespace } = context.fields;
  return { cluster: named(clusters, "cluster"), user: user ? named(users, "user") : undefined, namespace };
}

/** Each cluster's `kubemoor.io/servers`, by the cluster's name. */
export function serversByCluster(file: YamlFile): Map<string, Endpoint[]> {
  return new Map(
    readClusters(file).map(({ name, cluster }, index) => [
      name,
      extensionServers({ name, fields: cluster, file, at: ["clusters", index, "cluster"] }),
    ]),
  );
}

function extensionServers({ fields, file, at }: KubeconfigEntry<ClusterFields>): Endpoint[] {
  const index = fields.extensions.findIndex(({ name }) => name === SERVERS_EXTENSION);
  if (index < 0) return [];
  return file.at([...at, "extensions", index, "extension"], () =>
    readServersExtension(fields.extensions[index]?.extension),
  );
}

function userMaterial(user: KubeconfigEntry<UserFields>, cluster: KubeconfigEntry<ClusterFields>): Partial<Context> {
  const { token, tokenFile, exec } = user.fields;
  const [cert, key] = [pemField(user, "client-certificate"), pemField(user, "client-key")];
  if (cert && !key) user.file.refuse(user.at, "it has a client certificate but no client-key");
  if (exec?.interactiveMode === "Always") {
    user.file.refuse([...user.at, "exec", "interactiveMode"], "Always is not supported, since plugins get no terminal");
  }
  const clusterConfig = cluster.fields.extensions.find(({ name }) => name === "client.authentication.k8s.io/exec");
  return {
    cert,
    key: cert && key,
    // As in client-go, the file wins, since it is the one that rotates.
    token: tokenFile ? { file: beside(user, tokenFile) } : token ? { inline: token } : undefined,
    exec: exec
      ? {
          ...exec,
          command: exec.command.includes("/") ? beside(user, exec.command) : exec.command,
          clusterConfig: clusterConfig?.extension,
        }
      : undefined,
  };
}

function pemField(entry: KubeconfigEntry<Readonly<Record<string, unknown>>>, field: string): Material | undefined {
  const [data, path] = [entry.fields[`${field}-data`], entry.fields[field]];
  if (typeof data !== "string") return typeof path === "string" ? { file: beside(entry, path) } : undefined;
  const inline = Buffer.from(data, "base64").toString();
  if (!inline.includes("-----BEGIN ")) entry.file.refuse([...entry.at, `${field}-data`], "this is not PEM in base64");
  return { inline };
}

function beside({ file }: KubeconfigEntry<unknown>, path: string): string {
  return resolve(dirname(file.path), path);
}

function unsupportedFields(
  { fields, file, at }: KubeconfigEntry<Readonly<Record<string, unknown>>>,
  names: string[],
): string[] {
  const isSet = (value: unknown): boolean => (value instanceof Object ? Object.keys(value).length > 0 : Boolean(value));
  return names
    .filter((name) => isSet(fields[name]))
    .map((name) => `${file.locate([...at, name])}: ${name} is not supported`);
}
