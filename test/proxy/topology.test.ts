import { readFileSync } from "node:fs";
import fc from "fast-check";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { sumMetric } from "../../lab/network/http.js";
import { LabService, local, remote, SERVICES, TERMINATING, UNREADY } from "../../lab/cluster/services.js";
import { AT } from "../../lab/nodes/site.js";
import type { Explanation } from "../../src/proxy/explain/types.js";
import { canRunContainers, kubemoor, EVENTUALLY } from "../support/lab.js";
import { NODE_LABELS, reaches, useSites } from "../support/proxy.js";

const lab = useSites();
const [HOST, RACK, ZONE] = ["kubernetes.io/hostname", "example.com/rack", "topology.kubernetes.io/zone"];
const keys = (text: string, least?: number) => ({
  "kubemoor.io/topology-keys": text,
  ...(least && { "kubemoor.io/topology-min-endpoints": String(least) }),
});
const [L0, R0, R1, R2] = [AT.local(0)[4], AT.remote(0)[4], AT.remote(1)[4], AT.remote(2)[4]];
const udp = (service: LabService, more = {}) => ({
  protocol: "udp" as const,
  host: service.clusterIp(),
  port: 80,
  ...more,
});
const label = (name: string, labels: object) => lab.api.patch(`/api/v1/nodes/${name}`, { metadata: { labels } });
let admin = "";

const explainOn = (host: typeof lab.hub, ...args: string[]) =>
  kubemoor(host, ["explain", "--kubeconfig", admin, ...args]);
async function explained(...args: string[]): Promise<Explanation> {
  const { stdout, stderr } = await explainOn(lab.hub, "-o", "json", "--node", "node", ...args);
  expect(stderr).toBe("");
  return JSON.parse(stdout);
}
const findings = async (...args: string[]) => (await explained(...args)).findings.map(({ id }) => id);

async function resetLabels() {
  await label("node", { ...NODE_LABELS, [RACK]: "1" });
  for (const [name, rack, zone] of [
    ["near", "1", "a"],
    ["other", "2", "a"],
    ["far", "3", "b"],
  ])
    await label(name!, { [RACK]: rack, [ZONE]: zone });
}

beforeAll(async () => {
  admin = lab.cluster.kubeconfig({ server: lab.cluster.servers });
  for (const name of ["near", "other", "far"]) await lab.api.create("/api/v1/nodes", { metadata: { name } });
  await resetLabels();
});

describe("routing", () => {
  test("DNS stays on the node, is refused without a local server, or falls back when asked to", async () => {
    const { pod } = lab.site.from;
    const endpoints = [local(0), remote(0)];
    const dns = await lab.service("dns", { annotations: keys(HOST), endpoints });
    const proxy = await lab.proxy();
    expect(await pod.reach(udp(dns))).toEqual([L0]);
    await dns.setEndpoints([remote(0)]);
    await reaches(pod, udp(dns), ["reject"]);

    await LabService.apply(lab.api, "dns", { annotations: keys(`${HOST}, *`), endpoints });
    await reaches(pod, udp(dns), [L0]);
    const resolver = udp(dns, { sourcePort: 5300 });
    expect(await pod.reach(resolver)).toEqual([L0]);
    await dns.setEndpoints([local(0, UNREADY), remote(0)]);
    await reaches(pod, resolver, [R0]);
    await dns.setEndpoints(endpoints);
    await reaches(pod, udp(dns), [L0]);
    expect((await proxy.status()).watchesNodes).toBe(false);
  });

  test("labels reroute at once, a thin tier widens, and Nodes are watched only while needed", async () => {
    onTestFinished(resetLabels);
    const { pod } = lab.site.from;
    const endpoints = [remote(0, { nodeName: "near" }), remote(1), remote(2, { nodeName: "far" })];
    const nodeWatches = async () =>
      sumMetric(
        (await lab.cluster.replicas[0]!.request("/metrics")).body,
        "apiserver_longrunning_requests",
        'resource="nodes"',
        'scope="cluster"',
      );
    const proxy = await lab.proxy();
    const before = await nodeWatches();
    const web = await lab.service("web", { annotations: keys(`${HOST},${RACK},${ZONE},*`), endpoints });
    await reaches(pod, udp(web), [R0]);
    await expect.poll(nodeWatches, EVENTUALLY).toBe(before + 1);

    // A restart must not write rules before it knows the labels.
    const stop = await pod.load({ host: web.clusterIp(), port: 80 }, 1, 1);
    await proxy.process.stop();
    await lab.proxy();
    expect(Object.keys(await stop())).toEqual([`${R0}:8080`]);

    await label("near", { [RACK]: "9" });
    await reaches(pod, udp(web), [R0, R1]);
    await label("node", { [RACK]: "3" });
    await reaches(pod, udp(web), [R2]);
    await LabService.apply(lab.api, "web", { annotations: keys(`${RACK},${ZONE},*`, 2), endpoints });
    await reaches(pod, udp(web), [R0, R1]);
    await LabService.apply(lab.api, "web", { endpoints });
    await reaches(pod, udp(web), [R0, R1, R2]);
    await expect.poll(nodeWatches, EVENTUALLY).toBe(before);
  });

  test("an invalid annotation gives one Event, a line in status and explain, and routing by its valid keys", async () => {
    const web = await lab.service("web", { annotations: keys(`*, ${HOST}`), endpoints: [local(0), remote(0)] });
    await Promise.all([lab.proxy(), lab.proxy([], lab.twin)]);
    const why = "has keys after *, which must be last";
    expect(await lab.site.from.pod.reach(udp(web))).toEqual([L0, R0]);
    expect((await kubemoor(lab.site.node, ["status"])).stdout).toContain(why);
    expect((await explainOn(lab.hub, "web")).stdout).toContain(why);
    const events = async () =>
      (
        await lab.api.list("/api/v1/namespaces/default/events", {
          fieldSelector: "involvedObject.name=web,reportingComponent=kubemoor.io/proxy",
        })
      ).items;
    await expect
      .poll(events, EVENTUALLY)
      .toMatchObject([{ type: "Warning", reason: "InvalidTopology", message: expect.stringContaining(why) }]);
  });

  test("over random clusters, packets reach exactly what explain says", async () => {
    onTestFinished(resetLabels);
    const few = <T>(...values: T[]) => fc.constantFrom(...values);
    const labels = fc.record({ [RACK]: few("1", "2", null), [ZONE]: few("a", "a", "b", null) });
    const hints = few(undefined, ...["a", "b"].map((name) => ({ forZones: [{ name }] })), {
      forNodes: [{ name: "node" }],
      forZones: [{ name: "a" }],
    });
    const endpoints = fc
      .array(fc.tuple(few("node", "near", "other", "far", "gone"), few({}, {}, {}, UNREADY, TERMINATING), hints), {
        minLength: 1,
        maxLength: 4,
      })
      .map((all) =>
        all.map(([nodeName, state, hints], index) =>
          (nodeName === "node" ? local : remote)(index, { nodeName, hints, ...state }),
        ),
      );
    const service = fc.record({
      annotations: fc
        .tuple(fc.shuffledSubarray([HOST, RACK, ZONE]), few([], ["*"]), few(1, 1, 2, 3))
        .map(([some, last, least]) => (some.length > 0 ? keys([...some, ...last].join(), least) : {})),
      spec: fc.record({
        type: few("NodePort"),
        internalTrafficPolicy: few("Cluster", "Cluster", "Cluster", "Local"),
        externalTrafficPolicy: few("Cluster", "Local"),
      }),
      endpoints,
    });
    const cluster = fc.tuple(
      fc.array(labels, { minLength: 4, maxLength: 4 }),
      fc.array(service, { minLength: 5, maxLength: 5 }),
    );
    await lab.proxy();
    const rules = new Set<string>();

    for (const [nodeLabels, services] of fc.sample(cluster, { seed: 6, numRuns: 4 })) {
      for (const [index, name] of ["node", "near", "other", "far"].entries()) await label(name, nodeLabels[index]!);
      const all = await Promise.all(services.map((options, index) => lab.service(`random-${index}`, options)));
      const routes = [];
      for (const { name } of all) {
        const { code, stdout } = await explainOn(lab.site.node, name, "-o", "json");
        const { kernel, ports }: Explanation = JSON.parse(stdout);
        expect({ code, kernel }).toEqual({ code: 0, kernel: { state: "agrees", details: [] } });
        const wanted = ports.filter(({ protocol, family }) => (protocol === "UDP") === (family === "IPv4"));
        routes.push(
          ...wanted.flatMap(({ routes, protocol, family }) =>
            routes.map((route) => ({ name, protocol, family, ...route })),
          ),
        );
      }
      const check = async ({
        name,
        protocol,
        family,
        address,
        client,
        outcome,
        endpoints,
        rule,
      }: (typeof routes)[number]) => {
        const [, host, port] = /^\[?(.*?)\]?:(\d+)$/.exec(address!)!;
        const target = {
          protocol: protocol.toLowerCase() as "tcp",
          host: host || AT.node[family === "IPv4" ? 4 : 6],
          port: Number(port),
        };
        const used = endpoints.filter((each) => each.used).map((each) => each.address);
        const reached = await lab.site.from[client].probe(target, 10 + 20 * Math.max(0, used.length - 1));
        const backends = [...new Set(reached.map((each) => each.split(" ")[0]))];
        expect(backends, `${name} ${address} from ${client}`).toEqual(outcome === "forward" ? used.sort() : [outcome]);
        rules.add(rule).add(outcome);
      };
      await Promise.all(routes.filter(({ outcome }) => outcome === "drop").map(check));
      for (const route of routes.filter(({ outcome }) => outcome !== "drop")) await check(route);
    }
    expect([...rules]).toEqual(
      expect.arrayContaining(["topology-keys", "local", "anywhere", "forward", "reject", "drop"]),
    );
  });
});

describe("explain", () => {
  test("on the node it exits with 1 when the kernel differs, and finds a Service by its address", async () => {
    const web = await lab.service("web", {
      spec: { type: "LoadBalancer", sessionAffinity: "ClientIP", loadBalancerSourceRanges: ["192.168.0.0/16"] },
      ingress: [{ ip: "203.0.113.1" }],
      endpoints: [remote(0), remote(1)],
    });
    const proxy = await lab.proxy();
    for (const subject of [
      web.clusterIp(),
      `[${web.clusterIp(6)}]:80`,
      `${AT.node[4]}:${web.nodePort()}`,
      "default/web",
    ])
      expect(await explainOn(lab.site.node, subject)).toMatchObject({
        code: 0,
        stdout: expect.stringMatching(/default\/web.*The kernel agrees/s),
      });
    expect(await explainOn(lab.hub, `${web.clusterIp()}:99`)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("has no port 99"),
    });
    expect((await explainOn(lab.hub, "kube-system/web")).stderr).toContain("there is default/web");

    await proxy.process.stop();
    await web.setEndpoints([remote(1)]);
    await lab.api.patch(`${SERVICES}/web`, { spec: { loadBalancerSourceRanges: ["10.0.0.0/8"] } });
    const stale = await explainOn(lab.site.node, "web");
    expect(stale.code).toBe(1);
    expect(stale.stdout).toContain(`the decision is ${R1}:8080, and the kernel has ${R0}:8080, ${R1}:8080`);
    expect(stale.stdout).toContain("203.0.113.1:80/TCP: the kernel has other source ranges");
    expect((await explainOn(lab.hub, "web", "--node", "node")).code).toBe(0);
    const limited = await kubemoor(lab.hub, ["explain", "web", "--kubeconfig", lab.kubeconfig]);
    expect(limited).toMatchObject({ code: 0, stdout: expect.stringContaining("may not read DaemonSets") });
  });

  test("on a worker with no credentials it asks the proxy, for root alone", async () => {
    await lab.service("web", { endpoints: [remote(0)] });
    await lab.proxy();
    const env = { HOME: lab.cluster.path("home"), KUBECONFIG: "" };
    for (const KUBECONFIG of ["", lab.kubeletConf])
      expect(await kubemoor(lab.site.node, ["explain", "web"], { ...env, KUBECONFIG })).toMatchObject({
        code: 0,
        stderr: expect.stringContaining("proxy is asked"),
        stdout: expect.stringMatching(/10\.244\.3\.10:8080.*The kernel agrees/s),
      });
    const hostPort = await kubemoor(lab.site.node, ["explain", `${AT.node[4]}:8088`], env);
    expect(hostPort).toMatchObject({ code: 1, stderr: expect.stringContaining("no Service has port 8088") });
    if (!canRunContainers) return;
    const asNobody = [
      "setpriv",
      "--reuid=65534",
      "curl",
      "-s",
      "--noproxy",
      "*",
      "http://127.0.0.1:7448/explain?service=web",
    ];
    expect(await lab.site.node.run(asNobody)).toContain("only for root");
  });

  test("it names a proxy that runs under another name than its Node's, and exits with 1", async () => {
    await lab.service("web", { annotations: keys(`${HOST}, *`), endpoints: [local(0), remote(0)] });
    await lab.proxy(["--hostname-override=node.example.com"]);
    expect(await explainOn(lab.site.node, "web")).toMatchObject({
      code: 1,
      stdout: expect.stringContaining("runs as node.example.com, and this machine's Node is node"),
    });
  });

  test("with stock kube-proxy it says that the annotation does nothing, and names the discarded flags", async () => {
    const print = ["init", "phase", "addon", "kube-proxy", "--print-manifest", "--kubernetes-version=v1.34.0"];
    const manifests = (await lab.site.node.run(["kubeadm", ...print])).replace(
      /^( +)- --hostname-override.*/m,
      "$&\n$1- --feature-gates=ServiceTopology=true",
    );
    const kubectl = (...args: string[]) => lab.cluster.kubectl(args, manifests);
    await kubectl("apply", "-f", "-");
    onTestFinished(async () => void (await kubectl("delete", "-f", "-")));
    await lab.service("dns", { annotations: keys(HOST), endpoints: [local(0), remote(0)] });

    const live = await explained("dns");
    expect(live.proxy.kind).toBe("kube-proxy");
    expect(live.ports[0]!.routes[0]).toMatchObject({ rule: "anywhere", endpoints: [{ used: true }, { used: true }] });
    expect(live.findings).toMatchObject([
      { id: "annotation-has-no-effect" },
      {
        id: "flag-discarded",
        message: expect.stringMatching(/--feature-gates=ServiceTopology=true .* featureGates is not set/),
      },
    ]);
    const dump = lab.cluster.writeFile(
      "dump.yaml",
      await kubectl("get", "services,endpointslices,nodes,daemonsets,configmaps", "-A", "-o", "yaml"),
    );
    expect({ ...(await explained("dns", "-f", dump)), kernel: live.kernel }).toEqual(live);
  });

  test("hints from a real controller-manager steer packets, and explain says why when there are none", async () => {
    const { pod } = lab.site.from;
    const manager = lab.cluster.startControllerManager(["endpointslice-controller"]);
    onTestFinished(async () => {
      await manager.stop();
      await lab.api.delete("/api/v1/namespaces/default/pods", { gracePeriodSeconds: 0 });
      await lab.cluster.kubectl(["delete", "services", "--field-selector=metadata.name!=kubernetes"]);
      await lab.cluster.kubectl(["delete", "endpointslices", "--field-selector=metadata.name!=kubernetes"]);
      for (const name of ["node", "near", "other", "far"])
        await lab.api.patch(`/api/v1/nodes/${name}/status`, { status: { conditions: null, allocatable: null } });
      await resetLabels();
    });
    const ready = [{ type: "Ready", status: "True" }];
    await lab.api.create("/api/v1/namespaces/default/serviceaccounts", { metadata: { name: "default" } });
    for (const name of ["node", "near", "other", "far"])
      await lab.api.patch(`/api/v1/nodes/${name}/status`, { status: { conditions: ready, allocatable: { cpu: "2" } } });
    const addPod = async (nodeName: string, ip: string) => {
      const containers = [{ name: "app", image: "app", ports: [{ name: "http", containerPort: 8080 }] }];
      const path = "/api/v1/namespaces/default/pods";
      await lab.api.create(path, {
        metadata: { name: nodeName, labels: { app: "web" } },
        spec: { nodeName, containers },
      });
      await lab.api.patch(`${path}/${nodeName}/status`, {
        status: { phase: "Running", podIP: ip, podIPs: [{ ip }], conditions: ready },
      });
    };
    const create = async (name: string, spec: object, annotations = {}) => {
      const whole = { selector: { app: "web" }, ports: [{ port: 80, targetPort: "http" }], ...spec };
      const created = await lab.api.create(SERVICES, { metadata: { name, annotations }, spec: whole });
      return { host: (created.spec as { clusterIP?: string }).clusterIP!, port: 80 };
    };
    await lab.proxy();
    await addPod("far", R1);
    const auto = await create("auto", {}, { "service.kubernetes.io/topology-mode": "Auto" });
    await reaches(pod, auto, [R1]);
    expect(await findings("auto")).toEqual(["too-few-endpoints-for-auto"]);

    await Promise.all([addPod("node", L0), addPod("other", R0)]);
    await reaches(pod, await create("close", { trafficDistribution: "PreferClose" }), [L0, R0]);
    await reaches(pod, await create("same-node", { trafficDistribution: "PreferSameNode" }), [L0]);
    expect((await explained("close", "--all-nodes")).ports[0]).toMatchObject({
      routes: [
        { rule: "zone-hints", endpoints: [{ used: true }, { used: true }, { used: false, why: "hinted for zone b" }] },
        {},
        {},
      ],
      allNodes: { endpoints: [{ share: 0.375 }, { share: 0.375 }, { share: 0.25 }] },
    });

    await label("near", { [ZONE]: null });
    await addPod("near", R2);
    await expect.poll(() => findings("close"), EVENTUALLY).toEqual(["endpoint-without-hint"]);
    await expect.poll(() => findings("auto"), EVENTUALLY).toEqual(["node-without-zone"]);
    await create("typo", { selector: { app: "wbe" } });
    await create("wrong-port", { ports: [{ port: 80, targetPort: "web" }] });
    expect([await findings("typo"), await findings("wrong-port")]).toEqual([
      ["selector-matches-nothing"],
      expect.arrayContaining(["port-name-matches-nothing"]),
    ]);
  });

  test("a topologyKeys field that the apiserver dropped is found in the last applied manifest", async () => {
    const input = readFileSync("test/fixtures/dns-manifests.yaml", "utf8")
      .split("---")[0]!
      .replace("  ports:", `  topologyKeys: [${HOST}]\n  ports:`);
    await lab.cluster.kubectl(["apply", "--validate=false", "-f", "-"], input);
    onTestFinished(async () => void (await lab.api.delete("/api/v1/namespaces/kube-system/services/kube-dns")));
    expect(await findings("kube-system/kube-dns")).toContain("topology-keys-field");
  });
});
