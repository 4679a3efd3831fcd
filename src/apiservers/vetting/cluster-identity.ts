// Decides which cluster is ours when addresses answer for different ones. It does no I/O.
import type { ClusterId } from "../discovery/state-file.js";

export interface Witness {
  /** What answers at the address now has said this. */
  readonly claim: ClusterId | undefined;
  /** The witness has not answered yet, but may in a moment. */
  readonly isAwaited: boolean;
  /** The endpoints listed the address when they were last read. */
  readonly isListed: boolean;
  readonly isFallback: boolean;
  readonly isSeed: boolean;
}

/** The UIDs of different resources say nothing about each other. */
export function contradicts(claim: ClusterId, known: ClusterId): boolean {
  return claim.resource === known.resource && claim.uid !== known.uid;
}

/** The seeds are the operator's word on which cluster this is. */
export function clusterOfMostSeeds(witnesses: readonly Witness[]): ClusterId | undefined {
  const seeds = witnesses.filter(({ isSeed }) => isSeed);
  const { claim, votes } = mostClaimed(seeds);
  return votes > seeds.length / 2 ? claim : undefined;
}

/** `witnesses` are best first. The result is undefined while it is too early to say. */
export function identifyCluster(known: ClusterId | undefined, witnesses: readonly Witness[]): ClusterId | undefined {
  if (!known) return electAtFirstContact(witnesses);
  const claims = witnesses.flatMap(({ claim }) => claim ?? []);
  const confirmed = claims.find(({ uid }) => uid === known.uid);
  if (confirmed) return confirmed;
  // The kubeconfig has another CA or other permissions than it had, so what was learned with the old one no longer applies.
  if (claims.some(({ ca, resource }) => ca !== known.ca || resource !== known.resource))
    return electAtFirstContact(witnesses);
  // A cluster that is built again has a new UID at most of its addresses. Fewer may be a stranger, beside replicas that are down.
  const listed = witnesses.filter(({ isListed }) => isListed);
  const { claim, votes } = mostClaimed(listed);
  return votes > listed.length / 2 ? claim : known;
}

function electAtFirstContact(witnesses: readonly Witness[]): ClusterId | undefined {
  const replicas = witnesses.filter(({ isFallback }) => !isFallback);
  const voters = replicas.some(({ claim, isAwaited }) => claim ?? isAwaited) ? replicas : witnesses;
  const { claim, votes } = mostClaimed(voters);
  return votes > voters.length / 2 || !voters.some(({ isAwaited }) => isAwaited) ? claim : undefined;
}

function mostClaimed(witnesses: readonly Witness[]): { claim?: ClusterId; votes: number } {
  const claims = witnesses.flatMap(({ claim }) => claim ?? []);
  const tally = claims.map((claim) => ({ claim, votes: claims.filter(({ uid }) => uid === claim.uid).length }));
  return tally.toSorted((a, b) => b.votes - a.votes)[0] ?? { votes: 0 };
}
