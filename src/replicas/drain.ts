// Runs `kubemoor drain` and `undrain`, which set an APIServerReplica's `spec.drained`.
import { hasStatusCode } from "../api/errors.js";
import { type ApiServerReplica, REPLICAS } from "../api/kubemoor.js";
import { formatEndpoint, parseServer } from "../base/address.js";
import type { Session } from "../kube/session.js";
import { MemberLister } from "./observe/members.js";

/** `wanted` is the object's name, the replica's name or its address. Resolves to the replica's name. */
export async function setDrained(session: Session, wanted: string, drained: boolean): Promise<string> {
  const { api } = session;
  const list = async (): Promise<ApiServerReplica[]> => (await api.list<ApiServerReplica>(REPLICAS)).items;
  const all = await list().catch((error: unknown) => (hasStatusCode(error, 404) ? [] : Promise.reject(error)));
  if (all.length === 0)
    throw new Error("there are no APIServerReplica objects: install kubemoor's CRDs, and run kubemoor controller");
  const target = find(all, wanted);
  const write = (value: boolean): Promise<unknown> =>
    api.patch(`${REPLICAS}/${target.metadata.name}`, { spec: { drained: value } });
  if (!drained) return write(false).then(() => nameOf(target));

  // An APIServerReplica's status may be out of date, so the other replicas are probed now.
  const lister = new MemberLister(session);
  const memberList = await lister.list([]).finally(() => lister.close());
  const isAnotherServing = (objects: readonly ApiServerReplica[]): boolean =>
    memberList.members.some(
      ({ address, state, isListed, rejectsCredentials }) =>
        state === "ready" &&
        isListed &&
        !rejectsCredentials &&
        address !== target.spec.address &&
        !objects.some(({ spec }) => spec.address === address && spec.drained),
    );
  const refusal = new Error(
    `${nameOf(target)} is the last replica that is ready and not drained; undrain or repair another replica first`,
  );
  if (!isAnotherServing(all)) throw refusal;
  await write(true);
  if (isAnotherServing(await list())) return nameOf(target);
  // Somebody drained the only other replica at the same moment.
  await write(false);
  throw refusal;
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
