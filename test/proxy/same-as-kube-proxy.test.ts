// Stock kube-proxy and kubemoor get the same objects on twin nodes, and real packets must fare the same on both.
import { beforeAll, expect, onTestFinished, test } from "vitest";
import type { Target } from "../../lab/network/agent.js";
import { spawnKubeProxy, untilKubeProxySynced } from "../../lab/peers/kube-proxy.js";
import {
  LabService,
  local,
  remote,
  type ServiceOptions,
  SLICES,
  TERMINATING,
  UNREADY,
} from "../../lab/cluster/services.js";
import { AT, both, type Site } from "../../lab/nodes/site.js";
import { EVENTUALLY } from "../support/lab.js";
import { NODE_LABELS, reaches, useSites } from "../support/proxy.js";

const lab = useSites();
const FAMILIES = [4, 6] as const;
const LOCAL = { internalTrafficPolicy: "Local", externalTrafficPolicy: "Local" };
const zone = (name: string) => ({ hints: { forZones: [{ name }] } });
const nodeAndZone = (node: string, name: string) => ({ hints: { forNodes: [{ name: node }], forZones: [{ name }] } });
const mixed = [local(0), remote(0), remote(1, UNREADY), local(1, TERMINATING)];

const CASES: Record<string, ServiceOptions & { ipMode?: string }> = {
  cluster: { endpoints: mixed },
  local: { spec: LOCAL, endpoints: mixed },
  "local-inside": { spec: { internalTrafficPolicy: "Local" }, endpoints: mixed },
  "local-outside": { spec: { externalTrafficPolicy: "Local" }, endpoints: mixed },
  "local-none-here": { spec: LOCAL, endpoints: [remote(0), local(0, UNREADY)] },
  "local-draining": { spec: LOCAL, endpoints: [remote(0), local(0, TERMINATING)] },
  "local-draining-elsewhere": { spec: LOCAL, endpoints: [remote(0, TERMINATING)] },
  "local-empty": { spec: LOCAL, endpoints: [remote(0, UNREADY)] },
  empty: {},
  draining: { endpoints: [local(0, TERMINATING), remote(0, TERMINATING), remote(1, UNREADY)] },
  published: { endpoints: [remote(0, { conditions: { ready: true, serving: false } })] },
  hairpin: { endpoints: [local(0, { at: AT.pod })] },
  "hairpin-local": { spec: LOCAL, endpoints: [local(0, { at: AT.pod })] },
  "zone-hints": { endpoints: [remote(0, zone("a")), remote(1, zone("b")), remote(2, UNREADY)] },
  "zone-hints-elsewhere": { endpoints: [remote(0, zone("b")), remote(1, zone("c"))] },
  "zone-hints-partial": { endpoints: [remote(0, zone("a")), remote(1)] },
  "node-hints": { endpoints: [local(0, nodeAndZone("node", "a")), remote(0, nodeAndZone("other", "a"))] },
  "node-hints-elsewhere": { endpoints: [remote(0, nodeAndZone("other", "a")), remote(1, nodeAndZone("far", "b"))] },
  "ranges-outside": {
    spec: { loadBalancerSourceRanges: ["192.168.1.100/32", " fd01::100/128 "] },
    endpoints: [remote(0)],
  },
  "ranges-node": {
    spec: { loadBalancerSourceRanges: ["192.168.1.0/30", "192.168.1.1/32", "fd01::/126"] },
    endpoints: [remote(0)],
  },
  "ranges-one-family": { spec: { loadBalancerSourceRanges: ["10.244.0.0/16"] }, endpoints: [remote(0)] },
  "proxy-mode": { ipMode: "Proxy", endpoints: [remote(0)] },
  "another-proxys": { labels: { "service.kubernetes.io/service-proxy-name": "other" }, endpoints: [remote(0)] },
  "many-ports": {
    spec: {
      ports: [
        { name: "web", protocol: "TCP", port: 80 },
        { name: "admin", protocol: "TCP", port: 81 },
        { name: "dns", protocol: "UDP", port: 80 },
      ],
    },
    endpoints: [remote(0)],
  },
};

const targets = new Map<string, Target>();
const services: Record<string, LabService> = {};

beforeAll(async () => {
  for (const [index, [name, { ipMode, ...options }]] of Object.entries(CASES).entries()) {
    const vip = { 4: `203.0.113.${index + 1}`, 6: `2001:db8:1::${index + 1}` };
    const external = { 4: `198.51.100.${index + 1}`, 6: `2001:db8:2::${index + 1}` };
    const service = (services[name] = await LabService.apply(lab.api, name, {
      ...options,
      spec: { type: "LoadBalancer", externalIPs: both(external), ...options.spec },
      ingress: [...both(vip).map((ip) => ({ ip, ipMode })), { hostname: "lb.example.com" }],
    }));
    for (const family of FAMILIES) {
      for (const protocol of ["tcp", "udp"] as const) {
        const add = (frontend: string, host: string, port = 80) =>
          targets.set(`${name} ${frontend} IPv${family} ${protocol}`, { protocol, host, port });
        add("ClusterIP", service.clusterIp(family));
        add("LoadBalancer", vip[family]);
        add("externalIP", external[family]);
        add("NodePort", AT.node[family], service.nodePort(protocol));
        if (name !== "many-ports") continue;
        add("second port", service.clusterIp(family), 81);
        add("undefined port", service.clusterIp(family), 99);
        add("unallocated", family === 4 ? "10.96.0.9" : "fd96::9");
        add("NodePort on the second link", AT.nodeFabric[family], service.nodePort(protocol));
        add("NodePort on loopback", family === 4 ? "127.0.0.1" : "::1", service.nodePort(protocol));
      }
    }
  }
  // The pod of this second slice has another number for the named port.
  await lab.api.create(SLICES, {
    metadata: { name: "many-ports-new", labels: { "kubernetes.io/service-name": "many-ports" } },
    addressType: "IPv4",
    ports: [{ name: "web", port: 8081 }],
    endpoints: [{ addresses: [AT.remote(1)[4]] }],
  });
});

const labelNode = (labels: object) => lab.api.patch("/api/v1/nodes/node", { metadata: { labels } });

async function startBoth(flags: string[]) {
  // kube-proxy takes no empty --cluster-cidr, so there it is left out.
  const stockFlags = [...lab.flags, ...flags].filter(
    (flag) => !(flags[0] === "--cluster-cidr=" && flag.includes("cidr=")),
  );
  // kube-proxy 1.34 sometimes misses the zone that its Node has at its start, so the label is added afterwards.
  await labelNode({ "topology.kubernetes.io/zone": null });
  const stock = spawnKubeProxy(lab.twin.node, [...stockFlags, "--proxy-mode=nftables"]);
  onTestFinished(async () => {
    await stock.stop();
    await lab.twin.node.nft("flush ruleset");
    for (const { node } of [lab.site, lab.twin]) await node.run(["conntrack", "-F"]);
  });
  await untilKubeProxySynced(stock, FAMILIES);
  await labelNode(NODE_LABELS);
  await lab.proxy(flags);
  for (const family of FAMILIES) {
    const zoned = { host: services["zone-hints"]!.clusterIp(family), port: 80 };
    await reaches(lab.twin.from.pod, zoned, [AT.remote(0)[family]]);
  }
  // kube-proxy learns the ServiceCIDRs after its first sync.
  await stock.until("its ServiceCIDR rule", async () =>
    (await lab.twin.node.run(["nft", "list", "table", "ip6", "kube-proxy"])).includes("fd96::/112"),
  );
}

/** Returns what each client meets at each target. It waits for all drops at once, and then explores the rest in turn. */
async function survey(site: Site, wanted: RegExp) {
  const cells = [...targets]
    .filter(([name]) => wanted.test(name))
    .flatMap(([name, target]) =>
      Object.entries(site.from).map(([from, agent]) => ({ name: `${name} from ${from}`, agent, target })),
    );
  const first = await Promise.all(cells.map(({ agent, target }) => agent.probe({ ...target, silenceMs: 3000 }, 1)));
  const outcomes: Record<string, string[]> = {};
  for (const [index, { name, agent, target }] of cells.entries()) {
    const hasChoice = (CASES[name.split(" ")[0]!]?.endpoints?.length ?? 0) > 1 || name.startsWith("many");
    outcomes[name] = hasChoice && first[index]![0]!.includes(" from ") ? await agent.probe(target, 28) : first[index]!;
  }
  return outcomes;
}

async function compare(wanted: RegExp, closed: [cells: RegExp, outcome: string][] = []) {
  const [ours, theirs] = await Promise.all([survey(lab.site, wanted), survey(lab.twin, wanted)]);
  // kube-proxy leaves an IP family open if a restriction names only the other.
  for (const [cells, outcome] of closed) {
    const names = Object.keys(theirs).filter((name) => cells.test(name));
    expect(new Set(names.map((name) => theirs[name]![0]!.includes(" from ")))).toContain(true);
    for (const name of names) theirs[name] = [outcome];
  }
  expect(ours).toEqual(theirs);
  return ours;
}

test("every frontend, policy, client, family and protocol fares as under kube-proxy", async () => {
  await startBoth([]);
  const outcomes = await compare(/./, [[/^ranges-one-family LoadBalancer IPv6/, "drop"]]);
  // Agreement alone would also hold if the lab carried no packet.
  expect(outcomes).toMatchObject({
    "cluster ClusterIP IPv4 tcp from pod": ["10.244.2.10:8080 from 10.244.1.2", "10.244.3.10:8080 from 10.244.1.2"],
    "cluster NodePort IPv6 udp from outside": ["[fd44:2::10]:8080 from fd44:2::1", "[fd44:3::10]:8080 from fd02::1"],
    "local LoadBalancer IPv4 tcp from outside": ["10.244.2.10:8080 from 192.168.1.100"],
    "local-none-here LoadBalancer IPv4 tcp from outside": ["drop"],
    "local-none-here LoadBalancer IPv6 tcp from pod": ["[fd44:3::10]:8080 from fd44:1::2"],
    "hairpin ClusterIP IPv4 tcp from pod": ["10.244.1.2:8080 from 10.244.1.1"],
    "empty externalIP IPv6 udp from outside": ["reject"],
    "zone-hints ClusterIP IPv4 udp from pod": ["10.244.3.10:8080 from 10.244.1.2"],
    "ranges-outside LoadBalancer IPv4 tcp from pod": ["drop"],
    "many-ports ClusterIP IPv4 tcp from pod": ["10.244.3.10:8080 from 10.244.1.2", "10.244.3.11:8081 from 10.244.1.2"],
    "many-ports undefined port IPv4 tcp from pod": ["reject"],
  });

  for (const name of ["local", "local-none-here", "local-draining"]) {
    const ask = async ({ from }: Site) => {
      const { status, headers, body } = await from.outside.get(
        `http://${AT.node[4]}:${services[name]!.spec.healthCheckNodePort}/any`,
      );

      return {
        status,
        type: headers["content-type"],
        body: JSON.parse(body),
        weight: headers["x-load-balancing-endpoint-weight"],
      };
    };
    expect(await ask(lab.site)).toEqual(await ask(lab.twin));
    expect((await ask(lab.site)).status).toBe(name === "local" ? 200 : 503);
  }
  for (const path of ["healthz", "livez"]) {
    const ask = async ({ from }: Site) => {
      const { status, body } = await from.outside.get(`http://[${AT.node[6]}]:10256/${path}`);
      return { status, body: JSON.parse(body, (key, value) => (/Time|Updated/.test(key) ? "a time" : value)) };
    };
    await expect.poll(() => ask(lab.twin), EVENTUALLY).toEqual(await ask(lab.site));
  }
});

test.each([
  ["--cluster-cidr="],
  ["--masquerade-all", "--iptables-masquerade-bit=9", "--nodeport-addresses=192.168.2.0/24"],
  ["--detect-local-mode=NodeCIDR", "--nodeport-addresses=0.0.0.0/0,::/0"],
  ["--detect-local-mode=BridgeInterface", "--pod-bridge-interface=pod0"],
  ["--detect-local-mode=InterfaceNamePrefix", "--pod-interface-name-prefix=pod"],
])("and so with %s", async (...flags) => {
  await startBoth(flags);
  const outcomes = await compare(
    /^(local-outside|hairpin|many-ports) (ClusterIP|LoadBalancer|NodePort).* tcp/,
    flags.includes("--nodeport-addresses=192.168.2.0/24") ? [[/NodePort.* IPv6/, "reject"]] : [],
  );
  expect(outcomes["local-outside LoadBalancer IPv4 tcp from outside"]).toEqual(["10.244.2.10:8080 from 192.168.1.100"]);
});
