// Routing learns the same from a real apiserver's protobuf as from its JSON, in lists and in watches.
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { SERVICES, SLICES } from "../../lab/cluster/services.js";
import { ProtobufListParser } from "../../src/api/protobuf/envelope.js";
import { silentLog } from "../../src/daemon/log.js";
import { Problems } from "../../src/daemon/problems.js";
import { succeed } from "../../src/failover/retry.js";
import { Session } from "../../src/kube/session.js";
import { NODE, SERVICE, SLICE } from "../../src/proxy/watch/messages.js";
import { readNode } from "../../src/proxy/watch/node.js";
import { readService } from "../../src/proxy/watch/service.js";
import { readSlice } from "../../src/proxy/watch/slice.js";
import { EVENTUALLY, useCluster } from "../support/lab.js";

const lab = useCluster({ replicas: 1, dualStack: true });
const few = <T>(...values: T[]) => fc.constantFrom(...values);
const some = (fields: Record<string, fc.Arbitrary<unknown>>) => fc.record(fields, { requiredKeys: [] });
/** This makes the lists large enough to be compressed, and to arrive in pieces. */
const PADDING = "é".repeat(4000);

const serviceMetadata = some({
  labels: some({ app: few("web", ""), "service.kubernetes.io/service-proxy-name": few("", "other") }),
  annotations: some({
    padding: few(PADDING),
    "kubemoor.io/topology-keys": few("", "a, *", "ü;"),
    "kubemoor.io/topology-min-endpoints": few("2", "x"),
  }),
});
const ports = fc.oneof(
  few([{ port: 80 }]),
  fc.subarray(
    [
      { name: "a", port: 65_535 },
      { name: "b", port: 1, protocol: "UDP" },
      { name: "c", port: 300, protocol: "SCTP" },
    ],
    { minLength: 1 },
  ),
);
const proxied = {
  ipFamilyPolicy: few("SingleStack", "PreferDualStack"),
  externalIPs: fc.subarray(["198.51.100.1", "2001:db8::1"]),
  internalTrafficPolicy: few("Cluster", "Local"),
};
const affinity = few(
  {},
  { sessionAffinity: "ClientIP" },
  { sessionAffinity: "ClientIP", sessionAffinityConfig: { clientIP: { timeoutSeconds: 86_400 } } },
);
const kind = fc.oneof(
  some(proxied),
  few({ type: "ExternalName", externalName: "example.com" }, { clusterIP: "None" }),
  fc.record({ type: few("NodePort"), externalTrafficPolicy: few("Cluster", "Local") }),
  fc.record({
    ...proxied,
    type: few("LoadBalancer"),
    externalTrafficPolicy: few("Cluster", "Local"),
    allocateLoadBalancerNodePorts: fc.boolean(),
    loadBalancerSourceRanges: fc.subarray([" 10.0.0.0/8 ", "fd00::/8"]),
  }),
);
const service = fc.record({
  metadata: serviceMetadata,
  spec: fc.tuple(ports, affinity, kind).map(([ports, ...parts]) => Object.assign({ ports }, ...parts)),
  ingress: fc.subarray([{ ip: "203.0.113.1" }, { ip: "2001:db8::2", ipMode: "Proxy" }, { hostname: "lb.example.com" }]),
});

const names = fc.subarray([{ name: "a" }, { name: "b" }]);
const endpoint = some({
  conditions: some({ ready: fc.boolean(), serving: fc.boolean(), terminating: fc.boolean() }),
  nodeName: few("node", "a-much-longer-name.example.com"),
  zone: few("", "a", "zöne"),
  hints: some({ forZones: names, forNodes: names }),
  targetRef: few({ kind: "Pod", name: "web" }),
});
const slice = fc
  .tuple(few(["IPv4", "10.0.0."], ["IPv6", "fd00::"], ["FQDN", "example.host"]), fc.array(endpoint, { maxLength: 6 }))
  .chain(([[addressType, prefix], endpoints]) =>
    fc.record({
      metadata: some({
        labels: some({ "kubernetes.io/service-name": few("web", "") }),
        annotations: some({
          padding: few(PADDING),
          "endpoints.kubernetes.io/last-change-trigger-time": few("2027-01-01T00:00:00Z"),
        }),
      }),
      addressType: few(addressType),
      ports: fc.subarray([{ port: 80 }, { name: "a" }, { name: "b", protocol: "UDP", port: 65_535 }]),
      endpoints: few(endpoints.map((each, at) => ({ ...each, addresses: [`${prefix}${at + 1}`, `${prefix}99`] }))),
    }),
  );
const node = fc.record({
  metadata: some({
    labels: some({ constructor: few("", "x"), "example.com/rack": few("1") }),
    finalizers: few(["example.com/hold"]),
  }),
  spec: some({
    podCIDRs: few(["10.244.0.0/24"], ["10.244.0.0/24", "fd44::/64"]),
    taints: fc.subarray(["ToBeDeletedByClusterAutoscaler", "other"].map((key) => ({ key, effect: "NoSchedule" }))),
  }),
  status: some({
    addresses: fc.shuffledSubarray([
      { type: "ExternalIP", address: "192.0.2.1" },
      { type: "InternalIP", address: "10.0.0.1" },
      { type: "InternalIP", address: "fd00::1" },
      { type: "Hostname", address: "node" },
    ]),
  }),
});

async function openSession(user?: object) {
  const kubeconfig = lab.cluster.kubeconfig({ server: lab.cluster.servers, user });
  const session = await Session.open({ kubeconfig: [kubeconfig], server: [] });
  onTestFinished(() => session.close());
  return session;
}

function informer(session: Session, path: string, options: object) {
  return session.informer(path, {
    what: path,
    problems: new Problems(silentLog),
    pageSize: 25,
    onChange() {},
    ...options,
  });
}

test.each([
  ["Services", SERVICES, service, readService, SERVICE],
  ["EndpointSlices", SLICES, slice, readSlice, SLICE],
  ["Nodes", "/api/v1/nodes", node, readNode, NODE],
])("%s are the same from a watch, a cached list and a paged one", async (_, path, arbitrary, keep, protobuf) => {
  const [session, later] = [await openSession(), await openSession()];
  const { api } = session;
  // Only protobuf leaves the managed fields out.
  const fromProtobuf = (object) => (expect(object.metadata.managedFields).toBeUndefined(), keep(object));
  const watched = informer(session, path, { keep: fromProtobuf, protobuf });
  await expect.poll(() => watched.hasSynced, EVENTUALLY).toBe(true);
  for (const [index, { metadata, ingress, ...rest }] of fc.sample(arbitrary, { seed: 29, numRuns: 120 }).entries()) {
    const name = `object-${index}`;
    await api.create(path, JSON.parse(JSON.stringify({ ...rest, metadata: { ...metadata, name } })));
    if (rest.spec?.type === "LoadBalancer")
      await api.patch(`${path}/${name}/status`, { status: { loadBalancer: { ingress } } });
    if (index % 10 === 0) await api.delete(`${path}/${name}`);
  }
  const byName = (all) => Object.fromEntries(all.map((each) => [each.metadata.name, each]));
  const expected = byName((await api.list(path)).items.map(keep));
  expect(Object.keys(expected).length).toBeGreaterThan(100);
  // A session's second informer of a collection lists in pages.
  for (const each of [watched, ...[later, session].map((one) => informer(one, path, { keep: fromProtobuf, protobuf }))])
    await expect.poll(() => byName(each.list()), EVENTUALLY).toEqual(expected);
});

test("a list parses in any pieces as it does whole, and one that is cut short is an error", async () => {
  const { api, client } = await openSession();
  for (const [index, { metadata, ...rest }] of fc.sample(node, { seed: 29, numRuns: 6 }).entries())
    await api.create("/api/v1/nodes", { ...structuredClone(rest), metadata: { ...metadata, name: `listed-${index}` } });
  const headers = { accept: "application/vnd.kubernetes.protobuf" };
  const call = { method: "GET", path: "/api/v1/nodes?limit=5", headers, kind: "read" } as const;
  const { body } = await succeed(client, call, { timeoutMs: 10_000 });
  const parse = (bytes: Buffer, size: number) => {
    const parser = new ProtobufListParser(NODE);
    const items = [];
    for (let at = 0; at < bytes.length; at += size) items.push(...parser.push(bytes.subarray(at, at + size)));
    return { items, ...parser.end() };
  };
  const whole = parse(body, body.length);
  expect(whole).toMatchObject({ items: { length: 5 }, metadata: { continue: expect.any(String) } });
  for (const size of [1, 2, 3, 5, 64, 333]) expect(parse(body, size)).toEqual(whole);
  for (const length of [0, 3, 30, body.length >> 1, body.length - 5])
    expect(() => parse(body.subarray(0, length), 7)).toThrow("ends before");
});

test("a refusal in protobuf keeps its reason and its message", async () => {
  const session = await openSession(await lab.cluster.pki.issueUser("nobody"));
  const refused = informer(session, "/api/v1/services", { keep: readService, protobuf: SERVICE });
  await expect
    .poll(() => refused.failure, EVENTUALLY)
    .toMatchObject({
      status: { code: 403, reason: "Forbidden", message: expect.stringContaining('"nobody" cannot list') },
    });
});
