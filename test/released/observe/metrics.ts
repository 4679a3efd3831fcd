import type { Scenario } from "../scenario/scenario.js";

const PORTS = { balancer: 7446, proxy: 10249, controller: 7449 };
/** Alerts select on the values of these labels. */
const ENUMERATED_LABELS: Readonly<Record<string, readonly string[]>> = {
  kubemoor_replica_state: ["state"],
  kubemoor_connections_refused_total: ["reason"],
  kubemoor_relayed_bytes_total: ["to"],
  kubemoor_control_plane_condition: ["type"],
  kubeproxy_sync_proxy_rules_no_local_endpoints_total: ["ip_family", "traffic_policy"],
};

export async function observeMetrics({ http }: Scenario): Promise<string[]> {
  const facts: string[] = [];
  for (const [daemon, port] of Object.entries(PORTS)) {
    const reply = await http.get(`http://127.0.0.1:${port}/metrics`).catch(() => undefined);
    facts.push(...(reply?.body.split("\n") ?? []).flatMap(describeLine).map((fact) => `${daemon} ${fact}`));
  }
  return facts;
}

function describeLine(line: string): string[] {
  const [, declared, type] = /^# TYPE (\w+) (\w+)/.exec(line) ?? [];
  if (declared) return [`${declared} is a ${type}`];

  const [, series, labels = ""] = /^(\w+)(?:\{(.*)\})? /.exec(line) ?? [];
  if (!series) return [];
  const name = series.replace(/_(bucket|count|sum)$/, "");
  return [...labels.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].flatMap(([, label = "", value]) => [
    `${name} has label ${label}`,
    ...(ENUMERATED_LABELS[name]?.includes(label) ? [`${name} has label ${label}="${value}"`] : []),
  ]);
}
