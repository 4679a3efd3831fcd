import { groupBy } from "../../base/collections.js";
import { paint } from "../../base/colour.js";
import { listSome } from "../../base/text.js";
import type {
  Explanation,
  PortExplanation,
  RouteExplanation,
  RoutingDecision,
  TrafficShares,
} from "../../proxy/explain/types.js";
import { indent, renderTable } from "../output.js";

/** More names would bury the table, and -o json has them all. */
const MAX_LISTED = 4;

export function renderExplanation({ service, node, proxy, ports, findings, kernel, rules }: Explanation): string {
  const heading = renderTable([
    ["Service:", service],
    ["Seen from:", `${node.name}${node.zone ? `, in zone ${node.zone}` : ""} (${node.chosenBecause})`],
    ["Proxy:", `${proxy.kind} (${proxy.because})`],
  ]);
  const advice = findings.map(({ message, remedy }) => `${paint("yellow", "Finding:")} ${message}\n  ${remedy}\n`);
  const result =
    kernel.state === "differs"
      ? `${paint("red", "The kernel's rules differ from this routing:")}\n${indent(kernel.details.join("\n"))}\n  Run kubemoor status to see whether the proxy is running and synced. Restarting it rewrites its rules.\n`
      : `The kernel ${kernel.state === "agrees" ? paint("green", "agrees") : `was not checked: ${kernel.details.join("; ")}`}.\n`;
  const listing = rules
    ? [`Rules that the Service should have on ${node.name}\n${indent(rules.join("\n") || "none")}\n`]
    : [];
  return [heading, ...ports.map(renderPort), ...listing, ...advice, result].join("\n");
}

function renderPort({ name, port, protocol, family, routes, allNodes }: PortExplanation): string {
  const body = allNodes ? renderShares(allNodes) : groupBy(routes, decisionText).map(renderRoutes).join("\n");
  return `Port ${port}/${protocol}${name ? ` (${name})` : ""}, ${family}\n${indent(body)}`;
}

/** Renders routes that share one decision. */
function renderRoutes(routes: readonly RouteExplanation[]): string {
  const frontendOf = ({ front, address, allowedSources }: RouteExplanation): string =>
    `${front} ${address ?? "(not allocated yet)"}${allowedSources ? ` (${describeSources(allowedSources)})` : ""}`;
  const byFrontend = groupBy(routes, frontendOf).map((same) => ({
    frontend: frontendOf(same[0]),
    clients: same.map(({ client }) => client).join(", "),
  }));
  const lines = groupBy(byFrontend, ({ clients }) => clients).map(
    (same) => `From ${same[0].clients} to ${same.map(({ frontend }) => frontend).join(", ")}\n`,
  );
  return lines.join("") + indent(decisionText(routes[0] as RoutingDecision));
}

function describeSources(allowed: readonly string[]): string {
  return allowed.length > 0 ? `only from ${allowed.join(", ")}` : "closed, since no source range is of this IP family";
}

function decisionText({ outcome, reason, keysTried, endpoints, udpFlowsMayStay }: RoutingDecision): string {
  const result =
    outcome === "forward" ? paint("green", "Forwarded") : paint("red", outcome === "drop" ? "Dropped" : "Rejected");
  const keys = keysTried.map(({ key, value, matches, won }) => [
    key,
    value ?? "(no such label)",
    String(matches),
    won ? "wins" : "",
  ]);
  const rows = endpoints.map(({ address, node, zone, used, why }) => [
    address,
    node ?? "-",
    zone ?? "-",
    used ? "yes" : "no",
    why,
  ]);
  return [
    `${result}: ${reason}.\n`,
    keys.length > 0 ? renderTable([["KEY", "VALUE HERE", "MATCHES", ""], ...keys]) : "",
    rows.length > 0 ? renderTable([["ENDPOINT", "NODE", "ZONE", "USED", "WHY"], ...rows]) : "",
    udpFlowsMayStay ? "A UDP flow that began on an unused endpoint stays there for as long as that serves.\n" : "",
  ].join("");
}

function renderShares({ nodes, endpoints, unservedShare }: TrafficShares): string {
  const percent = (share: number): string => `${(100 * share).toFixed(1)}%`;
  const senders = groupBy(nodes, ({ zone, rule, outcome, sendsTo, endpointCount }) =>
    [zone, rule, outcome, sendsTo, endpointCount].join(),
  ).map((same) => {
    const { zone, rule, outcome, sendsTo, endpointCount } = same[0];
    const more = endpointCount > MAX_LISTED ? ` and ${endpointCount - MAX_LISTED} more` : "";
    const receivers = sendsTo.slice(0, MAX_LISTED).join(", ") + more;
    return [
      listSome(
        same.map(({ name }) => name),
        MAX_LISTED,
      ),
      zone ?? "-",
      rule,
      receivers || paint("red", outcome),
    ];
  });
  const shares = endpoints.map(({ address, node, zone, share }) => [address, node ?? "-", zone ?? "-", percent(share)]);
  if (unservedShare > 0) shares.push(["(none)", "-", "-", percent(unservedShare)]);
  return [
    "Pods' connections to the ClusterIP, if every node sends as many:\n",
    renderTable([["NODES", "ZONE", "RULE", "SEND TO"], ...senders]),
    renderTable([["ENDPOINT", "NODE", "ZONE", "SHARE"], ...shares]),
  ].join("\n");
}
