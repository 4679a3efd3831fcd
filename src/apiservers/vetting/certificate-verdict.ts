// Decides whether a new client would accept a replica's certificate, and when to look at it again. It does no I/O.
import type { ServedCertificate } from "../../api/served-certificate.js";
import { MINUTE, SECOND } from "../../base/time/clock.js";
import type { Assessment } from "../health/state.js";

/** With these, 5,000 nodes cost each of three replicas about 35 handshakes a second. */
const IN_USE_INTERVAL_MS = MINUTE;
const STANDBY_INTERVAL_MS = 10 * MINUTE;
/** The gap after a bad handshake is as long as the trouble has lasted, within this range. Each is a line in the apiserver's log. */
const RETRY_MS = { least: SECOND, most: 30 * SECOND };
/** A client that fails for reasons of its own causes no more than one handshake in this time. */
const REPORTED_GAP_MS = 2 * SECOND;
/** A failure at a replica that is known to be bad is hardly news. */
const REPORTED_AGAIN_GAP_MS = 10 * SECOND;
/** A certificate may have been renewed unseen, so it is looked at about this long before it would expire. */
const BEFORE_EXPIRY_MS = 20 * SECOND;

/** A name that some of this node's clients verify. */
export interface ClientName {
  readonly name: string;
  /** `neededBy` completes the words "which ...". */
  readonly neededBy: string;
  /** No client is known to verify it, so it counts only at a replica where a client's handshake has failed. */
  readonly isGuess?: boolean;
}

export interface HandshakeRecord {
  /** The record keeps the last certificate that passed against the kubeconfig's CA. */
  certificate?: ServedCertificate;
  /** The failure is set while the latest handshake has failed. */
  failure?: Assessment;
  checkedAt: number;
  /** Something has been held against the replica since this time. */
  badSince?: number;
  /** A client's handshake has failed since the last check. */
  isReported: boolean;
  hasFailedClient?: boolean;
}

/** `rivals` are the certificates of the other replicas that could take its clients. */
export function objectionTo(
  { certificate, failure, hasFailedClient }: Readonly<HandshakeRecord>,
  rivals: readonly ServedCertificate[],
  clientNames: readonly ClientName[],
  wallTime: number,
): Assessment | undefined {
  if (failure || !certificate) return failure;
  if (wallTime >= certificate.expiresAt)
    return {
      state: "untrusted",
      reason: `its certificate expired at ${new Date(certificate.expiresAt).toISOString()}`,
    };
  const names = clientNames.filter(({ isGuess }) => hasFailedClient || !isGuess);
  // Clients gain from a move only if another replica has that name, and every name that this one has.
  const isBetter = (rival: ServedCertificate): boolean =>
    wallTime < rival.expiresAt && names.every(({ name }) => rival.covers(name) || !certificate.covers(name));
  const missing = names.find(
    ({ name }) => !certificate.covers(name) && rivals.some((rival) => rival.covers(name) && isBetter(rival)),
  );
  return (
    missing && {
      state: "untrusted",
      reason: `its certificate lacks the name ${missing.name}, which ${missing.neededBy}; add it to the apiserver's certSANs, and issue the certificate again`,
    }
  );
}

export interface HandshakeView {
  readonly isInUse: boolean;
  /** A factor near 1 that is fixed for each node, so that a fleet's handshakes do not fall into step. */
  readonly stretch: number;
  /** The wall clock is this far ahead of the one that `checkedAt` is on. */
  readonly wallOffsetMs: number;
}

export function nextHandshakeAt(
  { certificate, checkedAt, badSince, isReported }: Readonly<HandshakeRecord>,
  { isInUse, stretch, wallOffsetMs }: HandshakeView,
): number {
  if (badSince !== undefined) {
    const gapMs = stretch * Math.min(RETRY_MS.most, Math.max(RETRY_MS.least, checkedAt - badSince));
    return Math.max(checkedAt, badSince) + (isReported ? Math.min(gapMs, REPORTED_AGAIN_GAP_MS) : gapMs);
  }
  if (isReported) return checkedAt + REPORTED_GAP_MS;
  const routineAt = checkedAt + stretch * (isInUse ? IN_USE_INTERVAL_MS : STANDBY_INTERVAL_MS);
  const lastLookAt = (certificate?.expiresAt ?? Infinity) - wallOffsetMs - stretch * BEFORE_EXPIRY_MS;
  return lastLookAt > checkedAt ? Math.min(routineAt, lastLookAt) : routineAt;
}
