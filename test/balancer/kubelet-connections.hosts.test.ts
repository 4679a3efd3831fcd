// The balancer must tell a real kubelet and kube-proxy from other programs under its own unit, which leaves it no capability.
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { KubeadmCluster } from "../../lab/kubeadm/cluster.js";
import type { SystemdNode } from "../../lab/kubeadm/systemd-node.js";
import { sleep, waitFor } from "../../lab/wait.js";
import type { BalancerStatus } from "../../src/balancer/status.js";
import { canBootNodes, LISTENER_URL, SLOWLY } from "../support/kubeadm.js";

const SETTINGS = "serviceIp: off\nmaxConnections: 40\nreturnWindow: 2s\nrebalanceInterval: 1s\n";

describe.runIf(canBootNodes)("a worker under systemd", () => {
  let cluster: KubeadmCluster;
  let node: SystemdNode;
  const status = async (): Promise<BalancerStatus> =>
    JSON.parse(await node.run("kubemoor status -o json || true")).balancer;
  const clients = async () =>
    [...new Set((await node.run("ss -Htnp state established dport = :7445")).match(/(?<=\(\(")[^"]+/g))].sort();
  const untilClients = (...names: string[]) =>
    waitFor(
      `${names} to connect`,
      () => clients().then((found) => names.every((name) => found.includes(name))),
      SLOWLY.timeout,
    );

  beforeAll(async () => {
    cluster = await KubeadmCluster.create();
    await cluster.startBehindLoadBalancer("cp-1", "cp-2", "worker-1");
    node = cluster.node("worker-1");
    await node.run("kubemoor adopt node; sed -i /^serviceIp:/d /etc/kubemoor/balancer.yaml");
    await node.run("cat >> /etc/kubemoor/balancer.yaml; kubemoor adopt node", { input: SETTINGS });
    await cluster.control.run(`kubectl get -n kube-system configmap/kube-proxy -o yaml |
      sed 's|^\\( *\\)server: .*|\\1server: ${LISTENER_URL}\\n\\1tls-server-name: kubernetes|' | kubectl replace -f -`);
    // The kubelet may still have the old ConfigMap when it starts the new pod.
    const usesListener = async () => {
      await cluster.kubectl("delete pods -n kube-system -l k8s-app=kube-proxy --field-selector spec.nodeName=worker-1");
      return waitFor("kube-proxy", async () => (await clients()).includes("kube-proxy"), 10_000);
    };
    await waitFor("kube-proxy to use the listener", usesListener, SLOWLY.timeout);
    await untilClients("kube-proxy", "kubelet");
    expect(await node.run("grep CapEff /proc/$(systemctl show --value -p MainPID kubemoor-balancer)/status")).toMatch(
      /\s0+\n/,
    );
  }, 600_000);
  afterAll(() => cluster?.close());

  test("the kubelet and kube-proxy return to a recovered replica, and root's kubectl stays", async () => {
    const { address } = (await status()).replicas.find(({ inUse }) => inUse)!;
    const onOther = async () => (await status()).replicas.find((each) => each.address !== address)!.connections;
    await node.host.nft(`table inet away { chain out { type filter hook output priority 0
      ip daddr ${address.split(":")[0]} tcp dport 6443 drop; }; }`);
    await expect.poll(onOther, SLOWLY).toBeGreaterThanOrEqual(2);
    // The lab's own commands are outside the node's cgroups, so systemd runs this one.
    await node.run(
      "systemd-run --unit=watch kubectl --kubeconfig /etc/kubernetes/kubelet.conf get node worker-1 --watch",
    );
    await untilClients("kube-proxy", "kubectl", "kubelet");

    await node.host.nft("delete table inet away");
    await expect.poll(onOther, SLOWLY).toBe(1);
    await untilClients("kube-proxy", "kubelet");
    await sleep(8000);
    expect([await node.run("systemctl is-active watch"), await onOther()]).toEqual(["active\n", 1]);
    expect((await status()).problems.map(({ topic }) => topic)).not.toContain("rebalance");
    await node.run("systemctl stop watch");
  });

  test("a kubelet that restarts gets in while root's program floods the listener", async () => {
    await node.run("systemctl stop kubelet");
    await node.run(
      "systemd-run --unit=flood bash -c 'while sleep 0.01; do cat < /dev/tcp/127.0.0.1/7445 & done 2> /dev/null'",
    );
    const refusal = async () => (await status()).problems.find(({ topic }) => topic === "connections")?.message;
    await expect.poll(refusal, SLOWLY).toContain("the last 4 are kept for the kubelet");

    const renewed = () => cluster.kubectl("get lease -n kube-node-lease worker-1 -o jsonpath={.spec.renewTime}");
    const before = await renewed();
    await node.run("systemctl start kubelet");
    await expect.poll(renewed, SLOWLY).not.toBe(before);
    await node.run("systemctl stop flood");
  });
});
