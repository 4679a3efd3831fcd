// What happens to a real client-go when an apiserver's trouble is etcd's too.
import { request } from "node:https";
import { expect, onTestFinished, test } from "vitest";
import { AFTERMATH_MS } from "../../lab/cluster/false-alarms.js";
import { killReplica } from "../../lab/cluster/kill-replica.js";
import type { LabBalancer } from "../../lab/nodes/kubemoor.js";
import { GoClient } from "../../lab/peers/go-client.js";
import { sleep } from "../../lab/wait.js";
import { EVENTUALLY, useCluster } from "../support/lab.js";

const lab = useCluster();
/** client-go lists again after a watch that ends within a second of its start. */
const SETTLE_MS = 1200;

async function connected(balancer?: LabBalancer) {
  balancer ??= await lab.balancer();
  const { cluster } = lab;
  const client = await GoClient.start(cluster, balancer.host, cluster.kubeconfigThrough(balancer.address));
  onTestFinished(() => client.stop());
  await sleep(SETTLE_MS);
  const replica = client.replica!;
  return { balancer, client, replica, others: cluster.replicas.filter((each) => each !== replica) };
}

const connectionsSince = (client: GoClient, from: number) =>
  client.events
    .filter(({ kind, at }) => kind === "connected" && at > from)
    .map(({ connection }) => client.replicaOf(connection));

test("an ordinary shutdown of a node ends its watches, with no list", async () => {
  const { balancer, client, replica } = await connected();
  await lab.cluster.etcd.moveLeaderOff(replica.etcd);
  // A request whose body has yet to come keeps its connection open, whatever becomes of the watch.
  const tls = { ca: lab.cluster.pki.ca, ...lab.cluster.admin, servername: "kubernetes" };
  const unfinished = request(`https://${balancer.address}/api/v1/namespaces`, { ...tls, method: "POST" });
  let ending: NodeJS.ErrnoException | undefined;
  unfinished.on("error", (error) => (ending = error)).write("{");
  onTestFinished(() => void unfinished.destroy());
  await sleep(SETTLE_MS);

  const from = performance.now();
  // If etcd went first, the apiserver would go on listening for 20 s, and be ejected for having lost it.
  await lab.inflict(replica, "stop");
  await balancer.untilState(replica.address, "stopped");
  onTestFinished(() => replica.etcd!.start());
  await replica.etcd!.process.stop("SIGTERM");
  await expect.poll(() => ending?.code, EVENTUALLY).toBe("ECONNRESET");
  expect((await balancer.untilState(replica.address, "stopped")).reason).toContain("so does etcd on its host");
  expect(await client.recovers(10_000)).toBe(true);
  expect(client.since(from).fullLists).toBe(0);
});

test("an apiserver that stops while its etcd stays up keeps its connections", async () => {
  const { balancer, client, replica } = await connected();
  const from = performance.now();
  await lab.inflict(replica, "stop");
  await balancer.untilState(replica.address, "stopped");
  await sleep(AFTERMATH_MS);
  expect(client.since(from)).toMatchObject({ failedWrites: [], endedWatches: 0 });
  expect(await balancer.metric("kubemoor_cuts_total")).toBe(0);
});

test("when the leader's host is lost, its clients move and the survivors' stay", async () => {
  const { client, replica, others } = await connected();
  const survivors = await Promise.all(
    others.map(async ({ host }) => connected(await lab.balancer(undefined, { host }))),
  );
  await lab.cluster.etcd.moveLeaderTo(replica.etcd!);
  const from = performance.now();
  await lab.inflict(replica, "unplug", { mayLead: true });
  expect(await client.recovers(15_000)).toBe(true);
  await sleep(AFTERMATH_MS);
  expect(connectionsSince(client, from)).not.toContain(replica);
  for (const survivor of survivors)
    expect(survivor.client.since(from)).toMatchObject({ endedConnections: [], endedWatches: 0 });
});

test.each([0, 1])("with two replicas cut off from etcd, a client goes straight to the third (%i)", async (index) => {
  const { client, replica, others } = await connected();
  const from = performance.now();
  await Promise.all([replica, others[index]!].map((each) => lab.inflict(each, "etcd partition")));
  expect(await client.recovers(15_000)).toBe(true);
  expect(new Set(connectionsSince(client, from))).toEqual(new Set([others[1 - index]]));
});

test("a lost quorum is named and resets nothing, and its return is not left to the probe budget", async () => {
  const { balancer, client, replica, others } = await connected();
  const [returning, survivor] = others;
  const from = performance.now();
  await lab.inflict(replica, "unplug", { mayLead: true });
  const restart = await killReplica(returning!);
  let restarting: Promise<void> | undefined;
  onTestFinished(() => (restarting ??= restart()), 120_000);
  await expect.poll(() => balancer.printStatus(), EVENTUALLY).toContain(`fails its etcd check on ${survivor!.name}`);
  await sleep(15_000);
  expect(client.since(from).endedConnections).toEqual([]);

  await (restarting = restart());
  expect(await client.recovers(8000)).toBe(true);
});

test("a lost quorum is still named when no apiserver is left to say so", async () => {
  const { cluster } = lab;
  const balancer = await lab.balancer();
  await cluster.etcd.freeze();
  onTestFinished(async () => {
    cluster.etcd.thaw();
    await Promise.all(cluster.replicas.map((replica) => replica.restart()));
    await cluster.allListed();
  }, 120_000);
  await expect.poll(() => balancer.printStatus(), EVENTUALLY).toContain("fails its etcd check on");
  await Promise.all(cluster.replicas.map(({ process }) => process.stop()));
  await balancer.until("all to stop", ({ replicas }) => replicas.every(({ state }) => state === "stopped"));
  expect(await balancer.printStatus()).toContain("etcd has lost its quorum");
});
