// What an action on a cluster can reach, and the edit of a file in a ConfigMap.
import { hasStatusCode } from "../../api/errors.js";
import { diffOf } from "../../base/diff.js";
import { setField } from "../../base/yaml/edit.js";
import type { FieldPath } from "../../base/yaml/file.js";
import {
  type ConfigMapKey,
  configMapPath,
  describeConfigMap,
  type EmbeddedFile,
} from "../../inspect/cluster/config-maps.js";
import type { ApiClient } from "../../kube/api-client.js";
import { type Action, type Patience } from "../plan.js";

export interface ClusterPorts extends Patience {
  readonly api: ApiClient;
}

export type ClusterAction = Action<ClusterPorts>;

/** Plans the edits of one file, each on the result of the one before. A write is refused if somebody else has changed the file. */
export class EmbeddedEditor {
  constructor(private embedded: EmbeddedFile | null | undefined) {}

  /** With undefined, the field is removed. The annotations change in the same write. */
  set(field: FieldPath, value: unknown, change: string, annotations?: object): ClusterAction[] {
    if (!this.embedded) return [];
    const { at, object, file } = this.embedded;
    const edited = setField(file, field, value);
    if (edited === file) return [];
    this.embedded = { at, object, file: edited };
    const path = `/data/${at.key}`;
    const patch = [
      { op: "test", path, value: file.text },
      { op: "replace", path, value: edited.text },
      ...(annotations
        ? [{ op: "add", path: "/metadata/annotations", value: { ...object.metadata.annotations, ...annotations } }]
        : []),
    ];
    return [
      {
        summary: `${change} in ${describeConfigMap(at)}`,
        diff: diffOf(`${at.name}/${at.key}`, file.text, edited.text),
        apply: ({ api }) =>
          api.patch(configMapPath(at), patch, { type: "json" }).catch((error: unknown) => {
            if (!hasStatusCode(error, 422)) throw error;
            throw new Error(`something else has just changed ${describeConfigMap(at)}; run this again`, {
              cause: error,
            });
          }),
      },
    ];
  }
}

/** `data` is a merge patch. The ConfigMap need not exist. */
export async function patchConfigMap(api: ApiClient, metadata: Omit<ConfigMapKey, "key">, data: object): Promise<void> {
  const fields = Object.fromEntries(Object.entries(data).filter(([, value]) => value !== null));
  await api
    .create(`/api/v1/namespaces/${metadata.namespace}/configmaps`, { metadata, data: fields })
    .catch((error: unknown) => {
      if (!hasStatusCode(error, 409)) throw error;
      return api.patch(configMapPath(metadata), { data });
    });
}

/** A CRD that an earlier run deleted takes a moment to go, so the object may be gone by now. */
export function deletion(name: string, path: string): ClusterAction {
  const unlessGone = (error: unknown): unknown => hasStatusCode(error, 404) || Promise.reject(error);
  return { summary: `delete ${name}`, apply: ({ api }) => api.delete(path).catch(unlessGone) };
}
