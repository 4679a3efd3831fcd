// An election stalls every replica, and they come back at different moments. That must cost no survivor its clients.
import { expect, onTestFinished, test } from "vitest";
import { AFTERMATH_MS } from "../../lab/cluster/false-alarms.js";
import { GoClient } from "../../lab/peers/go-client.js";
import { sleep } from "../../lab/wait.js";
import { useCluster } from "../support/lab.js";

const lab = useCluster();
const ELECTIONS = 12;

test("no survivor is ejected, however often the leader's host is lost", async () => {
  const { cluster } = lab;
  const ejections: string[] = [];
  for (let election = 0; election < ELECTIONS; election++) {
    const leader = await cluster.etcd.leader();
    const survivors = cluster.replicas.filter(({ etcd }) => etcd !== leader);
    // Each election gets new balancers, since an old one would be slower to eject after the last.
    const balancers = await Promise.all(survivors.map(({ host }) => lab.balancer(undefined, { host })));
    const clients = await Promise.all(
      balancers.map(({ host, address }) => GoClient.start(cluster, host, cluster.kubeconfigThrough(address))),
    );
    const stop = async () => void (await Promise.all([...clients, ...balancers].map((each) => each.stop())));
    onTestFinished(stop);

    const repair = await lab.inflict(cluster.replicaAt(leader.host.name), "unplug", { mayLead: true });
    await sleep(2 * AFTERMATH_MS);
    await stop();
    const isOfSurvivor = ({ address }) => survivors.some((each) => each.address === address);
    const log = balancers.flatMap((balancer) => balancer.log);
    ejections.push(...log.filter((line) => line.state === "down" && isOfSurvivor(line)).map(({ msg }) => msg));
    await repair();
  }
  expect(ejections).toEqual([]);
});
