// Runs `kubemoor drain` and `undrain`, which set an APIServerReplica's `spec.drained`.
import { type ApiServerReplica, FORGOTTEN_ANNOTATION, REPLICAS } from "../../api/kubemoor.js";
import type { Session } from "../../kube/session.js";
import { type ProbedReplica, ReplicaLister } from "../observe/replica-list.js";
import { endpointsOf } from "../observe/shared-objects.js";
import { findReplica, knownReplicas, listReplicaObjects, patchReplica } from "./target.js";

/** `wanted` is the object's name, the replica's name or its address. Resolves to the replica's name. */
export async function setDrained(
  session: Session,
  wanted: string,
  drained: boolean,
  onWarning: (warning: string) => void,
): Promise<string> {
  const { api } = session;
  const all = await listReplicaObjects(api);

  // An APIServerReplica's status may be out of date, so the replicas are probed now.
  const lister = new ReplicaLister(session);
  try {
    const { members } = await lister.list([], endpointsOf(all));
    const target = findReplica(knownReplicas(all, members), wanted);
    const serving = members.filter(({ state, rejectsCredentials }) => state === "ready" && !rejectsCredentials);
    const isAnotherServing = (objects: readonly ApiServerReplica[]): boolean =>
      serving.some(
        ({ address, isListed }) =>
          isListed &&
          address !== target.address &&
          !objects.some(({ spec }) => spec.address === address && spec.drained),
      );
    const refusal = new Error(
      `${target.name} is the last replica that is ready and not drained; undrain or repair another replica first`,
    );
    if (drained && !isAnotherServing(all)) throw refusal;
    await patchReplica(api, target, { metadata: { annotations: { [FORGOTTEN_ANNOTATION]: null } }, spec: { drained } });
    if (drained && !isAnotherServing(await listReplicaObjects(api))) {
      // Somebody drained the only other replica at the same moment.
      await patchReplica(api, target, { spec: { drained: false } });
      throw refusal;
    }
    const path = `${REPLICAS}/${target.objectName}`;
    await Promise.all(serving.map((member) => repeatThrough(member, path, drained, onWarning)));
    return target.name;
  } finally {
    lister.close();
  }
}

/** Clients read drains through the replica that they use, so one that has an etcd of its own must be told as well. */
async function repeatThrough(
  { client, name }: ProbedReplica,
  path: string,
  drained: boolean,
  onWarning: (warning: string) => void,
): Promise<void> {
  const { value: seen } = await client.readJson<ApiServerReplica>(path, "get apiserverreplicas");
  if (seen && (seen.spec.drained ?? false) === drained) return;
  const { unknown } = await client.readJson(path, "patch apiserverreplicas", { patch: { spec: { drained } } });
  if (unknown) onWarning(`clients of ${name} may not see this change, so stop ${name} if it has diverged: ${unknown}`);
}
