// Runs `kubemoor wait`: it polls every replica directly until all of them have reached the targets.
import { UnavailableError } from "../api/errors.js";
import { messageOf } from "../base/errors.js";
import { pollUntilClear } from "../base/time/poll.js";
import type { Session } from "../kube/session.js";
import { ReplicaLister } from "./observe/replica-list.js";
import type { WaitTarget } from "./wait-targets.js";

/** A new CRD reaches the replicas within about a second, and a script is waiting. */
const POLL_MS = 250;

interface WaitOptions {
  readonly targets: readonly WaitTarget[];
  /** It gives up after the first poll that ends past this value of `performance.now()`. */
  readonly deadline: number;
  /** The user named the replicas with --server, so they need not be discovered. */
  readonly areServersGiven: boolean;
  readonly onWaiting?: (missing: readonly string[]) => void;
}

/** Resolves to what is still missing at the deadline, which is nothing if the wait succeeded. */
export async function waitForReplicas(session: Session, options: WaitOptions): Promise<string[]> {
  const lister = new ReplicaLister(session);
  const look = async (): Promise<string[] | undefined> => {
    const missing = await findMissing(session, lister, options).catch((error: unknown) =>
      error instanceof UnavailableError ? [messageOf(error)] : Promise.reject(error),
    );
    return missing.length > 0 ? missing : undefined;
  };
  return (await pollUntilClear(look, { ...options, intervalMs: POLL_MS }).finally(() => lister.close())) ?? [];
}

async function findMissing(
  session: Session,
  lister: ReplicaLister,
  { targets, areServersGiven }: WaitOptions,
): Promise<string[]> {
  const { members, listed } = await lister.list([]);
  if (listed.unknown && !areServersGiven)
    throw new Error(`${listed.unknown}; grant it, or name every replica with --server`);
  const ready = members.filter(({ state }) => state === "ready");
  // A dead replica soon leaves the `kubernetes` endpoints. Until then, it may only be out of this machine's reach.
  const notReady = members.filter(({ state, isListed }) => state !== "ready" && (isListed || !listed.value));
  const missing = await Promise.all(targets.map((target) => target.findMissing(session, ready, members)));
  return [
    ...(ready.length > 0 ? missing.flat() : ["no replica is ready"]),
    ...(targets.every(({ isOneReplica }) => isOneReplica) ? [] : notReady).map(
      ({ name, state, reason }) => `${name} is ${state} (${reason})`,
    ),
  ];
}
