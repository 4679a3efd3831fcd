import { hasStatusCode } from "../../api/errors.js";
import type { ObjectMeta } from "../../api/objects.js";
import { NAMESPACE, PROXY_NAME } from "../../deploy/rbac.js";
import type { ApiClient } from "../../kube/api-client.js";
import { type Check, failed, notChecked, ok, todo, withCluster } from "../check.js";

/** The id was released as "rights". */
export const permissionsCheck: Check = withCluster("rights", async ({ memberList, session }, { nodeName }) => {
  if (!(await session.identity()).anonymous)
    return notChecked("there are no credentials yet, as on a node that has not joined");
  if (memberList.listed.unknown)
    return failed(
      "these credentials may not read Endpoints default/kubernetes, so replicas cannot be discovered",
      "Use a kubelet's kubeconfig, and apply the output of kubemoor manifests rbac, which grants that to nodes.",
    );
  const discovery = "these credentials can discover replicas";
  const { namespace, name } = await findProxyAccount(session.api, nodeName);
  const account = `ServiceAccount ${namespace}/${name}`;
  const isAllowed = await mayWatchSlices(session.api, `system:serviceaccount:${namespace}:${name}`);
  if (isAllowed === false)
    return todo(
      `${discovery}, but ${account} may not watch EndpointSlices yet`,
      "Run kubemoor adopt cluster, or apply the output of kubemoor manifests rbac.",
    );
  return ok(isAllowed ? `${discovery}, and ${account} may watch EndpointSlices` : discovery);
});

/** It resolves to undefined if these credentials may not create a SubjectAccessReview. */
async function mayWatchSlices(api: ApiClient, user: string): Promise<boolean | undefined> {
  const spec = {
    user,
    resourceAttributes: { verb: "watch", group: "discovery.k8s.io", resource: "endpointslices" },
  };
  const review = await api
    .create<{ spec: object; status?: { allowed: boolean } }>("/apis/authorization.k8s.io/v1/subjectaccessreviews", {
      spec,
    })
    .catch(() => undefined);
  return review?.status?.allowed;
}

/** A kubelet may list no DaemonSet, but it may read the pods of its own node. */
async function findProxyAccount(api: ApiClient, nodeName: string): Promise<{ namespace: string; name: string }> {
  const selectors = {
    labelSelector: `app.kubernetes.io/name=${PROXY_NAME}`,
    fieldSelector: `spec.nodeName=${nodeName}`,
  };
  const { items } = await api
    .list<{ metadata: ObjectMeta; spec: { serviceAccountName?: string } }>("/api/v1/pods", selectors)
    .catch((error: unknown) => (hasStatusCode(error, 403) ? { items: [] } : Promise.reject(error)));
  const [pod] = items;
  return { namespace: pod?.metadata.namespace ?? NAMESPACE, name: pod?.spec.serviceAccountName ?? PROXY_NAME };
}
