import { isOut } from "../../apiservers/picker/order.js";
import type { BalancerStatus, ReplicaStatus, VirtualAddressStatus } from "../../balancer/status.js";
import { paint } from "../../base/colour.js";
import { countOf } from "../../base/text.js";
import { formatAge } from "../../base/time/duration.js";
import { isTrafficAtRisk, type Problem } from "../../daemon/problems.js";
import type { ProxyStatus } from "../../proxy/status.js";
import type { OnDemandStatus } from "../../workstation/balancer/control.js";
import { indent, renderTable } from "../output.js";
import { describeEpisode, describeResets } from "./history.js";

const SHOWN_EPISODES = 5;

export function renderBalancer(status: BalancerStatus, now: number): string {
  const age = (time: string): string => formatAge(now - Date.parse(time));
  const healthy = status.replicas.filter(({ state }) => state === "healthy").length;
  const { open, limit } = status.connections;
  const heading =
    `Balancer ${status.version} on ${status.listen.join(" and ")}, up ${age(status.startedAt)}: ` +
    `${healthy} of ${status.replicas.length} replicas healthy, ${open} of ${limit} connections open\n`;

  const rows = status.replicas.map((replica) => [
    `${replica.inUse ? "*" : " "} ${replica.name}`,
    replica.address,
    paint(colourOf(replica), replica.state) + (replica.drained ? ", drained" : ""),
    age(replica.since),
    replica.learnedFrom.join(",") + (replica.local ? " (local)" : "") + (replica.fallback ? " (fallback)" : ""),
    renderLatency(replica, age),
    String(replica.connections),
    replica.reason,
  ]);
  const table = renderTable([
    ["  NAME", "ADDRESS", "STATE", "SINCE", "LEARNED FROM", "LATENCY", "CONNS", "REASON"],
    ...rows,
  ]);
  const { serviceIp, virtualAddress: virtual } = status;
  const holding =
    virtual &&
    `Virtual address ${virtual.address} is ${virtual.isHeld ? `on this node, with ${renderConnections(virtual)}` : "not on this node"}\n`;
  const rule = serviceIp && `ClusterIP ${serviceIp.address ?? "(auto)"} is ${serviceIp.state}: ${serviceIp.reason}\n`;
  const problems = renderProblems(
    status.problems.filter(({ topic }) => topic !== "ClusterIP"),
    age,
  );
  // A balancer of an earlier release does not say.
  const drains = status.drains?.isFollowed === false && `Drains are not followed: ${status.drains.reason}\n`;
  return [
    heading,
    rows.length > 0 && `${table}\n* gets new connections\n`,
    rule,
    holding,
    drains,
    renderLately(status, age),
    problems,
  ]
    .filter(Boolean)
    .join("\n");
}

/** The table has what still lasts. A balancer of an earlier release keeps no history. */
function renderLately({ history = [] }: BalancerStatus, age: (time: string) => string): string {
  const ended = history.filter(({ until }) => until !== null).slice(-SHOWN_EPISODES);
  const rows = ended.map((episode) => [
    `${age(episode.since)} ago`,
    describeEpisode(episode) +
      (episode.left ? `. This node left it, and ${describeResets(episode.connectionsReset)}` : ""),
  ]);
  return rows.length > 0 ? `Lately:\n${indent(renderTable(rows))}` : "";
}

export function renderOnDemand({
  port,
  server = "no client yet",
  pid,
  hasPort,
  replicas,
  log,
}: OnDemandStatus): string {
  const standby = hasPort ? "" : ", standing by while another program has that port";
  const rows = replicas.map(({ name, address, state, reason }) => [`  ${name}`, address, state, reason]);
  const table = renderTable([["  NAME", "ADDRESS", "STATE", "REASON"], ...rows]);
  return `Balancer on demand for ${server}, on port ${port}${standby} (pid ${pid}, log ${log})\n\n${table}`;
}

function renderConnections({ connections, limit }: VirtualAddressStatus): string {
  return limit === undefined ? countOf(connections, "connection") : `${connections} of ${limit} connections open`;
}

/** A balancer of an earlier release does not say when it measured. */
function renderLatency({ state, latencyMs, latencyMeasuredAt }: ReplicaStatus, age: (time: string) => string): string {
  if (latencyMs === null || isOut(state)) return "-";
  return `${latencyMs}ms${latencyMeasuredAt ? ` (${age(latencyMeasuredAt)} ago)` : ""}`;
}

function colourOf({ state }: ReplicaStatus): "green" | "yellow" | "red" {
  if (state === "healthy") return "green";
  return isOut(state) ? "red" : "yellow";
}

export function renderProxy(status: ProxyStatus, now: number): string {
  const age = (time: string): string => formatAge(now - Date.parse(time));
  const { lastSync, counts, skipped } = status;
  const summary = [
    `Proxy ${status.version} for ${status.node}, up ${age(status.startedAt)}: ${renderProxyState(status)}`,
    `  ${countOf(counts.services, "Service")}, ${countOf(counts.fronts, "frontend")}, ${countOf(counts.endpoints, "endpoint")}`,
    status.watchesNodes && "  watching all Nodes' labels, for topology keys",
    lastSync && `  last sync ${age(lastSync.at)} ago: ${lastSync.kind}, took ${lastSync.tookMs} ms`,
    status.apiserver
      ? `  using the apiserver at ${status.apiserver}`
      : "  no apiserver is healthy, so the rules stay as they are",
  ];
  const skips = renderTable([
    ["SERVICE", "WHAT IS INVALID OR SKIPPED"],
    ...skipped.map(({ service, reason }) => [service, reason]),
  ]);
  return [`${summary.filter(Boolean).join("\n")}\n`, skipped.length > 0 && skips, renderProblems(status.problems, age)]
    .filter(Boolean)
    .join("\n");
}

function renderProxyState({ synced, healthy, problems }: ProxyStatus): string {
  if (!synced) return paint("red", "not synced yet");
  if (!healthy) return paint("red", "stuck");
  return isTrafficAtRisk(problems) ? paint("red", "traffic may be wrong") : paint("green", "synced");
}

function renderProblems(problems: readonly Problem[], age: (time: string) => string): string {
  const label = ({ affectsTraffic, since }: Problem): string =>
    affectsTraffic ? paint("red", `Error, for ${age(since)}:`) : paint("yellow", "Warning:");
  return problems
    .map(
      (problem) => `${label(problem)} ${problem.message}
`,
    )
    .join("");
}
