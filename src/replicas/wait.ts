// Runs `kubemoor wait`: it polls every replica directly until all of them have reached the targets.
import { hasStatusCode } from "../api/errors.js";
import { type ApiServerReplica, endpointsOf, isForgotten, REPLICAS } from "../api/kubemoor.js";
import { messageOf } from "../base/errors.js";
import { pollUntilClear } from "../base/time/poll.js";
import { isTransient } from "../failover/watch/resumable-watch.js";
import type { Session } from "../kube/session.js";
import { DEFAULT_FORGET_AFTER_MS } from "./collector.js";
import { checkReachability } from "./compare/reachability.js";
import { type ExpectedReplica, type ProbedReplica, type ReplicaList, ReplicaLister } from "./observe/replica-list.js";
import { listIfAllowed, readLeases } from "./observe/shared-objects.js";
import type { WaitTarget } from "./wait-targets.js";

/** A new CRD reaches the replicas within about a second, and a script is waiting. */
const POLL_MS = 250;

class UndiscoverableError extends Error {}

interface WaitOptions {
  readonly targets: readonly WaitTarget[];
  /** The wait gives up after the first poll that ends past this value of `performance.now()`. */
  readonly deadline: number;
  readonly signal?: AbortSignal | undefined;
  /** The user named the replicas, so they need not be discovered. */
  readonly areServersGiven: boolean;
  /** How the user can name them. The default is --server. */
  readonly serversOption?: string;
  readonly onWaiting?: (missing: readonly string[]) => void;
}

/** Resolves to what is still missing at the deadline, which is nothing if the wait succeeded. */
export async function waitForReplicas(session: Session, options: WaitOptions): Promise<string[]> {
  const lister = new ReplicaLister(session);
  const isPerReplica = options.targets.some((target) => target.isPerReplica);
  let wasRefused = false;
  const look = async (): Promise<string[] | undefined> => {
    let members: readonly ProbedReplica[] = [];
    try {
      const list = await lister.list(isPerReplica ? await publishedReplicas(session) : []);
      members = list.members;
      const missing = await findMissing(session, list, options);
      wasRefused = false;
      return missing.length > 0 ? missing : undefined;
    } catch (error) {
      if (isTransient(error)) return [messageOf(error)];
      if (!(error instanceof UndiscoverableError) && !hasStatusCode(error, 403)) throw error;
      // A replica that is starting refuses everyone, so a refusal is final only if it comes again after all have started.
      const answering = members.filter(({ state }) => state !== "unreachable");
      const haveStarted = answering.length > 0 && answering.every(({ hasPassed }) => hasPassed);
      if (wasRefused && haveStarted) throw error;
      wasRefused = haveStarted;
      return [messageOf(error)];
    }
  };
  return (await pollUntilClear(look, { ...options, intervalMs: POLL_MS }).finally(() => lister.close())) ?? [];
}

async function findMissing(
  session: Session,
  list: ReplicaList,
  { targets, areServersGiven, serversOption = "--server" }: WaitOptions,
): Promise<string[]> {
  const { members, listed } = list;
  const isPerReplica = targets.some((target) => target.isPerReplica);
  if (listed.unknown && !areServersGiven)
    throw new UndiscoverableError(`${listed.unknown}; grant it, or name every replica with ${serversOption}`);
  const ready = members.filter(({ state }) => state === "ready");
  // A dead replica soon leaves the `kubernetes` endpoints. Until then, it may only be out of this machine's reach.
  const notReady = members.filter(
    ({ state, isListed }) => state !== "ready" && (isListed || !listed.value || isPerReplica),
  );
  const missing = await Promise.all(targets.map((target) => target.findMissing(session, ready, members)));
  return [
    ...(ready.length > 0 ? missing.flat() : ["no replica is ready"]),
    ...(targets.every(({ isOneReplica }) => isOneReplica) ? [] : notReady).map(
      ({ name, state, reason }) => `${name} is ${state} (${reason})`,
    ),
    ...(isPerReplica ? await findDeparted(session, list) : []),
  ];
}

async function publishedReplicas({ api }: Session): Promise<ExpectedReplica[]> {
  const { value: objects = [] } = await listIfAllowed<ApiServerReplica>(api, REPLICAS);
  return objects
    .filter(({ metadata }) => !isForgotten(metadata))
    .flatMap((object) => endpointsOf([object]).map((endpoint) => ({ endpoint, name: object.status?.name })));
}

/** Without the controller, only its identity Lease tells of a replica that has stopped. */
async function findDeparted({ api }: Session, list: ReplicaList): Promise<string[]> {
  const { findings } = checkReachability(list, await readLeases(api), Date.now(), DEFAULT_FORGET_AFTER_MS);
  return findings
    .filter(({ subject }) => subject === "missing")
    .map(({ replicas: [name] }) => `${name} is away (if it is gone for good, run kubemoor forget ${name})`);
}
