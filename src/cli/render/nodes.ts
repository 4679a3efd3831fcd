import type { BalancerReport } from "../../api/annotations/balancer-report.js";
import { paint } from "../../base/colour.js";
import { countOf } from "../../base/text.js";
import { formatAge } from "../../base/time/duration.js";
import type { Fleet } from "../../inspect/cluster/fleet.js";
import { renderTable } from "../output.js";
import { renderDrains } from "./replicas.js";

export function renderNodes({ nodes, drains }: Fleet, now: number): string {
  const withDrains = (cell: string): string[] => (drains.length > 0 ? [cell] : []);
  const rows = nodes.map(({ name, adopted, overdue, answered, report, error }) => {
    if (!report)
      return [name, "-", error ? "unknown" : "no", "-", "-", ...withDrains("-"), error ? "unreadable" : "never"];
    const { balancerVersion, replica, healthy, unhealthy, reportedAt } = report;
    const age = `${formatAge(now - Date.parse(reportedAt))} ago`;
    const doubt = answered === false ? "no answer" : overdue && "overdue";
    return [
      name,
      balancerVersion,
      overdue ? "unknown" : adopted ? "yes" : "no",
      replica ?? "-",
      `${healthy} of ${healthy + unhealthy.length}${unhealthy.length > 0 ? `, not ${unhealthy.map((each) => each.name).join(", ")}` : ""}`,
      ...withDrains(renderDrained(report)),
      doubt ? paint("yellow", `${age}, ${doubt}`) : age,
    ];
  });
  const heading = ["NAME", "VERSION", "ADOPTED", "REPLICA", "REACHES", ...withDrains("DRAINED"), "REPORTED"];
  return renderTable([heading, ...rows]) + renderDrains(drains);
}

function renderDrained({ drained }: BalancerReport): string {
  const cells = drained.map(({ name, connections }) =>
    connections === null ? name : `${name} (${countOf(connections, "connection")})`,
  );
  return cells.join(", ") || "-";
}
