// What the commands say while etcd has no quorum, and what is on record afterwards.
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { killReplica } from "../../lab/cluster/kill-replica.js";
import type { Host } from "../../lab/network/host.js";
import { KUBEMOOR } from "../../lab/nodes/kubemoor.js";
import { sleep } from "../../lab/wait.js";
import { EVENTUALLY, kubemoor } from "../support/lab.js";
import { named, useReplicas } from "../support/replicas.js";

const { lab, run, report } = useReplicas();
const SLOWLY = { timeout: 120_000, interval: 1000 };
const workers: Host[] = [];

async function balancerOn(host: Host, ...flags: string[]) {
  const user = await lab.cluster.pki.issueUser(`system:node:${host.name}`, "system:nodes");
  const kubeconfig = lab.cluster.kubeconfig({ server: lab.cluster.replicas[0]!.address, user });
  const balancer = await lab.balancer(["--kubeconfig", kubeconfig, ...flags], { host });
  await balancer.untilHealthy(3);
  await balancer.until("drains to be followed", ({ drains }) => drains.isFollowed);
  return Object.assign(balancer, { kubeconfig });
}

const setReady = (name: string, status: string) =>
  lab.api.patch(`/api/v1/nodes/${name}/status`, { status: { conditions: [{ type: "Ready", status }] } });

beforeAll(async () => {
  await lab.cluster.kubectl(["apply", "-f", "-"], await lab.hub.run([...KUBEMOOR, "manifests", "crds", "rbac"]));
  for (const [index, name] of ["worker-1", "worker-2"].entries()) {
    workers.push(await lab.cluster.network.addHost(name, 21 + index));
    await lab.api.create("/api/v1/nodes", { metadata: { name } });
    await setReady(name, "True");
  }
});

test("nodes shows what a node reaches now, and a node that is off only in the past tense", async () => {
  const [, off] = await Promise.all(workers.map((host) => balancerOn(host)));
  await run("nodes", "--live");
  const [kept, ...others] = lab.cluster.replicas;
  await workers[0]!.nft(
    `table inet cut { chain out { type filter hook output priority 0; ip daddr { ${others.map(({ ip }) => ip).join()} } reject with tcp reset; }; }`,
  );
  onTestFinished(() => workers[0]!.nft("delete table inet cut"));
  await off!.stop();
  await setReady("worker-2", "Unknown");
  const { stdout } = await run("nodes");
  expect(stdout).toMatch(new RegExp(`worker-1 +Ready .* ${kept!.name} +1 of 3, not `));
  expect(stdout).toMatch(/worker-2 +NotReady +was \d\S+ .* was cp-\d +was 3 of 3 .* no answer/);
});

test(
  "a lost quorum is named by every command, and is on record soon after, even past a balancer's restart",
  { timeout: 300_000 },
  async () => {
    const { cluster } = lab;
    const [one, two] = await Promise.all(workers.map((host) => balancerOn(host)));
    await run("nodes", "--live");
    const startedAt = new Date().toISOString();
    const repairs = await Promise.all(cluster.replicas.slice(1).map(killReplica));
    const QUORUM = /etcd has lost its quorum.*fails its etcd check on cp-1/;
    await expect.poll(() => one!.printStatus(), EVENTUALLY).toMatch(QUORUM);
    const [checked, compared, listed] = await Promise.all([
      kubemoor(workers[0]!, ["check", "--kubeconfig", one!.kubeconfig]),
      report("--server", cluster.servers),
      run("history"),
    ]);
    expect(checked.stdout).toMatch(QUORUM);
    expect(checked.stdout).not.toContain("open their port");
    expect([compared.code, named(compared)]).toEqual([1, [expect.stringMatching(/^reachability\/etcd quorum cp-1,/)]]);
    expect(listed).toMatchObject({ code: 1, stderr: expect.stringMatching(QUORUM) });

    // The kubelet kills an apiserver that has no etcd.
    await cluster.replicas[0]!.process.stop();
    await expect
      .poll(() => one!.printStatus(), EVENTUALLY)
      .toMatch(/cp-1 .* stopped .* at first, \/readyz fails: etcd/);
    // A time with no replica at all is recorded only once it has lasted 10 s, and a fast machine gets here sooner.
    await sleep(10_000);
    await Promise.all([...repairs.map((repair) => repair()), cluster.replicas[0]!.start()]);
    await Promise.all([one!.untilHealthy(3), two!.untilHealthy(3)]);
    expect(await one!.printStatus()).toMatch(/Lately:.*cp-1 was unready for \w+: \/readyz fails: etcd/s);

    const outages = async () => {
      const { incidents } = JSON.parse((await run("history", "-o", "json")).stdout);
      const events = incidents.flatMap((each: { events: object[] }) => each.events);
      return events
        .filter(({ until }: { until: string }) => until > startedAt)
        .map(({ replica, seenBy }: never) => `${replica} ${seenBy}`)
        .sort();
    };
    const wanted = ["cp-1", "cp-2", "cp-3", "every replica"].map((name) => `${name} worker-1,worker-2`);
    await expect.poll(outages, SLOWLY).toEqual(wanted);
    await one!.stop();
    const restarted = await balancerOn(workers[0]!);
    await run("nodes");
    expect(await restarted.printStatus()).toMatch(/Lately:.*cp-1 was unready for \w+: \/readyz fails: etcd/s);
    expect(await outages()).toEqual(wanted);
    expect((await run("history")).stdout).toMatch(/every replica was unusable for \w+: etcd had no quorum/);
    expect((await run("history")).stdout).toMatch(
      /cp-1 was unready for \w+: \/readyz fails: etcd.*\n +2 nodes recorded it/,
    );
  },
);

test("an outage that a node has yet to report outlasts a power cut", async () => {
  // With this interval, no report is due while the test runs.
  const balancer = await balancerOn(workers[0]!, "--report-interval=24h");
  const startedAt = new Date().toISOString();
  const replica = lab.cluster.replicaAt(await balancer.inUse());
  await replica.process.stop();
  await balancer.untilState(replica.address, "stopped");
  await replica.start();
  await balancer.untilHealthy(3);
  const recorded = async () => {
    const { incidents } = JSON.parse((await run("history", "-o", "json")).stdout);
    const events = incidents.flatMap((each: { events: object[] }) => each.events);
    return events.filter(({ since }: { since: string }) => since > startedAt);
  };
  expect(await recorded()).toEqual([]);

  await balancer.stop();
  await balancer.start();
  await balancer.until("drains to be followed", ({ drains }) => drains.isFollowed);
  await run("nodes", "--live");
  expect(await recorded()).toMatchObject([{ replica: replica.name, seenBy: ["worker-1"] }]);
});
