// Runs `kubemoor forget`, which retires a replica for every balancer and library client.
import { REPLICA_LOOKUPS } from "../../apiservers/discovery/lookups.js";
import { type Endpoint, formatEndpoint, parseServer } from "../../base/address.js";
import { foregroundClock, SECOND } from "../../base/time/clock.js";
import { pollUntilClear } from "../../base/time/poll.js";
import type { ApiClient } from "../../kube/api-client.js";
import type { Session } from "../../kube/session.js";
import type { Progress } from "../fleet/live-reports.js";
import { DirectClient } from "../observe/direct-client.js";
import { ReplicaLister, readEndpoints } from "../observe/replica-list.js";
import { probeReplica } from "../observe/probe.js";
import { IDENTITY_LEASES, readLeases } from "../observe/shared-objects.js";
import { lookUpReplica } from "./look-up.js";
import { listReplicaObjects, type NamedReplica, namedReplica, overrule } from "./target.js";

/** The address of an apiserver that was killed expires after 15 s, and the others remove it within 10 s more. */
const UNLISTING_TIMEOUT_MS = 40 * SECOND;

/** `wanted` is the replica's name or its address. */
export async function forgetReplica(session: Session, wanted: string, progress: Progress): Promise<NamedReplica> {
  const lister = new ReplicaLister(session);
  const objects = await session.diagnosing(listReplicaObjects(session.api));
  const { members } = await lister.list([]).finally(() => lister.close());
  const orElse = (endpoint: Endpoint): NamedReplica =>
    namedReplica({ name: endpoint.host, address: formatEndpoint(endpoint) });
  const target = await lookUpReplica(session, wanted, { objects, members, progress, orElse });

  const client = new DirectClient(session, parseServer(target.address));
  if (await stillServesUs(session, client).finally(() => client.close()))
    throw new Error(`${target.name} still answers at ${target.address}; stop it first, or use kubemoor drain`);
  await untilUnlisted(session, target, progress.waiting);

  // Clients watch only the drained APIServerReplicas.
  await overrule(session.api, target, objects, { drained: true, forgottenAt: new Date().toISOString() });
  if (!members.some(({ name, state }) => name === target.name && state === "ready"))
    await deleteLease(session.api, target.name);
  return target;
}

/** What answers at a retired replica's address may be another cluster. */
async function stillServesUs(session: Session, client: DirectClient): Promise<boolean> {
  const { state } = await probeReplica(client);
  if (state !== "ready" && state !== "unready") return false;
  const [{ path, parse }] = REPLICA_LOOKUPS;
  const { value } = await client.read(path, "get endpoints/kubernetes", ({ body }) => parse(JSON.parse(body)));
  return !value || value.uid === parse(await session.api.get(path)).uid;
}

/** A replica that this machine cannot reach may still serve other nodes. Then it stays in the endpoints. */
async function untilUnlisted(
  session: Session,
  { name, address }: NamedReplica,
  onWaiting: (reason: string) => void,
): Promise<void> {
  const deadline = foregroundClock.now() + UNLISTING_TIMEOUT_MS;
  const look = async (): Promise<string | undefined> =>
    (await readEndpoints(session.api)).value?.some((each) => formatEndpoint(each) === address)
      ? `${name} is still in the kubernetes endpoints`
      : undefined;
  const obstacle = await pollUntilClear(look, { intervalMs: SECOND, deadline, onWaiting });
  if (obstacle) throw new Error(`${obstacle}, so it still runs and may serve other nodes; stop it first`);
}

/** An apiserver's identity Lease outlives it by an hour, during which `kubemoor replicas` would report it as missing. */
async function deleteLease(api: ApiClient, hostname: string): Promise<void> {
  const { value: leases = [] } = await readLeases(api);
  for (const { metadata } of leases)
    if (metadata.labels?.["kubernetes.io/hostname"] === hostname)
      await api.delete(`${IDENTITY_LEASES}/${metadata.name}`);
}
