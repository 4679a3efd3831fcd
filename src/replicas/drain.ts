import { hasStatusCode } from "../api/errors.js";
import { type ApiServerReplica, REPLICAS } from "../api/kubemoor.js";
import { formatEndpoint, parseServer } from "../base/address.js";
import type { Session } from "../kube/session.js";
import { Members } from "./observe/members.js";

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

  // The objects may be a little old, so the others are asked.
  const members = new Members(session);
  const memberList = await members.call([]).finally(() => members.close());
  const hasCover = (objects: readonly ApiServerReplica[]): boolean =>
    memberList.members.some(
      ({ address, state, isListed, rejectsCredentials }) =>
        state === "ready" &&
        isListed &&
        !rejectsCredentials &&
        address !== target.spec.address &&
        !objects.some(({ spec }) => spec.address === address && spec.drained),
    );
  const refusal = new Error(
    `${nameOf(target)} is the last replica that is ready and not drained; undrain or mend another first`,
  );
  if (!hasCover(all)) throw refusal;
  await write(true);
  if (hasCover(await list())) return nameOf(target);
  // Somebody drained the other one at the same moment.
  await write(false);
  throw refusal;
}

function find(all: readonly ApiServerReplica[], wanted: string): ApiServerReplica {
  const byName = all.find((each) =>
    [each.metadata.name, nameOf(each)].includes(wanted.replace(/^apiserverreplica[\w.]*\//i, "")),
  );
  const found = byName ?? all.find(({ spec }) => spec.address === formatEndpoint(parseServer(wanted)));
  if (found) return found;
  throw new Error(`there is no replica ${JSON.stringify(wanted)}; there are ${all.map(nameOf).join(", ")}`);
}

function nameOf({ metadata, status }: ApiServerReplica): string {
  return status?.name ?? metadata.name ?? "";
}
