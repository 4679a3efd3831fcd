import { readFileSync } from "node:fs";
import { afterAll, beforeAll, onTestFinished } from "vitest";
import { ClientGo } from "../../lab/peers/client-go.js";
import { Cluster, type ClusterOptions } from "../../lab/cluster/cluster.js";
import type { Host } from "../../lab/network/host.js";
import { type BalancerOptions, KUBEMOOR, LabBalancer } from "../../lab/nodes/kubemoor.js";
import type { Apiserver, Fault } from "../../lab/cluster/apiserver.js";

export const EVENTUALLY = { timeout: 20_000, interval: 25 };

/** containerd needs more than the one user that an ordinary user's sandbox has. */
export const canRunContainers = !/^\s*0\s+\d+\s+1\s*$/.test(readFileSync("/proc/self/uid_map", "utf8"));

/** Starts one control plane for the enclosing suite. What a test starts through it ends with that test. */
export function useCluster(options?: ClusterOptions) {
  const lab = {
    cluster: undefined as unknown as Cluster,
    hub: undefined as unknown as Host,
    /** A kubelet's kubeconfig, with the first replica as its one server. */
    kubeletConf: "",

    /** With no flags, this resolves once the balancer has found every replica from a kubelet's kubeconfig. */
    async balancer(flags?: string[], { host, ...rest }: BalancerOptions & { host?: Host } = {}) {
      const balancer = await startBalancer(host ?? lab.hub, flags ?? ["--kubeconfig", lab.kubeletConf], rest);
      if (!flags) await balancer.untilHealthy(lab.cluster.replicas.length);
      return balancer;
    },

    async client(listener: string, host = lab.hub) {
      const client = await ClientGo.start(lab.cluster, host, lab.cluster.kubeconfigThrough(listener));
      onTestFinished(() => client.stop());
      return client;
    },

    /** Returns the repair, which also runs when the test ends. An election can fail any write, so a test must ask for one. */
    async inflict(replica: Apiserver, fault: Fault, { mayLead = false } = {}) {
      if (fault === "unplug" && !mayLead) await lab.cluster.etcd.moveLeaderOff(replica.etcd);
      const undo = await replica.inflict(fault);
      let repaired: Promise<void> | undefined;
      const repair = () => (repaired ??= undo().then(() => lab.cluster.allListed()));
      onTestFinished(repair, 120_000);
      return repair;
    },
  };
  beforeAll(async () => {
    const cluster = (lab.cluster = await Cluster.start(options));
    lab.hub = cluster.network.hub;
    const user = await cluster.pki.issueUser("system:node:node", "system:nodes");
    lab.kubeletConf = cluster.kubeconfig({ server: cluster.replicas[0]!.address, user });
  });
  afterAll(() => lab.cluster?.close());
  return lab;
}

export async function startBalancer(host: Host, flags: string[], options?: BalancerOptions) {
  const balancer = await LabBalancer.start(host, flags, options);
  onTestFinished(() => balancer.stop());
  return balancer;
}

export async function kubemoor(host: Host, args: string[], env?: Record<string, string>) {
  const run = host.spawn([...KUBEMOOR, ...args], { env });
  return { code: await run.exited, stdout: run.stdout, stderr: run.stderr };
}
