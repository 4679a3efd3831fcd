import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { type Endpoint, formatEndpoint, isLoopback, isOnThisMachine, parseServer } from "../../base/address.js";
import { readTextIfExists } from "../../base/files.js";
import { listListeningSockets } from "../../kernel/sockets.js";
import { loadContext } from "../../kubeconfig/load.js";
import { addressesOf } from "../../node-ip/host-network.js";
import { type Check, failed, notChecked, ok, todo } from "../check.js";
import type { CheckInputs } from "../inputs.js";

const ADVERTISED = /kubeadm\.kubernetes\.io\/kube-apiserver\.advertise-address\.endpoint: ['"]?([^\s'"]+)/;

export type Destination = "balancer" | "own apiserver" | "elsewhere";

export interface NodeKubeconfig {
  readonly path: string;
  readonly server: Endpoint;
  readonly pointsAt: Destination;
}

export const kubeconfigsCheck: Check = {
  id: "kubeconfigs",
  async run(inputs) {
    const { kubernetesDir, balancer } = inputs;
    const files = await readNodeKubeconfigs(inputs);
    if (files.length === 0)
      return notChecked(`no *.conf file can be listed in ${kubernetesDir}; --kubernetes-dir sets the folder`);

    const adopted = files.filter(({ pointsAt }) => pointsAt === "balancer");
    if (!balancer && adopted.length > 0)
      return failed(
        `${describeServers(adopted)}, where the balancer is not running`,
        "Start the balancer: systemctl start kubemoor-balancer.",
      );
    const remaining = files.filter(({ pointsAt }) => pointsAt === "elsewhere");
    if (remaining.length === 0)
      return ok(`each kubeconfig in ${kubernetesDir} points at the balancer or at this node's own apiserver`);
    return (balancer ? failed : todo)(
      `${describeServers(remaining)}, and not at the balancer`,
      "Run kubemoor adopt node.",
    );
  },
};

function describeServers(files: readonly NodeKubeconfig[]): string {
  return files.map(({ path, server }) => `${path} points at ${formatEndpoint(server)}`).join(", ");
}

export async function readNodeKubeconfigs(inputs: CheckInputs): Promise<NodeKubeconfig[]> {
  const names = (await readdir(inputs.kubernetesDir).catch(() => [])).filter((name) => name.endsWith(".conf")).sort();
  return Promise.all(
    names.map(async (name) => {
      const path = join(inputs.kubernetesDir, name);
      const { server } = await loadContext([path]);
      return { path, server, pointsAt: await destinationOf(server, inputs) };
    }),
  );
}

export async function destinationOf(server: Endpoint, inputs: CheckInputs): Promise<Destination> {
  const listeners = [...inputs.listeners.balancer, ...(inputs.balancer?.listen.map((each) => parseServer(each)) ?? [])];
  const ips = await addressesOf(server.host);
  const isOnLoopback = ips.length > 0 && ips.every(isLoopback);
  const isListener = ({ host, port }: Endpoint): boolean =>
    port === server.port && (isOnLoopback || host === server.host);
  if (listeners.some(isListener)) return "balancer";
  return (await isOwnApiserver(server, inputs)) ? "own apiserver" : "elsewhere";
}

/** Gives the address of this node's apiserver, from kubeadm's static pod. */
export async function advertisedAddress(kubernetesDir: string): Promise<Endpoint | undefined> {
  const manifest = await readTextIfExists(join(kubernetesDir, "manifests/kube-apiserver.yaml"));
  const address = ADVERTISED.exec(manifest ?? "")?.[1];
  return address === undefined ? undefined : parseServer(address);
}

/** A local address is not enough. It may be a local HAProxy's, or a virtual IP that this node holds for now. */
async function isOwnApiserver(server: Endpoint, { kubernetesDir, cluster }: CheckInputs): Promise<boolean> {
  const { host, port } = server;
  const advertised = await advertisedAddress(kubernetesDir);
  if (advertised) return port === advertised.port && (isLoopback(host) || host === advertised.host);
  const listed = "error" in cluster ? undefined : cluster.memberList.listed.value;
  const isReplica = listed?.some((each) => each.host === host) ?? true;
  if (!isLoopback(host) && !(isOnThisMachine(host) && isReplica)) return false;
  return (await listListeningSockets()).some(
    (socket) => socket.port === port && socket.programs.includes("kube-apiserver"),
  );
}
