// The failover cases, and their targets. Each target holds for the listener and for a pod alike.
import type { Fault } from "../../lab/cluster/apiserver.js";
import type { ClusterOptions } from "../../lab/cluster/cluster.js";
import { LARGE_READ_PATH } from "../../lab/peers/client-go.js";
import { median } from "../report.js";

/** What one client felt in one trial. A gap that had not ended when the trial gave up is infinite. */
export interface Outcome {
  readonly writeGapS: number;
  readonly readGapS: number;
  readonly watchSilenceS: number;
  readonly failedWrites: number;
  readonly fullLists: number;
  /** This is the gap of a witness, which is connected straight to a survivor and never waits for its earlier writes. */
  readonly survivorS: number;
}

export interface Target {
  readonly what: string;
  readonly atMost: number;
  /** The peer is the tuned HAProxy, and both lists are in the order of the trials. */
  measure(ours: readonly Outcome[], peer: readonly Outcome[]): number;
}

export interface Case {
  readonly name: string;
  readonly fault: Fault;
  readonly trials: number;
  readonly targets: readonly Target[];
  /** The fault strikes this many replicas, of which the clients' is one. The default is 1. */
  readonly struck?: number;
  readonly cluster?: ClusterOptions;
  /** etcd's leader is on the clients' replica. Otherwise it is on another. */
  readonly isLeader?: boolean;
  readonly isBehindSlowLink?: boolean;
  /** The other replica that is struck is killed with its etcd member, and starts again after this long. The gaps count from then. */
  readonly returnAfterMs?: number;
  readonly readPath?: string;
  readonly giveUpMs?: number;
  /** The README's chart shows the case, so the untuned peers and kube-proxy join one trial. They can take most of a minute. */
  readonly chartLabel?: string;
}

/** Writes are 100 ms apart, so gaps that differ by one write are level. */
const ONE_WRITE_S = 0.11;

const gaps = (outcomes: readonly Outcome[]): number[] => outcomes.map(({ writeGapS }) => writeGapS);

const ratioToPeer = (atMost: number): Target => ({
  what: "median gap, ratio to the peer's",
  atMost,
  measure: (ours, peer) => median(gaps(ours)) / median(gaps(peer)),
});
const WORST_BELOW_ITS_BEST: Target = {
  what: "worst gap, ratio to the peer's best",
  atMost: 1,
  measure: (ours, peer) => Math.max(...gaps(ours)) / Math.min(...gaps(peer)),
};
const LEVEL: Target = {
  what: "median gap, seconds more than the peer's",
  atMost: ONE_WRITE_S,
  measure: (ours, peer) => median(gaps(ours)) - median(gaps(peer)),
};
const NEVER_FAR_BEHIND: Target = {
  what: "seconds behind the peer, in the worst trial",
  atMost: 1,
  measure: (ours, peer) => Math.max(...gaps(ours).map((gap, trial) => gap - (gaps(peer)[trial] ?? NaN))),
};
const SOON_AFTER_A_SURVIVOR: Target = {
  what: "seconds behind a survivor's first write, in the worst trial",
  atMost: 1,
  measure: (ours) => Math.max(...ours.map(({ writeGapS, survivorS }) => writeGapS - survivorS)),
};
const SHORT_SILENCE: Target = {
  what: "a watch's silence, seconds in the worst trial",
  atMost: 3,
  measure: (ours) => Math.max(...ours.map(({ watchSilenceS }) => watchSilenceS)),
};
const BOUNDED_GAP: Target = { what: "worst gap, seconds", atMost: 10, measure: (ours) => Math.max(...gaps(ours)) };
const NO_FULL_LIST: Target = {
  what: "full lists",
  atMost: 0,
  measure: (ours) => ours.reduce((sum, { fullLists }) => sum + fullLists, 0),
};

const FOLLOWER_TARGETS = [ratioToPeer(0.6), WORST_BELOW_ITS_BEST, NO_FULL_LIST];

/**
 * A reflector lists again after some errors of the apiserver's own, and after an outage that every client shares. So
 * full lists are a target only where nothing but an ejection can cause one.
 */
export const CASES: readonly Case[] = [
  { name: "crash", fault: "crash", trials: 5, chartLabel: "apiserver crashes", targets: [LEVEL] },
  { name: "stop", fault: "stop", trials: 5, chartLabel: "apiserver stops", targets: [LEVEL] },
  { name: "unplug", fault: "unplug", trials: 7, chartLabel: "host is unplugged", targets: FOLLOWER_TARGETS },
  { name: "freeze", fault: "freeze", trials: 7, chartLabel: "apiserver freezes", targets: FOLLOWER_TARGETS },
  { name: "no-etcd", fault: "etcd partition", trials: 7, chartLabel: "cut off from etcd", targets: FOLLOWER_TARGETS },
  {
    name: "leader",
    fault: "unplug",
    isLeader: true,
    trials: 7,
    chartLabel: "etcd's leader unplugged",
    targets: [ratioToPeer(0.7), SOON_AFTER_A_SURVIVOR, NO_FULL_LIST],
  },
  { name: "two-no-etcd", fault: "etcd partition", struck: 2, trials: 7, targets: [NEVER_FAR_BEHIND, NO_FULL_LIST] },
  { name: "quorum", fault: "unplug", struck: 2, returnAfterMs: 30_000, trials: 4, targets: [NEVER_FAR_BEHIND] },
  { name: "shutdown", fault: "shutdown", trials: 7, targets: [SHORT_SILENCE] },
  { name: "slow-link", fault: "freeze", isBehindSlowLink: true, trials: 7, targets: [ratioToPeer(1), NO_FULL_LIST] },
  {
    name: "large-packets",
    fault: "large packets lost",
    readPath: LARGE_READ_PATH,
    // The peer's checks may pass throughout, and the target does not depend on it.
    giveUpMs: 15_000,
    trials: 3,
    targets: [BOUNDED_GAP, NO_FULL_LIST],
  },
  { name: "errors", fault: "server errors", cluster: { auditsStrictly: true }, trials: 3, targets: [NEVER_FAR_BEHIND] },
  {
    name: "four-frozen",
    fault: "freeze",
    struck: 4,
    cluster: { replicas: 5 },
    trials: 3,
    targets: [NEVER_FAR_BEHIND, NO_FULL_LIST],
  },
];
