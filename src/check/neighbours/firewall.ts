// kubemoor's proxy opens no firewall, where kube-proxy's iptables mode opens two things. A check fails if that is what lets traffic in.
import { familyOf } from "../../base/subnet.js";
import type { ServiceObject } from "../../api/objects.js";
import { valueOf } from "../../api/reading.js";
import type { FilterTable } from "../../kernel/firewall.js";
import { type Check, type CheckResult, failed, ok, todo } from "../check.js";

const ACCEPT_DNAT = "-m conntrack --ctstate DNAT -j ACCEPT";
const DEFAULT_NODEPORTS = [30000, 32767] as const;

export const forwardingCheck: Check = {
  id: "forwarding",
  run: ({ neighbours }) => checkForwarding(valueOf(neighbours.filterTables)),
};

export const healthPortsCheck: Check = {
  id: "health-check-ports",
  run: ({ neighbours, cluster }) => checkHealthPorts(valueOf(neighbours.filterTables), cluster?.services.value ?? []),
};

export function checkForwarding(tables: readonly FilterTable[]): CheckResult {
  const blocking = tables.filter(({ deniesForward, acceptsDnat }) => deniesForward && !acceptsDnat);
  if (blocking.length === 0) return ok("no firewall drops forwarded Service traffic by default");
  const detail = `${namesOf(blocking)} drops forwarded packets by default`;
  const remedy = remedyFor(blocking, "Accept Service traffic there", ({ manager, families: [family], name }) => {
    if (manager === "ufw") {
      const six = family === 6 ? "6" : "";
      return `add \`-A ufw${six}-before-forward ${ACCEPT_DNAT}\` above COMMIT in /etc/ufw/before${six}.rules, and run \`ufw reload\``;
    }
    return manager === "nft"
      ? `add \`ct status dnat accept\` to the forward chain of ${name}`
      : `run \`${toolOf(manager, name)} -I FORWARD ${ACCEPT_DNAT}\``;
  });
  return blocking.some(({ hasKubeForward }) => hasKubeForward)
    ? failed(`${detail}, and kube-proxy's KUBE-FORWARD chain is what accepts Service traffic`, remedy)
    : todo(detail, remedy);
}

/** A load balancer marks a node down if it cannot reach a Service's healthCheckNodePort. */
export function checkHealthPorts(tables: readonly FilterTable[], services: readonly ServiceObject[]): CheckResult {
  const closedIn = ({ deniesInput, families, openTcpPorts, portsOpenedByKubeProxy }: FilterTable): number[] => {
    const served = services.filter(({ spec }) => spec?.clusterIPs?.some((ip) => families.includes(familyOf(ip))));
    const ports = [...portsOpenedByKubeProxy, ...served.flatMap(({ spec }) => spec?.healthCheckNodePort ?? [])];
    return ports.filter((port) => deniesInput && !openTcpPorts.some(([first, last]) => port >= first && port <= last));
  };
  const blocking = tables.filter((table) => closedIn(table).length > 0);
  if (blocking.length === 0) return ok("no firewall blocks a healthCheckNodePort by default");
  const ports = [...new Set(blocking.flatMap(closedIn))].sort((a, b) => a - b);
  // The whole range is opened, since the next Service gets another port.
  const [first, last] = [Math.min(DEFAULT_NODEPORTS[0], ...ports), Math.max(DEFAULT_NODEPORTS[1], ...ports)];
  const remedy = remedyFor(blocking, "Open the NodePort range", ({ manager, name }) => {
    if (manager === "ufw") return `run \`ufw allow ${first}:${last}/tcp\``;
    if (manager === "firewalld")
      return `run \`firewall-cmd --permanent --add-port=${first}-${last}/tcp\` and \`firewall-cmd --reload\``;
    if (manager === "nft") return `add \`tcp dport ${first}-${last} accept\` to the input chain of ${name}`;
    return `run \`${toolOf(manager, name)} -I INPUT -p tcp --dport ${first}:${last} -j ACCEPT\``;
  });
  const detail = `${namesOf(blocking)} denies input by default, and does not open healthCheckNodePort ${ports.join(", ")}`;
  return blocking.some((table) => closedIn(table).some((port) => table.portsOpenedByKubeProxy.includes(port)))
    ? failed(`${detail}, which only kube-proxy's KUBE-NODEPORTS chain does`, remedy)
    : todo(detail, remedy);
}

function namesOf(tables: readonly FilterTable[]): string {
  return tables.map(({ name }) => name).join(", ");
}

function toolOf(manager: string, tableName: string): string {
  return tableName.endsWith("legacy") ? tableName : manager;
}

function remedyFor(tables: readonly FilterTable[], goal: string, stepFor: (table: FilterTable) => string): string {
  const isSaved = tables.every(({ manager }) => manager === "ufw" || manager === "firewalld");
  return `${goal}: ${[...new Set(tables.map(stepFor))].join("; ")}.${isSaved ? "" : " Save that with the firewall's other rules."}`;
}
