// Finds the API objects that stand for this node, and for kubemoor itself.
import type { ObjectMeta } from "../api/objects.js";
import type { ApiClient } from "./api-client.js";

export const NODE_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

export interface LeaseName {
  readonly namespace: string;
  readonly name: string;
}

export function leasePath({ namespace, name }: LeaseName): string {
  return `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases/${name}`;
}
const NODE_USER = /^system:node:([a-z0-9.-]+)$/;

/** Resolves to the Node whose kubelet these credentials are, or to undefined if they are somebody else's. */
export async function nodeOfCredentials(api: ApiClient): Promise<string | undefined> {
  const review = await api.create<{ status?: { userInfo?: { username?: string } } }>(
    "/apis/authentication.k8s.io/v1/selfsubjectreviews",
    {},
  );
  return NODE_USER.exec(review.status?.userInfo?.username ?? "")?.[1];
}

const COLLECTIONS = { proxy: "daemonsets", controller: "deployments" } as const;

/** Finds kubemoor's workloads by their labels, since Helm may have put them in any namespace, under any name. */
export async function listOwnWorkloads<T = { readonly metadata: ObjectMeta }>(
  api: ApiClient,
  part: keyof typeof COLLECTIONS,
): Promise<T[]> {
  const labelSelector = `app.kubernetes.io/name=kubemoor-${part}`;
  return (await api.list<T>(`/apis/apps/v1/${COLLECTIONS[part]}`, { labelSelector })).items;
}
