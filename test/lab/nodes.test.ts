import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { beforeAll, beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { installController, newNode } from "../../lab/nodes/controller.js";
import type { Host } from "../../lab/network/host.js";
import { request, sumMetric } from "../../lab/network/http.js";
import { BUSYBOX } from "../../lab/nodes/images.js";
import { KUBEMOOR } from "../../lab/nodes/kubemoor.js";
import { Machine } from "../../lab/nodes/machine.js";
import { sleep } from "../../lab/wait.js";
import type { NodeObject } from "../../src/api/objects.js";
import type { Cluster as Api } from "../../src/client/index.js";
import { canRunContainers, kubemoor, EVENTUALLY, useCluster } from "../support/lab.js";

const lab = useCluster({ replicas: 1 });
const NODES = "/api/v1/nodes";
const PODS = "/api/v1/namespaces/default/pods";
const INVENTORIES = "/apis/kubemoor.io/v1/nodeinventories";
const TAINT = "node.cloudprovider.kubernetes.io/uninitialized";
let api: Api;
let controllerConf = "";

beforeAll(async () => {
  api = await lab.cluster.connect();
  controllerConf = await installController(lab.cluster, ["rbac"]);
  await api.create("/api/v1/namespaces/default/serviceaccounts", {
    metadata: { name: "default" },
    automountServiceAccountToken: false,
  });
});

// The controller compares every Node's addresses with every other's, so each test starts with none.
beforeEach(async () => {
  await api.delete(PODS, { gracePeriodSeconds: 0 });
  await api.delete(NODES);
});

function startController(flags: string[] = [], host = lab.hub) {
  const process = host.spawn([
    ...KUBEMOOR,
    "controller",
    "--kubeconfig",
    controllerConf,
    "--lease-duration=3s",
    ...flags,
  ]);
  onTestFinished(async () => void (await process.stop("SIGTERM")));
  return process;
}

const ipsOf = ({ status }: NodeObject) =>
  status?.addresses?.filter(({ type }) => type === "InternalIP").map(({ address }) => address);
const isTainted = ({ spec }: NodeObject) => spec?.taints?.some(({ key }) => key === TAINT) ?? false;
async function stateOf(name: string) {
  const node = await api.get<NodeObject>(`${NODES}/${name}`);
  const { reason, message } = node.status?.conditions?.find(({ type }) => type === "AddressesAssigned") ?? {};
  return { ips: ipsOf(node), tainted: isTainted(node), reason, message, providerID: node.spec?.providerID, ...node };
}
const becomes = (name: string, expected: object) =>
  expect.poll(() => stateOf(name), EVENTUALLY).toMatchObject(expected);
const eventsOf = async (name: string) =>
  (
    await api.list<{ reason: string }>("/api/v1/namespaces/default/events", {
      fieldSelector: `involvedObject.name=${name}`,
    })
  ).items.map(({ reason }) => reason);
const publish = (name: string, addresses: string[]) =>
  api.patch(`${NODES}/${name}`, {
    metadata: { annotations: { "kubemoor.io/node-addresses": JSON.stringify({ version: 1, addresses }) } },
  });

/** Adds a VM as Vagrant makes it, with the same NAT address as every other on the link with the default route. */
async function addVm(name: string, number: number) {
  const host = await lab.cluster.network.addHost(name, number);
  await addLink(host, "nat0", "10.0.2.15/24", "fd02::15/64");
  await host.ip("route replace default via 10.0.2.2", "route replace default via fd02::2");
  return host;
}
const addLink = (host: Host, name: string, ...addresses: string[]) =>
  host.ip(
    `link add ${name} type veth peer name veth-${name}`,
    ...[name, `veth-${name}`].map((link) => `link set ${link} up`),
    ...addresses.map((address) => `address add ${address} dev ${name}`),
  );

describe("node-ip", () => {
  const nodeIp = (host: Host, ...flags: string[]) =>
    kubemoor(host, ["node-ip", "--state-dir", `${lab.cluster.network.dir}/${host.name}`, ...flags]);

  test("on real links it passes over NAT, VIPs, a VPN and public links, and says why", async () => {
    const vm = await addVm("vm", 30);
    await addLink(vm, "wg0", "10.8.0.2/24");
    await addLink(vm, "public0", "203.0.113.5/24");
    await vm.ip(
      "address add 10.77.0.2/32 dev eth0",
      "address add 10.77.0.3/24 dev eth0",
      "address add fd77::2/64 dev eth0 nodad preferred_lft 0",
    );
    const server = ["--server", lab.cluster.servers];

    const { stdout } = await nodeIp(vm, ...server, "--explain");
    expect(stdout).toMatch(/^--node-ip=10.77.0.30\n/);
    for (const line of [
      /10.77.0.2\/32 .* floating VIP/,
      /10.77.0.3\/24 .* floating VIP/,
      /wg0 .* VPN/,
      /nat0 .* not on the link that reaches/,
      /none +unset +10.0.2.15/,
    ])
      expect(stdout).toMatch(line);
    expect(existsSync(`${lab.cluster.network.dir}/vm`)).toBe(false);

    const env = lab.cluster.writeFile("kubelet", "KUBELET_NODE_IP=1.2.3.4\r\nKUBELET_EXTRA_ARGS=--v=2");
    expect(await nodeIp(vm, ...server, "--family", "ipv4,ipv6", "--env-file", env)).toEqual({
      code: 0,
      stdout: "10.77.0.30,fd77::30\n",
      stderr: "",
    });
    expect(readFileSync(env, "utf8")).toBe("KUBELET_EXTRA_ARGS=--v=2\nKUBELET_NODE_IP=10.77.0.30,fd77::30\n");
    // Node.js exits when an --env-file is missing, so only the other spelling can create the file.
    const missing = lab.cluster.path("kubelet");
    expect((await nodeIp(vm, "--to-env-file", missing)).code).toBe(0);
    expect(readFileSync(missing, "utf8")).toBe("KUBELET_NODE_IP=10.77.0.30,fd77::30\n");
    expect((await nodeIp(vm)).stdout).toBe("10.77.0.30,fd77::30\n");
    expect((await nodeIp(vm, "--forget")).stdout).toBe("10.0.2.15\n");
    expect(await nodeIp(vm, "--subnet", "172.16.0.0/12")).toMatchObject({
      code: 1,
      stdout: "",
      stderr: expect.stringMatching(/no usable IPv4.*10.77.0.30\/24 .* not in --subnet/s),
    });
    writeFileSync(`${lab.cluster.network.dir}/vm/node-ip.json`, "{");
    expect(await nodeIp(vm)).toMatchObject({ code: 2, stderr: expect.stringContaining("--forget replaces it") });
  });

  const BGP_ROUTE = "route add 0.0.0.0/0 via inet6 fe80::1 dev up0";
  const VRRP = (name: string) => [
    "address add 10.7.0.21/24 dev up0",
    `link add ${name} link up0 type macvlan`,
    `link set ${name} up`,
    `address add 10.7.0.100/24 dev ${name}`,
  ];
  test.each([
    [
      "a labelled address that reaches the server",
      [
        "address add 203.0.113.20/24 dev up0",
        "address add 192.168.140.20/17 dev up0 label up0:1",
        "route add default via 203.0.113.1",
      ],
      "192.168.150.11",
      "192.168.140.20",
    ],
    [
      "a labelled VIP in the link's own subnet",
      ["address add 10.7.0.100/24 dev up0 label up0:1", "address add 10.7.0.21/24 dev up0"],
      "10.7.0.11",
      "10.7.0.21",
    ],
    ["the server's VIP on keepalived's macvlan", VRRP("vrrp.51"), "10.7.0.100", "10.7.0.21"],
    [
      "a VIP on a macvlan that the route prefers",
      [...VRRP("vip0"), "route add 10.7.0.11/32 dev vip0"],
      "10.7.0.11",
      "10.7.0.21",
    ],
    [
      "a /32 on loopback behind an unnumbered link",
      ["address add 10.50.0.21/32 dev lo", BGP_ROUTE],
      undefined,
      "10.50.0.21",
    ],
    ["that /32 as the server", ["address add 10.50.0.21/32 dev lo", BGP_ROUTE], "10.50.0.21", "10.50.0.21"],
    [
      "two such addresses",
      ["address add 10.50.0.21/32 dev lo", "address add 10.50.0.2/32 dev lo", BGP_ROUTE],
      undefined,
      "",
    ],
    [
      "a route's source on another link",
      ["address add 10.50.0.21/32 dev own0", `${BGP_ROUTE} src 10.50.0.21`],
      "10.50.0.11",
      "10.50.0.21",
    ],
    [
      "a route's source beside a /31 uplink",
      [
        "address add 10.50.0.21/32 dev lo",
        "address add 10.9.0.1/31 dev up0",
        "route add default via 10.9.0.0 src 10.50.0.21",
      ],
      "10.50.0.11",
      "10.50.0.21",
    ],
  ])("with %s, it follows the kernel or gives an error", async (name, setUp, server, expected) => {
    const host = await lab.cluster.network.addIsolated(name.replace(/\W+/g, "-").slice(0, 40), "", "");
    for (const link of ["up0", "own0"]) await addLink(host, link);
    await host.ip(...setUp);
    const { code, stdout } = await nodeIp(host, ...(server ? ["--server", server] : []));
    expect([code, stdout.trim()]).toEqual([expected ? 0 : 1, expected]);
  });

  test("public and private links give the same answer in either order", async () => {
    const links = [
      ["public0", "203.0.113.5/24"],
      ["private0", "10.5.0.5/24"],
    ] as const;
    for (const [index, order] of [links, links.toReversed()].entries()) {
      const host = await lab.cluster.network.addIsolated(`either-${index}`, "", "");
      for (const [name, address] of order) await addLink(host, name, address);
      await host.ip("route add default via 203.0.113.1");
      expect((await nodeIp(host, "--server", "10.5.0.1")).stdout).toBe("10.5.0.5\n");
      expect((await nodeIp(host, "--forget")).stdout).toBe("203.0.113.5\n");
    }
  });

  test("--wait outlasts a slow DHCP, and a SLAAC address that comes before the DHCPv6 one", async () => {
    const host = await lab.cluster.network.addIsolated("slow", "", "");
    await addLink(host, "eth0");
    const waiting = host.spawn([
      ...KUBEMOOR,
      "node-ip",
      "--server",
      "[fd05::1]",
      "--wait",
      "--state-dir",
      lab.cluster.path("state"),
    ]);
    await waiting.until("it to wait", () => waiting.stderr.includes("no usable IPv6"));
    await host.ip("address add fd05::aaaa/64 dev eth0 mngtmpaddr valid_lft 600 preferred_lft 600");
    await waiting.until("its doubt", () => waiting.stderr.includes("DHCPv6 lease may follow"));
    await host.ip("address add fd05::7/128 dev eth0 valid_lft 600 preferred_lft 600");
    expect(await waiting.output()).toBe("fd05::7\n");
  });
});

describe("the controller", () => {
  test("it refuses a wrong address with a remedy, goes on when that is repaired, and leaves other Nodes alone", async () => {
    startController(["--allowed-subnets", "10.1.0.0/16,fd01::/64"]);
    const silent = await api.create<NodeObject>(NODES, newNode("silent", undefined) as NodeObject);
    const running = {
      ...newNode("no-provider", ["10.1.0.8"]),
      spec: {},
      status: { addresses: [{ type: "InternalIP", address: "10.1.0.9" }] },
    };
    const unmanaged = await api.create<NodeObject>(NODES, running as never);
    await api.create(
      NODES,
      newNode("first", ["10.1.0.1", "fd01::1"], { "alpha.kubernetes.io/provided-node-ip": "fd01::1" }),
    );
    await becomes("first", {
      ips: ["fd01::1", "10.1.0.1"],
      tainted: false,
      providerID: "kubemoor://first",
      reason: "Assigned",
    });

    const refused = {
      twin: [newNode("twin", ["10.1.0.1"]), "AddressInUse", /Node first also has 10.1.0.1.*--subnet/],
      thief: [newNode("thief", ["10.1.0.9"]), "AddressInUse", /Node no-provider also has 10.1.0.9/],
      outside: [newNode("outside", ["10.0.2.15"]), "AddressNotAllowed", /--allowed-subnets/],
      mismatch: [
        newNode("mismatch", ["10.1.0.4"], { "alpha.kubernetes.io/provided-node-ip": "10.1.0.5" }),
        "NodeIPMismatch",
        /--node-ip/,
      ],
      garbled: [newNode("garbled", ["nonsense"]), "InvalidClaim", /is not valid: it should be like/],
    } as const;
    for (const [name, [node, reason, message]] of Object.entries(refused)) {
      await api.create(NODES, node);
      await becomes(name, {
        ips: [],
        tainted: true,
        providerID: undefined,
        reason,
        message: expect.stringMatching(message),
      });
      await expect.poll(() => eventsOf(name), EVENTUALLY).toEqual([reason]);
    }
    const { body } = await request({ host: "127.0.0.1", port: 7449, path: "/metrics" });
    expect(sumMetric(body, "kubemoor_controller_nodes", "AddressInUse")).toBe(2);

    await publish("outside", ["10.1.0.3"]);
    await api.delete(`${NODES}/first`);
    await becomes("outside", { ips: ["10.1.0.3"], tainted: false });
    await becomes("twin", { ips: ["10.1.0.1"], tainted: false });
    for (const node of [silent, unmanaged]) expect(await api.get(`${NODES}/${node.metadata.name}`)).toEqual(node);
  });

  test("an inventory gives and overrides, and a changed primary address is reported and not applied", async () => {
    const controller = startController();
    await controller.until("it to lead", () => controller.stderr.includes('"leading"'));
    await installController(lab.cluster);
    onTestFinished(async () => void (await lab.cluster.kubectl(["delete", "crd", "--all"])));
    const inventory = (name: string, spec: object) =>
      api.patch(
        `${INVENTORIES}/${name}`,
        { apiVersion: "kubemoor.io/v1", kind: "NodeInventory", metadata: { name }, spec },
        { type: "apply", fieldManager: "test" },
      );
    await expect(inventory("listed", { internalIPs: ["10.2.0.1/24"] })).rejects.toThrow("must be an IP address");
    await inventory("listed", {
      internalIPs: ["10.2.0.1"],
      externalIPs: ["203.0.113.1"],
      zone: "a",
      region: "r",
      labels: { "example.com/rack": "7" },
    });
    await api.create(NODES, newNode("listed", undefined));
    await becomes("listed", {
      tainted: false,
      metadata: {
        labels: { "topology.kubernetes.io/zone": "a", "topology.kubernetes.io/region": "r", "example.com/rack": "7" },
      },
      status: {
        addresses: [{ address: "10.2.0.1" }, { type: "ExternalIP", address: "203.0.113.1" }, { type: "Hostname" }],
      },
    });
    await inventory("overridden", { internalIPs: ["10.2.0.2"], externalIPs: ["203.0.113.1"] });
    await api.create(NODES, newNode("overridden", ["10.0.2.15"]));
    await becomes("overridden", { ips: ["10.2.0.2"], tainted: false });

    await api.create(PODS, {
      metadata: { name: "agent" },
      spec: { nodeName: "listed", hostNetwork: true, containers: [{ name: "a", image: "a" }] },
    });
    await api.patch(`${PODS}/agent/status`, { status: { podIP: "10.2.0.1", podIPs: [{ ip: "10.2.0.1" }] } });
    await inventory("listed", { internalIPs: ["10.2.0.1", "fd02::1"], zone: "b" });
    await becomes("listed", {
      ips: ["10.2.0.1", "fd02::1"],
      reason: "Assigned",
      metadata: { labels: { "topology.kubernetes.io/zone": "b" } },
    });
    await inventory("listed", { internalIPs: ["10.2.0.9", "fd02::1"] });
    await becomes("listed", {
      ips: ["10.2.0.1", "fd02::1"],
      reason: "AddressDrift",
      message: expect.stringContaining("hold 10.2.0.1: default/agent"),
    });

    const { message } = await stateOf("listed");
    await lab.cluster.kubectl(message!.split("kubectl ").at(-1)!.split(" "));
    await becomes("listed", { ips: ["10.2.0.9", "fd02::1"], tainted: false, reason: "Assigned" });
    await expect
      .poll(() => eventsOf("listed"), EVENTUALLY)
      .toEqual(expect.arrayContaining(["AddressDrift", "StaleHostNetworkPods"]));
  });

  test("with leaders killed and frozen, no Node is ever untainted without its address, or shares one", async () => {
    const broken: unknown[] = [];
    const watch = api.cache<NodeObject>(NODES, {
      onChange: ({ object }) =>
        void (!isTainted(object) && !(ipsOf(object)?.length && object.spec?.providerID) && broken.push(object)),
    });
    onTestFinished(() => watch.close());
    const controllers = [0, 1, 2].map(() => startController(["--controller-listen=off", "--lease-duration=2s"]));
    const leader = async (except: unknown[]) => {
      const find = () => controllers.find((each) => !except.includes(each) && each.stderr.includes('"leading"'));
      return controllers[0]!.until("a leader", find);
    };
    // The last five of each batch repeat addresses.
    const addBatch = (batch: number) =>
      Promise.all(
        Array.from({ length: 40 }, (_, index) =>
          api.create(NODES, newNode(`n-${batch}-${index}`, [`10.3.${batch}.${index % 35}`])),
        ),
      );

    const killed = await leader([]);
    expect(controllers.filter(({ stderr }) => stderr.includes('"leading"'))).toHaveLength(1);
    await Promise.all([
      addBatch(0),
      killed.until("its first write", () => killed.stderr.includes("Assigned")).then(() => killed.stop()),
    ]);
    const frozen = await leader([killed]);
    await Promise.all([addBatch(1), frozen.freeze()]);
    await leader([killed, frozen]);
    frozen.signal("SIGCONT");
    await addBatch(2);
    await frozen.until("it to step down", () => frozen.stderr.includes("no longer leading"));

    const isSettled = (node: NodeObject) => !isTainted(node) || node.status?.conditions?.[0]?.reason === "AddressInUse";
    await expect.poll(() => watch.list().filter(isSettled).length, EVENTUALLY).toBe(120);
    const ips = watch
      .list()
      .filter((node) => !isTainted(node))
      .flatMap(ipsOf);
    expect(ips.length).toBeGreaterThanOrEqual(90);
    expect(new Set(ips).size).toBe(ips.length);
    expect(broken).toEqual([]);

    const versions = () => watch.list().map(({ metadata }) => metadata.resourceVersion);
    await sleep(500);
    const before = versions();
    await sleep(1000);
    expect(versions()).toEqual(before);
  });
});

describe.runIf(canRunContainers)("with a real kubelet", () => {
  let machines = 0;
  async function addMachine() {
    const number = 40 + machines++;
    const machine = await Machine.create(lab.cluster, await addVm(`vm-${number}`, number), number);
    onTestFinished(() => machine.powerOff());
    const nodeIp = (...flags: string[]) =>
      machine.run([...KUBEMOOR, "node-ip", "--server", lab.cluster.servers, ...flags]);
    const predicted = async (name: string, cloudProvider: string, flag: string) => {
      const { kubelet } = JSON.parse(await nodeIp("--explain", "-o", "json", "--node-name", name));
      const { address } = kubelet.find(
        (each: Record<string, string>) => each.cloudProvider === cloudProvider && each.nodeIp === flag,
      );
      return address ? [address] : [];
    };
    return { machine, nodeIp, predicted, name: machine.host.name, v4: machine.host.ipv4, v6: machine.host.ipv6 };
  }

  test("whatever its --node-ip, the Node ends up right, and so does a hostNetwork pod", async () => {
    const cases = { unset: "4,6", "0.0.0.0": "4,6", "::": "6,4", V6: "4,6", "V6,V4": "4,6" };
    const all = [];
    for (const [flag, family] of Object.entries(cases)) all.push({ flag, family, ...(await addMachine()) });
    // The controller runs on a node that has no address yet, and with no ClusterIP.
    startController([], all[0]!.machine.host);

    await Promise.all(
      all.map(async ({ flag, family, machine, nodeIp, predicted, name, v4, v6 }) => {
        const value = flag.replace("V4", v4).replace("V6", v6);
        const kubelet = await machine.startKubelet(
          name,
          "--cloud-provider=external",
          ...(flag === "unset" ? [] : [`--node-ip=${value}`]),
        );
        const guessed = await kubelet.until("its Node", () => stateOf(name));
        expect(guessed).toMatchObject({
          tainted: true,
          ips: value === flag ? await predicted(name, "external", flag) : value.split(","),
        });

        await nodeIp("--family", family, "--publish", "--wait", "--kubeconfig", "/etc/kubernetes/kubelet.conf");
        const expected = flag.includes("6") || family === "6,4" ? [v6, v4] : [v4, v6];
        await becomes(name, { ips: expected, tainted: false, providerID: `kubemoor://${name}` });
        const container = { name: "app", image: BUSYBOX, imagePullPolicy: "Never" };
        await api.create(PODS, {
          metadata: { name },
          spec: { nodeName: name, hostNetwork: true, containers: [container] },
        });
        const status = await kubelet.until("its pod", async () => {
          const pod = await api.get<{ status: { phase: string; podIPs?: object[] } }>(`${PODS}/${name}`);
          return pod.status.phase === "Running" && pod.status.podIPs?.length === 2 && pod.status;
        });
        expect(status).toMatchObject({ podIPs: expected.map((ip) => ({ ip })) });
      }),
    );
  });

  test("with no provider, it chooses what was predicted", async () => {
    const { machine, predicted, v4 } = await addMachine();
    machine.write("/etc/hosts", `127.0.0.1 localhost\n127.0.1.1 debian\n${v4} named\n`);
    for (const [name, flag, expected] of [
      ["debian", "unset", "10.0.2.15"],
      ["plain", "::", "fd02::15"],
      ["named", "::", v4],
      ["zeros", "0.0.0.0", "10.0.2.15"],
    ] as const) {
      const kubelet = await machine.startKubelet(name, ...(flag === "unset" ? [] : [`--node-ip=${flag}`]));
      expect((await kubelet.until("its Node", () => stateOf(name))).ips).toEqual([expected]);
      expect(await predicted(name, "none", flag)).toEqual([expected]);
      await kubelet.stop();
    }
  });
});
