// Keeps the addresses that the cluster had before `adopt cluster`. kubeadm rewrites its own ConfigMaps, so they need one of ours.
import { stringify } from "yaml";
import * as z from "zod";
import type { ConfigMapObject } from "../../api/objects.js";
import { configMapPath, describeConfigMap } from "../../check/cluster/config-maps.js";
import { type ApiClient, getIfExists } from "../../kube/api-client.js";
import { diffOf, type Step } from "../procedure.js";

export const RECORD = { namespace: "kube-system", name: "kubemoor-adoption" };
const VERSION = "1";

/** A field is missing if that place already named the balancer. `controlPlaneEndpoint` is empty if kubeadm had none. */
const addresses = z
  .object({ controlPlaneEndpoint: z.string(), clusterInfo: z.string(), kubeProxy: z.string() })
  .partial();

export type OldAddresses = z.output<typeof addresses>;

export async function readRecord(api: ApiClient): Promise<OldAddresses | undefined> {
  const object = await getIfExists<ConfigMapObject>(api, configMapPath(RECORD));
  if (object && object.data?.version !== VERSION)
    throw new Error(
      `${describeConfigMap(RECORD)} is damaged, or from a newer kubemoor; use that release, or delete it`,
    );
  return object && addresses.parse(object.data);
}

/** `present` are the addresses that are about to be replaced. */
export function writeRecord(api: ApiClient, present: OldAddresses): Step {
  return async () => {
    const before = await readRecord(api);
    const [was, will] = [before && stringify(before), stringify(addresses.parse({ ...before, ...present }))];
    if (Object.keys(present).length === 0 || was === will) return [];
    const object = {
      apiVersion: "v1",
      kind: "ConfigMap",
      metadata: RECORD,
      data: { version: VERSION, ...before, ...present },
    };
    return [
      {
        summary: `record the old addresses in ${describeConfigMap(RECORD)}`,
        diff: diffOf(RECORD.name, was, will),
        apply: () => api.patch(configMapPath(RECORD), object, { type: "apply", fieldManager: "kubemoor", force: true }),
      },
    ];
  };
}

export function deleteRecord(api: ApiClient): Step {
  return async () =>
    (await readRecord(api))
      ? [{ summary: `delete ${describeConfigMap(RECORD)}`, apply: () => api.delete(configMapPath(RECORD)) }]
      : [];
}
