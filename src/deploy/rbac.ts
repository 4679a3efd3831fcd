import { GROUP } from "../api/kubemoor.js";
import { CONTROLLER_LEASE } from "../controller/settings.js";

export const NAMESPACE = CONTROLLER_LEASE.namespace;
export const CONTROLLER_NAME = "kubemoor-controller";
export const PROXY_NAME = "kubemoor-proxy";

const RBAC = "rbac.authorization.k8s.io";

const NODES = { apiGroup: RBAC, kind: "Group", name: "system:nodes" };

const allow = (group: string, resources: string, verbs: string, ...resourceNames: string[]): object => ({
  apiGroups: [group],
  resources: resources.split(" "),
  ...(resourceNames.length > 0 && { resourceNames }),
  verbs: verbs.split(" "),
});

const account = (name: string): object => ({ kind: "ServiceAccount", name, namespace: NAMESPACE });

function serviceAccount(name: string): object {
  return { apiVersion: "v1", kind: "ServiceAccount", metadata: { name, namespace: NAMESPACE } };
}

/** Makes a RoleBinding in `namespace`, or a ClusterRoleBinding without one. */
function binding(name: string, role: string, subjects: readonly object[], namespace?: string): object {
  const kind = namespace ? "Role" : "ClusterRole";
  return {
    apiVersion: `${RBAC}/v1`,
    kind: `${kind}Binding`,
    metadata: { name, namespace },
    roleRef: { apiGroup: RBAC, kind, name: role },
    subjects,
  };
}

function grant(name: string, subjects: readonly object[], rules: readonly object[], namespace?: string): object[] {
  const role = {
    apiVersion: `${RBAC}/v1`,
    kind: namespace ? "Role" : "ClusterRole",
    metadata: { name, namespace },
    rules,
  };
  return [role, binding(name, name, subjects, namespace)];
}

export function allPermissions(): object[] {
  return [
    ...proxyPermissions(),
    ...controllerPermissions(),
    ...drainPermissions(),
    ...discoveryPermissions(),
    ...nodePermissions(),
  ];
}

export function proxyPermissions(): object[] {
  return [serviceAccount(PROXY_NAME), binding(PROXY_NAME, "system:node-proxier", [account(PROXY_NAME)])];
}

/** Every client watches APIServerReplicas for `spec.drained`. Balancers do so with their kubelet's credentials. */
export function drainPermissions(): object[] {
  const readers = [NODES, account(PROXY_NAME), account(CONTROLLER_NAME)];
  return grant("kubemoor-drain-reader", readers, [allow(GROUP, "apiserverreplicas", "list watch")]);
}

/** Balancers discover the replicas with their kubelet's `get endpoints`, which Kubernetes may take away. This outlasts that. */
export function discoveryPermissions(): object[] {
  const rules = [allow("discovery.k8s.io", "endpointslices", "list", "kubernetes")];
  return grant("kubemoor-discovery", [NODES, account(CONTROLLER_NAME)], rules, "default");
}

/** A balancer counts the Nodes' Leases, to know how widely to spread its reports. `check` asks whether a controller leads. */
export function nodePermissions(): object[] {
  return [
    ...grant("kubemoor-fleet-size", [NODES], [allow("coordination.k8s.io", "leases", "list")], "kube-node-lease"),
    ...grant(
      "kubemoor-leader-reader",
      [NODES],
      [allow("coordination.k8s.io", "leases", "get", CONTROLLER_LEASE.name)],
      NAMESPACE,
    ),
  ];
}

export function controllerPermissions(): object[] {
  const subjects = [account(CONTROLLER_NAME)];
  const clusterWide = [
    // The controller can never delete a Node.
    allow("", "nodes", "list watch patch"),
    allow("", "nodes/status", "patch"),
    allow("", "pods", "list"),
    allow(GROUP, "nodeinventories", "list watch"),
    allow(GROUP, "apiserverreplicas", "list create patch delete"),
    allow(GROUP, "controlplanes", "get create"),
    allow(GROUP, "apiserverreplicas/status controlplanes/status", "update"),
    allow("", "services", "list"),
    allow("", "namespaces", "get", "kube-system"),
    allow("networking.k8s.io", "ipaddresses servicecidrs", "list"),
    allow("apiextensions.k8s.io", "customresourcedefinitions", "list"),
    { nonResourceURLs: ["/metrics", "/flagz", "/openid/v1/jwks"], verbs: ["get"] },
  ];
  const inDefault = [
    allow("events.k8s.io", "events", "create"),
    allow("", "events", "list"),
    allow("", "endpoints", "get", "kubernetes"),
  ];
  const inSystem = [
    allow("coordination.k8s.io", "leases", "list create"),
    allow("coordination.k8s.io", "leases", "get update", CONTROLLER_LEASE.name),
  ];
  return [
    serviceAccount(CONTROLLER_NAME),
    ...grant(CONTROLLER_NAME, subjects, clusterWide),
    ...grant(CONTROLLER_NAME, subjects, inDefault, "default"),
    ...grant(CONTROLLER_NAME, subjects, inSystem, NAMESPACE),
  ];
}
