import type { Cluster } from "../cluster/cluster.js";
import { KUBEMOOR } from "./kubemoor.js";
import { waitFor } from "../wait.js";

/** Applies the CRDs and RBAC, and returns a kubeconfig with the controller's own permissions and no more. */
export async function installController(
  cluster: Cluster,
  parts: readonly string[] = ["crds", "rbac"],
): Promise<string> {
  const { hub } = cluster.network;
  await cluster.kubectl(["apply", "-f", "-"], await hub.run([...KUBEMOOR, "manifests", ...parts]));
  if (parts.includes("crds")) await cluster.kubectl(["wait", "--for=condition=Established", "crd", "--all"]);
  const token = (
    await waitFor("a token", () => cluster.kubectl(["create", "token", "-n", "kube-system", "kubemoor-controller"]))
  ).trim();
  return cluster.kubeconfig({ server: cluster.replicas[0]?.address ?? "", user: { token } });
}

/** Returns a Node as a kubelet with an external provider registers it, once `node-ip --publish` has run. */
export function newNode(name: string, addresses: readonly string[] | undefined, annotations: object = {}): object {
  const published = addresses && { "kubemoor.io/node-addresses": JSON.stringify({ version: 1, addresses }) };
  return {
    metadata: { name, annotations: { ...published, ...annotations } },
    spec: { taints: [{ key: "node.cloudprovider.kubernetes.io/uninitialized", value: "true", effect: "NoSchedule" }] },
    status: { addresses: [{ type: "Hostname", address: name }] },
  };
}

export function widgetCrd(name: string): object {
  const group = `${name}.example.com`;
  const versions = [{ name: "v1", served: true, storage: true, schema: { openAPIV3Schema: { type: "object" } } }];
  return {
    metadata: { name: `widgets.${group}` },
    spec: { group, scope: "Cluster", names: { plural: "widgets", kind: "Widget" }, versions },
  };
}
