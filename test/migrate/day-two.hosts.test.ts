// Follows one cluster from its load balancer through the manual's day two and back, under real systemd and kubeadm. The tests are
// the chapters of that one story, so each needs those before it.
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { CONTROL_PLANE } from "../../lab/kubeadm/adopted.js";
import { joinSecretsIn, copyAdminConf, KubeadmCluster, OLD_ENDPOINT } from "../../lab/kubeadm/cluster.js";
import { LOAD_BALANCER, VERSIONS } from "../../lab/kubeadm/node-files.js";
import { Observer } from "../../lab/kubeadm/observer.js";
import { rotateCa } from "../../lab/kubeadm/rotate-ca.js";
import type { SystemdNode } from "../../lab/kubeadm/systemd-node.js";
import { BUSYBOX, IMAGE, pack } from "../../lab/nodes/images.js";
import { sleep } from "../../lab/wait.js";
import { VERSION } from "../../src/base/version.js";
import {
  canBootNodes,
  clusterIn,
  expectUndisturbed,
  findings,
  LISTENER_URL,
  SLOWLY,
  tracesOn,
} from "../support/kubeadm.js";
import { ManualPage } from "../support/manual.js";
import { runAll } from "../support/release.js";

const OUTSIDE = new ManualPage("outside.md");
const [MIGRATE, DAY_TWO] = [new ManualPage("migrate.md"), new ManualPage("day-two.md")];
const SERVICE = "kubemoor-balancer.service";
const containing = (text: string) => expect.stringContaining(text);

describe.runIf(canBootNodes)("a kubeadm cluster that began behind HAProxy", () => {
  let cluster: KubeadmCluster;
  let observer: Observer;
  let newCa = "";
  let goneIp = "";
  let hasFailed = false;
  const everyNode = () => [...cluster.nodes.values()];
  const property = async (node: SystemdNode, name: string, unit = SERVICE) =>
    (await node.run(`systemctl show --value -p ${name} ${unit}`)).trim();
  const rolledOut = (workload: string) => cluster.kubectl(`rollout status -n kube-system ${workload} --timeout=180s`);

  async function holders() {
    const held = await Promise.all(
      everyNode().map((node) => node.run(`ip -brief address show to ${LOAD_BALANCER.ip}`)),
    );
    return everyNode().filter((_, index) => held[index] !== "");
  }

  async function untilOneHolds() {
    const throughOldName = `kubectl --kubeconfig=/etc/kubernetes/kubelet.conf --server=https://${OLD_ENDPOINT} --request-timeout=3s get --raw /readyz`;
    await expect.poll(holders, SLOWLY).toHaveLength(1);
    await expect.poll(() => cluster.node("worker-2").attempt(throughOldName), SLOWLY).toEqual({ code: 0, text: "ok" });
    return (await holders())[0]!;
  }

  beforeAll(async () => {
    cluster = await KubeadmCluster.create({ etcd: "stacked" });
    await cluster.startBehindLoadBalancer(...CONTROL_PLANE, "worker-1", "worker-2");
    observer = await Observer.start(cluster, cluster.node("worker-1"));
  }, 600_000);
  beforeEach(({ skip }) => skip(hasFailed, "an earlier test has failed"));
  afterEach(async ({ task }) => {
    hasFailed ||= task.result?.state === "fail";
    if (hasFailed) return;
    const disruption = await observer.report();
    console.log(`${task.name}: ${JSON.stringify(disruption)}`);
    expectUndisturbed(disruption);
  });
  afterAll(async () => {
    await observer?.close();
    await cluster?.close();
  });

  test("a node whose kubelet does not come back is put back by itself", async () => {
    const node = cluster.node("worker-2");
    const before = clusterIn(node);
    await node.write(
      "/etc/systemd/system/kubelet.service.d/fault.conf",
      `[Service]\nExecStartPre=sh -c '! grep -q :7445 /etc/kubernetes/kubelet.conf'\n`,
    );
    await node.run("systemctl daemon-reload");
    expect(await node.attempt("kubemoor adopt node")).toMatchObject({
      code: 1,
      text: containing("The node was put back as it was"),
    });
    expect([clusterIn(node), await tracesOn(node), await property(node, "ActiveState", "kubelet")]).toEqual([
      before,
      "",
      "active",
    ]);
    await node.run("rm -r /etc/systemd/system/kubelet.service.d; systemctl daemon-reload");
  });

  test("a kubelet's restart takes a pod with a readiness probe out of its Service for a moment, as the plan says", async () => {
    const container = {
      name: "probed",
      image: BUSYBOX,
      command: ["sh", "-c", "exec busybox sleep 1000"],
      readinessProbe: { exec: { command: ["sh", "-c", ":"] } },
    };
    const pod = {
      apiVersion: "v1",
      kind: "Pod",
      metadata: { name: "probed" },
      spec: { nodeName: "worker-2", containers: [container] },
    };
    await cluster.kubectl("create -f -", JSON.stringify(pod));
    await cluster.kubectl("wait pod/probed --for=condition=Ready");
    const node = cluster.node("worker-2");
    expect((await node.attempt("kubemoor adopt node --dry-run")).text).toContain(
      "1 pod with a readiness probe will leave",
    );
    const watch = cluster.control.spawn("exec kubectl get pod probed --watch --no-headers");
    await expect.poll(() => watch.stdout, SLOWLY).toContain("1/1");
    await node.run("systemctl restart kubelet");
    await expect.poll(() => watch.stdout, { timeout: 30_000 }).toMatch(/0\/1.*1\/1/s);
    await watch.stop();
    await cluster.kubectl("delete pod probed --now");
  });

  test("each node is adopted", async () => {
    const [dryRun, adopt] = MIGRATE.commands("1. Adopt each node");
    await cluster.node("cp-3").run("ln -sf /etc/kubernetes/admin.conf .kube/config; mkdir /etc/kubernetes/folder.conf");
    for (const node of ["worker-1", ...CONTROL_PLANE].map((name) => cluster.node(name))) {
      expect(await runAll(node, [dryRun!])).toContain(`+server: ${LISTENER_URL}`);
      expect(await tracesOn(node)).toBe("");
      const startedAt = performance.now();
      await runAll(node, [adopt!]);
      console.log(`adopting ${node.name} took ${((performance.now() - startedAt) / 1000).toFixed(1)} s`);
    }
    await cluster
      .node("cp-3")
      .run(
        "test -L .kube/config; cp --remove-destination /etc/kubernetes/admin.conf .kube/config; rmdir /etc/kubernetes/folder.conf",
      );
    const { control } = cluster;
    const servers = ["kubelet", "scheduler", "admin"].map(
      (name) => clusterIn(control, `/etc/kubernetes/${name}.conf`).server,
    );
    expect(servers).toEqual(["https://10.77.0.11:6443", "https://10.77.0.11:6443", LISTENER_URL]);
    expect(clusterIn(control, "/root/.kube/config").server).toBe(LISTENER_URL);
  });

  test("a node that was moved by hand is taken over at an upgrade", async () => {
    const node = cluster.node("worker-2");
    await node.run(`units=/etc/systemd/system/kubemoor-balancer
      kubemoor manifests balancer-socket > $units.socket
      kubemoor manifests balancer-service --server 10.77.0.11,10.77.0.12 --service-ip auto --metrics-listen 0.0.0.0:7447 > $units.service
      systemctl enable --now kubemoor-balancer.socket kubemoor-balancer.service`);
    await expect.poll(() => node.attempt("kubemoor status"), SLOWLY).toMatchObject({ code: 0 });
    await node.run("kubemoor kubeconfig /etc/kubernetes/kubelet.conf --write; systemctl restart kubelet");

    await node.run(`cp ${cluster.archive} kubemoor-${VERSION}-amd64.tar.gz`);
    await runAll(node, new ManualPage("install.md").commands("Upgrading the archive"));
    expect(node.read("/etc/kubemoor/balancer.yaml")).toContain("metricsListen: 0.0.0.0:7447");
  });

  test("the cluster is adopted, and the load balancer is stopped", async () => {
    const { control } = cluster;
    await cluster.kubectl(`create configmap cni --from-literal=server=${LOAD_BALANCER.name}`);
    expect(await findings(cluster.node("worker-1"))).toMatchObject({
      "kube-proxy": containing(`https://${OLD_ENDPOINT}`),
    });
    const [nodes, first, again, last] = MIGRATE.commands("2. Adopt the cluster");
    expect((await runAll(control, [nodes!])).match(/ yes /g)).toHaveLength(5);
    expect(await runAll(control, [`${first} || echo exited $?`])).toMatch(
      /on cp-3, .*run: kubemoor adopt node.*exited 1/s,
    );
    for (const name of CONTROL_PLANE) await runAll(cluster.node(name), [again!]);
    expect(await runAll(control, [last!])).toContain(`These still use ${LOAD_BALANCER.name}: ConfigMap default/cni.`);
    expect(await control.run(last!)).toMatch(/^Nothing to do/);

    await cluster.stopLoadBalancer();
    await runAll(cluster.node("worker-1"), MIGRATE.commands("3. Stop the load balancer"));
    for (const node of everyNode()) expect(await findings(node), node.name).toEqual({});
  });

  test("keepalived takes over the load balancer's address", async () => {
    const [adopt, follow, useUnicast] = OUTSIDE.commands("A virtual address");
    const [first, ...others] = CONTROL_PLANE.map((name) => cluster.node(name));
    await cluster.startLoadBalancer();
    expect(await first!.attempt(adopt!)).toMatchObject({ code: 1, text: containing("something else still serves") });
    await cluster.stopLoadBalancer();
    expect(await first!.attempt(adopt!)).toMatchObject({ code: 1, text: containing("a machine still has") });
    await cluster.network.unplug(cluster.loadBalancerHost);
    await runAll(first!, [useUnicast!]);
    for (const node of others) {
      expect(await findings(node)).toMatchObject({ "virtual-address": containing("failed: this node is not set up") });
      await runAll(node, [follow!]);
    }
    expect(others[1]!.read("/etc/kubemoor/keepalived.conf")).toContain("unicast_peer");
    await untilOneHolds();
  });

  test("the units tell the truth", async () => {
    const node = cluster.node("worker-2");
    const pid = await property(node, "MainPID");
    expect(await node.run(`ps -o comm= -p ${pid}`)).toBe("kubemoor\n");
    expect(await node.run(`journalctl -u ${SERVICE} _PID=${pid} -n 1`)).toContain(` kubemoor[${pid}]: `);

    // A starved balancer runs only now and then.
    for (let round = 0; round < 3; round++) await node.run(`kill -STOP ${pid}; sleep 8; kill -CONT ${pid}; sleep 0.2`);
    expect(await property(node, "MainPID")).toBe(pid);
    // The kubelet renews its Lease every 10 s, so each fault starts from a fresh one.
    await sleep(10_000);
    await node.run(`kill -STOP ${pid}`);
    await expect
      .poll(() => property(node, "MainPID"), { timeout: 25_000, interval: 500 })
      .not.toMatch(new RegExp(`^(${pid}|0)$`));
    await expect.poll(() => property(node, "ActiveState"), SLOWLY).toBe("active");

    for (const [damage, repair] of [
      ["echo 'maxConections: 5' >> /etc/kubemoor/balancer.yaml", "sed -i /maxConections/d /etc/kubemoor/balancer.yaml"],
      ["mv /opt/kubemoor /opt/gone", "mv /opt/gone /opt/kubemoor"],
    ]) {
      await node.run(damage!);
      if (damage!.includes(".yaml"))
        expect(await findings(node)).toEqual({ units: containing("failed: the balancer cannot start") });
      expect((await node.attempt(`systemctl restart ${SERVICE}`)).code, damage).toBe(1);
      await expect.poll(() => node.run("ss -Hltn src 127.0.0.1:7445"), SLOWLY).toBe("");
      expect(await property(node, "ActiveState")).toBe("failed");
      // Once systemctl has returned, the admin port answers.
      expect(await node.run(`${repair}; systemctl start ${SERVICE}; ss -Hltn src 127.0.0.1:7446`)).not.toBe("");
      await sleep(10_000);
    }

    // systemd's usual limit is five starts in 10 s.
    for (let kill = 0; kill < 7; kill++)
      await node.run(
        `systemctl kill -s KILL ${SERVICE}; sleep 0.2; until systemctl -q is-active ${SERVICE}; do sleep 0.1; done`,
      );
    await node.run(`systemctl disable ${SERVICE}`);
    expect(await findings(node)).toMatchObject({ units: `failed: ${SERVICE} will not start at boot` });
    await node.run("kubemoor adopt node");
  });

  test("a worker reboots, and a control-plane node loses power", async () => {
    const [worker, control] = [cluster.node("worker-2"), cluster.node("cp-2")];
    await worker.reboot();
    await control.cutPower();
    // By then it has left the endpoints.
    await expect.poll(() => findings(worker), SLOWLY).toMatchObject({ replicas: containing("failed: cp-2 at") });
    await expect.poll(() => cluster.kubectl("get endpoints kubernetes"), SLOWLY).not.toContain("10.77.0.12");
    expect(await findings(worker)).toMatchObject({ replicas: containing("failed: cp-2 at") });
    await control.boot();
    for (const node of [worker, control]) {
      await expect.poll(() => findings(node), SLOWLY).toEqual({});
      await expect.poll(() => node.run("iptables-save -t nat | grep -c 10.96.0.80 || true"), SLOWLY).not.toBe("0\n");
    }
    await cluster.kubectl("wait nodes --all --for=condition=Ready --timeout=120s");
    const { notReady, ...rest } = await observer.report();
    expectUndisturbed({ ...rest, notReady: notReady.filter((each) => !/^(worker|cp)-2:/.test(each)) });
  });

  test("a worker joins", async () => {
    const node = await cluster.addNode("worker-3");
    cluster.secrets = joinSecretsIn(await runAll(cluster.control, DAY_TWO.commands("Getting a token")));
    await runAll(node, DAY_TWO.commands("Adding a worker", cluster.secrets));
    expect(clusterIn(node).server).toBe(LISTENER_URL);
    await expect.poll(() => cluster.control.run("kubemoor nodes"), SLOWLY).toMatch(/worker-3 .* yes /);
    await runAll(cluster.control, DAY_TWO.commands("Seeing the fleet"));
  });

  test("a control-plane node is replaced, and the virtual address follows", { timeout: 900_000 }, async () => {
    const added = await cluster.addNode("cp-4");
    const [prepare, join, takeUp] = DAY_TWO.commands("Adding a control-plane node", cluster.secrets);
    await runAll(added, [prepare!, join!]);
    await copyAdminConf(added);
    await expect.poll(() => added.run("kubemoor status || true"), SLOWLY).toContain("4 of 4 replicas healthy");
    expect(await added.attempt(takeUp!)).toMatchObject({
      code: 1,
      text: containing("to have its keepalived send to 10.77.0.14"),
    });
    for (const name of [...CONTROL_PLANE, "cp-4"]) await runAll(cluster.node(name), [takeUp!]);
    for (const node of everyNode())
      await expect.poll(() => node.run("kubemoor status"), SLOWLY).toContain("4 of 4 replicas healthy");

    // The holder is the one to go.
    const leaving = await untilOneHolds();
    const remaining = leaving === added ? cluster.control : added;
    expect(await remaining.attempt(`kubemoor forget ${leaving.name}`)).toMatchObject({
      code: 1,
      text: containing("still answers"),
    });
    const [maintain, reset, remove, ...rest] = DAY_TWO.commands("Removing a control-plane node").map((each) =>
      each.replace("cp-1", leaving.name),
    );
    await runAll(leaving, [maintain!]);
    observer.expectReset(leaving);
    await runAll(leaving, [reset!]);
    await expect.poll(async () => (await holders()).map((node) => node === leaving), SLOWLY).toEqual([false]);
    await runAll(leaving, [remove!, "rm -r .kube"]);
    expect(await tracesOn(leaving)).toBe("");
    await cluster.removeNode(leaving.name);
    await runAll(remaining, rest);
    for (const node of everyNode()) await expect.poll(() => findings(node), SLOWLY).toEqual({});
    for (const node of everyNode())
      await expect.poll(() => node.run("kubemoor status"), SLOWLY).toContain("3 of 3 replicas healthy");
    await remaining.run("kubemoor replicas");
    await untilOneHolds();
    goneIp = leaving.host.ipv4;
  });

  test("the virtual address is given back", async () => {
    const refusal = await cluster.control.attempt("kubemoor revert cluster");
    expect(refusal).toMatchObject({ code: 1, text: containing("--virtual-address off") });
    for (const node of everyNode().filter(({ name }) => name.startsWith("cp"))) {
      await node.run("kubemoor adopt node --virtual-address off");
      expect(await node.run("ls /etc/kubemoor; nft list tables | grep virtual_address || true")).toBe(
        "balancer.yaml\n",
      );
    }
    expect(await holders()).toEqual([]);
    await cluster.network.plug(cluster.loadBalancerHost);
  });

  test("kubemoor's proxy replaces kube-proxy, and every pod of kubemoor's starts with no seed", async () => {
    const image = await pack(cluster.network, "image");
    for (const node of everyNode()) await node.importImage(image);
    const { control } = cluster;
    const [label, canary, all, cleanup] = MIGRATE.commands("Replacing kube-proxy", { IMAGE });
    await runAll(control, [label!, canary!]);
    const nodesOf = (selector: string) =>
      cluster.kubectl(`get pods -n kube-system -l ${selector} -o jsonpath={.items[*].spec.nodeName}`);
    expect(await nodesOf("app.kubernetes.io/name=kubemoor-proxy")).toBe("worker-1");
    await expect.poll(() => nodesOf("k8s-app=kube-proxy"), SLOWLY).not.toContain("worker-1");
    await runAll(control, [all!]);
    await expect.poll(() => nodesOf("k8s-app=kube-proxy"), SLOWLY).toBe("");
    for (const node of everyNode()) await runAll(node, [cleanup!]);

    expect(await control.run("kubemoor check")).toMatch(/ok +etcd .*1 voter may fail.*todo +controller/s);
    await control.run(`kubemoor adopt cluster --controller --image ${IMAGE}`);
    await rolledOut("deployment/kubemoor-controller");
    await cluster.kubectl("delete pods -n kube-system -l app.kubernetes.io/part-of=kubemoor");
    for (const workload of ["daemonset/kubemoor-proxy", "deployment/kubemoor-controller"]) await rolledOut(workload);
    await cluster.kubectl("wait controlplane/cluster --for=condition=ReplicasReachable --timeout=90s");
    await cluster.kubectl("wait controlplane/cluster --for=condition=FlagsAgree --timeout=90s");
    expect(await cluster.node("worker-1").run("kubemoor check")).toMatch(/ok +controller/);
    expect(await control.run("kubemoor nodes")).toMatch(/worker-1 +Ready .* 3 of 3 +ready /);

    for (const node of everyNode()) await runAll(node, DAY_TWO.commands("Moving the whole control plane"));
    expect(cluster.node("worker-1").read("/etc/kubemoor/balancer.yaml")).not.toContain(goneIp);
  });

  test("kubeadm upgrades the cluster", { timeout: 900_000 }, async () => {
    const [apply, upgradeNode] = new ManualPage("runbooks.md").commands("An upgrade", { VERSION: VERSIONS.upgraded });
    for (const node of new Set([cluster.control, ...everyNode()])) {
      const usual = node.name.startsWith("cp") ? upgradeNode! : "kubeadm upgrade node";
      await runAll(node, [node === cluster.control ? apply! : usual, "systemctl restart kubelet"]);
      await expect.poll(() => node.attempt("kubemoor check"), SLOWLY).toMatchObject({ code: 0 });
      // kubeadm ties a control-plane node's kubelet to the apiserver that it restarts, so no balancer is on that path.
      const { notReady, ...rest } = await observer.report();
      const isOnOwnApiserver = clusterIn(node).server === `https://${node.host.ipv4}:6443`;
      console.log(`upgrading ${node.name}: ${JSON.stringify({ notReady, ...rest })}`);
      expectUndisturbed({
        ...rest,
        notReady: notReady.filter((each) => !(isOnOwnApiserver && each.startsWith(`${node.name}:`))),
      });
    }
    expect(
      await cluster.kubectl("get pods -n kube-system -l component=kube-apiserver -o jsonpath={.items[*].spec..image}"),
    ).not.toContain(VERSIONS.first);
    expect(await cluster.kubectl("get pods -n kube-system -l k8s-app=kube-proxy -o name")).toBe("");
  });

  test("the controller has drained nobody through all that, and history has the upgrade", async () => {
    const history = await cluster.control.run("kubemoor history");
    expect(history).toMatch(/was drained for \w+ for maintenance/);
    expect(history).not.toContain("by the controller");
  });

  test("the CA is rotated, and no balancer restarts", async () => {
    const pids = () => Promise.all(everyNode().map((node) => property(node, "MainPID")));
    const before = await pids();
    newCa = await rotateCa(cluster, () => observer.copyCredentials());
    for (const node of everyNode())
      await expect
        .poll(() => node.attempt("kubemoor status"), SLOWLY)
        .toMatchObject({ code: 0, text: containing("3 of 3 replicas healthy") });
    expect(await pids()).toEqual(before);
  });

  test("everything is reverted, with today's CA", { timeout: 900_000 }, async () => {
    const { control } = cluster;
    const [revertCluster, revertNode] = MIGRATE.commands("Going back");
    expect(await control.attempt(revertCluster!)).toMatchObject({ code: 1, text: containing(LOAD_BALANCER.name) });
    await cluster.startLoadBalancer();
    expect((await cluster.node("worker-1").attempt(revertNode!)).code).toBe(1);

    await runAll(control, [revertCluster!]);
    for (const node of everyNode()) {
      await runAll(node, [revertNode!]);
      expect(await tracesOn(node), node.name).toBe("");
    }
    for (const node of everyNode().filter(({ name }) => name.startsWith("worker")))
      expect(clusterIn(node), node.name).toEqual({
        server: `https://${OLD_ENDPOINT}`,
        "certificate-authority-data": btoa(newCa),
      });
    for (const node of everyNode().filter(({ name }) => name.startsWith("cp")))
      await node.run("kubectl get nodes; kubectl --kubeconfig=/etc/kubernetes/admin.conf get nodes");
    expect(await control.run("kubectl get crds,configmaps,clusterroles,daemonsets,deployments -A -o yaml")).not.toMatch(
      /(?<!lab\.)kubemoor|:7445/,
    );
  });

  test("the tests have run every command of those pages", () => {
    expect([MIGRATE.untried(), DAY_TWO.untried()]).toEqual([[], []]);
  });
});
