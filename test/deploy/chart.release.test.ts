// Installs the chart with real Helm on an adopted kubeadm cluster, watches a fault through Prometheus, and uninstalls it. Each test
// needs those before it.
import { readFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { KubeadmCluster } from "../../lab/kubeadm/cluster.js";
import { Observer } from "../../lab/kubeadm/observer.js";
import { Prometheus } from "../../lab/peers/prometheus.js";
import { helmPath } from "../../release/chart.js";
import { VERSION } from "../../src/base/version.js";
import { canBootNodes, expectUndisturbed, SLOWLY } from "../support/kubeadm.js";
import { ManualPage } from "../support/manual.js";
import { artifact, DEB, deliver, failure, runAll } from "../support/release.js";

const [INSTALL, MONITORING] = [new ManualPage("install.md"), new ManualPage("monitoring.md")];
const CHART = `kubemoor-${VERSION}-chart.tgz`;
const PANELS: { title: string; targets: { expr: string }[] }[] = JSON.parse(
  readFileSync("deploy/dashboard.json", "utf8"),
).panels;
/** Grafana fills these in. */
const VARIABLES: Record<string, string> = { $node: ".*", $__range: "1h", $__rate_interval: "10s" };

describe.runIf(canBootNodes)("the chart", () => {
  let cluster: KubeadmCluster;
  let observer: Observer;
  const everyNode = () => [...cluster.nodes.values()];
  const tables = async () =>
    (await Promise.all(everyNode().map((node) => node.run("nft list tables | grep -c kubemoor_proxy || true")))).map(
      Number,
    );
  const restrictsNodePorts = () =>
    Promise.all(
      everyNode().map(async (node) =>
        (await node.run("nft list chain ip kubemoor_proxy services_prerouting")).includes("10.77.0.21"),
      ),
    );
  const pods = (selector: string) => cluster.kubectl(`get pods -A -l ${selector} -o name`);
  const keepKubeProxyOn = (os: string) =>
    cluster.kubectl(
      `patch -n kube-system daemonset/kube-proxy -p '{"spec":{"template":{"spec":{"nodeSelector":{"kubernetes.io/os":"${os}"}}}}}'`,
    );

  beforeAll(async () => {
    cluster = await KubeadmCluster.create({ withArchive: false });
    cluster.certSANs = ["127.0.0.1"];
    await cluster.startBehindLoadBalancer("cp-1", "cp-2", "worker-1");
    await deliver(cluster, everyNode(), DEB, artifact(CHART), artifact(`kubemoor-${VERSION}-image.tar`), helmPath());
    const [load] = INSTALL.commands("The image").slice(-1);
    for (const node of everyNode())
      await node.run(
        `cp helm /usr/local/bin; chmod +x /usr/local/bin/helm; dpkg -i *.deb; kubemoor adopt node; CONTAINERD_SNAPSHOTTER=native ${load}`,
      );
    await cluster.control.run("kubemoor adopt cluster");
    observer = await Observer.start(cluster, cluster.node("worker-1"));
  });
  afterAll(async () => {
    await observer?.close();
    await cluster?.close();
  });

  test("installs beside what adopt cluster has made, and the commands find it in its namespace", async () => {
    const { control } = cluster;
    await control.run(`kubectl get -n kube-system configmap/kube-proxy -o yaml |
      sed 's|nodePortAddresses: null|nodePortAddresses: [10.77.0.21/32]|' | kubectl replace -f -`);
    await runAll(control, INSTALL.commands("The Helm chart"));
    expect(await restrictsNodePorts()).toEqual([true, true, true]);
    expect(await tables()).not.toContain(0);
    await cluster.kubectl("wait controlplane/cluster --for=create --timeout=90s");
    await cluster.kubectl("wait controlplane/cluster --for=condition=ReplicasReachable --timeout=90s");
    expect(await control.run("kubemoor explain web --node worker-1 -o json")).toContain(
      "DaemonSet kubemoor/kubemoor-proxy",
    );
    expect(await control.run("KUBECONFIG=.kube/config kubemoor check || true")).toContain(
      "ServiceAccount kubemoor/kubemoor-chart-proxy may watch",
    );
    expect(await control.attempt("kubemoor adopt cluster --proxy --image x")).toMatchObject(
      failure("Helm runs the proxy"),
    );

    await keepKubeProxyOn("none");
    await expect.poll(() => pods("k8s-app=kube-proxy"), SLOWLY).toBe("");
    expectUndisturbed(await observer.report());
  });

  test("is upgraded with no connection lost", async () => {
    const before = await pods("app.kubernetes.io/name=kubemoor-proxy");
    const [onEachNode, upgrade] = MONITORING.commands("Scraping");
    await runAll(cluster.control, [...INSTALL.commands("Upgrading the chart"), upgrade!]);
    await cluster.kubectl("rollout status -n kubemoor daemonset/kubemoor-proxy --timeout=120s");
    for (const node of everyNode()) await runAll(node, [onEachNode!]);
    expect(await pods("app.kubernetes.io/name=kubemoor-proxy")).not.toContain(before.split("\n")[0]);
    expectUndisturbed(await observer.report());
  });

  test("every query of the dashboard returns data during a fault, and shows it", async () => {
    const kubeconfig = cluster.writeFile(
      "prometheus.conf",
      cluster.control.read("/etc/kubernetes/admin.conf").replace(/server: .*/, "server: https://10.77.0.11:6443"),
    );
    const prometheus = new Prometheus(cluster, kubeconfig);
    const ask = (title: string) =>
      prometheus.query(
        PANELS.find((each) => each.title === title)!.targets[0]!.expr.replace(/\$\w+/g, (name) => VARIABLES[name]!),
      );
    const peak = async (title: string) =>
      Math.max(...(await ask(title)).flatMap(({ values }) => values.map(([, value]) => Number(value))));
    await expect.poll(async () => (await prometheus.query("up == 1")).length, SLOWLY).toBe(3 + 3 + 2);
    const inUse = async () =>
      (await ask("The replica that each node uses"))
        .filter(({ metric }) => metric.node === "worker-1")
        .map(({ metric }) => metric);
    const [{ address = "" } = {}] = await inUse();
    expect([await peak("Stale proxies"), await peak("Nodes with no apiserver")]).toEqual([0, 0]);

    const { host } = cluster.node("worker-1");
    const drop = (match: string) =>
      host.nft(`table ip fault { chain out { type filter hook output priority 0; ${match} tcp dport 6443 drop; }; }`);
    await drop(`ip daddr ${address.split(":")[0]}`);
    await expect.poll(async () => (await inUse()).map(({ name }) => name).sort(), SLOWLY).toEqual(["cp-1", "cp-2"]);
    await expect.poll(() => peak("Failovers"), SLOWLY).toBeGreaterThan(0);
    await drop("");
    await expect.poll(() => peak("Nodes with no apiserver"), SLOWLY).toBe(1);
    await expect.poll(() => peak("Stale proxies"), SLOWLY).toBe(1);
    await host.nft("delete table ip fault");

    for (const { title, targets } of PANELS)
      expect([targets.length, (await ask(title)).length > 0], title).toEqual([1, true]);
    expect((await ask("Whether the replicas agree")).map(({ metric }) => metric.type)).toContain("ReplicasReachable");
    await cluster.kubectl("wait nodes --all --for=condition=Ready --timeout=120s");
    await expect.poll(() => cluster.node("worker-1").attempt("kubemoor status"), SLOWLY).toMatchObject({ code: 0 });
    await observer.report();
  });

  test("refuses to go while kube-proxy is away, and then leaves the CRDs and no rule", async () => {
    const { control } = cluster;
    const [uninstall] = INSTALL.commands("Uninstalling the chart");
    expect(await control.attempt(uninstall!)).toMatchObject(failure("where kube-proxy is not ready"));
    expect(await tables()).not.toContain(0);
    expect(await control.run("helm rollback kubemoor 3 -n kubemoor; helm status kubemoor -n kubemoor")).toContain(
      "STATUS: deployed",
    );

    await keepKubeProxyOn("linux");
    await cluster.kubectl("rollout status -n kube-system daemonset/kube-proxy --timeout=120s");
    await runAll(control, [uninstall!]);
    expect(await tables()).toEqual([0, 0, 0]);
    expect((await cluster.kubectl("get crds -o name")).match(/kubemoor.io/g)).toHaveLength(3);
    expect(
      await cluster.kubectl("get roles,rolebindings,clusterroles,clusterrolebindings,jobs -A -o name"),
    ).not.toContain("-chart-");
    expectUndisturbed(await observer.report());
  });

  test("installs under another name in kube-system, and an upgrade that turns the proxy off removes its rules", async () => {
    const helm = (verb: string, more: string) =>
      cluster.control.run(
        `helm ${verb} net ${CHART} -n kube-system --wait --set 'servers={10.77.0.11,10.77.0.12}' ${more}`,
      );
    await helm(
      "install",
      "--set controller.enabled=false --set-string 'proxy.nodeSelector.kubernetes\\.io/hostname=worker-1'",
    );
    expect((await tables()).filter(Boolean)).toHaveLength(1);
    await helm("upgrade", "--set proxy.enabled=false");
    expect(await tables()).toEqual([0, 0, 0]);
    await cluster.control.run("helm uninstall net -n kube-system");
    expectUndisturbed(await observer.report());
  });

  test("keeps kube-proxy's settings once their ConfigMap is gone, and uninstalls past a node that has just died", async () => {
    const { control } = cluster;
    await runAll(control, INSTALL.commands("The Helm chart"));
    await control.run(
      "kubectl get -n kube-system configmap/kube-proxy -o yaml > saved.yaml; kubectl delete -f saved.yaml",
    );
    await control.run(`helm upgrade kubemoor ${CHART} -n kubemoor --wait --set 'proxy.extraArgs={--masquerade-all}'`);
    await cluster.kubectl("rollout status -n kubemoor daemonset/kubemoor-proxy --timeout=180s");
    expect(await restrictsNodePorts()).toEqual([true, true, true]);
    await control.run("kubectl create -f saved.yaml");

    // The hook's own pod must not go to the node that has just died.
    await cluster.kubectl("cordon cp-2");
    await cluster.removeNode("cp-2");
    await runAll(control, INSTALL.commands("Uninstalling the chart"));
    expect(await tables()).toEqual([0, 0]);
  });
});
