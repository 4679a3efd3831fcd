// Runs a program's work for each term of a leader election.
import { once } from "node:events";
import { checkOptions } from "../api/call-options.js";
import { AbortScope } from "../base/signals.js";
import { foregroundClock, SECOND } from "../base/time/clock.js";
import type { Log } from "../daemon/log.js";
import { Problems } from "../daemon/problems.js";
import type { ApiClient } from "../kube/api-client.js";
import { LeaderElection, newCandidateIdentity } from "../kube/leader-election.js";
import { LEAD_OPTIONS } from "./options.js";
import type { Cluster, LeadOptions } from "./types.js";

/** Kubernetes' own controllers hold their Leases for as long. */
const DEFAULT_LEASE_MS = 15 * SECOND;
/** A Lease counts whole seconds. */
const MIN_LEASE_MS = SECOND;

export interface ElectionContext {
  readonly api: ApiClient;
  readonly closed: AbortSignal;
  readonly log: Log;
}

export async function lead(
  { api, closed, log }: ElectionContext,
  options: LeadOptions,
  work: Parameters<Cluster["lead"]>[1],
): Promise<void> {
  const { namespace, name, identity = newCandidateIdentity(), leaseMs = DEFAULT_LEASE_MS } = checked(options);
  const standing = new AbortScope(options.signal, closed);
  const won = new EventTarget();
  let term: AbortScope | undefined;
  const election = new LeaderElection({
    api,
    lease: { namespace, name },
    identity,
    leaseMs,
    clock: foregroundClock,
    // A call that the cluster's closing ends is no problem.
    problems: new Problems({ ...log, warn: (fields, message) => closed.aborted || log.warn(fields, message) }),
    onChange(isLeader) {
      if (isLeader) won.dispatchEvent(new Event("won"));
      else term?.abort(new DOMException(`Lease ${namespace}/${name} was lost`, "AbortError"));
    },
  });
  election.start();
  try {
    while (!standing.signal.aborted) {
      if (!election.isLeader) {
        // The wait rejects only when the candidacy ends, which ends the loop.
        await once(won, "won", { signal: standing.signal }).catch(() => {});
        continue;
      }
      const { signal } = (term = new AbortScope(standing.signal));
      log.info({ lease: `${namespace}/${name}` }, "leading");
      await work(signal).catch((error: unknown) => (isEndOfTerm(error, signal) ? undefined : Promise.reject(error)));
      term.release();
      if (!signal.aborted) return;
      log.info({ lease: `${namespace}/${name}` }, "no longer leading");
    }
  } finally {
    await election.stop();
    standing.release();
  }
}

function checked(options: LeadOptions): LeadOptions {
  checkOptions("lead", options, LEAD_OPTIONS);
  const { namespace, name, identity, leaseMs = DEFAULT_LEASE_MS } = options;
  for (const part of [namespace, name]) {
    if (!/^[a-z\d]([a-z\d.-]*[a-z\d])?$/.test(part ?? ""))
      throw new TypeError(`lead needs the namespace and the name of a Lease, and ${JSON.stringify(part)} is neither`);
  }
  if (identity === "") throw new TypeError("a candidate's identity cannot be empty, which means that nobody leads");
  if (!(leaseMs >= MIN_LEASE_MS && Number.isFinite(leaseMs)))
    throw new RangeError(`leaseMs must be at least ${MIN_LEASE_MS}, not ${leaseMs}`);
  return options;
}

/** Work that was given the term's signal rejects with its reason, or with an error that has it as the cause. */
function isEndOfTerm(error: unknown, { aborted, reason }: AbortSignal): boolean {
  return aborted && (error === reason || (error instanceof Error && error.cause === reason));
}
