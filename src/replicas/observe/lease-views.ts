// Reads the identity Leases through each replica. Every replica renews its own every 10 s, in whichever etcd it has.
import { isDeepStrictEqual } from "node:util";
import type { ProbedReplica } from "./replica-list.js";
import { mapReading, type Reading } from "../../api/reading.js";
import { IDENTITY_LABEL, IDENTITY_LEASES, type IdentityLease } from "./shared-objects.js";

export interface LeaseView {
  readonly name: string;
  readonly first: Reading<readonly IdentityLease[]>;
  /** The second read began after every replica's first had ended. */
  readonly second: Reading<readonly IdentityLease[]>;
}

export async function readLeaseViews(members: readonly ProbedReplica[]): Promise<LeaseView[]> {
  const first = await Promise.all(members.map(readThrough));
  const second = first.every((each) => isDeepStrictEqual(each, first[0]))
    ? first
    : await Promise.all(members.map(readThrough));
  return members.map(({ name }, index) => ({ name, first: first[index]!, second: second[index]! }));
}

async function readThrough({ client }: ProbedReplica): Promise<Reading<readonly IdentityLease[]>> {
  const path = `${IDENTITY_LEASES}?labelSelector=${encodeURIComponent(IDENTITY_LABEL)}`;
  const list = await client.readJson<{ items: IdentityLease[] }>(path, "list leases in kube-system");
  return mapReading(list, ({ items }) => items);
}
