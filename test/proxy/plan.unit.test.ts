import fc from "fast-check";
import { expect, test } from "vitest";
import { canonicalSubnet, storedIp } from "../../src/base/subnet.js";
import { rulesFor } from "../../src/proxy/explain/rules.js";
import { healthPage } from "../../src/proxy/health.js";
import { iptablesRemoval } from "../../src/proxy/neighbours/kube-proxy-leftovers.js";
import { differencesFromKubeProxy } from "../../src/proxy/routing/differences.js";
import { frontendsOf, idOf } from "../../src/proxy/routing/frontends.js";
import { Plan } from "../../src/proxy/routing/plan.js";
import { readNode } from "../../src/proxy/watch/node.js";
import { readService } from "../../src/proxy/watch/service.js";
import { MergedSlices, readSlice } from "../../src/proxy/watch/slice.js";
import { SEEDED } from "../support/scratch.js";

const node = readNode({ metadata: { name: "node" } });
const service = (name: string, spec = {}, status = {}) =>
  readService({
    metadata: { name, namespace: "ns" },
    spec: { clusterIP: "10.96.0.9", ports: [{ port: 80 }], ...spec },
    status,
  });
const slice = (name: string, endpoints: object[], more = {}) =>
  readSlice({
    metadata: { name, namespace: "ns", labels: { "kubernetes.io/service-name": "web" } },
    addressType: "IPv4",
    ports: [{ port: 8080 }],
    endpoints: endpoints as never,
    ...more,
  });

test.each([
  ["010.001.000.010", "10.1.0.10"],
  ["FD00:0::1", "fd00::1"],
  ["::ffff:10.0.0.1", "10.0.0.1"],
  ["fe80::1%eth0", undefined],
  ["10.1", undefined],
])("the stored address %s is %s", (text, ip) => {
  expect(storedIp(text)).toBe(ip);
});

test.each([
  [" 10.1.2.3/8 ", "10.0.0.0/8"],
  ["FD00::1/64", "fd00::/64"],
  ["10.0.0.0/33", undefined],
  ["10.0.0.0", undefined],
])("the subnet %j is %s", (text, subnet) => {
  expect(canonicalSubnet(text)).toBe(subnet);
});

test("an address of the wrong family is left out and named, and the rest of its slice stands", () => {
  const plan = new Plan(node, [4, 6]);
  plan.changeService(undefined, service("web"));
  plan.changeSlice(undefined, slice("a", [{ addresses: ["fd00::1"] }, { addresses: ["10.0.0.1"] }, { addresses: [] }]));
  expect(plan.recompute().changes[0]?.after?.route.choice.backends.map(({ host }) => host)).toEqual(["10.0.0.1"]);
  expect(plan.skipped.get("ns/web")).toContain('its EndpointSlice a lists "fd00::1", which is not IPv4');
});

test("a load balancer whose only source range is unreadable is closed, not opened", () => {
  const locked = service(
    "web",
    { loadBalancerSourceRanges: ["nonsense"] },
    { loadBalancer: { ingress: [{ ip: "192.0.2.1" }] } },
  );
  expect(frontendsOf(locked, [], { node, labelsOf: () => undefined }).map(({ kind }) => kind)).toEqual(["ClusterIP"]);
  expect(locked.skipReasons).toEqual(['its loadBalancerSourceRanges entry "nonsense" is not a CIDR']);
});

test("an address listed twice counts once, as the one that is not terminating, in any order", () => {
  const dying = slice("a", [{ addresses: ["10.0.0.1"], conditions: { ready: false, terminating: true } }]);
  const fresh = slice("b", [{ addresses: ["10.0.0.1"] }]);
  for (const slices of [
    [dying, fresh],
    [fresh, dying],
  ])
    expect(new MergedSlices(slices, 4).backendsOf(service("web").ports[0]!)).toMatchObject([
      { host: "10.0.0.1", ready: true },
    ]);
});

test("no text of an API object reaches nft", () => {
  const text = fc.string().map((inner) => `"EVIL${inner}`);
  const address = fc.oneof(
    text,
    fc.ipV4(),
    fc.ipV6(),
    text.map((zone) => `fd00::1%${zone}`),
  );
  const property = fc.property(
    text,
    address,
    address,
    fc.constantFrom("None", "ClientIP"),
    (name, frontend, backend, sessionAffinity) => {
      const ports = [
        { name, port: 80, nodePort: 30080 },
        { name: "other", port: 81, protocol: name },
      ];
      const spec = {
        ports,
        sessionAffinity,
        externalIPs: [frontend],
        loadBalancerSourceRanges: [`${frontend}/8`, "10.0.0.0/8"],
      };
      const web = service(name, spec, { loadBalancer: { ingress: [{ ip: frontend }] } });
      const endpoints = [{ addresses: [backend], nodeName: name, zone: name }, { addresses: ["10.0.0.1"] }];
      const frontends = frontendsOf(web, [slice(name, endpoints, { ports: [{ name, port: 8080 }] })], {
        node,
        labelsOf: () => undefined,
      });
      const script = rulesFor(frontends, name).join("\n");
      expect(script).toContain("10.0.0.1");
      expect(script).not.toMatch(/EVIL|["%#]/i);
    },
  );
  fc.assert(property, { seed: 1, numRuns: 300 });
});

test("a change that waits a minute makes the proxy unhealthy, and starting up does not", () => {
  const statusAt = (waitingSince: number | undefined) =>
    healthPage({ waitingSince, lastSyncAt: undefined }, [4], 100_000).status;
  expect([undefined, 41_000, 40_000].map(statusAt)).toEqual([200, 200, 503]);
});

test("removing kube-proxy's iptables chains spares the kubelet's, and one that another program jumps to", () => {
  const saved = `*nat
:PREROUTING ACCEPT [0:0]
:KUBE-SERVICES - [0:0]
:KUBE-MARK-MASQ - [0:0]
:KUBE-KUBELET-CANARY - [0:0]
-A PREROUTING -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-A KUBE-SERVICES -j KUBE-MARK-MASQ
-A CNI-DN-1 -j KUBE-MARK-MASQ
COMMIT
`;
  expect(iptablesRemoval(saved).script).toBe(`*nat
:KUBE-SERVICES - [0:0]
-D PREROUTING -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-X KUBE-SERVICES
COMMIT
`);
});

test("the kubernetes Service leaves out a drained replica, unless all are drained, and no other Service does", () => {
  const plan = new Plan(node, [4]);
  const hosts = ["10.0.0.11", "10.0.0.12"];
  for (const [name, clusterIP] of [
    ["kubernetes", "10.96.0.1"],
    ["other", "10.96.0.2"],
  ]) {
    const metadata = { name, namespace: "default", labels: { "kubernetes.io/service-name": name! } };
    plan.changeService(undefined, readService({ metadata, spec: { clusterIP, ports: [{ port: 443 }] } }));
    plan.changeSlice(
      undefined,
      slice(
        name!,
        hosts.map((host) => ({ addresses: [host] })),
        { metadata, ports: [{ port: 6443 }] },
      ),
    );
  }
  const backendsWithout = (...drained: string[]) => {
    plan.reserveApiserverAddresses(hosts.map((host) => ({ host, port: 6443, isDrained: drained.includes(host) })));
    plan.recompute();
    return ["kubernetes", "other"].map((name) =>
      plan.frontendsOf(`default/${name}`)[0]!.route.choice.backends.map(({ host }) => host),
    );
  };
  expect(backendsWithout()).toEqual([hosts, hosts]);
  expect(backendsWithout("10.0.0.11")).toEqual([["10.0.0.12"], hosts]);
  expect(backendsWithout(...hosts)).toEqual([hosts, hosts]);
});

const DUAL_STACK_BALANCER = {
  spec: { clusterIPs: ["10.96.0.9", "fd96::9"], ports: [{ port: 80 }] },
  status: { loadBalancer: { ingress: [{ ip: "192.0.2.1" }, { ip: "2001:db8::1" }] } },
};

test.each([
  [[], [undefined, undefined]],
  [["10.0.0.0/8"], [["10.0.0.0/8"], []]],
  [["fd00::/8"], [[], ["fd00::/8"]]],
  [["0.0.0.0/0"], [["0.0.0.0/0"], undefined]],
])("the source ranges %j allow %j in IPv4 and IPv6", (loadBalancerSourceRanges, expected) => {
  const web = service("web", { ...DUAL_STACK_BALANCER.spec, loadBalancerSourceRanges }, DUAL_STACK_BALANCER.status);
  const frontends = frontendsOf(web, [], { node, labelsOf: () => undefined });
  expect(frontends.filter(({ kind }) => kind === "LoadBalancer").map(({ allowed }) => allowed)).toEqual(expected);
});

test("in any order of changes, an externalIP gets nothing that was allocated to another Service, and all else", () => {
  const [NODE_IP, VIP, PROXIED, FREE] = ["10.0.0.5", "192.0.2.1", "192.0.2.2", "198.51.100.1"];
  const owner = service(
    "z-owner",
    {
      clusterIP: "10.96.0.2",
      ports: [{ port: 80, nodePort: 30080 }],
      externalTrafficPolicy: "Local",
      healthCheckNodePort: 30081,
    },
    { loadBalancer: { ingress: [{ ip: VIP }, { ip: PROXIED, ipMode: "Proxy" }] } },
  );
  const [ips, ports] = [
    [NODE_IP, VIP, PROXIED, FREE, "10.96.0.2"],
    [80, 30080, 30081],
  ];
  const thief = service("a-thief", { externalIPs: ips, ports: ports.map((port) => ({ name: `p${port}`, port })) });
  const all = ips.flatMap((ip) => ports.map((port) => `${ip}:${port}/TCP`));
  const taken = (id: string) => /^(10\.96\.0\.2:|192\.0\.2\.\d:80\/|10\.0\.0\.5:3008)/.test(id);
  const property = fc.property(fc.array(fc.tuple(fc.constantFrom(owner, thief), fc.boolean())), (steps) => {
    const [plan, present] = [new Plan(node, [4]), new Set()];
    plan.setNodeAddresses((ip) => ip === NODE_IP);
    for (const [each, isRecomputed] of steps) {
      if (present.delete(each)) plan.changeService(each, undefined);
      else plan.changeService(undefined, present.add(each) && each);
      if (isRecomputed) plan.recompute();
    }
    plan.recompute();
    const won = all.filter((id) => plan.ownership.ownerOf(id)?.service === thief);
    expect(won).toEqual(present.has(thief) ? all.filter((id) => !(present.has(owner) && taken(id))) : []);
    expect(plan.needsNodeAddresses).toBe(present.size === 2);
    expect(plan.skipped.get(thief.key)?.length).toBe(present.size === 2 ? all.filter(taken).length : undefined);
    expect(plan.frontendsOf(owner.key).filter((each) => plan.ownership.ownerOf(idOf(each)) !== each)).toEqual([]);
  });
  fc.assert(property, SEEDED);
});

test("the Services that will differ from kube-proxy are named, each with its reason", () => {
  const named = (name: string, more: object, annotations = {}) => ({
    ...DUAL_STACK_BALANCER,
    metadata: { name, namespace: "ns", annotations },
    ...more,
  });
  const plain = (last: number, more = {}) => ({
    spec: { clusterIP: `10.96.0.${last}`, ports: [{ port: 80 }], ...more },
    status: {},
  });
  const services = [
    named("ranges", { spec: { ...DUAL_STACK_BALANCER.spec, loadBalancerSourceRanges: ["10.0.0.0/8"] } }),
    named("same", plain(1)),
    named("keys", plain(2), { "kubemoor.io/topology-keys": "region" }),
    named("thief", plain(3, { externalIPs: ["192.0.2.1"] })),
  ];
  expect(differencesFromKubeProxy(services, undefined)).toEqual([
    "ns/ranges (its source ranges have no IPv6 entry, so 2001:db8::1 is closed)",
    "ns/keys (it is routed by the keys region)",
    "ns/thief (its externalIP 192.0.2.1:80 is the load balancer's address of ns/ranges)",
  ]);
});
