// kubeadm's default cluster with one worker, before and after its adoption.
import { waitFor } from "../wait.js";
import { KubeadmCluster } from "./cluster.js";
import { LOAD_BALANCER } from "./node-files.js";
import type { SystemdNode } from "./systemd-node.js";

export const CONTROL_PLANE = ["cp-1", "cp-2", "cp-3"] as const;
export const WORKER = "worker-1";
/** A balancer asks again within 30 s once the CRDs are there, and a node claims the address after 20 s. */
const SETTLED_TIMEOUT_MS = 60_000;

export async function startDefaultCluster(): Promise<KubeadmCluster> {
  const cluster = await KubeadmCluster.create({ etcd: "stacked" });
  await cluster.startBehindLoadBalancer(...CONTROL_PLANE, WORKER);
  return cluster;
}

/** The load balancer goes, and the control-plane nodes take its address over. */
export async function adoptWhole(cluster: KubeadmCluster): Promise<void> {
  const all = [...cluster.nodes.values()];
  const controlPlane = CONTROL_PLANE.map((name) => cluster.node(name));
  await Promise.all(all.map((node) => node.run("kubemoor adopt node")));
  const { text } = await cluster.control.attempt("kubemoor adopt cluster");
  if (!text.includes("in its apiserver's certificate"))
    throw new Error(`the first kubemoor adopt cluster did not ask for the certificates:\n${text}`);
  for (const node of controlPlane) await node.run("kubemoor adopt node");
  await cluster.control.run("kubemoor adopt cluster");
  await cluster.stopLoadBalancer();
  await cluster.network.unplug(cluster.loadBalancerHost);
  for (const node of controlPlane) await node.run(`kubemoor adopt node --virtual-address ${LOAD_BALANCER.ip}`);
  const followsDrains = async (node: SystemdNode): Promise<boolean> =>
    JSON.parse(await node.run("kubemoor status -o json")).balancer.drains.isFollowed;
  for (const node of all) await waitFor(`${node.name} to follow drains`, () => followsDrains(node), SETTLED_TIMEOUT_MS);
  await waitFor("a holder of the virtual address", () => holderIn(cluster), SETTLED_TIMEOUT_MS);
}

export async function holderIn(cluster: KubeadmCluster): Promise<SystemdNode | undefined> {
  const all = [...cluster.nodes.values()];
  const shown = await Promise.all(
    all.map(({ host }) => host.run(["ip", "-brief", "address", "show", "to", LOAD_BALANCER.ip])),
  );
  return all.find((_, index) => shown[index] !== "");
}
