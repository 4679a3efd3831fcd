// Joins what the nodes and the controller have recorded into incidents. It does no I/O.
import type { Episode } from "../../api/annotations/history.js";
import type { PastDifference } from "../../api/kubemoor.js";
import { groupBy } from "../../base/collections.js";
import { MINUTE, SECOND } from "../../base/time/clock.js";

/** Two nodes' views of one outage overlap, unless their clocks differ. */
const SAME_OUTAGE_MS = 5 * SECOND;
/** What begins this soon after something else has ended belongs with it, as the steps of a rolling upgrade do. */
const SAME_INCIDENT_MS = 5 * MINUTE;

interface Period {
  readonly since: string;
  /** The end is null if no record says that the period has ended. */
  readonly until: string | null;
}

/** `kubemoor history -o json` prints these. They only ever gain fields. */
export interface Incident extends Period {
  readonly events: readonly IncidentEvent[];
}

export type IncidentEvent = ReplicaEvent | FindingEvent;

export interface ReplicaEvent extends Omit<Episode, "left"> {
  readonly kind: "outage" | "drain";
  readonly seenBy: readonly string[];
  readonly leftBy: readonly string[];
}

export interface FindingEvent extends Period {
  readonly kind: "finding";
  readonly condition: string;
  readonly message: string;
}

export type SeenEpisode = Episode & { readonly node: string };

export function incidentsOf(episodes: readonly SeenEpisode[], differences: readonly PastDifference[]): Incident[] {
  const ofOneKind = groupBy(episodes.map(asSeen), ({ address, state }) => `${address} ${state === "drained"}`);
  const events: IncidentEvent[] = [
    ...ofOneKind.flatMap((same) => chainsOf(same, SAME_OUTAGE_MS).map(joinViews)),
    ...differences.map(({ until = null, ...each }) => ({ kind: "finding" as const, ...each, until })),
  ];
  return chainsOf(events, SAME_INCIDENT_MS).map((chain) => {
    const ends = chain.map(({ until }) => until);
    const until = ends.includes(null)
      ? null
      : new Date(Math.max(...ends.map((end) => Date.parse(end ?? "")))).toISOString();
    return { since: chain[0].since, until, events: chain };
  });
}

/** The time that a node was off is no part of an outage. */
function asSeen(episode: SeenEpisode): SeenEpisode {
  return episode.isEndUnseen ? { ...episode, until: null } : episode;
}

/** A node that died during an outage never records its end. So a period with no end takes in only what begins near its start. */
function chainsOf<T extends Period>(periods: readonly T[], gapMs: number): [T, ...T[]][] {
  const chains: [T, ...T[]][] = [];
  let reach = -Infinity;
  for (const period of periods.toSorted((a, b) => Date.parse(a.since) - Date.parse(b.since))) {
    if (Date.parse(period.since) > reach + gapMs) chains.push([period]);
    else chains.at(-1)?.push(period);
    reach = Math.max(reach, period.until ? Date.parse(period.until) : Date.parse(period.since) + SAME_INCIDENT_MS);
  }
  return chains;
}

/** The nodes that used the replica saw its failure first, and know most of the cause. Its own node cannot tell that it was cut off. */
function joinViews(views: readonly [SeenEpisode, ...SeenEpisode[]]): ReplicaEvent {
  const witness = views.find(({ left }) => left) ?? views.find(({ node, replica }) => node !== replica) ?? views[0];
  const { replica, address, state, reason } = witness;
  const ofNodes = groupBy(views, ({ node }) => node);
  // A node's last view says whether it has seen the end.
  const ends = ofNodes.flatMap((same) => same.at(-1)?.until ?? []).sort();
  return {
    kind: state === "drained" ? "drain" : "outage",
    ...{ replica, address, state, reason },
    since: views[0].since,
    until: ends[Math.floor((ends.length - 1) / 2)] ?? null,
    isEndUnseen: ofNodes.every((same) => same.at(-1)?.isEndUnseen),
    times: ofNodes.reduce(
      (most, same) =>
        Math.max(
          most,
          same.reduce((sum, { times }) => sum + times, 0),
        ),
      1,
    ),
    seenBy: ofNodes.map(([{ node }]) => node).sort(),
    leftBy: ofNodes.flatMap((same) => (same.some(({ left }) => left) ? same[0].node : [])).sort(),
    connectionsReset: views.reduce((sum, { connectionsReset }) => sum + connectionsReset, 0),
  };
}
