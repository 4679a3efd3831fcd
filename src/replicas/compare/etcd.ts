// Finds the replicas that run on a copy of etcd, which has the same objects as the original up to the split. It does no I/O.
import { groupBy } from "../../base/collections.js";
import type { LeaseView } from "../observe/lease-views.js";
import type { IdentityLease } from "../observe/shared-objects.js";
import type { Finding, TopicResult } from "../report.js";
import { unknownsOf } from "./compare.js";

export interface EtcdComparison extends TopicResult {
  /** The diverged replicas are those outside the largest group that shares an etcd. There are none if no group is the largest. */
  readonly diverged: readonly string[];
  /** The agreeing replicas are the largest group that shares an etcd. */
  readonly agreeing: readonly string[];
}

export function compareEtcds(views: readonly LeaseView[]): EtcdComparison {
  const groups: LeaseView[][] = [];
  for (const view of views.filter(({ first, second }) => first.value && second.value)) {
    const shared = groups.find((group) => group.every((other) => !lacksWrite(view, other) && !lacksWrite(other, view)));
    if (shared) shared.push(view);
    else groups.push([view]);
  }
  const unknown = unknownsOf(
    views.map(({ name, first, second }) => ({ name, unknown: first.unknown ?? second.unknown })),
  );
  const names = groups.map((group) => group.map(({ name }) => name)).sort((a, b) => b.length - a.length);
  const [largest = [], ...others] = names;
  if (others.length === 0) return { topic: "cluster", findings: [], unknown, diverged: [], agreeing: largest };

  const isTie = others[0]?.length === largest.length;
  const describe = (name: string, group: readonly string[]): string => {
    const peers = group.filter((other) => other !== name);
    if (group === largest && !isTie) return "is with the majority";
    return `${isTie ? "has split off" : "has diverged"}${peers.length > 0 ? ` with ${peers.join(" and ")}` : ""}`;
  };
  const described = names.flatMap((group) => group.map((name) => [name, describe(name, group)] as const));
  const finding: Finding = {
    topic: "cluster",
    subject: "etcd",
    values: Object.fromEntries(described.toSorted(([a], [b]) => a.localeCompare(b))),
    replicas: (isTie ? names : others).flat(),
    consequence: "These replicas do not share one etcd, so what is written through one is missing from another.",
    remedy: isTie
      ? "Decide which etcd to keep. Run kubemoor drain on the other replicas, and give them its --etcd-servers."
      : "Run kubemoor drain on each replica that has diverged. Then correct its --etcd-servers, or rejoin its etcd member.",
  };
  return {
    topic: "cluster",
    findings: [finding],
    unknown,
    diverged: isTie ? [] : finding.replicas,
    agreeing: isTie ? [] : largest,
  };
}

/** Reads from one etcd never go back in time. So a later read that has an older version of a Lease is from another etcd. */
function lacksWrite(reader: LeaseView, writer: LeaseView): boolean {
  const later = new Map(reader.second.value?.map((lease) => [lease.metadata.name, versionOf(lease)]));
  return (writer.first.value ?? []).some((lease) => (later.get(lease.metadata.name) ?? Infinity) < versionOf(lease));
}

/** Takes each Lease from the etcd in which it is still renewed, so that no replica looks stopped from across a split. */
export function newestLeases(views: readonly LeaseView[]): IdentityLease[] {
  const all = views.flatMap(({ second }) => second.value ?? []);
  return groupBy(all, ({ metadata }) => metadata.name ?? "").map((same) =>
    same.reduce((newest, each) => (versionOf(each) > versionOf(newest) ? each : newest)),
  );
}

function versionOf({ metadata }: IdentityLease): number {
  return Number(metadata.resourceVersion);
}
