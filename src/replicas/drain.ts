// Runs `kubemoor drain` and `undrain`, which set an APIServerReplica's `spec.drained`.
import { hasStatusCode } from "../api/errors.js";
import { type ApiServerReplica, REPLICAS } from "../api/kubemoor.js";
import { formatEndpoint, parseServer } from "../base/address.js";
import type { Session } from "../kube/session.js";
import { type Member, MemberLister } from "./observe/members.js";
import { endpointsOf } from "./observe/shared-objects.js";

/** `wanted` is the object's name, the replica's name or its address. Resolves to the replica's name. */
export async function setDrained(
  session: Session,
  wanted: string,
  drained: boolean,
  onWarning: (warning: string) => void,
): Promise<string> {
  const { api } = session;
  const list = async (): Promise<ApiServerReplica[]> => (await api.list<ApiServerReplica>(REPLICAS)).items;
  const all = await list().catch((error: unknown) => (hasStatusCode(error, 404) ? [] : Promise.reject(error)));
  if (all.length === 0)
    throw new Error("there are no APIServerReplica objects: install kubemoor's CRDs, and run kubemoor controller");
  const target = find(all, wanted);
  const path = `${REPLICAS}/${target.metadata.name}`;

  // An APIServerReplica's status may be out of date, so the replicas are probed now.
  const lister = new MemberLister(session);
  try {
    const { members } = await lister.list([], endpointsOf(all));
    const serving = members.filter(({ state, rejectsCredentials }) => state === "ready" && !rejectsCredentials);
    const isAnotherServing = (objects: readonly ApiServerReplica[]): boolean =>
      serving.some(
        ({ address, isListed }) =>
          isListed &&
          address !== target.spec.address &&
          !objects.some(({ spec }) => spec.address === address && spec.drained),
      );
    const refusal = new Error(
      `${nameOf(target)} is the last replica that is ready and not drained; undrain or repair another replica first`,
    );
    if (drained && !isAnotherServing(all)) throw refusal;
    await api.patch(path, { spec: { drained } });
    if (drained && !isAnotherServing(await list())) {
      // Somebody drained the only other replica at the same moment.
      await api.patch(path, { spec: { drained: false } });
      throw refusal;
    }
    await Promise.all(serving.map((member) => repeatThrough(member, path, drained, onWarning)));
    return nameOf(target);
  } finally {
    lister.close();
  }
}

/** Clients read drains through the replica that they use, so one that has an etcd of its own must be told as well. */
async function repeatThrough(
  { client, name }: Member,
  path: string,
  drained: boolean,
  onWarning: (warning: string) => void,
): Promise<void> {
  const { value: seen } = await client.readJson<ApiServerReplica>(path, "get apiserverreplicas");
  if (seen && (seen.spec.drained ?? false) === drained) return;
  const { unknown } = await client.readJson(path, "patch apiserverreplicas", { patch: { spec: { drained } } });
  if (unknown) onWarning(`clients of ${name} may not see this change, so stop ${name} if it has diverged: ${unknown}`);
}

function find(all: readonly ApiServerReplica[], wanted: string): ApiServerReplica {
  const byName = all.find((each) =>
    [each.metadata.name, nameOf(each)].includes(wanted.replace(/^apiserverreplica[\w.]*\//i, "")),
  );
  const found = byName ?? all.find(({ spec }) => spec.address === formatEndpoint(parseServer(wanted)));
  if (found) return found;
  throw new Error(`there is no replica ${JSON.stringify(wanted)}; the replicas are ${all.map(nameOf).join(", ")}`);
}

function nameOf({ metadata, status }: ApiServerReplica): string {
  return status?.name ?? metadata.name ?? "";
}
