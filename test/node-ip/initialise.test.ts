import { beforeAll, beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { installController, newNode } from "../../lab/nodes/controller.js";
import { request, sumMetric } from "../../lab/network/http.js";
import { BUSYBOX } from "../../lab/nodes/images.js";
import { KUBEMOOR } from "../../lab/nodes/kubemoor.js";
import { Machine } from "../../lab/nodes/machine.js";
import { sleep } from "../../lab/wait.js";
import type { NodeObject } from "../../src/api/objects.js";
import type { Cluster as Api } from "../../src/client/index.js";
import { canRunContainers, EVENTUALLY, useCluster } from "../support/lab.js";
import { addVm } from "../support/links.js";

const lab = useCluster({ replicas: 1 });
const NODES = "/api/v1/nodes";
const PODS = "/api/v1/namespaces/default/pods";
const INVENTORIES = "/apis/kubemoor.io/v1/nodeinventories";
const TAINT = "node.cloudprovider.kubernetes.io/uninitialized";
const READY = { status: { conditions: [{ type: "Ready", status: "True" }] } };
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

    await api.patch(`${NODES}/first/status`, READY, { type: "strategic" });

    const refused = {
      twin: [newNode("twin", ["10.1.0.1"]), "AddressInUse", /Node first also has 10.1.0.1.*--subnet/],
      thief: [newNode("thief", ["10.1.0.9"]), "AddressInUse", /Node no-provider has 10.1.0.9, and is not Ready/],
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

  test("the command in AddressInUse works when two Nodes exchange addresses, and when a machine is installed again", async () => {
    startController();
    const follow = async (name: string, advice: RegExp) => {
      await becomes(name, { reason: "AddressInUse", message: expect.stringMatching(advice) });
      await lab.cluster.kubectl((await stateOf(name)).message!.split("kubectl ").at(-1)!.split(" "));
    };
    for (const [name, ip] of Object.entries({ a: "10.4.0.1", b: "10.4.0.2" })) {
      await api.create(NODES, newNode(name, [ip]));
      await becomes(name, { tainted: false });
    }
    await Promise.all([publish("a", ["10.4.0.2"]), publish("b", ["10.4.0.1"])]);
    await follow("a", /Node b still has 10.4.0.2.*kubectl drain on a and b/);
    await becomes("a", { ips: ["10.4.0.2"], tainted: false, reason: "Assigned" });
    await becomes("b", { ips: ["10.4.0.1"], tainted: false, reason: "Assigned" });

    await api.patch(`${NODES}/a/status`, READY, { type: "strategic" });
    await api.create(NODES, newNode("a-again", ["10.4.0.2"]));
    await becomes("a-again", {
      message: expect.stringMatching(/Node a also has.*earlier name.*kubectl delete node a$/),
    });
    await api.patch(
      `${NODES}/a/status`,
      { status: { conditions: [{ type: "Ready", status: "Unknown" }] } },
      { type: "strategic" },
    );
    await follow("a-again", /before it was installed again/);
    await becomes("a-again", { ips: ["10.4.0.2"], tainted: false });
  });

  test("a controller that stops during a join has recorded an Event for each Node that it has logged", async () => {
    await Promise.all(
      Array.from({ length: 200 }, (_, index) => api.create(NODES, newNode(`join-${index}`, [`10.5.0.${index + 1}`]))),
    );
    const controller = startController();
    const logged = () => controller.stderr.match(/"reason":"Assigned"/g)?.length ?? 0;
    await controller.until("a few Nodes", () => logged() >= 30);
    await controller.stop("SIGTERM");
    const { items } = await api.list<{ involvedObject }>("/api/v1/namespaces/default/events");
    const recorded = items.filter(({ involvedObject }) => involvedObject.name.startsWith("join-")).length;
    expect(recorded + Number(/"unsent":(\d+)/.exec(controller.stderr)?.[1] ?? 0)).toBeGreaterThanOrEqual(logged());
    expect(recorded).toBeGreaterThanOrEqual(30);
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
    const machine = await Machine.create(lab.cluster, await addVm(lab.cluster, `vm-${number}`, number), number);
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
