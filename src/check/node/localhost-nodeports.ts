import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { readText } from "../../base/files.js";
import { listDnatFlows } from "../../kernel/conntrack.js";
import { type Check, failed, notChecked, ok, withCluster } from "../check.js";
import { readOwnNode } from "../inputs.js";

const RUNTIME_CONFIGS = ["/etc/containerd/config.toml", "/etc/docker/daemon.json", "/etc/containers/registries.conf"];
const REGISTRY_HOSTS = "/etc/containerd/certs.d";

export const LOOPBACK_REMEDY =
  "Add localhost to the proxy's --nodeport-addresses, as kubemoor manifests --proxy-config does for a file of mode iptables.";

/** kube-proxy's iptables mode serves NodePorts on 127.0.0.1, and our proxy only if asked. The usual user is an in-cluster image registry. */
export const localhostNodePortsCheck: Check = withCluster(
  "localhost-nodeports",
  async ({ services, session }, { proxy, nodeName }) => {
    if (proxy?.loopbackNodePortsIn?.includes(4)) return ok("kubemoor's proxy serves TCP NodePorts on 127.0.0.1");
    if (!services.value) return notChecked(`the cluster's NodePorts are not known: ${services.unknown}`);
    const hosts = (await readdir(REGISTRY_HOSTS).catch(() => [])).map((name) =>
      join(REGISTRY_HOSTS, name, "hosts.toml"),
    );
    const configs = await Promise.all(
      [...RUNTIME_CONFIGS, ...hosts].map(async (path) => ({
        where: path,
        // A folder in certs.d is named for its registry, so the path is searched too.
        ports: loopbackPortsIn(`${path}\n${await readText(path).catch(() => "")}`),
      })),
    );
    const node = await readOwnNode(session.api, nodeName);
    const flows = await listDnatFlows("127.0.0.1").catch(() => []);
    const places = [
      ...configs,
      { where: "this Node's status.images", ports: loopbackPortsIn(JSON.stringify(node.value?.status ?? {})) },
      { where: "recent connections", ports: flows.map(({ frontend }) => frontend.port) },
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

/** Returns those of `nodePorts` to which another proxy's rules have lately taken a connection on 127.0.0.1. */
export async function loopbackPortsInUse(nodePorts: readonly number[]): Promise<number[]> {
  const flows = await listDnatFlows("127.0.0.1");
  return nodePorts.filter((port) => flows.some(({ frontend }) => frontend.port === port));
}

function loopbackPortsIn(text: string): number[] {
  return Array.from(text.matchAll(/(?:localhost|127\.0\.0\.1)[:_](\d+)/g), ([, port]) => Number(port));
}
