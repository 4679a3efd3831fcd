import { describe, expect, onTestFinished, test } from "vitest";
import { AFTERMATH_MS, FALSE_ALARMS } from "../../lab/cluster/false-alarms.js";
import type { Host } from "../../lab/network/host.js";
import { SLOW_AND_LOSSY } from "../../lab/network/slow-link.js";
import { LARGE_READ_PATH } from "../../lab/peers/client-go.js";
import { Leader, LEADER_USER } from "../../lab/peers/leader.js";
import { sleep, waitFor } from "../../lab/wait.js";
import { useCluster } from "../support/lab.js";

const lab = useCluster({ auditedUsers: [LEADER_USER] });
let nodeCount = 0;

/** Adds a node with a pod and a balancer, on a link that can be made slow. */
async function newNode() {
  const { network, serviceIp, serviceAddress } = lab.cluster;
  const { host: node, link } = await network.addDistantHost(`node-${++nodeCount}`, 20 + nodeCount);
  const pod = await network.addPod(node);
  const start = async () => {
    const balancer = await lab.balancer(["--kubeconfig", lab.kubeletConf, "--service-ip", serviceIp], { host: node });
    await balancer.untilHealthy(3);
    const ways: Record<string, [string, Host]> = {
      listener: [balancer.address, node],
      ClusterIP: [serviceAddress, pod],
    };
    return { balancer, ways, ejections: () => balancer.log.filter(({ state }) => state === "down") };
  };
  return { node, link, start };
}

/** Starts a client that holds a watch and reads ten times a second. */
async function busyClient([server, host]: [string, Host], path?: string) {
  const client = await lab.client(server, host);
  const [watch, reader] = [await client.watch(), client.startReading(path)];
  onTestFinished(() => void reader.stop());
  return { watch, reader, replica: lab.cluster.replicaAt(await client.replica()) };
}

describe.each(["listener", "ClusterIP"])("through the %s", (way) => {
  test("a kube-scheduler stays the leader while its replica freezes ten times", async () => {
    const { ways } = await (await newNode()).start();
    const [server, host] = ways[way]!;
    const leader = await Leader.start(lab.cluster, host, server);
    onTestFinished(async () => void (await leader.process.stop()));
    for (let freeze = 1; freeze <= 10; freeze++) expect(await leader.survivesFreeze(), `freeze ${freeze}`).toBe(true);
  });

  test("a replica that loses large packets is left within 10 s, and stays out until they arrive again", async () => {
    const { balancer, ways } = await (await newNode()).start();
    const { watch, reader, replica } = await busyClient(ways[way]!, LARGE_READ_PATH);
    const repair = await lab.inflict(replica, "large packets lost");
    await waitFor("the watch to end", () => watch.endedAt, 10_000);
    expect(await reader.recovers(5000)).toBe(true);
    await sleep(20_000);
    expect(await balancer.printStatus()).toMatch(new RegExp(`2 of 3 .*${replica.name} [^\n]* down [^\n]*MTU`, "s"));
    await repair();
    await balancer.untilHealthy(3);
  });
});

describe("no connection is reset", () => {
  test.each(["from the start", "all at once"])("by a link that is slow and lossy %s", async (when) => {
    const { link, start } = await newNode();
    if (when === "from the start") link.set(SLOW_AND_LOSSY);
    const { ways, ejections } = await start();
    const clients = await Promise.all(Object.values(ways).map((way) => busyClient(way)));
    link.set(SLOW_AND_LOSSY);
    await sleep(90_000);
    expect([ejections(), ...clients.map(({ watch }) => watch.endedAt)]).toEqual([[], undefined, undefined]);
  });

  test("by a minute and a half of a starved node", async () => {
    const { node, start } = await newNode();
    const { balancer, ways, ejections } = await start();
    const clients = await Promise.all(Object.values(ways).map((way) => busyClient(way)));
    const scene = { cluster: lab.cluster, replica: clients[0]!.replica, node, proxies: [balancer.process] };
    for (let round = 0; round < 9; round++) await FALSE_ALARMS["10 s of a starved node"]!(scene);
    await sleep(AFTERMATH_MS);
    expect([ejections(), ...clients.map(({ watch }) => watch.endedAt)]).toEqual([[], undefined, undefined]);
  });

  test("when the node's own link loses large packets, so that no replica is better", async () => {
    const { node, start } = await newNode();
    const { ways, ejections } = await start();
    const { watch } = await busyClient(ways.listener!, LARGE_READ_PATH);
    await node.nft(
      "table inet mtu { chain in { type filter hook prerouting priority -300; iifname eth0 meta length > 1400 drop; }; }",
    );
    await sleep(25_000);
    expect([ejections(), watch.endedAt]).toEqual([[], undefined]);
  });
});

test("a replica that freezes behind a slow and lossy link is left before a leader's 10 s are over", async () => {
  const { link, start } = await newNode();
  link.set(SLOW_AND_LOSSY);
  const { watch, replica } = await busyClient((await start()).ways.listener!);
  await lab.inflict(replica, "freeze");
  expect(await waitFor("the watch to end", () => watch.endedAt, 8000)).toBeTruthy();
});
