import { type Check, type CheckInputs, failed, notChecked, ok, withCluster } from "../check.js";

export const LOOPBACK_REMEDY =
  "Add localhost to the proxy's --nodeport-addresses, as kubemoor manifests --proxy-config does for a file of mode iptables.";

/** kube-proxy's iptables mode serves NodePorts on 127.0.0.1, and our proxy only if asked. The usual user is an in-cluster image registry. */
export const localhostNodePortsCheck: Check = withCluster<CheckInputs>(
  "localhost-nodeports",
  ({ services, nodeObject }, { node, neighbours }) => {
    if (node.proxy.status?.loopbackNodePortsIn.includes(4))
      return ok("kubemoor's proxy serves TCP NodePorts on 127.0.0.1");
    if (!services.value) return notChecked(`the cluster's NodePorts are not known: ${services.unknown}`);
    const places = [
      // A folder in certs.d is named for its registry, so the path is searched too.
      ...neighbours.runtimeConfigs.map(([where, text]) => ({ where, ports: loopbackPortsIn(`${where}\n${text}`) })),
      { where: "this Node's status.images", ports: loopbackPortsIn(JSON.stringify(nodeObject.value?.status ?? {})) },
      { where: "recent connections", ports: neighbours.loopbackPorts.value ?? [] },
    ];
    const uses = places.flatMap(({ where, ports }) => {
      const service = services.value.find(({ spec }) =>
        spec?.ports?.some(({ nodePort = 0 }) => ports.includes(nodePort)),
      );
      return service ? [`Service ${service.metadata.namespace}/${service.metadata.name} in ${where}`] : [];
    });
    if (uses.length === 0)
      return ok(
        "no NodePort on 127.0.0.1 appears in the container runtime's settings, image names or recent connections",
      );
    return failed(`a NodePort is used on 127.0.0.1: ${uses.join(", ")}`, LOOPBACK_REMEDY);
  },
);

function loopbackPortsIn(text: string): number[] {
  return Array.from(text.matchAll(/(?:localhost|127\.0\.0\.1)[:_](\d+)/g), ([, port]) => Number(port));
}
