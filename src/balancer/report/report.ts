// Sums up a balancer's status for `kubemoor nodes`.
import { lookup } from "node:dns/promises";
import type { BalancerReport } from "../../api/annotations/balancer-report.js";
import { type Endpoint, formatEndpoint, isLoopback, parseServer } from "../../base/address.js";
import { type BalancerStatus, ROUTE_TOPIC } from "../status.js";

/** A report is overdue when two in a row have been missed. */
const INTERVALS_UNTIL_OVERDUE = 3;

export type ReportContent = Omit<BalancerReport, "reportedAt" | "nextBy">;

/** `server` is the one in the kubelet's kubeconfig. */
export async function summariseStatus(status: BalancerStatus, server: Endpoint): Promise<ReportContent> {
  const { serviceIp, problems } = status;
  const replicas = status.replicas.filter(({ fallback }) => !fallback);
  const isServed = serviceIp?.state === "active" && !problems.some(({ topic }) => topic === ROUTE_TOPIC);
  // A suspect is cleared or ejected within seconds, and a report lasts an hour.
  const unhealthy = replicas.filter(({ state }) => state !== "healthy" && state !== "suspect");
  return {
    balancerVersion: status.version,
    kubelet: await kubeletDestination(server, status),
    listener: status.listen[0] ?? null,
    serviceIp: isServed ? serviceIp.address : null,
    replica: status.replicas.find(({ inUse }) => inUse)?.name ?? null,
    healthy: replicas.length - unhealthy.length,
    unhealthy: unhealthy.map(({ name, address }) => ({ name, address })),
  };
}

export function stampReport(content: ReportContent, now: number, intervalMs: number): BalancerReport {
  const [reportedAt, nextBy] = [new Date(now), new Date(now + INTERVALS_UNTIL_OVERDUE * intervalMs)];
  return { ...content, reportedAt: reportedAt.toISOString(), nextBy: nextBy.toISOString() };
}

async function kubeletDestination(
  server: Endpoint,
  { listen, replicas }: BalancerStatus,
): Promise<ReportContent["kubelet"]> {
  const isListenerPort = listen.some((address) => parseServer(address).port === server.port);
  // A name may lead to the listener through /etc/hosts. One that does not resolve leads nowhere.
  const host = isListenerPort ? ((await lookup(server.host).catch(() => undefined))?.address ?? "") : server.host;
  if (isListenerPort && (isLoopback(host) || listen.includes(formatEndpoint(server)))) return "balancer";
  const isOwn = replicas.some(
    ({ local, fallback, address }) =>
      local &&
      !fallback &&
      (isLoopback(host) ? parseServer(address).port === server.port : address === formatEndpoint(server)),
  );
  return isOwn ? "own apiserver" : "elsewhere";
}
