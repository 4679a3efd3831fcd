// The benchmark, the soak and other tests believe what this client reports, so it is checked against faults of known effect.
import { afterAll, beforeAll, expect, test } from "vitest";
import type { Apiserver } from "../../lab/cluster/apiserver.js";
import { Cluster } from "../../lab/cluster/cluster.js";
import type { Host } from "../../lab/network/host.js";
import { GoClient } from "../../lab/peers/go-client.js";
import { sleep } from "../../lab/wait.js";

const PAUSE_MS = 1000;
/** Answers that were on their way when the pause began still arrive. */
const LEAST_GAP_MS = PAUSE_MS / 2;

let cluster: Cluster;
let replica: Apiserver;
let node: Host;
let client: GoClient;

beforeAll(async () => {
  cluster = await Cluster.start({ replicas: 1 });
  replica = cluster.replicaAt("cp-1");
  node = await cluster.network.addHost("node", 21);
  client = await GoClient.start(cluster, node, cluster.kubeconfig({ server: replica.address }));
});
afterAll(() => cluster.close());

test("a pause of its replica shows as a gap, and as nothing else", async () => {
  const from = performance.now();
  const repair = await replica.inflict("freeze");
  await sleep(PAUSE_MS);
  await repair();
  expect(await client.recovers()).toBe(true);

  const felt = client.since(from);
  expect(Math.min(felt.writeGapMs, felt.readGapMs, felt.watchSilenceMs)).toBeGreaterThan(LEAST_GAP_MS);
  expect(felt).toMatchObject({ failedWrites: [], failedReads: [], fullLists: 0, endedConnections: [] });
  expect(client.replica).toBe(replica);
});

test("a socket that is destroyed under it shows as an ended connection and a full list", async () => {
  const from = performance.now();
  // The kernel gives the error to one system call only. Once every writer waits, that is sure to be the read.
  const repair = await replica.inflict("freeze");
  await sleep(PAUSE_MS);
  await node.run(["ss", "--kill", "--tcp", "dport = :6443"]);
  await repair();
  expect(await client.recovers()).toBe(true);

  expect(client.since(from)).toMatchObject({
    endedConnections: [expect.stringContaining("connection abort")],
    endedWatches: 1,
    fullLists: 1,
  });
});
