import * as z from "zod";
import type { YamlFile } from "../base/yaml-file.js";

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
  "certificate-authority": text,
  "certificate-authority-data": text,
  extensions: list(z.object({ name: z.string(), extension: z.unknown().optional() })),
});

const exec = z.object({
  apiVersion: z.enum(["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"]),
  command: z.string().min(1),
  args: list(z.string()),
  env: list(z.object({ name: z.string(), value: z.string() })),
  installHint: text,
  interactiveMode: z.enum(["Never", "IfAvailable", "Always"]).nullish(),
  provideClusterInfo: z.boolean().nullish(),
});

const user = z.looseObject({
  "client-certificate": text,
  "client-certificate-data": text,
  "client-key": text,
  "client-key-data": text,
  token: text,
  tokenFile: text,
  exec: exec.nullish(),
});

const context = z.object({ cluster: text, user: text, namespace: text.catch(undefined) });

const kubeconfig = z.object({
  kind: z.literal("Config").nullish(),
  "current-context": text,
  clusters: list(z.object({ name: z.string(), cluster: fields(cluster) })),
  users: list(z.object({ name: z.string(), user: fields(user) })),
  contexts: list(z.object({ name: z.string(), context: fields(context) })),
});

export type ClusterFields = z.output<typeof cluster>;
export type UserFields = z.output<typeof user>;
export type ExecFields = z.output<typeof exec>;
export type KubeconfigFields = z.output<typeof kubeconfig>;

export function readFields(file: YamlFile): KubeconfigFields {
  return read(kubeconfig, file);
}

/** Reads the clusters alone, for a file whose users the official client reads. */
export function readClusters(file: YamlFile): KubeconfigFields["clusters"] {
  return read(kubeconfig.pick({ clusters: true }), file).clusters;
}

function read<T>(schema: z.ZodType<T>, file: YamlFile): T {
  const parsed = schema.safeParse(file.value ?? {});
  if (parsed.success) return parsed.data;
  const { path = [], message = "" } = parsed.error.issues[0] ?? {};
  return file.refuse(path, `this is not valid in a kubeconfig (${message})`);
}
