import type { ApiClient } from "./api-client.js";

const NODE_USER = /^system:node:([a-z0-9.-]+)$/;

/** Resolves to the Node whose kubelet these credentials are, or to undefined if they are somebody else's. */
export async function nodeOfCredentials(api: ApiClient): Promise<string | undefined> {
  const review = await api.create<{ status?: { userInfo?: { username?: string } } }>(
    "/apis/authentication.k8s.io/v1/selfsubjectreviews",
    {},
  );
  return NODE_USER.exec(review.status?.userInfo?.username ?? "")?.[1];
}
