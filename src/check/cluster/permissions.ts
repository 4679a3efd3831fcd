import { NAMESPACE, PROXY_NAME } from "../../deploy/rbac.js";
import type { ApiClient } from "../../kube/api-client.js";
import { type Check, failed, notChecked, ok, todo, withCluster } from "../check.js";

const PROXY_ACCOUNT = `ServiceAccount ${NAMESPACE}/${PROXY_NAME}`;

/** The id was released as "rights". */
export const permissionsCheck: Check = withCluster("rights", async ({ memberList, session }) => {
  if (!(await session.identity()).anonymous)
    return notChecked("there are no credentials yet, as on a node that has not joined");
  if (memberList.listed.unknown)
    return failed(
      "these credentials may not read Endpoints default/kubernetes, so replicas cannot be discovered",
      "Use a kubelet's kubeconfig, and apply the output of kubemoor manifests rbac, which grants that to nodes.",
    );
  const discovery = "these credentials can discover replicas";
  const isAllowed = await mayProxyWatchSlices(session.api);
  if (isAllowed === false)
    return todo(
      `${discovery}, but ${PROXY_ACCOUNT} may not watch EndpointSlices yet`,
      "Run kubemoor adopt cluster, or apply the output of kubemoor manifests rbac.",
    );
  return ok(isAllowed ? `${discovery}, and ${PROXY_ACCOUNT} may watch EndpointSlices` : discovery);
});

/** It resolves to undefined if these credentials may not create a SubjectAccessReview. */
async function mayProxyWatchSlices(api: ApiClient): Promise<boolean | undefined> {
  const spec = {
    user: `system:serviceaccount:${NAMESPACE}:${PROXY_NAME}`,
    resourceAttributes: { verb: "watch", group: "discovery.k8s.io", resource: "endpointslices" },
  };
  const review = await api
    .create<{ spec: object; status?: { allowed: boolean } }>("/apis/authorization.k8s.io/v1/subjectaccessreviews", {
      spec,
    })
    .catch(() => undefined);
  return review?.status?.allowed;
}
