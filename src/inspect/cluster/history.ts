// Runs `kubemoor history`: it reads each Node's record, and the controller's.
import { readReport } from "../../api/annotations/balancer-report.js";
import { HISTORY_ANNOTATION, readHistory } from "../../api/annotations/history.js";
import { CONTROL_PLANES, type ControlPlane } from "../../api/kubemoor.js";
import { listSome } from "../../base/text.js";
import type { Session } from "../../kube/session.js";
import { listIfAllowed } from "../../replicas/observe/shared-objects.js";
import { type Incident, incidentsOf } from "./incidents.js";

const MAX_NAMED_NODES = 10;

export interface ClusterHistory {
  /** A Node counts as reporting if it has a balancer that reports. */
  readonly reportingNodes: number;
  readonly incidents: readonly Incident[];
}

export async function readClusterHistory(session: Session, warn: (warning: string) => void): Promise<ClusterHistory> {
  const [nodes, { value: controlPlanes = [], unknown }] = await Promise.all([
    session.listMetadata("/api/v1/nodes"),
    listIfAllowed<ControlPlane>(session.api, CONTROL_PLANES),
  ]);
  const records = nodes.map((metadata) => ({ node: metadata.name ?? "", episodes: readHistory(metadata) }));
  const unreadable = records.filter(({ episodes }) => !episodes).map(({ node }) => node);
  if (unreadable.length > 0)
    warn(
      `the annotation ${HISTORY_ANNOTATION} of ${listSome(unreadable, MAX_NAMED_NODES)} is damaged, or from a newer kubemoor`,
    );
  if (unknown) warn(`the controller's findings are left out: ${unknown}`);
  return {
    reportingNodes: nodes.filter((metadata) => readReport(metadata).report).length,
    incidents: incidentsOf(
      records.flatMap(({ node, episodes = [] }) => episodes.map((episode) => ({ ...episode, node }))),
      controlPlanes.flatMap(({ status }) => status?.history ?? []),
    ),
  };
}
