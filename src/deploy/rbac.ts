import { GROUP } from "../api/kubemoor.js";
import { LEASE_NAME, LEASE_NAMESPACE } from "../controller/election.js";

export const NAMESPACE = LEASE_NAMESPACE;
export const CONTROLLER = "kubemoor-controller";
export const PROXY = "kubemoor-proxy";

const RBAC = "rbac.authorization.k8s.io";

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

/** In one namespace, or else in the whole cluster. */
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

export function proxyRights(): object[] {
  return [serviceAccount(PROXY), binding(PROXY, "system:node-proxier", [account(PROXY)])];
}

export function controllerRights(): object[] {
  const us = [account(CONTROLLER)];
  const everywhere = [
    // It can never delete a Node.
    allow("", "nodes", "list watch patch"),
    allow("", "nodes/status", "patch"),
    allow("", "pods", "list"),
    allow(GROUP, "nodeinventories", "list watch"),
  ];
  const inDefault = [allow("events.k8s.io", "events", "create"), allow("", "endpoints", "get", "kubernetes")];
  const inSystem = [
    allow("coordination.k8s.io", "leases", "create"),
    allow("coordination.k8s.io", "leases", "get update", LEASE_NAME),
  ];
  return [
    serviceAccount(CONTROLLER),
    ...grant(CONTROLLER, us, everywhere),
    ...grant(CONTROLLER, us, inDefault, "default"),
    ...grant(CONTROLLER, us, inSystem, NAMESPACE),
  ];
}
