// Applies kubemoor's own API objects, and deletes them again.
import { isDeepStrictEqual } from "node:util";
import type { ObjectMeta } from "../../api/objects.js";
import { diffOf } from "../../base/diff.js";
import { toYaml } from "../../base/yaml/write.js";
import { type ApiClient, getIfExists } from "../../kube/api-client.js";
import { type ClusterAction, deletion } from "./actions.js";

interface Manifest {
  readonly apiVersion: string;
  readonly kind: string;
  readonly metadata: ObjectMeta;
}

export interface ObjectPreview {
  readonly manifest: Manifest;
  /** `present` is the object as it is, and `applied` as a server-side apply would leave it. Both are undefined if the object does not exist. */
  readonly present: object | undefined;
  readonly applied: object | undefined;
}

/** Asks the apiserver what a server-side apply would change, as `kubectl diff` does. */
export async function previewObject(api: ApiClient, object: object): Promise<ObjectPreview> {
  const manifest = object as Manifest;
  const content = (each: Manifest): object => ({ ...each, metadata: undefined, status: undefined });
  const present = await getIfExists<Manifest>(api, pathOf(manifest));
  return {
    manifest,
    present: present && content(present),
    applied: present && content(await send(api, manifest, "All")),
  };
}

export function planApply({ manifest, present, applied }: ObjectPreview): ClusterAction[] {
  const apply: ClusterAction["apply"] = ({ api }) => send(api, manifest);
  if (!present) return [{ summary: `create ${nameOf(manifest)}`, apply }];
  if (isDeepStrictEqual(present, applied)) return [];
  return [
    { summary: `update ${nameOf(manifest)}`, diff: diffOf(nameOf(manifest), toYaml(present), toYaml(applied)), apply },
  ];
}

export function planDeletion({ manifest, present }: ObjectPreview): ClusterAction[] {
  return present ? [deletion(nameOf(manifest), pathOf(manifest))] : [];
}

function send(api: ApiClient, manifest: Manifest, dryRun?: "All"): Promise<Manifest> {
  return api.patch(pathOf(manifest), manifest, {
    type: "apply",
    fieldManager: "kubemoor",
    force: true,
    dryRun,
  });
}

function pathOf({ apiVersion, kind, metadata: { namespace, name } }: Manifest): string {
  const group = apiVersion === "v1" ? "/api/v1" : `/apis/${apiVersion}`;
  return `${group}${namespace ? `/namespaces/${namespace}` : ""}/${kind.toLowerCase()}s/${name}`;
}

function nameOf({ kind, metadata: { namespace, name } }: Manifest): string {
  return `${kind} ${namespace ? `${namespace}/` : ""}${name}`;
}
