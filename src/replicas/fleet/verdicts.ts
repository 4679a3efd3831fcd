// Says what the balancers' reports mean for a replica that is to be drained. It does no I/O.
import type { BalancerReport } from "../../api/annotations/balancer-report.js";
import type { ObjectMeta } from "../../api/objects.js";
import { countOf, listSome } from "../../base/text.js";

const MAX_NAMED_NODES = 10;

export interface ReportingNode {
  readonly name: string;
  readonly metadata: ObjectMeta;
  readonly isReady: boolean;
  /** The report was written after it was asked for. */
  readonly hasAnswered: boolean;
  /** A node that has never run a balancer has none. */
  readonly report: BalancerReport | undefined;
}

interface DrainTarget {
  readonly name: string;
  readonly address: string;
}

/** A Node that is not Ready may be switched off, so nobody waits for it. */
function isAwaited({ report, isReady, hasAnswered }: ReportingNode): boolean {
  return report !== undefined && isReady && !hasAnswered;
}

export function describeSilent(nodes: readonly ReportingNode[]): string | undefined {
  const silent = nodes.filter(isAwaited);
  if (silent.length === 0) return undefined;
  return `no answer came from the balancer on ${namesOf(silent)}, which may not follow drains; kubemoor status there says why`;
}

/** Only a fresh report counts, since an old one may tell of an outage that has ended. */
export function describeStranded(nodes: readonly ReportingNode[], target: DrainTarget): string | undefined {
  const stranded = nodes.filter(({ report, hasAnswered }) => hasAnswered && report && dependsOn(report, target));
  if (stranded.length === 0) return undefined;
  return `${namesOf(stranded)} would be left with no replica, since ${target.name} is the only one in reach that is not drained; kubemoor status there says why`;
}

function dependsOn({ healthy, unhealthy, drained, replica }: BalancerReport, { name, address }: DrainTarget): boolean {
  const isUnhealthy = (other: string): boolean => unhealthy.some((each) => each.address === other);
  const idle = drained.filter((each) => each.address !== address && !isUnhealthy(each.address));
  // The replica in use is the best that the node has, so if that is another, the node has a choice.
  const isInUse = replica === name || replica === address || address.startsWith(`${replica}:`);
  return isInUse && !isUnhealthy(address) && healthy - idle.length === 1;
}

/** Returns undefined once no balancer carries a connection to the replica. */
export function describeCarriers(nodes: readonly ReportingNode[], { address }: DrainTarget): string | undefined {
  const left = nodes.flatMap((node) => {
    if (!node.hasAnswered) return isAwaited(node) ? `${node.name} (no answer)` : [];
    const { connections = 0 } = node.report?.drained.find((each) => each.address === address) ?? {};
    if (connections === null) return `${node.name} (it cannot read conntrack)`;
    return connections > 0 ? `${node.name} (${countOf(connections, "connection")})` : [];
  });
  return left.length > 0 ? listSome(left, MAX_NAMED_NODES) : undefined;
}

export function describeUnbalanced(nodes: readonly ReportingNode[]): string | undefined {
  const without = nodes.filter(({ report, isReady }) => isReady && !report);
  return without.length > 0 ? `no balancer reports on ${namesOf(without)}, so a drain moves nothing there` : undefined;
}

function namesOf(nodes: readonly ReportingNode[]): string {
  return listSome(
    nodes.map(({ name }) => name),
    MAX_NAMED_NODES,
  );
}
