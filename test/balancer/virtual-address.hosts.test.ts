// Debian's keepalived moves the old load balancer's address and port between balancers, each beside an apiserver on 6443.
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { ClientGo } from "../../lab/peers/client-go.js";
import {
  cutOffFromApiservers,
  type VirtualAddressNode,
  type VirtualAddressOptions,
  holdersOf,
  startVirtualAddress,
  untilOneHolds,
  VIRTUAL_IP,
} from "../../lab/nodes/virtual-address.js";
import { sleep } from "../../lab/wait.js";
import { HOLDER_GRACE_MS, SERVING_FOR_MS } from "../../src/balancer/candidacy.js";
import { EVENTUALLY, kubemoor, useCluster } from "../support/lab.js";

const lab = useCluster({ replicas: 2, certificateNames: [VIRTUAL_IP] });

async function stop(nodes: readonly VirtualAddressNode[]) {
  await Promise.all(nodes.flatMap(({ keepalived, balancer }) => [keepalived.stop("SIGTERM"), balancer.stop()]));
}

async function start(options?: VirtualAddressOptions) {
  const nodes = await startVirtualAddress(lab.cluster, options);
  onTestFinished(() => stop(nodes));
  const holder = await untilOneHolds(nodes);
  // The kubeconfig is the one that named the load balancer.
  const client = await ClientGo.start(lab.cluster, lab.hub, lab.cluster.kubeconfig({ server: `${VIRTUAL_IP}:6443` }));
  onTestFinished(() => client.stop());
  const reaches = ({ replica }: typeof holder) =>
    expect.poll(() => client.replica().catch(String), { timeout: 30_000 }).toBe(replica.address);
  return { nodes, holder, other: nodes.find((each) => each !== holder)!, client, reaches };
}

/** keepalived asks each second, and waits 2 s before it takes the address from a lower priority. */
const TAKEOVER_MS = 4000;
const takeovers = (nodes: readonly VirtualAddressNode[]) =>
  nodes.map(({ keepalived }) => keepalived.stderr.split("Entering MASTER STATE").length - 1);
const untilWilling = ({ keepalived }: VirtualAddressNode) =>
  keepalived.until("it to be willing", () => keepalived.stderr.includes("(kubemoor_take) succeeded"), 60_000);

test.each(["SIGTERM", "SIGUSR2"] as const)(
  "at %s, the holder ends an idle watch while it still has the address",
  async (signal) => {
    const { holder, other, client, reaches } = await start();
    const watch = await client.watch();
    holder.balancer.process.signal(signal);
    await expect.poll(() => watch.endedAt, EVENTUALLY).toBeDefined();
    // Nothing has stopped this keepalived, so after SIGUSR2 the balancer goes back to serving.
    await reaches(signal === "SIGTERM" ? other : holder);
  },
);

test("a holder whose own apiserver is frozen keeps the address, and serves from the other", async () => {
  const { nodes, holder, other, reaches } = await start();
  await reaches(holder);
  await lab.inflict(holder.replica, "freeze");
  await reaches(other);
  expect(await holdersOf(nodes)).toEqual([holder]);
  const { replicas, virtualAddress } = await holder.balancer.status();
  expect([replicas.map(({ name }) => name).sort(), virtualAddress?.isHeld]).toEqual([["cp-1", "cp-2"], true]);
  expect(
    (
      await kubemoor(holder.replica.host, [
        "node-ip",
        "--server",
        other.replica.ip,
        "--state-dir",
        lab.cluster.path("state"),
      ])
    ).stdout,
  ).toMatch(new RegExp(`^${holder.replica.ip}\\b`));
});

test.each([[[]], [["--peer", "10.77.0.11,10.77.0.12"]]])(
  "the address leaves an unplugged holder, and one node has it once the partition has healed: %j",
  async (flags) => {
    const { nodes, holder, other, client, reaches } = await start({ manifestFlags: flags });
    const repair = await lab.inflict(holder.replica, "unplug");
    await reaches(other);
    expect(await holdersOf(nodes)).toHaveLength(2);
    await repair();
    await untilOneHolds(nodes);
    await expect.poll(async () => (await client.get("/api")).status, EVENTUALLY).toBe(200);
  },
);

test.each([
  ["over IPv6 and unicast", "fd77::5", ["--peer", "[fd77::11],[fd77::12]"]],
  ["in a subnet where the node's address has a label", "10.88.0.5", []],
])("one node holds an address %s", async (_, ip, manifestFlags) => {
  for (const { host, ip: own } of lab.cluster.replicas)
    await host.ip(`address replace ${own.replace("10.77", "10.88")}/24 dev eth0 label eth0:1`);
  const nodes = await startVirtualAddress(lab.cluster, { ip, manifestFlags });
  onTestFinished(() => stop(nodes));
  await untilOneHolds(nodes, ip);
  await sleep(2 * TAKEOVER_MS);
  expect(await holdersOf(nodes, ip)).toHaveLength(1);
});

test("the address leaves a killed balancer, even while etcd is down, and does not return with it", async () => {
  const { nodes, holder, other, client } = await start();
  await lab.cluster.etcd.freeze();
  onTestFinished(() => lab.cluster.etcd.thaw());
  await holder.balancer.stop();
  await expect
    .poll(async () => (await holdersOf(nodes)).map(({ replica }) => replica.name), EVENTUALLY)
    .toEqual([other.replica.name]);
  lab.cluster.etcd.thaw();
  // Either replica may be the first to get etcd back, so the new holder need not be on its own.
  await expect.poll(async () => (await client.get("/api/v1/namespaces/default")).status, EVENTUALLY).toBe(200);
  await holder.balancer.start();
  await sleep(5000);
  expect(await holdersOf(nodes)).toEqual([other]);
});

test("the address leaves a holder that reaches no apiserver, and does not return with it", async () => {
  const { nodes, holder, other, reaches } = await start();
  await untilWilling(other);
  const repair = await cutOffFromApiservers(holder.replica.host);
  const cutAt = performance.now();
  await reaches(other).finally(repair);
  console.log(`the address left after ${Math.round(performance.now() - cutAt)} ms`);
  const before = takeovers(nodes);
  await holder.balancer.untilHealthy(2);
  await sleep(SERVING_FOR_MS + TAKEOVER_MS);
  expect([await holdersOf(nodes), takeovers(nodes)]).toEqual([[other], before]);
});

test("the address stays put while etcd is down, though the holder is the last to find it back", async () => {
  const { nodes, holder, other, client } = await start();
  await untilWilling(other);
  const before = takeovers(nodes);
  // Only the holder has a client, so it notices first.
  const reader = client.startReading();
  const repairs = await Promise.all(nodes.map(({ replica }) => lab.inflict(replica, "etcd partition")));
  await sleep(HOLDER_GRACE_MS + 3 * TAKEOVER_MS);
  reader.stop();
  expect((await Promise.all(nodes.map(({ balancer }) => balancer.status()))).map(({ ready }) => ready)).toEqual([
    false,
    false,
  ]);

  const reconnect = await cutOffFromApiservers(holder.replica.host);
  const repairing = Promise.all(repairs.map((repair) => repair()));
  await other.balancer.until("it to serve", ({ ready }) => ready, 90_000);
  await sleep(TAKEOVER_MS);
  await Promise.all([reconnect(), repairing]);
  await sleep(SERVING_FOR_MS);
  expect([await holdersOf(nodes), takeovers(nodes)]).toEqual([[holder], before]);
});

test("the address leaves a frozen balancer, and not one that pauses for 1 s", async () => {
  const { nodes, holder, other, reaches } = await start();
  const before = takeovers(nodes);
  // The pauses fall at different moments of keepalived's second.
  for (let pause = 0; pause < 5; pause++) {
    await holder.balancer.process.freeze();
    await sleep(1000);
    holder.balancer.process.signal("SIGCONT");
    await sleep(1200);
  }
  expect(takeovers(nodes)).toEqual(before);
  await holder.balancer.process.freeze();
  const frozenAt = performance.now();
  await expect.poll(() => holdersOf(nodes), EVENTUALLY).toEqual([other]);
  await reaches(other);
  console.log(`a client was served ${Math.round(performance.now() - frozenAt)} ms after the freeze`);
});

test("a node with the file of the last release shares the address with one that has today's", async () => {
  const { nodes, holder, other, reaches } = await start({
    configs: { "cp-2": readFileSync("test/fixtures/stored/adfe7d0/keepalived.conf", "utf8") },
  });
  for (const [from, to] of [
    [holder, other],
    [other, holder],
  ] as const) {
    await from.balancer.stop();
    await reaches(to);
    const before = takeovers(nodes);
    await from.balancer.start();
    await sleep(SERVING_FOR_MS + TAKEOVER_MS);
    expect([await holdersOf(nodes), takeovers(nodes)]).toEqual([[to], before]);
  }
});

test("an outside client is refused only when connections are short, and a flushed rule is repaired", async () => {
  const { holder, client: first } = await start({ balancerFlags: ["--max-connections=400"] });
  await first.stop();
  const sockets = Array.from({ length: 400 }, () =>
    connect(6443, VIRTUAL_IP)
      .on("error", () => {})
      .resume(),
  );
  onTestFinished(() => sockets.forEach((socket) => socket.destroy()));
  await expect.poll(() => sockets.filter(({ closed }) => closed).length, EVENTUALLY).toBe(40);
  const { connections, virtualAddress, problems } = await holder.balancer.status();
  expect([connections.open, virtualAddress]).toMatchObject([0, { connections: 360, limit: 400 }]);
  expect(problems.map(({ message }) => message).join()).toContain("10.77.0.1 has 360, and the rest are kept");
  const labels = ['reason="limit"', 'via="virtual-address"'];
  expect(await holder.balancer.metric("kubemoor_connections_refused_total", ...labels)).toBe(40);

  const another = await lab.cluster.network.addHost("another", 31);
  await holder.replica.host.nft("flush ruleset");
  await expect.poll(() => holder.replica.host.run(["nft", "list", "ruleset"]), EVENTUALLY).toContain("7444");
  const client = await ClientGo.start(lab.cluster, another, lab.cluster.kubeconfig({ server: `${VIRTUAL_IP}:6443` }));
  await client.stop();
});
