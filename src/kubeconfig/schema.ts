import * as z from "zod";
import type { FieldPath, YamlFile } from "../base/yaml/file.js";

/** kubectl writes null or "" for what is unset. */
const text = z
  .string()
  .nullish()
  .transform((value) => value || undefined);
const list = <T extends z.ZodType>(item: T): z.ZodType<z.output<T>[]> =>
  z
    .array(item)
    .nullish()
    .transform((items) => items ?? []);
/** An entry with no fields is written as null, or left out. */
const fields = <T extends z.ZodType>(shape: T): z.ZodType<z.output<T>> => z.preprocess((value) => value ?? {}, shape);

const cluster = z.looseObject({
  server: text,
  "tls-server-name": text,
  "insecure-skip-tls-verify": z.boolean().nullish(),
  "proxy-url": text,
  "certificate-authority": text,
  "certificate-authority-data": text,
  extensions: list(z.object({ name: text, extension: z.unknown().optional() })),
});

export const EXEC_FIELDS = z.object({
  apiVersion: z.enum(["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"]),
  command: z.string().min(1),
  args: list(z.string()),
  env: list(z.object({ name: z.string(), value: text })),
  installHint: text,
  interactiveMode: z.enum(["Never", "IfAvailable", "Always", ""]).nullish(),
  provideClusterInfo: z.boolean().nullish(),
});

const user = z.looseObject({
  "client-certificate": text,
  "client-certificate-data": text,
  "client-key": text,
  "client-key-data": text,
  token: text,
  tokenFile: text,
  username: text,
  password: text,
  as: text,
  "as-uid": text,
  "as-groups": list(z.string()),
  "as-user-extra": z.record(z.string(), list(z.string())).nullish(),
  exec: EXEC_FIELDS.nullish(),
});

const context = z.object({ cluster: text, user: text, namespace: text.catch(undefined) });

/** An entry's own fields are read only once it is chosen, so that no other can make the file fail. */
const entries = list(z.object({ name: text }).catch({ name: undefined })).transform((all) =>
  all.map(({ name = "" }) => name),
);

const kubeconfig = z.object({
  kind: z.literal("Config").nullish(),
  "current-context": text,
  clusters: entries,
  users: entries,
  contexts: entries,
});

const ENTRY_SCHEMAS = { cluster: fields(cluster), user: fields(user), context: fields(context) };

export type ClusterFields = z.output<typeof cluster>;
export type UserFields = z.output<typeof user>;
export type ExecFields = z.output<typeof EXEC_FIELDS>;
export type EntryKind = keyof typeof ENTRY_SCHEMAS;
export type EntryFields<Kind extends EntryKind> = z.output<(typeof ENTRY_SCHEMAS)[Kind]>;

/** Reads the current context's name, and the names of the entries. */
export function readNames(file: YamlFile): z.output<typeof kubeconfig> {
  return read(kubeconfig, file, [], file.value ?? {});
}

export function readEntry<Kind extends EntryKind>(file: YamlFile, kind: Kind, index: number): EntryFields<Kind> {
  const at = [`${kind}s`, index, kind];
  const value = at.reduce((inner, step) => (Object(inner) as Record<PropertyKey, unknown>)[step], file.value);
  return read(ENTRY_SCHEMAS[kind] as z.ZodType, file, at, value) as EntryFields<Kind>;
}

function read<T>(schema: z.ZodType<T>, file: YamlFile, at: FieldPath, value: unknown): T {
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  const { path = [], message = "" } = parsed.error.issues[0] ?? {};
  return file.refuse([...at, ...path], `this is not valid in a kubeconfig (${message})`);
}
