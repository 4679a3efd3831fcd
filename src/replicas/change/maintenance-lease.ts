// One control-plane node at a time is in maintenance. It holds this Lease, which nobody renews and which never expires: a node that
// has been off for an hour is the best of reasons for the next to wait.
import { hasStatusCode } from "../../api/errors.js";
import type { ObjectMeta } from "../../api/objects.js";
import { type ApiClient, getIfExists } from "../../kube/api-client.js";
import { microTime } from "../../kube/events.js";

export const MAINTENANCE_LEASE = { namespace: "kube-system", name: "kubemoor-maintenance" } as const;
const LEASES = `/apis/coordination.k8s.io/v1/namespaces/${MAINTENANCE_LEASE.namespace}/leases`;
const MAINTENANCE_LEASE_PATH = `${LEASES}/${MAINTENANCE_LEASE.name}`;

interface HeldLease {
  readonly metadata: ObjectMeta;
  readonly spec?: { readonly holderIdentity?: string };
}

export async function readLeaseHolder(api: ApiClient): Promise<string | undefined> {
  const lease = await getIfExists<HeldLease>(api, MAINTENANCE_LEASE_PATH);
  return lease && (lease.spec?.holderIdentity ?? "nobody");
}

export async function takeLease(api: ApiClient, node: string): Promise<void> {
  const spec = { holderIdentity: node, acquireTime: microTime(new Date()) };
  await api.create(LEASES, { metadata: MAINTENANCE_LEASE, spec }).catch(async (error: unknown) => {
    if (!hasStatusCode(error, 409)) throw error;
    const holder = await readLeaseHolder(api);
    if (holder !== node)
      throw new Error(`${holder ?? "another node"} has just begun its maintenance; wait for it to end`);
  });
}

/** A Lease that none of `nodes` holds is left alone. */
export async function releaseLease(api: ApiClient, ...nodes: readonly (string | undefined)[]): Promise<void> {
  const lease = await getIfExists<HeldLease>(api, MAINTENANCE_LEASE_PATH);
  const holder = lease?.spec?.holderIdentity;
  if (!holder || !nodes.includes(holder)) return;
  await api.delete(MAINTENANCE_LEASE_PATH, { preconditions: { uid: lease.metadata.uid } }).catch((error: unknown) => {
    if (!hasStatusCode(error, 404, 409)) throw error;
  });
}

/** An operator who may drain need not be allowed to read Leases, and has then ended no maintenance. */
export function releaseLeaseIfAllowed(api: ApiClient, ...nodes: readonly (string | undefined)[]): Promise<unknown> {
  return releaseLease(api, ...nodes).catch((error: unknown) => hasStatusCode(error, 403) || Promise.reject(error));
}
