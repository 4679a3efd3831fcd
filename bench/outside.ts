import { Cluster } from "../lab/cluster/cluster.js";
import {
  cutOffFromApiservers,
  startVirtualAddress,
  untilOneHolds,
  VIRTUAL_IP,
  type VirtualAddressNode,
} from "../lab/nodes/virtual-address.js";
import { Workstation } from "../lab/nodes/workstation.js";
import { ClientGo } from "../lab/peers/client-go.js";
import { startKeepalived } from "../lab/peers/keepalived.js";
import { startPeer } from "../lab/peers/load-balancers.js";
import { sleep } from "../lab/wait.js";
import { SERVING_FOR_MS } from "../src/balancer/candidacy.js";
import { KUBEMOOR, TUNED } from "./contenders.js";
import { GIVE_UP_MS, measureOutages, outageCell, type Outages } from "./outages.js";
import { median, progress, type Report, spread } from "./report.js";

const KUBECTL_RUNS = 9;
const FAULT_RUNS = 5;
const PEER_IP = "10.77.0.6";
/** A balancer has found every replica by then. */
const SETTLE_MS = 1000;

/** Measures clients outside the cluster: kubectl with a converted kubeconfig, and client-go on a virtual address. */
export async function outside(report: Report): Promise<void> {
  const cluster = await Cluster.start();
  await onDemand(cluster, report);
  await virtualAddress(cluster, report);
  await cluster.close();
}

async function onDemand(cluster: Cluster, report: Report): Promise<void> {
  const desk = new Workstation(cluster, await cluster.network.addHost("desk", 31));
  const first = cluster.replicaAt("cp-1");
  const plain = cluster.kubeconfig({ server: first.address });
  cluster.kubeconfig({ server: first.address, path: desk.kubeconfig });
  await desk.run("kubemoor kubeconfig .kube/config --on-demand --write; kubectl get namespaces");
  const seconds = new Map<string, number[]>();
  const time = async (name: string, command: string = "kubectl get namespaces"): Promise<void> => {
    const startedAt = performance.now();
    await desk.run(command);
    seconds.set(name, [...(seconds.get(name) ?? []), (performance.now() - startedAt) / 1000]);
    await sleep(SETTLE_MS);
  };
  await desk.run(`kubectl --kubeconfig ${plain} get namespaces`);

  for (let run = 1; run <= KUBECTL_RUNS; run++) {
    progress(`kubectl, run ${run} of ${KUBECTL_RUNS}`);
    await time("plain kubectl", `kubectl --kubeconfig ${plain} get namespaces`);
    desk.killBalancers();
    await time("the balancer must start");
    await time("the balancer runs");
    await time("under kubemoor run", `kubemoor run --kubeconfig ${plain} -- kubectl get namespaces`);
    const fault = run % 2 === 0 ? "unplug" : "freeze";
    const inUse = JSON.parse(await desk.run("kubectl get --raw /api")).serverAddressByClientCIDRs[0].serverAddress;
    const victim = cluster.replicaAt(inUse);
    await cluster.etcd.moveLeaderOff(victim.etcd);
    const repair = await victim.inflict(fault);
    await time("the replica in use has just failed");
    desk.killBalancers();
    await time("it must start, with a replica failed");
    await repair();
  }
  desk.killBalancers();
  report.table("kubectl get namespaces, in seconds", [
    ["", "SECONDS"],
    ...[...seconds].map(([name, all]) => [name, spread(all, 2)]),
  ]);
  const targets = {
    "the balancer runs": 0.1,
    "the balancer must start": 0.5,
    "the replica in use has just failed": 2,
    "it must start, with a replica failed": 2,
  };
  for (const [name, target] of Object.entries(targets))
    report.atMost(
      `kubectl, ${name}: worst seconds more`,
      Math.max(...(seconds.get(name) ?? [NaN])) - median(seconds.get("plain kubectl") ?? []),
      target,
    );
}

/** This is keepalived with its defaults: one advertisement a second, and one priority for all. */
const peerConfig = (): string => `vrrp_instance peer {
  state BACKUP
  nopreempt
  interface eth0
  virtual_router_id 6
  virtual_ipaddress {
    ${PEER_IP}/32
  }
}`;

type HolderFault = (holder: VirtualAddressNode) => Promise<() => unknown>;
const FROZEN_HOLDER = "the holder's balancer is frozen";
const HOLDER_FAULTS: Readonly<Record<string, HolderFault>> = {
  async [FROZEN_HOLDER]({ balancer }) {
    await balancer.process.freeze();
    return () => balancer.process.signal("SIGCONT");
  },
  "the holder reaches no apiserver": ({ replica }) => cutOffFromApiservers(replica.host),
};

/** Resolves to the longest gap between reads, in seconds. */
async function holderOutage(
  cluster: Cluster,
  nodes: readonly VirtualAddressNode[],
  inflict: HolderFault,
): Promise<number> {
  // The nodes that an earlier fault touched must be willing to take the address again.
  await sleep(SERVING_FOR_MS);
  const holder = await untilOneHolds(nodes);
  const client = await ClientGo.start(cluster, cluster.network.hub, cluster.kubeconfigThrough(`${VIRTUAL_IP}:6443`));
  const reader = client.startReading();
  // The fault may fall anywhere in keepalived's second.
  await sleep(1000 * (1 + Math.random()));
  const repair = await inflict(holder);
  await reader.recovers(GIVE_UP_MS);
  const seconds = reader.stop() / 1000;
  await client.stop();
  await repair();
  await holder.balancer.untilHealthy(nodes.length);
  return seconds;
}

async function virtualAddress(cluster: Cluster, report: Report): Promise<void> {
  const { hub } = cluster.network;
  const ours = await startVirtualAddress(cluster);
  const servers = cluster.replicas.map(({ address }) => address);
  const theirs = await Promise.all(
    cluster.replicas.map(async (replica) => {
      await startPeer(TUNED, replica.host, {
        address: "0.0.0.0:8443",
        servers,
        writeFile: (name, text) => cluster.writeFile(name, text),
      });
      return { replica, keepalived: startKeepalived(cluster, replica.host, peerConfig()) };
    }),
  );
  const ways = [
    { name: KUBEMOOR, nodes: ours, ip: VIRTUAL_IP, port: 6443 },
    { name: TUNED, nodes: theirs, ip: PEER_IP, port: 8443 },
  ];
  const [unplugged, frozen]: [Outages, Outages] = [new Map(), new Map()];
  // A node that was just unplugged has spent its probe budget, so the freezes come first.
  for (const [fault, outages] of [
    ["freeze", frozen],
    ["unplug", unplugged],
  ] as const)
    for (let run = 1; run <= FAULT_RUNS; run++) {
      progress(`virtual address, ${fault}, run ${run} of ${FAULT_RUNS}`);
      for (const { name, nodes, ip, port } of ways) {
        const holder = await untilOneHolds<(typeof theirs)[0]>(nodes, ip);
        const client = await ClientGo.start(cluster, hub, cluster.kubeconfigThrough(`${ip}:${port}`));
        const victim = fault === "unplug" ? holder.replica : cluster.replicaAt(await client.replica());
        await cluster.etcd.moveLeaderOff(victim.etcd);
        await measureOutages({ victim, contenders: [{ name, client }], stop: () => client.stop() }, fault, outages);
        await Promise.all(ours.map(({ balancer }) => balancer.untilHealthy(servers.length)));
      }
    }
  const holderOutages = new Map<string, number[]>();
  for (const [name, inflict] of Object.entries(HOLDER_FAULTS))
    for (let run = 1; run <= FAULT_RUNS; run++) {
      progress(`virtual address, ${name}, run ${run} of ${FAULT_RUNS}`);
      holderOutages.set(name, [...(holderOutages.get(name) ?? []), await holderOutage(cluster, ours, inflict)]);
    }
  await Promise.all([...ours, ...theirs].map(({ keepalived }) => keepalived.stop("SIGTERM")));
  const row = (name: string, outages: Outages): string[] => [
    name,
    ...ways.map((way) => outageCell(outages.get(way.name))),
  ];
  report.table("Longest gap between reads through keepalived, in seconds", [
    ["", KUBEMOOR, TUNED],
    row("the holder is unplugged", unplugged),
    row("the apiserver in use is frozen", frozen),
    // keepalived's defaults check nothing, so the peer would keep the address through these.
    ...[...holderOutages].map(([name, seconds]) => [name, outageCell(seconds), "-"]),
  ]);
  report.atMost("The holder is unplugged: worst seconds", Math.max(...(unplugged.get(KUBEMOOR) ?? [NaN])), 5);
  report.atMost(
    "The holder's balancer is frozen: worst seconds",
    Math.max(...(holderOutages.get(FROZEN_HOLDER) ?? [NaN])),
    5,
  );
}
