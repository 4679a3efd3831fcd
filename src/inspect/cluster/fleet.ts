// Reads what each node's balancer last reported.
import { type BalancerReport, readReport, REPORT_ANNOTATION } from "../../api/annotations/balancer-report.js";
import type { ObjectMeta } from "../../api/objects.js";
import type { Session } from "../../kube/session.js";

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

export async function listFleet(session: Session): Promise<FleetNode[]> {
  return (await session.listMetadata("/api/v1/nodes")).map((metadata) => fleetNodeOf(metadata, Date.now()));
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
