import type { Episode } from "../../api/annotations/history.js";
import { countOf, listSome } from "../../base/text.js";
import { formatAge } from "../../base/time/duration.js";
import type { ClusterHistory } from "../../inspect/cluster/history.js";
import type { Incident, IncidentEvent } from "../../inspect/cluster/incidents.js";
import { indent, renderTable } from "../output.js";

const MAX_NAMED_NODES = 5;
const DELAY_NOTE = "Nodes delay their records. To include the last minutes, run kubemoor nodes --live first.\n";

export function renderHistory({ reportingNodes, incidents }: ClusterHistory): string {
  if (incidents.length > 0) return [...incidents.map(renderIncident), DELAY_NOTE].join("\n");
  return reportingNodes > 0
    ? `No outage, drain or finding is on record. Balancers report on ${countOf(reportingNodes, "node")}.\n${DELAY_NOTE}`
    : "Nothing is on record, since no node's balancer has reported yet.\n";
}

export function describeEpisode(episode: Omit<Episode, "left">): string {
  const { replica, state, reason, since, until, isEndUnseen, times } = episode;
  const length = until && !isEndUnseen ? ` ${times > 1 ? "in" : "for"} ${lengthOf(since, until)}` : "";
  const how = `${times > 1 ? ` ${times} times` : ""}${length}`;
  const verb = until || isEndUnseen ? "was" : "has been";
  return state === "drained"
    ? `${replica} ${verb} drained${how} ${reason}`
    : `${replica} ${verb} ${state}${how}: ${reason}`;
}

export function describeResets(connections: number): string {
  return connections === 0
    ? "no connection was reset"
    : `${countOf(connections, "connection")} ${connections === 1 ? "was" : "were"} reset`;
}

function renderIncident({ since, until, events }: Incident): string {
  const rows = events.flatMap((event) =>
    linesOf(event).map((line, index) => [index === 0 ? timeOf(event.since) : "", line]),
  );
  const length = until ? `for ${lengthOf(since, until)}` : "with no end on record";
  return `${since.slice(0, 10)} ${timeOf(since)} UTC, ${length}\n${indent(renderTable(rows))}`;
}

function linesOf(event: IncidentEvent): string[] {
  if (event.kind === "finding") {
    const { condition, message, since, until } = event;
    return [`${condition} ${until ? `was false for ${lengthOf(since, until)}` : "has been false"}: ${message}`];
  }
  const { seenBy, leftBy, connectionsReset } = event;
  const seen = seenBy.length === 1 ? `Only ${seenBy[0]}` : countOf(seenBy.length, "node");
  if (event.address === "all") return [describeEpisode(event), `${seen} recorded it.`];
  const left = leftBy.length > 0 ? listSome(leftBy, MAX_NAMED_NODES) : "No node";
  return [describeEpisode(event), `${seen} recorded it. ${left} left it, and ${describeResets(connectionsReset)}.`];
}

function timeOf(time: string): string {
  return time.slice(11, 19);
}

function lengthOf(since: string, until: string): string {
  return formatAge(Date.parse(until) - Date.parse(since));
}
