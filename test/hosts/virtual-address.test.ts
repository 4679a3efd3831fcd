// Debian's keepalived moves the old load balancer's address and port between balancers, each beside an apiserver on 6443.
import { once } from "node:events";
import { connect } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { ClientGo } from "../../lab/peers/client-go.js";
import { holdersOf, startVirtualAddress, untilOneHolds, VIRTUAL_IP } from "../../lab/nodes/virtual-address.js";
import { sleep } from "../../lab/wait.js";
import { EVENTUALLY, kubemoor, useCluster } from "../support/lab.js";

const lab = useCluster({ replicas: 2, certificateNames: [VIRTUAL_IP] });

async function start(flags?: string[]) {
  const nodes = await startVirtualAddress(lab.cluster, flags);
  onTestFinished(
    async () =>
      void (await Promise.all(
        nodes.flatMap(({ keepalived, balancer }) => [keepalived.stop("SIGTERM"), balancer.stop()]),
      )),
  );
  const holder = await untilOneHolds(nodes);
  // The kubeconfig is the one that named the load balancer.
  const client = await ClientGo.start(lab.cluster, lab.hub, lab.cluster.kubeconfig({ server: `${VIRTUAL_IP}:6443` }));
  onTestFinished(() => client.stop());
  const reaches = ({ replica }: typeof holder) =>
    expect.poll(() => client.replica().catch(String), { timeout: 30_000 }).toBe(replica.address);
  return { nodes, holder, other: nodes.find((each) => each !== holder)!, client, reaches };
}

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
    const { nodes, holder, other, client, reaches } = await start(flags);
    const repair = await lab.inflict(holder.replica, "unplug");
    await reaches(other);
    expect(await holdersOf(nodes)).toHaveLength(2);
    await repair();
    await untilOneHolds(nodes);
    await expect.poll(async () => (await client.get("/api")).status, EVENTUALLY).toBe(200);
  },
);

test("the address leaves a killed balancer, even while etcd is down, and does not return with it", async () => {
  const { nodes, holder, other, client } = await start();
  await lab.cluster.etcd.freeze();
  onTestFinished(() => lab.cluster.etcd.signal("SIGCONT"));
  await holder.balancer.stop();
  await expect
    .poll(async () => (await holdersOf(nodes)).map(({ replica }) => replica.name), EVENTUALLY)
    .toEqual([other.replica.name]);
  lab.cluster.etcd.signal("SIGCONT");
  // Either replica may be the first to get etcd back, so the new holder need not be on its own.
  await expect.poll(async () => (await client.get("/api/v1/namespaces/default")).status, EVENTUALLY).toBe(200);
  await holder.balancer.start();
  await sleep(5000);
  expect(await holdersOf(nodes)).toEqual([other]);
});

test("one outside client cannot use up the connections, and a flushed rule is repaired", async () => {
  const { holder } = await start();
  const sockets = Array.from({ length: 400 }, () =>
    connect(6443, VIRTUAL_IP)
      .on("error", () => {})
      .resume(),
  );
  onTestFinished(() => sockets.forEach((socket) => socket.destroy()));
  await Promise.race(sockets.map((socket) => once(socket, "close").catch(() => {})));
  const status = await holder.balancer.until("the refusals", ({ problems }) =>
    problems.some(({ message }) => message.includes("10.77.0.1 has 250 connections")),
  );
  expect([status.connections.open, status.virtualAddress!.connections <= 250]).toEqual([0, true]);

  const another = await lab.cluster.network.addHost("another", 31);
  await holder.replica.host.nft("flush ruleset");
  await expect.poll(() => holder.replica.host.run(["nft", "list", "ruleset"]), EVENTUALLY).toContain("7444");
  const client = await ClientGo.start(lab.cluster, another, lab.cluster.kubeconfig({ server: `${VIRTUAL_IP}:6443` }));
  await client.stop();
});
