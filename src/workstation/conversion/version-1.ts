// Reads and undoes version 1 of the conversion. That gave the context a second cluster and a second user, and its plugin reads the
// credentials from the original user, in the file that its arguments name.
import { createHash } from "node:crypto";
import { isDeepStrictEqual, parseArgs } from "node:util";
import * as z from "zod";
import { chooseSeeds } from "../../apiservers/discovery/membership.js";
import { ConfigError } from "../../base/errors.js";
import { MissingFileError } from "../../base/files.js";
import { StoredFormat } from "../../base/stored-format.js";
import type { YamlFile } from "../../base/yaml/file.js";
import { defaultKubeconfigs } from "../../kubeconfig/default-paths.js";
import {
  type ClusterEntry,
  type Context,
  contextFrom,
  extensionOf,
  findEntry,
  readKubeconfigs,
} from "../../kubeconfig/load.js";
import { contentOf } from "../../kubeconfig/material.js";
import type { KubeconfigFiles } from "../files/kubeconfig-files.js";

export const ON_DEMAND_EXTENSION = "kubemoor.io/on-demand";
const AUTHORITY_FIELDS = ["certificate-authority", "certificate-authority-data"] as const;

const ofCluster = z.object({
  cluster: z.string(),
  id: z.string().regex(/^[\da-f]{8}$/),
  idleSeconds: z.int().min(1),
  /** The authority is a hash of the CA's fields at the conversion, which shows later which entry has been given a new CA. */
  authority: z.string(),
});
const CLUSTER_FORMAT = new StoredFormat(1, ofCluster);
const USER_FORMAT = new StoredFormat(1, z.object({ user: z.string() }));

type VersionOneRecord = z.output<typeof ofCluster>;

export interface VersionOneContexts {
  readonly record: VersionOneRecord;
  readonly ours: Context;
  readonly original: Context;
}

export function versionOneOf({ fields }: ClusterEntry): VersionOneRecord | undefined {
  return CLUSTER_FORMAT.read(extensionOf(fields, ON_DEMAND_EXTENSION)).value;
}

export function restoreVersionOne(files: KubeconfigFiles, contextName: string): void {
  const { context, cluster: ours, user } = files.select(contextName);
  const record = versionOneOf(ours);
  const userRecord = user && USER_FORMAT.read(extensionOf(user.fields, ON_DEMAND_EXTENSION)).value;
  if (userRecord && !files.find("user", userRecord.user))
    user.file.refuse(user.at, `its credentials were in the user "${userRecord.user}", which is gone`);
  if (record) {
    const cluster =
      files.find("cluster", record.cluster) ??
      ours.file.refuse(ours.at, `it stands for the cluster "${record.cluster}", which is gone`);
    // A new CA may have been given only to the entry that was in use.
    if (hashOfAuthority(cluster) === record.authority)
      for (const name of AUTHORITY_FIELDS.filter((each) => cluster.fields[each] !== ours.fields[each]))
        files.set(cluster.file, [...cluster.at, name], ours.fields[name]);
    files.set(context.file, [...context.at, "cluster"], record.cluster);
    if (files.contextsOf("cluster", ours.name).length === 0) files.remove(ours);
  }
  if (!userRecord) return;
  files.set(context.file, [...context.at, "user"], userRecord.user);
  if (files.contextsOf("user", user.name).length === 0) files.remove(user);
}

/** The file may have been moved, copied or replaced. Only one that has this very balancer counts, and all of those must agree. */
export async function readVersionOne(args: readonly string[]): Promise<VersionOneContexts> {
  const text = { type: "string", default: "" } as const;
  const names = parseArgs({
    args: [...args],
    options: { kubeconfig: text, cluster: text, user: text, balancer: text },
  }).values;
  const found: VersionOneContexts[] = [];
  const files = await readKubeconfigs([names.kubeconfig, ...defaultKubeconfigs()]).catch((error: unknown) =>
    error instanceof MissingFileError ? [] : Promise.reject(error),
  );
  for (const file of files) {
    const contexts = await contextsIn(file, names);
    if (contexts) found.push(contexts);
  }
  const [first, ...others] = found;
  const remedy = "run kubemoor kubeconfig FILE --on-demand --write on the file that you use";
  if (!first)
    throw new ConfigError(
      `neither ${names.kubeconfig} nor KUBECONFIG has the user "${names.user}" of this cluster; ${remedy}`,
    );
  const credentials = ({ original: { cert, key, token, exec } }: VersionOneContexts): unknown => [
    cert,
    key,
    token,
    exec,
  ];
  if (others.some((other) => !isDeepStrictEqual(credentials(other), credentials(first))))
    throw new ConfigError(`two copies of ${names.kubeconfig} differ in the user "${names.user}"; ${remedy}`);
  return first;
}

async function contextsIn(
  file: YamlFile,
  names: Record<"cluster" | "user" | "balancer", string>,
): Promise<VersionOneContexts | undefined> {
  const cluster = findEntry([file], "cluster", names.cluster);
  const record = cluster && versionOneOf(cluster);
  const user = findEntry([file], "user", names.user);
  if (!cluster || !record || !user || !names.balancer.startsWith(`${record.id}:`)) return undefined;
  const ours = contextFrom({ cluster });
  const entry = findEntry([file], "cluster", record.cluster) ?? cluster;
  const original = contextFrom({ cluster: entry, user });
  // In a merged file, the original names may have gone to another cluster's entries.
  const hasSameAddress = chooseSeeds([], original).some((seed) =>
    ours.servers.some((each) => isDeepStrictEqual(each, seed)),
  );
  const hasSameCa =
    hashOfAuthority(entry) === record.authority ||
    (await contentOf(original.ca))?.includes((await contentOf(ours.ca))?.trim() ?? "");
  return hasSameAddress && hasSameCa ? { record, ours, original } : undefined;
}

function hashOfAuthority({ fields }: ClusterEntry): string {
  return createHash("sha256")
    .update(JSON.stringify(AUTHORITY_FIELDS.map((name) => fields[name])))
    .digest("base64url")
    .slice(0, 12);
}
