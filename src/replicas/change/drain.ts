// Runs `kubemoor drain` and `undrain`, which set an APIServerReplica's `spec.drained`.
import { containmentAnnotation } from "../../api/annotations/containment.js";
import { maintenancePatch } from "../../api/annotations/maintenance.js";
import { hasStatusCode } from "../../api/errors.js";
import { type ApiServerReplica, endpointsOf, REPLICAS } from "../../api/kubemoor.js";
import { messageOf } from "../../base/errors.js";
import { foregroundClock, SECOND } from "../../base/time/clock.js";
import { formatDuration } from "../../base/time/duration.js";
import { pollUntilClear } from "../../base/time/poll.js";
import type { Session } from "../../kube/session.js";
import { drainsIn } from "../drains-in-force.js";
import { LiveReports, type Progress } from "../fleet/live-reports.js";
import { describeCarriers, describeSilent, describeStranded, describeUnbalanced } from "../fleet/verdicts.js";
import { type ProbedReplica, ReplicaLister } from "../observe/replica-list.js";
import { lookUpReplica } from "./look-up.js";
import { isDrainedIn, listReplicaObjects, maintenanceOf, type NamedReplica, overrule, patchReplica } from "./target.js";

/** A look costs no request, but each change that it finds is a line for the operator. */
const PROGRESS_INTERVAL_MS = SECOND;

interface FoundReplica {
  readonly target: NamedReplica;
  readonly objects: readonly ApiServerReplica[];
  readonly serving: readonly ProbedReplica[];
}

/** `wanted` is the object's name, the replica's name or its address. Resolves to the replica. */
export function drainReplica(session: Session, wanted: string, progress: Progress): Promise<NamedReplica> {
  const { api } = session;
  return withReplica(session, wanted, progress, async ({ target, objects, serving }) => {
    const maintenance = maintenanceOf(objects, target);
    // Maintenance that finds a replica drained leaves it so.
    if (maintenance) {
      await patchReplica(api, target, maintenancePatch({ ...maintenance, wasDrained: true }));
      await patchReplica(api, target, { metadata: { annotations: containmentAnnotation(null) } });
      return target;
    }
    const isAnotherServing = (all: readonly ApiServerReplica[]): boolean =>
      serving.some(({ address, isListed }) => isListed && address !== target.address && !isDrainedIn(all, { address }));
    const refusal = new Error(
      `${target.name} is the last replica that is ready and not drained; undrain or repair another replica first`,
    );
    if (!isAnotherServing(objects)) throw refusal;
    if (!isDrainedIn(objects, target)) await refuseIfStranding(session, target, progress);
    await overrule(api, target, objects, { drained: true, forgottenAt: null });
    if (!isAnotherServing(await listReplicaObjects(api))) {
      // Somebody drained the only other replica at the same moment.
      await patchReplica(api, target, { spec: { drained: false } });
      throw refusal;
    }
    await Promise.all(serving.map((member) => repeatThrough(member, target, true, progress)));
    return target;
  });
}

/** Resolves to the replica's name, and to whether it was drained. */
export function undrainReplica(
  session: Session,
  wanted: string,
  progress: Progress,
): Promise<{ name: string; wasDrained: boolean }> {
  return withReplica(session, wanted, progress, async ({ target, objects, serving }) => {
    if (maintenanceOf(objects, target))
      progress.warn(
        `this ends the maintenance of ${target.name}, with no check that it is healthy. A command that runs there goes on`,
      );
    const { containment } = drainsIn(objects, []).find(({ address }) => address === target.address) ?? {};
    if (containment)
      progress.warn(
        `the controller drained ${target.name} because ${containment.reason}, and will again if that still holds`,
      );
    await overrule(session.api, target, objects, { drained: false, forgottenAt: null });
    await Promise.all(serving.map((member) => repeatThrough(member, target, false, progress)));
    return { name: target.name, wasDrained: isDrainedIn(objects, target) };
  });
}

/** Rejects unless every balancer has left the drained replica in time. */
export function untilEmpty(
  session: Session,
  target: NamedReplica,
  timeoutMs: number,
  progress: Progress,
): Promise<void> {
  return LiveReports.during(session, progress, async (live) => {
    await live.ask(timeoutMs);
    const look = async (): Promise<string | undefined> =>
      describeCarriers(live.nodes, target) ?? (live.mayYetAnswer() ? "nodes that have yet to answer" : undefined);
    const left = await pollUntilClear(look, {
      intervalMs: PROGRESS_INTERVAL_MS,
      deadline: foregroundClock.now() + timeoutMs,
      onWaiting: (nodes) => progress.waiting(`${target.name} may have clients on ${nodes}`),
    });
    if (left)
      throw new Error(
        `after ${formatDuration(timeoutMs)}, ${target.name} is drained but still has clients on ${left}. Only its apiserver can move a busy client without loss, so run kubemoor maintain on ${target.name}`,
      );
  });
}

async function withReplica<T>(
  session: Session,
  wanted: string,
  progress: Progress,
  change: (found: FoundReplica) => Promise<T>,
): Promise<T> {
  const objects = await listReplicaObjects(session.api);
  // An APIServerReplica's status may be out of date, so the replicas are probed now.
  const lister = new ReplicaLister(session);
  try {
    const { members } = await lister.list([], endpointsOf(objects));
    const target = await lookUpReplica(session, wanted, { objects, members, progress });
    const serving = members.filter(({ state, rejectsCredentials }) => state === "ready" && !rejectsCredentials);
    return await change({ target, objects, serving });
  } finally {
    lister.close();
  }
}

async function refuseIfStranding(session: Session, target: NamedReplica, progress: Progress): Promise<void> {
  const nodes = await LiveReports.during(session, progress, (live) => live.askAndWait()).catch((error: unknown) => {
    if (!hasStatusCode(error, 403)) throw error;
    progress.warn(`the nodes were not asked whether they reach another replica: ${messageOf(error)}`);
    return [];
  });
  const stranded = describeStranded(nodes, target);
  if (stranded) throw new Error(stranded);
  for (const warning of [describeSilent(nodes), describeUnbalanced(nodes)]) if (warning) progress.warn(warning);
}

/** Clients read drains through the replica that they use, so one that has an etcd of its own must be told as well. */
async function repeatThrough(
  { client, name }: ProbedReplica,
  { objectName }: NamedReplica,
  drained: boolean,
  { warn }: Progress,
): Promise<void> {
  const path = `${REPLICAS}/${objectName}`;
  const { value: seen } = await client.readJson<ApiServerReplica>(path, "get apiserverreplicas");
  if (seen && (seen.spec.drained ?? false) === drained) return;
  const { unknown } = await client.readJson(path, "patch apiserverreplicas", { patch: { spec: { drained } } });
  if (unknown) warn(`clients of ${name} may not see this change, so stop ${name} if it has diverged: ${unknown}`);
}
