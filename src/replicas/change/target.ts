// Finds the replica that `drain`, `undrain` or `forget` names, and writes its APIServerReplica. No controller is needed.
import { CONTROL_PLANE_LABEL } from "../../api/labels.js";
import { isIP } from "node:net";
import { readReport } from "../../api/annotations/balancer-report.js";
import { hasStatusCode } from "../../api/errors.js";
import { API_VERSION, type ApiServerReplica, replicaObjectName, REPLICAS } from "../../api/kubemoor.js";
import type { NodeObject } from "../../api/objects.js";
import { type Endpoint, formatEndpoint, parseServer } from "../../base/address.js";
import type { ApiClient } from "../../kube/api-client.js";
import type { Session } from "../../kube/session.js";
import type { ProbedReplica } from "../observe/replica-list.js";
import { listIfAllowed } from "../observe/shared-objects.js";

export interface NamedReplica {
  readonly name: string;
  readonly address: string;
  /** It is the name of the APIServerReplica, which need not exist yet. */
  readonly objectName: string;
}

export async function listReplicaObjects(api: ApiClient): Promise<ApiServerReplica[]> {
  try {
    return (await api.list<ApiServerReplica>(REPLICAS)).items;
  } catch (error) {
    if (!hasStatusCode(error, 404)) throw error;
    throw new Error(
      "kubemoor's CRDs are not installed: run kubemoor adopt cluster, or apply kubemoor manifests crds rbac",
    );
  }
}

export function namedReplica({ name, address }: Pick<ProbedReplica, "name" | "address">): NamedReplica {
  return { name, address, objectName: replicaObjectName(parseServer(address)) };
}

export function knownReplicas(objects: readonly ApiServerReplica[], members: readonly ProbedReplica[]): NamedReplica[] {
  const published = objects.map(({ metadata: { name: objectName = "" }, spec: { address }, status }) => ({
    name: status?.name ?? members.find((member) => member.address === address)?.name ?? objectName,
    address,
    objectName,
  }));
  const isPublished = ({ address }: ProbedReplica): boolean => published.some((each) => each.address === address);
  return [...published, ...members.filter((member) => !isPublished(member)).map(namedReplica)];
}

/** Without the controller, only the balancers remember the name of a replica that is gone. */
export async function reportedReplicas(session: Session): Promise<NamedReplica[]> {
  const nodes = await session.listMetadata("/api/v1/nodes").catch((error: unknown) => {
    // The replica can still be named by its address.
    if (hasStatusCode(error, 403)) return [];
    throw error;
  });
  const isAddress = ({ address }: { address: string }): boolean => /^([\d.]+|\[[\da-f:]+\]):\d+$/.test(address);
  return nodes.flatMap((node) => readReport(node).report?.unhealthy.filter(isAddress).map(namedReplica) ?? []);
}

/** A replica that has only just stopped is in no report yet, but its Node has its address. Replicas share one port as a rule. */
export async function replicasOfNodes(
  api: ApiClient,
  members: readonly ProbedReplica[],
  known: readonly NamedReplica[],
): Promise<NamedReplica[]> {
  const example = members[0]?.client.endpoint;
  const { value: nodes = [] } = await listIfAllowed<NodeObject>(api, "/api/v1/nodes", {
    labelSelector: CONTROL_PLANE_LABEL,
  });
  return nodes.flatMap(({ metadata: { name = "" }, status }) => {
    const own = status?.addresses?.find(
      ({ type, address }) => type === "InternalIP" && isIP(address) === isIP(example?.host ?? ""),
    );
    if (!example || !own || known.some((each) => each.name === name)) return [];
    return [namedReplica({ name, address: formatEndpoint({ host: own.address, port: example.port }) })];
  });
}

/** `wanted` is the object's name, the replica's name or its address. `orElse` takes an IP address that is not known. */
export function findReplica(
  known: readonly NamedReplica[],
  wanted: string,
  orElse?: (endpoint: Endpoint) => NamedReplica,
): NamedReplica {
  const bare = wanted.replace(/^apiserverreplica[\w.]*\//i, "");
  const named = known.filter(({ name, objectName }) => name === bare || objectName === bare);
  const addresses = [...new Set(named.map(({ address }) => address))];
  if (addresses.length > 1)
    throw new Error(`${bare} has been at ${addresses.join(" and ")}; give one of these addresses`);
  if (named[0]) return named[0];

  const endpoint = parseServer(wanted);
  const found = known.find(({ address }) => address === formatEndpoint(endpoint));
  if (found) return found;
  if (orElse && isIP(endpoint.host)) return orElse(endpoint);
  const names = [...new Set(known.map(({ name }) => name))].join(", ");
  throw new Error(
    `there is no replica ${JSON.stringify(wanted)}; the replicas are ${names}${orElse ? ". For one that is gone, give its address" : ""}`,
  );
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
    await api
      .create(REPLICAS, object)
      .catch((failure: unknown) => hasStatusCode(failure, 409) || Promise.reject(failure));
    await api.patch(path, patch);
  }
}
