// Reads what each node's balancer last reported.
import { type BalancerReport, readReport, REPORT_ANNOTATION } from "../../api/annotations/balancer-report.js";
import { type ApiServerReplica, REPLICAS } from "../../api/kubemoor.js";
import type { ObjectMeta } from "../../api/objects.js";
import type { Session } from "../../kube/session.js";
import { type DrainInForce, drainsIn } from "../../replicas/drains-in-force.js";
import { LiveReports, type Progress } from "../../replicas/fleet/live-reports.js";
import { listIfAllowed } from "../../replicas/observe/shared-objects.js";

/** `kubemoor nodes -o json` prints these. They only ever gain fields. */
export interface FleetNode {
  readonly name: string;
  /** The kubelet needs no load balancer, by a report that is not overdue. */
  readonly adopted: boolean;
  /** The balancer has stopped reporting, so the report may no longer be true. */
  readonly overdue: boolean;
  readonly report: BalancerReport | null;
  /** It says why the Node's annotation could not be read. */
  readonly error: string | null;
}

export interface Fleet {
  /** `answered` is null unless the balancers were asked. */
  readonly nodes: readonly (FleetNode & { readonly answered: boolean | null })[];
  readonly drains: readonly DrainInForce[];
}

/** With `asking`, every balancer reports first. */
export async function readFleet(session: Session, asking: Progress | undefined): Promise<Fleet> {
  const { value: objects = [] } = await listIfAllowed<ApiServerReplica>(session.api, REPLICAS);
  const listed = asking
    ? await LiveReports.during(session, asking, (live) => live.askAndWait())
    : (await session.listMetadata("/api/v1/nodes")).map((metadata) => ({ metadata, hasAnswered: null }));
  const nodes = listed.map(({ metadata, hasAnswered }) => ({
    ...fleetNodeOf(metadata, Date.now()),
    answered: hasAnswered,
  }));
  const named = nodes.flatMap(({ report }) => report?.drained ?? []);
  return { nodes, drains: drainsIn(objects, named) };
}

export function fleetNodeOf(metadata: ObjectMeta, now: number): FleetNode {
  const { report = null, error } = readReport(metadata);
  const overdue = report !== null && Date.parse(report.nextBy) < now;
  return {
    name: metadata.name ?? "",
    adopted: report !== null && !overdue && report.kubelet !== "elsewhere",
    overdue,
    report,
    error: error ? `the annotation ${REPORT_ANNOTATION} of Node ${metadata.name} ${error}` : null,
  };
}
