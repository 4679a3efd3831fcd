import { type Check, failed, notChecked, ok, todo, withCluster } from "../check.js";

/** The id was released as "rights". */
export const permissionsCheck: Check = withCluster("rights", ({ hasCredentials, listed, proxyAccount }) => {
  if (!hasCredentials) return notChecked("there are no credentials yet, as on a node that has not joined");
  if (listed.unknown)
    return failed(
      "these credentials may not read Endpoints default/kubernetes, so replicas cannot be discovered",
      "Use a kubelet's kubeconfig, and apply the output of kubemoor manifests rbac, which grants that to nodes.",
    );
  const discovery = "these credentials can discover replicas";
  const account = `ServiceAccount ${proxyAccount.name}`;
  if (proxyAccount.mayWatch === false)
    return todo(
      `${discovery}, but ${account} may not watch EndpointSlices yet`,
      "Run kubemoor adopt cluster, or apply the output of kubemoor manifests rbac.",
    );
  return ok(proxyAccount.mayWatch ? `${discovery}, and ${account} may watch EndpointSlices` : discovery);
});
