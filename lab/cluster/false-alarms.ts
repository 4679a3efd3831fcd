import type { Apiserver } from "./apiserver.js";
import type { Cluster } from "./cluster.js";
import type { Host } from "../network/host.js";
import type { LabProcess } from "../process.js";
import { sleep } from "../wait.js";

export interface Scene {
  readonly cluster: Cluster;
  /** The replica that the clients are connected to. */
  readonly replica: Apiserver;
  readonly node: Host;
  readonly proxies: readonly LabProcess[];
}

/** These faults pass by themselves, or affect every replica alike, so none of them should cost a client its watch. */
export const FALSE_ALARMS: Readonly<Record<string, (scene: Scene) => Promise<void>>> = {
  "1 s pause of one replica": ({ replica }) => pause([replica.process], 1000),
  "8 s stall of etcd": ({ cluster }) =>
    pause(
      cluster.etcd.members.map(({ process }) => process),
      8000,
    ),
  "5% packet loss for 15 s": async ({ cluster, node }) => {
    const repair = await cluster.network.losePackets(
      node,
      cluster.replicas.map(({ host }) => host),
      5,
    );
    await sleep(15_000);
    await repair();
  },
  "3 s pause of the proxy itself": ({ proxies }) => pause(proxies, 3000),
  "10 s of a starved node": ({ proxies }) => starve(proxies, 10_000),
};

/** A wrong ejection may come late, and this outlasts the slowest failure detection. */
export const AFTERMATH_MS = 3500;

/** The processes get the CPU for a few milliseconds at a time, and wait up to 1.2 s for their next turn. */
async function starve(processes: readonly LabProcess[], ms: number): Promise<void> {
  for (const until = performance.now() + ms; performance.now() < until; await sleep(1 + 9 * Math.random()))
    await pause(processes, 50 + 1150 * Math.random() ** 2);
}

async function pause(processes: readonly LabProcess[], ms: number): Promise<void> {
  for (const each of processes) each.signal("SIGSTOP");
  await sleep(ms);
  for (const each of processes) each.signal("SIGCONT");
}
