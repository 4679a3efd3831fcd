import type { BalancerReport } from "../../api/annotations/balancer-report.js";
import { paint } from "../../base/colour.js";
import { countOf } from "../../base/text.js";
import { formatAge } from "../../base/time/duration.js";
import type { Fleet } from "../../inspect/cluster/fleet.js";
import { renderTable } from "../output.js";
import { renderDrains } from "./replicas.js";

export function renderNodes({ nodes, drains }: Fleet, now: number): string {
  const withDrains = (cell: string): string[] => (drains.length > 0 ? [cell] : []);
  const rows = nodes.map(({ name, ready, proxy, adopted, overdue, answered, current, report, error }) => {
    const known = [name, ready ? "Ready" : paint("red", "NotReady")];
    const proxyCell = proxy && !ready ? "unknown" : (proxy ?? "-");
    if (!report)
      return [
        ...known,
        "-",
        error ? "unknown" : "no",
        "-",
        "-",
        ...withDrains("-"),
        proxyCell,
        error ? "unreadable" : "never",
      ];
    const { balancerVersion, replica, healthy, unhealthy, reportedAt } = report;
    const age = `${formatAge(now - Date.parse(reportedAt))} ago`;
    const doubt = answered === false ? "no answer" : overdue && "overdue";
    const dated = (cell: string): string => (current || cell === "-" ? cell : `was ${cell}`);
    const others = unhealthy.length > 0 ? `, not ${unhealthy.map((each) => each.name).join(", ")}` : "";
    return [
      ...known,
      dated(balancerVersion),
      overdue ? "unknown" : adopted ? "yes" : "no",
      dated(replica ?? "-"),
      dated(`${healthy} of ${healthy + unhealthy.length}${others}`),
      ...withDrains(dated(renderDrained(report))),
      proxyCell,
      doubt ? paint("yellow", `${age}, ${doubt}`) : age,
    ];
  });
  const heading = [
    "NAME",
    "STATUS",
    "VERSION",
    "ADOPTED",
    "REPLICA",
    "REACHES",
    ...withDrains("DRAINED"),
    "PROXY",
    "REPORTED",
  ];
  return renderTable([heading, ...rows]) + renderHolders(nodes) + renderDrains(drains);
}

/** A node that has died goes on claiming the address, beside the one that has taken it over. */
function renderHolders(nodes: Fleet["nodes"]): string {
  const claiming = nodes.filter(({ report }) => report?.virtualAddress);
  const present = claiming.filter(({ current }) => current);
  const lines = (present.length > 0 ? present : claiming).map(({ name, current, report }) =>
    current
      ? `${name} holds the virtual address ${report?.virtualAddress}.`
      : `${name} held the virtual address ${report?.virtualAddress} when it last reported.`,
  );
  return lines.length > 0 ? `\n${lines.join("\n")}\n` : "";
}

function renderDrained({ drained }: BalancerReport): string {
  const cells = drained.map(({ name, connections }) =>
    connections === null ? name : `${name} (${countOf(connections, "connection")})`,
  );
  return cells.join(", ") || "-";
}
