// Reads and writes the APIServerReplica of the replica that a command names. No controller is needed.
import { containmentAnnotation } from "../../api/annotations/containment.js";
import { type Maintenance, MAINTENANCE_ANNOTATION, readMaintenance } from "../../api/annotations/maintenance.js";
import { hasStatusCode } from "../../api/errors.js";
import {
  API_VERSION,
  type ApiServerReplica,
  FORGOTTEN_ANNOTATION,
  replicaObjectName,
  REPLICAS,
  REPORT_REQUEST_NAME,
} from "../../api/kubemoor.js";
import { parseServer } from "../../base/address.js";
import type { ApiClient } from "../../kube/api-client.js";
import type { ProbedReplica } from "../observe/replica-list.js";
import { releaseLeaseIfAllowed } from "./maintenance-lease.js";

export interface NamedReplica {
  readonly name: string;
  readonly address: string;
  /** The object name is that of the APIServerReplica, which need not exist yet. */
  readonly objectName: string;
}

export class MissingCrdsError extends Error {
  constructor() {
    super("kubemoor's CRDs are not installed: run kubemoor adopt cluster, or apply kubemoor manifests crds rbac");
  }
}

export async function listReplicaObjects(api: ApiClient): Promise<ApiServerReplica[]> {
  try {
    const { items } = await api.list<ApiServerReplica>(REPLICAS);
    return items.filter(({ metadata }) => metadata.name !== REPORT_REQUEST_NAME);
  } catch (error) {
    throw hasStatusCode(error, 404) ? new MissingCrdsError() : error;
  }
}

export function namedReplica({ name, address }: Pick<ProbedReplica, "name" | "address">): NamedReplica {
  return { name, address, objectName: replicaObjectName(parseServer(address)) };
}

/** Applies a merge patch to the replica's object, which it creates first if no controller has. */
export async function patchReplica(
  api: ApiClient,
  { objectName, address }: NamedReplica,
  patch: object,
): Promise<void> {
  const path = `${REPLICAS}/${objectName}`;
  try {
    await api.patch(path, patch);
  } catch (error) {
    if (!hasStatusCode(error, 404)) throw error;
    const object = {
      apiVersion: API_VERSION,
      kind: "APIServerReplica",
      metadata: { name: objectName },
      spec: { address },
    };
    await api.create(REPLICAS, object).catch((failure: unknown) => {
      if (!hasStatusCode(failure, 409)) throw hasStatusCode(failure, 404) ? new MissingCrdsError() : failure;
    });
    await api.patch(path, patch);
  }
}

/** An operator's own word on a replica ends whatever maintenance it was in, and the controller's claim to its drain. `forgottenAt` is null for one that is not forgotten. */
export async function overrule(
  api: ApiClient,
  target: NamedReplica,
  objects: readonly ApiServerReplica[],
  { drained, forgottenAt }: { drained: boolean; forgottenAt: string | null },
): Promise<void> {
  const annotations = {
    [FORGOTTEN_ANNOTATION]: forgottenAt,
    [MAINTENANCE_ANNOTATION]: null,
    ...containmentAnnotation(null),
  };
  await patchReplica(api, target, { metadata: { annotations }, spec: { drained } });
  await releaseLeaseIfAllowed(api, target.name, maintenanceOf(objects, target)?.node);
}

export function maintenanceOf(
  objects: readonly ApiServerReplica[],
  { address }: NamedReplica,
): Maintenance | undefined {
  const object = objects.find(({ spec }) => spec.address === address);
  return object?.spec.drained ? readMaintenance(object.metadata) : undefined;
}

export function isDrainedIn(objects: readonly ApiServerReplica[], { address }: Pick<NamedReplica, "address">): boolean {
  return objects.some(({ spec }) => spec.address === address && spec.drained);
}
