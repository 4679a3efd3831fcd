// Applies kubemoor's own API objects, and deletes them again.
import { isDeepStrictEqual } from "node:util";
import { stringify } from "yaml";
import { hasStatusCode } from "../../api/errors.js";
import { INVENTORIES } from "../../api/kubemoor.js";
import type { ObjectMeta } from "../../api/objects.js";
import { crds } from "../../deploy/crds.js";
import { allPermissions } from "../../deploy/rbac.js";
import { type ApiClient, getIfExists } from "../../kube/api-client.js";
import { listOwnWorkloads } from "../../kube/own-objects.js";
import { listIfAllowed } from "../../replicas/observe/shared-objects.js";
import { type Action, diffOf, type Step } from "../procedure.js";
import type { ClusterContext } from "./context.js";

interface Manifest {
  readonly apiVersion: string;
  readonly kind: string;
  readonly metadata: ObjectMeta;
}

function pathOf({ apiVersion, kind, metadata: { namespace, name } }: Manifest): string {
  const group = apiVersion === "v1" ? "/api/v1" : `/apis/${apiVersion}`;
  return `${group}${namespace ? `/namespaces/${namespace}` : ""}/${kind.toLowerCase()}s/${name}`;
}

function nameOf({ kind, metadata: { namespace, name } }: Manifest): string {
  return `${kind} ${namespace ? `${namespace}/` : ""}${name}`;
}

/** Asks the apiserver what a server-side apply would change, as `kubectl diff` does. */
export async function planApply(api: ApiClient, object: object): Promise<Action[]> {
  const manifest = object as Manifest;
  const send = (dryRun?: "All"): Promise<Manifest> =>
    api.patch(pathOf(manifest), manifest, { type: "apply", fieldManager: "kubemoor", force: true, query: { dryRun } });
  const content = (each: Manifest): object => ({ ...each, metadata: undefined, status: undefined });
  const before = await getIfExists<Manifest>(api, pathOf(manifest));
  if (!before) return [{ summary: `create ${nameOf(manifest)}`, apply: () => send() }];
  const [was, will] = [content(before), content(await send("All"))];
  if (isDeepStrictEqual(was, will)) return [];
  return [
    {
      summary: `update ${nameOf(manifest)}`,
      diff: diffOf(nameOf(manifest), stringify(was), stringify(will)),
      apply: () => send(),
    },
  ];
}

export function installObjects({ api }: ClusterContext): Step {
  return async () =>
    (await Promise.all([...crds(), ...allPermissions()].map((object) => planApply(api, object)))).flat();
}

export function deleteObjects({ api, narrator }: ClusterContext): Step {
  return async () => {
    const [controller] = await listOwnWorkloads(api, "controller");
    const { value: inventories = [] } = await listIfAllowed(api, INVENTORIES);
    if (controller || inventories.length > 0) {
      const user = controller
        ? `Deployment ${controller.metadata.namespace}/${controller.metadata.name} needs them`
        : "NodeInventory objects would go with them";
      narrator.warn(`kubemoor's CRDs and permissions stay, since ${user}`);
      return [];
    }
    const all = [...allPermissions(), ...crds()] as Manifest[];
    const existing = await Promise.all(all.map(async (each) => ((await getIfExists(api, pathOf(each))) ? [each] : [])));
    // A CRD that an earlier run deleted takes a moment to go.
    const unlessGone = (error: unknown): unknown => hasStatusCode(error, 404) || Promise.reject(error);
    return existing
      .flat()
      .map((each) => ({ summary: `delete ${nameOf(each)}`, apply: () => api.delete(pathOf(each)).catch(unlessGone) }));
  };
}
