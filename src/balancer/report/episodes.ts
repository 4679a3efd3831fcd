// Records each time that a replica was out or drained, as this node saw it. `status` shows these, and they go into the Node's history.
import { type Episode, MAX_EPISODES, storableText } from "../../api/annotations/history.js";
import type { Replica } from "../../apiservers/health/replica.js";
import { assessmentOf, etcdFailureOf } from "../../apiservers/health/state.js";
import { mayBeEtcd } from "../../apiservers/health/symptom.js";
import type { Picker } from "../../apiservers/picker/picker.js";
import { compareText } from "../../base/text.js";
import { type Clock, HOUR, MINUTE, SECOND, Timer } from "../../base/time/clock.js";
import type { Drains } from "../../kube/drains.js";

const DRAINED = "drained";
const UNUSABLE = "unusable";
/** A replica that fails again this soon is flapping, and must not push the rest of the night out of the record. */
const FLAP_MS = MINUTE;
/** A suspicion that ends sooner was a false alarm. One that lasts is an outage with no sound replica to compare with. */
const FALSE_ALARM_MS = 10 * SECOND;
const KEPT_MS = 14 * 24 * HOUR;
/** A replica that has lost etcd may pass through these states before its /readyz says so. */
const VAGUE_STATES: readonly string[] = ["unchecked", "unproven", "suspect", "unready"];

type EpisodeSubject = Pick<Replica, "name" | "address" | "connections">;
const ALL_REPLICAS: EpisodeSubject = { name: "every replica", address: "all", connections: 0 };

interface OpenEpisode extends Episode {
  /** The node was using the replica when this began. */
  wasInUse: boolean;
  /** No later cause replaces this one. */
  isCauseFinal: boolean;
}

export class EpisodeLog {
  onChange: () => void = () => {};
  private readonly falseAlarmOver: Timer;
  private ended: Episode[] = [];
  private readonly outages = new Map<Replica, OpenEpisode>();
  private readonly drained = new Map<Replica, OpenEpisode>();
  private readonly dark = new Map<EpisodeSubject, OpenEpisode>();
  private inUse: Replica | undefined;

  constructor(
    private readonly picker: Picker,
    private readonly drains: Pick<Drains, "causeAt" | "on">,
    private readonly clock: Clock,
  ) {
    this.falseAlarmOver = new Timer(clock);
    picker.on("order", () => this.review());
    drains.on("change", () => this.review());
  }

  /** The oldest comes first. */
  get episodes(): Episode[] {
    const open = [...this.outages.values(), ...this.drained.values(), ...this.dark.values()].filter((each) =>
      this.isWorthKeeping(each),
    );
    return latestOf([...this.ended, ...open.map(stored)], this.clock.wallTime());
  }

  /** Gives how the replica's present outage began, which later symptoms may hide. */
  outageOf(replica: Replica): Episode | undefined {
    return this.outages.get(replica);
  }

  /** A reset through the ClusterIP may be counted only after the replica is back. */
  countResets(replica: Replica, connections: number): void {
    const episode =
      this.outages.get(replica) ??
      this.drained.get(replica) ??
      this.ended.findLast(({ address }) => address === replica.address);
    if (episode) episode.connectionsReset += connections;
    this.onChange();
  }

  private review(): void {
    const { order } = this.picker;
    for (const replica of new Set([...order, ...this.outages.keys(), ...this.drained.keys()])) {
      const isKnown = order.includes(replica);
      const drain = isKnown ? this.drains.causeAt(replica.endpoint) : undefined;
      if (drain) this.begin(this.drained, replica, DRAINED, drain.words);
      else this.end(this.drained, replica);
      if (!isKnown || replica.mayServe) this.end(this.outages, replica);
      else this.noteFailure(replica);
    }
    this.noteDarkness();
    const [best] = order;
    for (const episodes of [this.outages, this.drained])
      for (const [replica, episode] of episodes)
        episode.left ||= episode.wasInUse && best !== replica && best?.mayServe === true;
    if (best?.mayServe) this.inUse = best;
    this.onChange();
    // A suspicion becomes an episode by lasting, with no event to say so.
    this.falseAlarmOver.set(FALSE_ALARM_MS, () => {
      this.noteDarkness();
      this.onChange();
    });
  }

  private noteFailure(replica: Replica): void {
    const etcdFailure = etcdFailureOf(replica.health);
    const { state, reason } = etcdFailure ? { state: "unready", reason: etcdFailure } : assessmentOf(replica.health);
    // Every replica is unproven for a moment, and an old load balancer among the seeds may be gone for good.
    const isNoOutage = state === "unproven" || (replica.attributes.fallback && replica !== this.inUse);
    if (isNoOutage && !this.outages.has(replica)) return;
    const episode = this.begin(this.outages, replica, state, reason);
    const isMoreTelling = etcdFailure !== undefined || (episode.state === "suspect" && state !== "unproven");
    if (isMoreTelling && !episode.isCauseFinal) Object.assign(episode, { state, reason: storableText(reason) });
    // A replica lacks etcd for a moment after a start, or once its host is back, and that is not why it was out.
    const { ejectedFor } = replica.health;
    const mayTurnOutEtcd =
      state === "down" ? ejectedFor !== undefined && mayBeEtcd(ejectedFor) : VAGUE_STATES.includes(state);
    episode.isCauseFinal ||= etcdFailure !== undefined || !mayTurnOutEtcd;
  }

  /** The replicas' own episodes do not show that a node had none at all. */
  private noteDarkness(): void {
    const { order } = this.picker;
    if (order.some(({ mayServe }) => mayServe) || this.outages.size === 0) return this.end(this.dark, ALL_REPLICAS);
    const episode = this.begin(this.dark, ALL_REPLICAS, UNUSABLE, "none served this node");
    if (order.some(({ health }) => etcdFailureOf(health)))
      episode.reason = "etcd had no quorum that this node could reach";
    if (!this.isWorthKeeping(episode)) return;
    // A node that has nowhere to go leaves nothing, though it tries each replica as it finds that out.
    for (const outage of this.outages.values()) {
      outage.wasInUse = false;
      outage.left &&= Date.parse(episode.since) - Date.parse(outage.since) >= FALSE_ALARM_MS;
    }
  }

  private begin<T extends EpisodeSubject>(
    episodes: Map<T, OpenEpisode>,
    replica: T,
    state: string,
    reason: string,
  ): OpenEpisode {
    const episode = episodes.get(replica) ?? {
      replica: "",
      address: replica.address,
      state,
      reason: storableText(reason),
      since: new Date(this.clock.wallTime()).toISOString(),
      until: null,
      left: false,
      connectionsReset: 0,
      times: 1,
      wasInUse: replica.address === this.inUse?.address || replica.connections > 0,
      isCauseFinal: false,
    };
    episode.replica = storableText(replica.name);
    episodes.set(replica, episode);
    return episode;
  }

  private end<T extends EpisodeSubject>(episodes: Map<T, OpenEpisode>, replica: T): void {
    const open = episodes.get(replica);
    episodes.delete(replica);
    if (!open || !this.isWorthKeeping(open)) return;
    const episode = { ...stored(open), until: new Date(this.clock.wallTime()).toISOString() };
    const earlier = this.ended.find((each) => isFlapOf(each, episode));
    this.ended = latestOf(
      [...this.ended.filter((each) => each !== earlier), earlier ? joined(earlier, episode) : episode],
      this.clock.wallTime(),
    );
  }

  private isWorthKeeping({ state, since }: Episode): boolean {
    return (state !== "suspect" && state !== UNUSABLE) || this.clock.wallTime() - Date.parse(since) >= FALSE_ALARM_MS;
  }
}

/**
 * `earlier` are from an earlier process, which saw none of them end after `startedAt`. One that this process has found
 * still going on is the same episode, and not a second failure.
 */
export function withEarlierEpisodes(
  earlier: readonly Episode[],
  own: readonly Episode[],
  startedAt: string,
  now: number,
): Episode[] {
  const all = earlier
    .filter(({ since }) => since < startedAt)
    .map((each) => (each.until === null ? { ...each, until: startedAt, isEndUnseen: true } : each));
  for (const later of own) {
    const index = all.findIndex((each) => isContinuedBy(each, later));
    const first = all[index];
    if (first)
      all[index] = { ...joined(first, later), isEndUnseen: later.isEndUnseen, times: first.times + later.times - 1 };
    else all.push(later);
  }
  return latestOf(all, now);
}

function stored(open: OpenEpisode): Episode {
  const { replica, address, state, reason, since, until, left, connectionsReset, times } = open;
  return { replica, address, state, reason, since, until, left, connectionsReset, times };
}

function latestOf(episodes: readonly Episode[], now: number): Episode[] {
  const recent = episodes.filter(({ until }) => until === null || now - Date.parse(until) < KEPT_MS);
  return recent.toSorted((a, b) => compareText(a.since, b.since)).slice(-MAX_EPISODES);
}

function isFlapOf(earlier: Episode, later: Episode): boolean {
  const isSame = earlier.address === later.address && earlier.state === later.state && earlier.state !== DRAINED;
  return isSame && followsSoon(earlier, later);
}

/** The new process may see another symptom of the same outage. */
function isContinuedBy(earlier: Episode, later: Episode): boolean {
  const isSame = earlier.address === later.address && (earlier.state === DRAINED) === (later.state === DRAINED);
  return isSame && earlier.isEndUnseen === true && followsSoon(earlier, later);
}

function followsSoon(earlier: Episode, later: Episode): boolean {
  return Date.parse(later.since) - Date.parse(earlier.until ?? "") < FLAP_MS;
}

function joined(earlier: Episode, later: Episode): Episode {
  const connectionsReset = earlier.connectionsReset + later.connectionsReset;
  return {
    ...earlier,
    until: later.until,
    left: earlier.left || later.left,
    connectionsReset,
    times: earlier.times + 1,
  };
}
