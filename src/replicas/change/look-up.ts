// Finds the replica that `drain`, `undrain`, `forget` or `wait` names, although it may be dead and in no list any more.
import { isIP } from "node:net";
import { type BalancerReport, readReport } from "../../api/annotations/balancer-report.js";
import { readMaintenance } from "../../api/annotations/maintenance.js";
import { hasStatusCode } from "../../api/errors.js";
import type { ApiServerReplica } from "../../api/kubemoor.js";
import { CONTROL_PLANE_LABEL } from "../../api/labels.js";
import type { NodeObject } from "../../api/objects.js";
import { type Endpoint, formatEndpoint, parseServer } from "../../base/address.js";
import type { ApiClient } from "../../kube/api-client.js";
import type { Session } from "../../kube/session.js";
import { LiveReports, type Progress } from "../fleet/live-reports.js";
import type { ProbedReplica } from "../observe/replica-list.js";
import { listIfAllowed } from "../observe/shared-objects.js";
import { type NamedReplica, namedReplica } from "./target.js";

export class UnknownReplicaError extends Error {}

interface LookUp {
  readonly objects: readonly ApiServerReplica[];
  readonly members: readonly ProbedReplica[];
  /** With this, the balancers may be asked to report at once. */
  readonly progress?: Progress;
  /** `orElse` gives the replica for an IP address that no known replica has. */
  readonly orElse?: (endpoint: Endpoint) => NamedReplica;
}

/** `wanted` is any name that `kubemoor status` may show. */
export async function lookUpReplica(
  session: Session,
  wanted: string,
  { objects, members, progress, orElse }: LookUp,
): Promise<NamedReplica> {
  const known = knownReplicas(objects, members);
  const isKnown = (): boolean => known.some(({ name }) => name === wanted);
  if (!isKnown()) known.push(...namedIn(await unlessForbidden(lastReports(session))));
  if (isKnown()) return findReplica(known, wanted);
  const ofNodes = await replicasOfNodes(session.api, members);
  known.push(...ofNodes.filter(({ name }) => !known.some((each) => each.name === name)));
  // Where the apiservers have Nodes, a name that is still unknown is mistyped, and not worth a report from the whole fleet.
  const isName = /^[a-z][\w.-]*$/i.test(wanted) && !known.some(({ objectName }) => objectName === wanted);
  if (progress && isName && ofNodes.length === 0)
    known.push(...namedIn(await unlessForbidden(freshReports(session, progress))));
  return findReplica(known, wanted, orElse);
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

async function lastReports(session: Session): Promise<BalancerReport[]> {
  return (await session.listMetadata("/api/v1/nodes")).flatMap((node) => readReport(node).report ?? []);
}

async function freshReports(session: Session, progress: Progress): Promise<BalancerReport[]> {
  const nodes = await LiveReports.during(session, progress, (live) => live.askAndWait());
  return nodes.flatMap(({ report }) => report ?? []);
}

/** The replica can still be named by its address. */
function unlessForbidden(reports: Promise<BalancerReport[]>): Promise<BalancerReport[]> {
  return reports.catch((error: unknown) => (hasStatusCode(error, 403) ? [] : Promise.reject(error)));
}

/** Without the controller, only the balancers remember the name of a replica that is gone. */
function namedIn(reports: readonly BalancerReport[]): NamedReplica[] {
  const isAddress = ({ address }: { address: string }): boolean => /^([\d.]+|\[[\da-f:]+\]):\d+$/.test(address);
  return reports.flatMap(({ unhealthy, drained }) => [...unhealthy, ...drained].filter(isAddress).map(namedReplica));
}

/** A replica that has only just stopped is in no report yet, but its Node has its address. Replicas share one port as a rule. */
async function replicasOfNodes(api: ApiClient, members: readonly ProbedReplica[]): Promise<NamedReplica[]> {
  const example = members[0]?.client.endpoint;
  const { value: nodes = [] } = await listIfAllowed<NodeObject>(api, "/api/v1/nodes", {
    labelSelector: CONTROL_PLANE_LABEL,
  });
  return nodes.flatMap(({ metadata: { name = "" }, status }) => {
    const own = status?.addresses?.find(
      ({ type, address }) => type === "InternalIP" && isIP(address) === isIP(example?.host ?? ""),
    );
    if (!example || !own) return [];
    return [namedReplica({ name, address: formatEndpoint({ host: own.address, port: example.port }) })];
  });
}

/** `wanted` is the object's name, the replica's name or its address. */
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
