// Sums up a balancer's status for `kubemoor nodes`.
import type { BalancerReport } from "../../api/annotations/balancer-report.js";
import { type Endpoint, formatEndpoint, parseServer } from "../../base/address.js";
import { chooseListener, destinationOf } from "../destination.js";
import { type BalancerStatus, ROUTE_TOPIC } from "../status.js";

/** A report is overdue when two in a row have been missed. */
const INTERVALS_UNTIL_OVERDUE = 3;
/** The next report is sent at random around its time, and by this many intervals. */
const INTERVALS_UNTIL_LATE = 1.25;

/** Counts of connections are left out, since they change all the time, and a change here is worth a report. */
export type ReportContent = Omit<BalancerReport, "reportedAt" | "nextBy">;

/** `server` is the one in the kubelet's kubeconfig, and resolves to `ips`. */
export function summariseStatus(status: BalancerStatus, server: Endpoint, ips: readonly string[]): ReportContent {
  const { serviceIp, problems } = status;
  // A cluster's first apiserver is taken for a load balancer while it is listed alone, and the other seeds have yet to start.
  const isAlone = !status.replicas.some(({ fallback, state }) => !fallback && state === "healthy");
  const replicas = status.replicas.filter(
    ({ fallback, learnedFrom }) => !fallback || (isAlone && learnedFrom.includes("endpoints")),
  );
  const isServed = serviceIp?.state === "active" && !problems.some(({ topic }) => topic === ROUTE_TOPIC);
  // A suspect is cleared or ejected within seconds, and a report lasts an hour.
  const unhealthy = replicas.filter(({ state }) => state !== "healthy" && state !== "suspect");
  const listeners = status.listen.map((address) => parseServer(address));
  const ownApiservers = replicas.filter(({ local }) => local).map(({ address }) => parseServer(address));
  return {
    balancerVersion: status.version,
    kubelet: destinationOf(server, { listeners, ownApiservers }, ips),
    listener: listeners.length > 0 ? formatEndpoint(chooseListener(listeners)) : null,
    serviceIp: isServed ? serviceIp.address : null,
    virtualAddress: status.virtualAddress?.isHeld ? status.virtualAddress.address : null,
    replica: status.replicas.find(({ inUse }) => inUse)?.name ?? null,
    healthy: replicas.length - unhealthy.length,
    unhealthy: unhealthy.map(({ name, address }) => ({ name, address })),
    drained: replicas
      .filter(({ drained }) => drained)
      .map(({ name, address }) => ({ name, address, connections: null })),
  };
}

export function stampReport(content: ReportContent, now: number, intervalMs: number): BalancerReport {
  const [reportedAt, nextBy] = [new Date(now), new Date(now + INTERVALS_UNTIL_OVERDUE * intervalMs)];
  return { ...content, reportedAt: reportedAt.toISOString(), nextBy: nextBy.toISOString() };
}

/** No report has been missed yet. */
export function isOnSchedule({ reportedAt, nextBy }: BalancerReport, now: number): boolean {
  const intervalMs = (Date.parse(nextBy) - Date.parse(reportedAt)) / INTERVALS_UNTIL_OVERDUE;
  return now < Date.parse(reportedAt) + INTERVALS_UNTIL_LATE * intervalMs;
}
