import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { type Endpoint, formatEndpoint, isLoopback, isOnThisMachine } from "../../base/address.js";
import { listListeningSockets } from "../../kernel/sockets.js";
import { loadContext } from "../../kubeconfig/load.js";
import { addressesOf } from "../../node-ip/host-network.js";
import { type Check, failed, notChecked, ok, todo } from "../check.js";

/** kubeadm points these at the node's own apiserver on purpose, because of version skew. */
const MAY_USE_OWN_APISERVER = ["controller-manager.conf", "scheduler.conf", "kubelet.conf"];

interface NodeKubeconfig {
  readonly path: string;
  readonly server: Endpoint;
  readonly pointsAt: "balancer" | "own apiserver" | "elsewhere";
}

export const kubeconfigsCheck: Check = {
  id: "kubeconfigs",
  async run({ kubernetesDir, balancer, listeners, cluster }) {
    const names = (await readdir(kubernetesDir).catch(() => [])).filter((name) => name.endsWith(".conf")).sort();
    if (names.length === 0)
      return notChecked(`no *.conf file can be listed in ${kubernetesDir}; --kubernetes-dir sets the folder`);
    const balancerPorts = [
      ...listeners.balancer.map(({ port }) => port),
      ...(balancer?.listen.map((address) => Number(address.split(":").at(-1))) ?? []),
    ];
    const files = await Promise.all(names.map((name) => readKubeconfig(kubernetesDir, name, balancerPorts)));

    const adopted = files.filter(({ pointsAt }) => pointsAt === "balancer");
    if (!balancer && adopted.length > 0)
      return failed(
        `${describeServers(adopted)}, where the balancer is not running`,
        "Start the balancer: systemctl start kubemoor-balancer.",
      );
    const remaining = files.filter(({ pointsAt }) => pointsAt === "elsewhere");
    if (remaining.length === 0)
      return ok(
        `each kubeconfig in ${kubernetesDir} points at the balancer or at this node's own apiserver: ${names.join(", ")}`,
      );
    const detail = `${describeServers(remaining)}, and not at the balancer`;
    // Without --server, the file would keep the load balancer's address as its only seed.
    const servers = "error" in cluster ? [] : cluster.memberList.members.map(({ address }) => address);
    const command = `kubemoor kubeconfig ${remaining[0]?.path} --server ${servers.join() || "APISERVERS"} --write`;
    return balancer
      ? failed(detail, `Run ${command}, and restart the program that uses that file.`)
      : todo(detail, `Start the balancer, and run ${command}.`);
  },
};

function describeServers(files: readonly NodeKubeconfig[]): string {
  return files.map(({ path, server }) => `${path} points at ${formatEndpoint(server)}`).join(", ");
}

async function readKubeconfig(dir: string, name: string, balancerPorts: readonly number[]): Promise<NodeKubeconfig> {
  const path = join(dir, name);
  const { server } = await loadContext([path]);
  const ips = await addressesOf(server.host);
  if (ips.length > 0 && ips.every(isLoopback) && balancerPorts.includes(server.port))
    return { path, server, pointsAt: "balancer" };
  const isOwn = MAY_USE_OWN_APISERVER.includes(name) && (await isOwnApiserver(server));
  return { path, server, pointsAt: isOwn ? "own apiserver" : "elsewhere" };
}

/** A local address is not enough: it may be that of an nginx or HAProxy, which the balancer replaces. */
async function isOwnApiserver({ host, port }: Endpoint): Promise<boolean> {
  if (!isOnThisMachine(host)) return false;
  return (await listListeningSockets()).some(
    (socket) => socket.port === port && socket.programs.includes("kube-apiserver"),
  );
}
