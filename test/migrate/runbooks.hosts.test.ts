// Runs docs/runbooks.md and `kubemoor maintain` on kubeadm's default cluster, while client-go writes from a worker, a pod and outside.
// The tests share that cluster, and the last ones destroy parts of it.
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { parse, stringify } from "yaml";
import { adoptWhole, CONTROL_PLANE, holderIn, startDefaultCluster, WORKER } from "../../lab/kubeadm/adopted.js";
import { copyAdminConf, joinSecretsIn, type KubeadmCluster } from "../../lab/kubeadm/cluster.js";
import { folderOf, VERSIONS } from "../../lab/kubeadm/node-files.js";
import type { SystemdNode } from "../../lab/kubeadm/systemd-node.js";
import { PLACES, Writers, WRITERS_IN_A_PLACE } from "../../lab/kubeadm/writers.js";
import { canBootNodes, runWithKills, SLOWLY } from "../support/kubeadm.js";
import { ManualPage } from "../support/manual.js";
import { deliver, failure, runAll } from "../support/release.js";

const [RUNBOOKS, DAY_TWO] = [new ManualPage("runbooks.md"), new ManualPage("day-two.md")];
const WITH_ETCD_TOOLS = RUNBOOKS.commands("Tools for etcd").join("\n");
const LONG = { timeout: 900_000 };

describe.runIf(canBootNodes)("the runbooks", () => {
  let cluster: KubeadmCluster;
  let writers: Writers;
  let hasFailed = false;
  const controlPlane = () => CONTROL_PLANE.map((name) => cluster.node(name));
  const withEtcdTools = (node: SystemdNode, commands: string[]) =>
    runAll(
      node,
      commands.map((command) => `${WITH_ETCD_TOOLS}\n${command}`),
    );
  const drains = async () => JSON.parse(await cluster.control.run("kubemoor nodes -o json")).drains;

  /** Gaps are times, so the benchmark has them. */
  async function expectNoFailure(movesOfAddress = 0) {
    const felt = await writers.report();
    console.log(PLACES.map((place) => `${place}: gap ${Math.round(felt[place].writeGapMs)} ms`).join(", "));
    const failures = PLACES.map((place) => [...felt[place].failedWrites, ...felt[place].failedReads]);
    expect(failures.slice(0, 2)).toEqual([[], []]);
    expect(failures[2]!.length, failures[2]!.join()).toBeLessThanOrEqual(movesOfAddress * WRITERS_IN_A_PLACE);
  }

  beforeAll(async () => {
    cluster = await startDefaultCluster();
    await adoptWhole(cluster);
    await deliver(cluster, controlPlane(), ...["etcdctl", "etcdutl"].map((name) => join(folderOf(name), name)));
    for (const node of controlPlane()) await node.run("cp etcdctl etcdutl /usr/local/bin");
    writers = await Writers.start(cluster, cluster.node(WORKER), await cluster.network.addHost("outside", 40));
  }, 600_000);
  beforeEach(({ skip }) => skip(hasFailed, "an earlier test has failed"));
  afterEach(({ task }) => void (hasFailed ||= task.result?.state === "fail"));
  afterAll(() => cluster?.close());

  test("a balancer and keepalived restart under their clients", async () => {
    await cluster.node(WORKER).run("systemctl restart kubemoor-balancer");
    await expectNoFailure();
    for (const unit of ["keepalived", "balancer"]) {
      await (await holderIn(cluster))!.run(`systemctl restart kubemoor-${unit}`);
      await expectNoFailure(1);
    }
  });

  test("maintain goes on after each kill, and holds the others off while its command has failed", LONG, async () => {
    const [first, second] = controlPlane();
    expect(await first!.attempt("kubemoor maintain -- no-such-program")).toMatchObject({ code: 2 });
    expect(await cluster.node(WORKER).attempt("kubemoor maintain")).toMatchObject(failure("on a control-plane node"));
    expect(await runWithKills(first!, "kubemoor maintain")).toBeGreaterThan(3);
    expect(await first!.attempt("kubemoor maintain -- false")).toMatchObject(failure("cp-1 stays drained"));
    expect(await second!.attempt("kubemoor maintain -- true")).toMatchObject(failure("cp-1 is in maintenance"));
    expect(await second!.attempt("kubemoor wait replica/cp-1 --timeout 1s")).toMatchObject(failure("for maintenance"));
    expect(await second!.run("kubemoor drain cp-1 --wait")).toContain("cp-1 is empty");
    await runWithKills(first!, "kubemoor maintain --end");
    expect(await drains()).toMatchObject([{ name: "cp-1", maintenance: null }]);
    await second!.run("kubemoor undrain cp-1");
    // The reader leaves at the first line.
    await second!.run("kubemoor maintain -- touch ran | head -1; test -e ran");
    expect(await drains()).toEqual([]);
    await expectNoFailure();
  });

  test("an upgrade", LONG, async () => {
    const [apply, upgradeNode, compare] = RUNBOOKS.commands("An upgrade", { VERSION: VERSIONS.upgraded });
    for (const node of controlPlane()) {
      await runAll(node, [node === cluster.control ? apply! : upgradeNode!, "systemctl restart kubelet"]);
      expect(node.read("/etc/kubernetes/manifests/kube-apiserver.yaml")).toContain(VERSIONS.upgraded);
    }
    await runAll(cluster.control, [compare!]);
    await expectNoFailure();
  });

  test("a reboot", LONG, async () => {
    for (const node of controlPlane()) {
      const [reboot, wait] = RUNBOOKS.commands("A reboot", { NAME: node.name });
      const moves = Number(node === (await holderIn(cluster)));
      // cp-3 has the checks first.
      await node.reboot(node.name === "cp-3" ? `kubemoor maintain -- ${reboot}` : reboot);
      await runAll(
        controlPlane().find((other) => other !== node)!,
        [wait!],
      );
      expect(await drains()).toEqual([]);
      await expectNoFailure(moves);
    }
  });

  test("a flag on every apiserver", LONG, async () => {
    const [download, upload, apply, wait] = RUNBOOKS.commands("A flag on every apiserver");
    const { control } = cluster;
    await runAll(control, [download!]);
    const config = parse(control.read("/root/cluster.yaml"));
    Object.assign(config.apiServer, parse(RUNBOOKS.yaml("A flag on every apiserver")).apiServer);
    await control.write("/root/cluster.yaml", stringify(config));
    await runAll(control, [upload!]);
    for (const node of controlPlane()) {
      await runAll(node, [apply!]);
      expect(await node.run("pgrep -a kube-apiserver")).toContain("--event-ttl=2h");
      if (node === control)
        await expect
          .poll(async () => (await control.attempt("kubemoor replicas")).text, SLOWLY)
          .toMatch(/Differs: flags\n.*\n +event-ttl +2h +not set +not set\n +What/);
    }
    await runAll(control, [wait!]);
    await expectNoFailure();
  });

  test("renewing the certificates", LONG, async () => {
    const programs = "pgrep -x 'etcd|kube-apiserver|kube-controller|kube-scheduler'";
    for (const node of controlPlane()) {
      const before = (await node.run(programs)).trim().split("\n");
      await runAll(node, RUNBOOKS.commands("Renewing the certificates"));
      const restarted = async () =>
        (await node.run(programs))
          .trim()
          .split("\n")
          .filter((pid) => !before.includes(pid));
      await expect.poll(restarted, SLOWLY).toHaveLength(4);
    }
    await expectNoFailure();
  });

  test("certificates that have expired", LONG, async () => {
    const [renew, restart, wait] = RUNBOOKS.commands("If they have expired already");
    const onEach = (command: string) => Promise.all(controlPlane().map((node) => node.run(command)));
    const config = {
      apiVersion: "kubeadm.k8s.io/v1beta4",
      kind: "ClusterConfiguration",
      certificateValidityPeriod: "30s",
    };
    for (const node of controlPlane()) await node.write("/root/short-lived.yaml", stringify(config));
    await onEach(`${renew} --config short-lived.yaml`);
    await expect
      .poll(async () => (await cluster.node(WORKER).attempt("kubemoor status")).text, SLOWLY)
      .toMatch(/expired/);
    await expect.poll(() => cluster.control.attempt("kubectl get nodes"), SLOWLY).toMatchObject(failure("expired"));

    for (const command of [renew!, restart!]) await onEach(command);
    await cluster.control.run(wait!);
    await writers.report();
  });

  test("restoring etcd", LONG, async () => {
    const commandsOf = ({ name, host }: SystemdNode) =>
      RUNBOOKS.commands("Restoring etcd", { NAME: name, ADDRESS: host.ipv4 });
    const { control } = cluster;
    await control.run("kubectl create configmap before");
    await withEtcdTools(control, commandsOf(control).slice(0, 1));
    await control.run("kubectl create configmap after");
    await deliver(cluster, controlPlane().slice(1), control.pathOf("/root/snapshot.db"));
    await Promise.all(controlPlane().map((node) => runAll(node, commandsOf(node).slice(1, 3))));
    for (const node of controlPlane()) await runAll(node, commandsOf(node).slice(3, 6));
    expect(await runAll(control, commandsOf(control).slice(6))).toContain("worker-1");
    expect(await control.run("kubectl get configmaps before after --ignore-not-found -o name")).toBe(
      "configmap/before\n",
    );
    await writers.report();
  });

  test("replacing a dead control-plane node", LONG, async () => {
    const { control } = cluster;
    await cluster.removeNode("cp-3");
    expect(await control.attempt("kubemoor maintain")).toMatchObject(failure("etcd needs 2 of its 3 members"));
    expect((await control.attempt("kubemoor check")).text).toMatch(/failed +etcd .*cp-3 \(no answer.*no more may fail/);
    await withEtcdTools(control, RUNBOOKS.commands("Replacing a dead control-plane node"));
    const secrets = joinSecretsIn(await runAll(control, DAY_TWO.commands("Getting a token")));
    const added = await cluster.addNode("cp-4");
    await runAll(added, DAY_TWO.commands("Adding a control-plane node", secrets));
    await copyAdminConf(added);
    expect((await withEtcdTools(control, ["etcdctl member list"])).match(/cp-\d/g)!.sort()).toEqual([
      "cp-1",
      "cp-2",
      "cp-4",
    ]);
    await control.run("kubemoor wait replica/cp-4; kubemoor maintain --dry-run");
    await writers.report();
  });

  test("a lost quorum", LONG, async () => {
    const { control } = cluster;
    await control.run("kubectl create configmap kept");
    await Promise.all(["cp-2", "cp-4"].map((name) => cluster.removeNode(name)));
    expect((await control.attempt("kubemoor check")).text).toMatch(
      /failed +etcd +etcd has lost its quorum.*: it needs 2 of its 3/,
    );
    await runAll(
      control,
      RUNBOOKS.commands("A lost quorum").map((command) => command.replace("cp-3", "cp-4")),
    );
    await control.run("kubectl get configmap kept");
    expect((await withEtcdTools(control, ["etcdctl member list"])).match(/cp-\d/g)).toEqual(["cp-1"]);
    await expect.poll(() => cluster.node(WORKER).run("kubemoor status"), SLOWLY).toContain("1 of 1 replicas healthy");
    await writers.report();
  });

  test("the tests have run every command of that page", () => expect(RUNBOOKS.untried()).toEqual([]));
});
