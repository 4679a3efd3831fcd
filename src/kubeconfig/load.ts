import { delimiter, dirname, resolve } from "node:path";
import { type Endpoint, parseServer } from "../base/address.js";
import { ConfigError } from "../base/errors.js";
import { MissingFileError } from "../base/files.js";
import { type FieldPath, YamlFile } from "../base/yaml/file.js";
import { validIdToken } from "./oidc.js";
import { parseProxyUrl } from "./proxy.js";
import {
  type ClusterFields,
  type EntryFields,
  type EntryKind,
  type ExecFields,
  readEntry,
  readNames,
  type UserFields,
} from "./schema.js";
import { readServersExtension, SERVERS_EXTENSION } from "./servers-extension.js";

/** A certificate, key or token: given in place, or in a file that may change. */
export type Material = { readonly inline: string } | { readonly file: string; readonly ifUnreadable?: string };

/** One context of a kubeconfig, with every path made absolute. */
export interface Context {
  readonly server: Endpoint;
  /** The servers come from the `kubemoor.io/servers` extension. */
  readonly servers: readonly Endpoint[];
  readonly namespace?: string;
  readonly tlsServerName?: string;
  readonly proxyUrl?: string;
  /** The headers go with every request: those that impersonate a user, and a user name and password. */
  readonly headers?: Readonly<Record<string, string[]>>;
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

export type ClusterEntry = KubeconfigEntry<ClusterFields>;
export type UserEntry = KubeconfigEntry<UserFields>;

export const HTTPS_PORT = 443;
/** Every apiserver's certificate has this name, and kubeadm's have no loopback address. */
export const NAME_IN_EVERY_CERTIFICATE = "kubernetes";

/** Merges the files as kubectl does: missing ones are passed over, and the first to define a name wins. */
export async function loadContext(paths: readonly string[], contextName?: string): Promise<Context> {
  return contextOf(await readKubeconfigs(paths), contextName);
}

export async function readKubeconfigs(paths: readonly string[]): Promise<YamlFile[]> {
  const files: YamlFile[] = [];
  for (const path of paths) {
    try {
      files.push(await YamlFile.readLeniently(path));
    } catch (error) {
      if (!(error instanceof MissingFileError)) throw error;
    }
  }
  if (files.length === 0) throw new MissingFileError(`there is no kubeconfig at ${paths.join(" or ")}`);
  return files;
}

export function contextOf(files: readonly YamlFile[], contextName?: string): Context {
  return contextFrom(selectEntries(files, contextName));
}

export function contextFrom({
  cluster,
  user,
  namespace,
}: Pick<ContextEntries, "cluster"> & Partial<ContextEntries>): Context {
  return {
    server: cluster.file.at([...cluster.at, "server"], () => {
      if (cluster.fields.server === undefined) throw new ConfigError(`cluster "${cluster.name}" has no server`);
      return parseServer(cluster.fields.server, HTTPS_PORT);
    }),
    servers: extensionServers(cluster),
    namespace,
    tlsServerName: cluster.fields["tls-server-name"],
    proxyUrl: proxyUrlOf(cluster),
    ca: pemField(cluster, "certificate-authority"),
    ...(user && userMaterial(user, cluster)),
    unsupported: unsupportedFields(cluster, user),
  };
}

export function withoutUser({ server, servers, tlsServerName, ca }: Context): Context {
  return { server, servers, tlsServerName, ca, unsupported: [] };
}

export function extensionOf({ extensions }: Readonly<Record<string, unknown>>, name: string): unknown {
  const all: readonly ({ name?: unknown; extension?: unknown } | null)[] = Array.isArray(extensions) ? extensions : [];
  return all.find((each) => each?.name === name)?.extension;
}

export interface ContextEntries {
  readonly context: KubeconfigEntry<EntryFields<"context">>;
  readonly cluster: ClusterEntry;
  readonly user: UserEntry | undefined;
  readonly namespace: string | undefined;
}

export function selectEntries(files: readonly YamlFile[], contextName?: string): ContextEntries {
  const all = files.map(readNames);
  const contexts = [...new Set(all.flatMap((each) => each.contexts))];
  const current = contextName ?? all.map((each) => each["current-context"]).find((name) => name !== undefined);
  const wanted = current ?? (contexts.length === 1 ? contexts[0] : undefined);
  const context = wanted === undefined ? undefined : findEntry(files, "context", wanted);
  if (!context) {
    const known = contexts.map((name) => JSON.stringify(name)).join(", ");
    const cause = wanted === undefined ? "has no current-context" : `has no context "${wanted}"`;
    const next = known === "" ? "it defines no contexts at all" : `choose one of ${known}`;
    throw new ConfigError(`${files.map(({ path }) => path).join(delimiter)} ${cause}: ${next}`);
  }
  const named = <Kind extends "cluster" | "user">(kind: Kind): KubeconfigEntry<EntryFields<Kind>> =>
    findEntry(files, kind, context.fields[kind] ?? "") ??
    context.file.refuse([...context.at, kind], `there is no ${kind} "${context.fields[kind] ?? ""}"`);
  const { user, namespace } = context.fields;
  return { context, cluster: named("cluster"), user: user ? named("user") : undefined, namespace };
}

export function findEntry<Kind extends EntryKind>(
  files: readonly YamlFile[],
  kind: Kind,
  name: string,
): KubeconfigEntry<EntryFields<Kind>> | undefined {
  for (const file of files) {
    const names = readNames(file)[`${kind as EntryKind}s`];
    const [index, last] = [names.indexOf(name), names.lastIndexOf(name)];
    if (last > index) file.refuse([`${kind}s`, last, kind], `"${name}" is defined twice`);
    if (index >= 0) return { name, fields: readEntry(file, kind, index), file, at: [`${kind}s`, index, kind] };
  }
  return undefined;
}

/** Reads one cluster's `kubemoor.io/servers`, for a file that the official client reads otherwise. */
export function serversOf(file: YamlFile, clusterName: string): Endpoint[] {
  const cluster = findEntry([file], "cluster", clusterName);
  return cluster ? extensionServers(cluster) : [];
}

function proxyUrlOf({ fields, file, at }: ClusterEntry): string | undefined {
  const text = fields["proxy-url"];
  // The URL may hold a password, so it is not quoted.
  return (
    text &&
    (parseProxyUrl(text)?.href ?? file.refuse([...at, "proxy-url"], "give an http://, https:// or socks5:// URL"))
  );
}

function extensionServers({ fields, file, at }: ClusterEntry): Endpoint[] {
  const index = fields.extensions.findIndex(({ name }) => name === SERVERS_EXTENSION);
  if (index < 0) return [];
  return file.at([...at, "extensions", index, "extension"], () =>
    readServersExtension(fields.extensions[index]?.extension),
  );
}

function userMaterial(user: UserEntry, cluster: ClusterEntry): Partial<Context> {
  const { token = validIdToken(user.fields["auth-provider"], Date.now()), tokenFile, exec } = user.fields;
  const [cert, key] = [pemField(user, "client-certificate"), pemField(user, "client-key")];
  if (cert && !key) user.file.refuse(user.at, "it has a client certificate but no client-key");
  return {
    cert,
    key: cert && key,
    headers: headersOf(user),
    // As in client-go, the file wins, since it is the one that rotates.
    token: tokenFile ? { file: beside(user, tokenFile), ifUnreadable: token } : token ? { inline: token } : undefined,
    exec: exec
      ? {
          ...exec,
          command: exec.command.includes("/") ? beside(user, exec.command) : exec.command,
          clusterConfig: extensionOf(cluster.fields, "client.authentication.k8s.io/exec"),
        }
      : undefined,
  };
}

function headersOf({ fields, file, at }: UserEntry): Context["headers"] {
  const { username, password, as, "as-uid": uid, "as-groups": groups, "as-user-extra": extra } = fields;
  const extras = Object.entries(extra ?? {}).map(
    ([key, values]) => [`impersonate-extra-${escapeKey(key)}`, values] as const,
  );
  if (!as && (uid || groups.length > 0 || extras.length > 0))
    file.refuse(at, "as-uid, as-groups and as-user-extra need a user to impersonate; name one in as");
  const given = Object.entries({
    authorization: username && `Basic ${Buffer.from(`${username}:${password ?? ""}`).toString("base64")}`,
    "impersonate-user": as,
    "impersonate-uid": uid,
    "impersonate-group": groups,
    ...Object.fromEntries(extras),
  }).flatMap(([name, value]) => (value?.length ? [[name, [value].flat()] as const] : []));
  if (given.some(([, values]) => /\p{Cc}/u.test(values.join(""))))
    file.refuse(at, "a name to impersonate holds a line break or another control character");
  // Node writes a header as Latin-1, and an apiserver reads it as UTF-8.
  const encode = (value: string): string => Buffer.from(value).toString("latin1");
  return given.length > 0 ? Object.fromEntries(given.map(([name, values]) => [name, values.map(encode)])) : undefined;
}

/** The key becomes part of a header's name. */
function escapeKey(key: string): string {
  return encodeURIComponent(key).replaceAll("(", "%28").replaceAll(")", "%29");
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

function unsupportedFields(cluster: ContextEntries["cluster"], user: ContextEntries["user"]): string[] {
  const refusal = ({ file, at }: KubeconfigEntry<unknown>, field: string, more: string): string =>
    `${file.locate([...at, field])}: ${field} is not supported${more}`;
  const provider = user?.fields["auth-provider"];
  const needsRenewal = user && provider && !validIdToken(provider, Date.now());
  return [
    ...(cluster.fields["insecure-skip-tls-verify"] ? [refusal(cluster, "insecure-skip-tls-verify", "")] : []),
    ...(needsRenewal
      ? [refusal(user, "auth-provider", " without a valid oidc id-token, which any kubectl command renews")]
      : []),
  ];
}
