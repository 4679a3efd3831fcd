import { paint } from "../../base/colour.js";
import { formatAge } from "../../base/time/duration.js";
import type { FleetNode } from "../../inspect/cluster/fleet.js";
import { renderTable } from "../output.js";

export function renderNodes(nodes: readonly FleetNode[], now: number): string {
  const rows = nodes.map(({ name, adopted, overdue, report, error }) => {
    if (!report) return [name, "-", error ? "unknown" : "no", "-", "-", error ? "unreadable" : "never"];
    const { balancerVersion, replica, healthy, unhealthy, reportedAt } = report;
    const age = `${formatAge(now - Date.parse(reportedAt))} ago`;
    return [
      name,
      balancerVersion,
      overdue ? "unknown" : adopted ? "yes" : "no",
      replica ?? "-",
      `${healthy} of ${healthy + unhealthy.length}${unhealthy.length > 0 ? `, not ${unhealthy.map((each) => each.name).join(", ")}` : ""}`,
      overdue ? paint("yellow", `${age}, overdue`) : age,
    ];
  });
  return renderTable([["NAME", "VERSION", "ADOPTED", "REPLICA", "REACHES", "REPORTED"], ...rows]);
}
