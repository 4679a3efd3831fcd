// `adopt node` and `revert node`, on a node in memory.
import { readFileSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { runCheck } from "../../src/check/check.js";
import { kubeconfigsCheck } from "../../src/check/node/kubeconfigs.js";
import { unitsCheck } from "../../src/check/node/units.js";
import { virtualAddressCheck } from "../../src/check/node/virtual-address.js";
import { balancerService, balancerSocket } from "../../src/deploy/units.js";
import { embeddedIn, KUBE_PROXY_KUBECONFIG } from "../../src/inspect/cluster/config-maps.js";
import {
  apiserverManifest,
  ClusterModel,
  kubeconfig,
  KUBELET_CONF,
  LOAD_BALANCER,
  NGINX,
  NodeModel,
} from "../support/node-model.js";
import { SEEDED } from "../support/scratch.js";

const CONFIG = "/etc/kubemoor/balancer.yaml";
const KEEPALIVED = "/etc/kubemoor/keepalived.conf";
const UNITS = "/etc/systemd/system/kubemoor-balancer";
const WORKER = { [KUBELET_CONF]: kubeconfig(LOAD_BALANCER) };
const KUBESPRAY = { [KUBELET_CONF]: kubeconfig("https://localhost:6443"), [NGINX]: "kind: Pod\n" };
const controlPlane = (ip = "10.0.0.11") => ({
  [KUBELET_CONF]: kubeconfig(`https://${ip}:6443`),
  "/etc/kubernetes/manifests/kube-apiserver.yaml": apiserverManifest(ip),
  ...Object.fromEntries(
    ["/etc/kubernetes/admin.conf", "/etc/kubernetes/scheduler.conf", "/root/.kube/config"].map((path) => [
      path,
      kubeconfig(LOAD_BALANCER),
    ]),
  ),
});
const PACKAGE = {
  "/usr/lib/systemd/system/kubemoor-balancer.socket": balancerSocket(["127.0.0.1:7445"]),
  "/usr/lib/systemd/system/kubemoor-balancer.service": balancerService([], { servesClusterIp: true }),
};
const NOT_OURS = {
  "/etc/kubernetes/kubeadm-client.conf": "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\n",
  "/etc/kubernetes/cloud.conf": "[Global]\nauth-url: x: y\n",
  "/etc/kubernetes/other-cluster.conf": kubeconfig(LOAD_BALANCER, "theirs"),
  [`${UNITS}.service.d/50-mine.conf`]: "[Service]\nNice=-5\n",
  "/var/lib/kubemoor/node-ip.json": "{}",
  [KEEPALIVED]: "vrrp_instance mine { virtual_ipaddress { 10.0.0.5 } }\n",
};
const OPERATORS_CONFIGS = [
  "# mine\nmaxConnections: 500\n",
  "rebalance: off\r\n\r\n",
  "stateDir: /srv/kubemoor",
  "  report: on\n",
];

const situations = fc
  .record({
    role: fc.constantFrom("worker", "control plane", "kubespray"),
    others: fc.subarray(Object.entries(NOT_OURS)),
    isPackaged: fc.boolean(),
    config: fc.option(fc.constantFrom(...OPERATORS_CONFIGS)),
    listen: fc.constantFrom(undefined, ["8445"], ["10.0.0.21:7445"]),
  })
  .map(({ role, others, isPackaged, config, listen }) => ({
    files: {
      ...(role === "worker" ? WORKER : role === "kubespray" ? KUBESPRAY : controlPlane()),
      ...Object.fromEntries(others),
      ...(isPackaged && PACKAGE),
      ...(config !== null && { [CONFIG]: config }),
    },
    flags: role === "kubespray" ? { kubespray: true } : { listen },
  }));

async function killAfter(node: NodeModel, changes: number, command: () => Promise<unknown>) {
  node.changesUntilKilled = changes;
  await command().catch((error: unknown) => expect(node.changesUntilKilled, String(error)).toBeLessThan(0));
  node.changesUntilKilled = Infinity;
  expect(node.isKubeletConnected).toBe(true);
}

const kills = fc.array(fc.nat(14), { maxLength: 3 });

test("killed after any changes, an adoption keeps the kubelet connected, and goes on to the same end", () =>
  fc.assert(
    fc.asyncProperty(situations, kills, async ({ files, flags }, kills) => {
      const [undisturbed, node] = [new NodeModel(files), new NodeModel(files)];
      await undisturbed.adopt(flags);
      for (const changes of kills) await killAfter(node, changes, () => node.adopt(flags));
      await node.adopt(flags);
      expect(node.state).toEqual(undisturbed.state);
      expect(await node.adopt(flags)).toEqual([]);
      expect(Object.values(node.state.running).join()).not.toContain("api.example.com");
    }),
    SEEDED,
  ));

test("a revert gives the first state, wherever either command was killed, and no file that is not ours is written", () =>
  fc.assert(
    fc.asyncProperty(situations, fc.nat(25), kills, async ({ files, flags }, adoptionChanges, kills) => {
      const node = new NodeModel(files);
      const first = node.state;
      await killAfter(node, adoptionChanges, () => node.adopt(flags));
      for (const changes of kills) await killAfter(node, changes, () => node.revert());
      await node.revert();
      expect(node.state).toEqual(first);
      expect(await node.revert()).toEqual([]);
      expect([...node.written].filter((path) => path in NOT_OURS || path in PACKAGE)).toEqual([]);
    }),
    SEEDED,
  ));

test("an adoption that fails leaves the node as it was", () =>
  fc.assert(
    fc.asyncProperty(situations, fc.constantFrom("balancer", "kubelet"), async ({ files, flags }, fault) => {
      fc.pre(fault === "balancer" || !("/root/.kube/config" in files));
      const node = new NodeModel(files);
      const first = node.state;
      node.fault = fault;
      await expect(node.adopt(flags)).rejects.toThrow("The node was put back as it was.");
      expect(node.state).toEqual(first);
    }),
    SEEDED,
  ));

test("a kubelet that does not work through the balancer is moved back, even by a later run than the one that moved it", async () => {
  for (let changes = 0; changes < 9; changes++) {
    const node = new NodeModel(WORKER);
    Object.assign(node, { fault: "kubelet", changesUntilKilled: changes });
    await expect(node.adopt()).rejects.toThrow();
    node.changesUntilKilled = Infinity;
    await expect(node.adopt()).rejects.toThrow("put back");
    expect([node.text(KUBELET_CONF), node.isKubeletConnected]).toEqual([WORKER[KUBELET_CONF], true]);
  }
});

test("a revert to a load balancer that is gone changes nothing", async () => {
  const node = new NodeModel(controlPlane());
  await node.adopt();
  const adopted = node.state;
  node.fault = "load balancer";
  await expect(node.revert()).rejects.toThrow(/api.example.com:6443 does not answer\nNothing was changed/);
  expect(node.state).toEqual(adopted);
});

test("a scheduler that has read the load balancer's address is a failed row until it is restarted", async () => {
  const node = new NodeModel(controlPlane());
  const row = async () => runCheck(kubeconfigsCheck, (await node.inspect()) as never);
  while (!node.text("/etc/kubernetes/scheduler.conf")!.includes(":7445")) {
    node.changesUntilKilled = 1;
    await expect(node.adopt()).rejects.toThrow();
  }
  node.changesUntilKilled = Infinity;
  expect(await row()).toMatchObject({
    state: "failed",
    detail: expect.stringContaining("kube-scheduler started before"),
  });
  expect(await node.adopt()).toContainEqual(expect.stringMatching(/^stop kube-scheduler/));
  expect(await row()).toMatchObject({ state: "ok" });
});

test("a kubeconfig is moved once, whatever symlinks lead to it", async () => {
  const node = new NodeModel({ [KUBELET_CONF]: kubeconfig(LOAD_BALANCER) });
  for (const link of ["/root/.kube/config", "/etc/kubernetes/a-link.conf"]) node.symlinks.set(link, KUBELET_CONF);
  const summaries = await node.adopt();
  expect(summaries.filter((each) => each.startsWith("point"))).toEqual([`point ${KUBELET_CONF} at 127.0.0.1:7445`]);
});

test("a balancer that runs, and could not start again, is a failed row", async () => {
  const node = new NodeModel({ [KUBELET_CONF]: kubeconfig(LOAD_BALANCER) });
  await node.adopt();
  node.files.delete("/etc/kubemoor/balancer.yaml");
  expect(runCheck(unitsCheck, await node.inspect())).toMatchObject({
    state: "failed",
    detail: expect.stringContaining("is missing"),
  });
});

test("the listener cannot have the admin port", async () => {
  const node = new NodeModel({ [KUBELET_CONF]: kubeconfig(LOAD_BALANCER) });
  await expect(node.adopt({ listen: ["127.0.0.1:7446"] })).rejects.toThrow("has port 7446");
});

test("a listener on the node's own address can open at boot, and the kubelet stays on loopback", async () => {
  const node = new NodeModel(WORKER);
  await node.adopt({ listen: ["10.0.0.21:7445"] });
  expect(node.text(`${UNITS}.socket`)).toContain(
    "ListenStream=127.0.0.1:7445\nListenStream=10.0.0.21:7445\nFreeBind=yes",
  );
  expect(JSON.parse(node.annotations["kubemoor.io/balancer"]!)).toMatchObject({
    listener: "127.0.0.1:7445",
    kubelet: "balancer",
  });
});

test.each([[{}], [PACKAGE]])("the unit can write to the config file's stateDir", async (files) => {
  const node = new NodeModel({ ...WORKER, ...files, [CONFIG]: "stateDir: /srv/kubemoor\n" });
  await node.adopt();
  expect(node.running.get("kubemoor-balancer.service")!.read).toContain("ReadWritePaths=-/srv/kubemoor");
});

test("the kubeconfig of the user who ran sudo is named, with the command that moves it", async () => {
  const node = new NodeModel({ ...WORKER, "/home/me/.kube/config": kubeconfig(LOAD_BALANCER) });
  node.caller = "/home/me";
  await node.adopt();
  expect(node.output).toEqual([
    expect.stringMatching(/api.example.com:6443.*kubemoor kubeconfig \/home\/me\/.kube\/config .*--write/),
  ]);
});

test("a revert is refused while kube-proxy names the ClusterIP, though the balancer is stopped", async () => {
  const node = new NodeModel(WORKER);
  await node.adopt();
  const object = { metadata: {}, data: { "kubeconfig.conf": kubeconfig("https://10.96.0.1:443") } };
  node.cluster.facts = { kubeProxy: embeddedIn(object, KUBE_PROXY_KUBECONFIG) };
  node.running.delete("kubemoor-balancer.service");
  await expect(node.revert()).rejects.toThrow("kube-proxy reaches the API through the balancer");
});

test.each([
  ["v1.34.3", 1],
  ["v1.35.0", 0],
])("under kubelet %s, the plan has %i warning about pods with a readiness probe", async (kubeletVersion, count) => {
  const node = new NodeModel(WORKER);
  const pods = { value: [{ metadata: {}, spec: { containers: [{ readinessProbe: {} }] } }] };
  node.cluster.facts = { pods, nodeObject: { value: { metadata: {}, status: { nodeInfo: { kubeletVersion } } } } };
  await node.adopt();
  expect(node.output.filter((line) => line.includes("1 pod with a readiness probe"))).toHaveLength(count);
});

describe("the virtual address", () => {
  const VIRTUAL = { virtualAddress: "10.0.0.5" };
  function nodes(count: number, files = {}) {
    const cluster = new ClusterModel();
    const ips = Array.from({ length: count }, (_, index) => `10.0.0.${11 + index}`);
    return ips.map((ip, index) => new NodeModel({ ...controlPlane(ip), ...files }, `cp-${index + 1}`, ip, cluster)) as [
      NodeModel,
      NodeModel,
      NodeModel,
    ];
  }
  const row = async (node: NodeModel) => runCheck(virtualAddressCheck, await node.inspect()).state;
  const isHolder = (node: NodeModel) => node.running.has("kubemoor-keepalived.service");

  test("is given on one node, taken up by the others, and turned off with its table", async () => {
    const [first, second] = nodes(2);
    await second.adopt();
    await first.adopt({ ...VIRTUAL, routerId: "9" });
    expect([await row(first), await row(second)]).toEqual(["ok", "failed"]);
    await second.adopt();
    expect([await row(second), second.text(KEEPALIVED)]).toEqual([
      "ok",
      expect.stringContaining("virtual_router_id 9"),
    ]);
    expect(await second.adopt()).toEqual([]);

    await first.adopt({ virtualAddress: "off" });
    expect(await row(second)).toBe("failed");
    await second.adopt();
    for (const node of [first, second])
      expect([isHolder(node), node.text(KEEPALIVED), [...node.tables], await row(node)]).toEqual([
        false,
        undefined,
        ["inet kubemoor_balancer"],
        "ok",
      ]);
  });

  test("over unicast, a new node holds it only once the others send to it", async () => {
    const [first, second, third] = nodes(3);
    await first.adopt({ ...VIRTUAL, peer: ["10.0.0.11,10.0.0.12"] });
    await second.adopt();
    await third.adopt();
    expect([isHolder(third), third.output]).toEqual([
      false,
      ["on cp-1: kubemoor adopt node", "on cp-2: kubemoor adopt node"],
    ]);
    expect(await row(first)).toBe("failed");
    for (const node of [first, second, third]) await node.adopt();
    expect(await Promise.all([first, second, third].map(row))).toEqual(["ok", "ok", "ok"]);
    expect(first.text(KEEPALIVED)).toMatch(/unicast_src_ip 10.0.0.11\s+unicast_peer {\s+10.0.0.12\s+10.0.0.13\s+}/);
  });

  test.each([
    [{ virtualAddress: "10.0.0.21:10250" }, "a machine still has 10.0.0.21"],
    [{ virtualAddress: "10.0.0.12" }, "the apiserver cp-2"],
    [{ virtualAddress: "10.0.0.255" }, "the last address"],
    [{ interface: "nope" }, "no link nope"],
  ])("is not changed with %j", async (flags, message) => {
    const [node] = nodes(1);
    node.neighbours.add("10.0.0.21");
    await node.adopt(VIRTUAL);
    const before = [node.state, node.cluster.virtualAddress];
    await expect(node.adopt(flags)).rejects.toThrow(message);
    expect([node.state, node.cluster.virtualAddress]).toEqual(before);
  });

  test("is not recorded by a node whose keepalived does not stay up", async () => {
    const [node] = nodes(1);
    node.fault = "keepalived";
    await expect(node.adopt(VIRTUAL)).rejects.toThrow("keepalived does not stay up");
    expect(node.cluster.virtualAddress).toBeUndefined();
  });

  test("is a failed row on a node that lacks the cluster's new router id", async () => {
    const [first, second] = nodes(2);
    for (const node of [first, second]) await node.adopt(VIRTUAL);
    await first.adopt({ routerId: "77" });
    expect([await row(first), await row(second), first.output.at(-1)]).toEqual([
      "ok",
      "failed",
      expect.stringContaining("two nodes may hold"),
    ]);
  });

  test("is let go by a node that was reset and has joined as a worker", async () => {
    const [node] = nodes(1);
    await node.adopt(VIRTUAL);
    node.files.delete("/etc/kubernetes/manifests/kube-apiserver.yaml");
    expect(await row(node)).toBe("failed");
    await node.adopt();
    expect([isHolder(node), await row(node)]).toEqual([false, "ok"]);
    await expect(node.adopt(VIRTUAL)).rejects.toThrow("only a control-plane node");
  });

  test("uses the operator's keepalived.conf as it is, and refuses a flag that would have no effect", async () => {
    const [node] = nodes(1, { [KEEPALIVED]: NOT_OURS[KEEPALIVED] });
    await expect(node.adopt({ ...VIRTUAL, interface: "eth1" })).rejects.toThrow(
      "is your own, and --interface would have no effect",
    );
    await node.adopt(VIRTUAL);
    expect(isHolder(node)).toBe(true);
    await node.adopt({ virtualAddress: "off" });
    expect([isHolder(node), node.written.has(KEEPALIVED)]).toEqual([false, false]);
  });

  test("of release 0.2.0 gets today's file and the cluster's record, with the operator's choices", async () => {
    const earlier = readFileSync("test/fixtures/stored/adfe7d0/keepalived.conf", "utf8")
      .replace("_id 5", "_id 9")
      .replaceAll("10.77.", "10.0.")
      .replace("  virtual_ip", "  unicast_peer {\n 10.0.0.12\n }\n$&");
    const [node] = nodes(1, {
      [KEEPALIVED]: earlier,
      "/etc/systemd/system/kubemoor-keepalived.service": "",
      [CONFIG]: "virtualAddress: 10.0.0.5\n",
    });
    await node.adopt();
    expect(node.text(KEEPALIVED)).toMatch(/kubemoor_keep.*virtual_router_id 9.*unicast_peer {\s+10.0.0.12\s+}/s);
    expect(node.cluster.virtualAddress).toMatchObject({
      address: "10.0.0.5:6443",
      routerId: "9",
      peers: "10.0.0.11,10.0.0.12",
    });
    expect(parse(node.text(CONFIG)!).virtualAddress).toBe("10.0.0.5");
  });
});
