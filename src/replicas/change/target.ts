// Finds the replica that `drain`, `undrain` or `forget` names, and writes its APIServerReplica. No controller is needed.
import { CONTROL_PLANE_LABEL } from "../../api/labels.js";
import { isIP } from "node:net";
import { readReport } from "../../api/annotations/balancer-report.js";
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
import type { NodeObject } from "../../api/objects.js";
import { type Endpoint, formatEndpoint, parseServer } from "../../base/address.js";
import type { ApiClient } from "../../kube/api-client.js";
import type { Session } from "../../kube/session.js";
import type { ProbedReplica } from "../observe/replica-list.js";
import { listIfAllowed } from "../observe/shared-objects.js";
import { releaseLeaseIfAllowed } from "./maintenance-lease.js";

export interface NamedReplica {
  readonly name: string;
  readonly address: string;
  /** It is the name of the APIServerReplica, which need not exist yet. */
  readonly objectName: string;
}

export class UnknownReplicaError extends Error {}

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

function knownReplicas(objects: readonly ApiServerReplica[], members: readonly ProbedReplica[]): NamedReplica[] {
  const published = objects.map(({ metadata, spec: { address }, status }) => {
    const name = status?.name ?? members.find((member) => member.address === address)?.name;
    const objectName = metadata.name ?? "";
    return { name: name ?? readMaintenance(metadata)?.node ?? objectName, address, objectName };
  });
  const isPublished = ({ address }: ProbedReplica): boolean => published.some((each) => each.address === address);
  return [...published, ...members.filter((member) => !isPublished(member)).map(namedReplica)];
}

/** Finds a replica by any name that `kubemoor status` may show, although it may be dead and in no list any more. */
export async function lookUpReplica(
  session: Session,
  wanted: string,
  { objects, members }: { objects: readonly ApiServerReplica[]; members: readonly ProbedReplica[] },
  orElse?: (endpoint: Endpoint) => NamedReplica,
): Promise<NamedReplica> {
  const known = knownReplicas(objects, members);
  const isKnown = (): boolean => known.some(({ name }) => name === wanted);
  if (!isKnown()) known.push(...(await reportedReplicas(session)));
  if (!isKnown()) known.push(...(await replicasOfNodes(session.api, members, known)));
  return findReplica(known, wanted, orElse);
}

/** Without the controller, only the balancers remember the name of a replica that is gone. */
async function reportedReplicas(session: Session): Promise<NamedReplica[]> {
  const nodes = await session.listMetadata("/api/v1/nodes").catch((error: unknown) => {
    // The replica can still be named by its address.
    if (hasStatusCode(error, 403)) return [];
    throw error;
  });
  const isAddress = ({ address }: { address: string }): boolean => /^([\d.]+|\[[\da-f:]+\]):\d+$/.test(address);
  const reports = nodes.flatMap((node) => readReport(node).report ?? []);
  return reports.flatMap(({ unhealthy, drained }) => [...unhealthy, ...drained].filter(isAddress).map(namedReplica));
}

/** A replica that has only just stopped is in no report yet, but its Node has its address. Replicas share one port as a rule. */
async function replicasOfNodes(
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
function findReplica(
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
  throw new UnknownReplicaError(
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
    await api.create(REPLICAS, object).catch((failure: unknown) => {
      if (!hasStatusCode(failure, 409)) throw hasStatusCode(failure, 404) ? new MissingCrdsError() : failure;
    });
    await api.patch(path, patch);
  }
}

/** An operator's own word on a replica ends whatever maintenance it was in. `forgottenAt` is null for one that is not forgotten. */
export async function overrule(
  api: ApiClient,
  target: NamedReplica,
  objects: readonly ApiServerReplica[],
  { drained, forgottenAt }: { drained: boolean; forgottenAt: string | null },
): Promise<void> {
  const annotations = { [FORGOTTEN_ANNOTATION]: forgottenAt, [MAINTENANCE_ANNOTATION]: null };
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
