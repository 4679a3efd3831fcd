// An unusual or conflicting Service harms only itself.
import { expect, onTestFinished, test } from "vitest";
import { HARMLESS_FLAGS } from "../../lab/peers/kube-proxy.js";
import { KUBEMOOR } from "../../lab/nodes/kubemoor.js";
import { local, remote, SLICES, UNREADY } from "../../lab/cluster/services.js";
import { AT } from "../../lab/nodes/site.js";
import { sleep } from "../../lab/wait.js";
import { kubemoor } from "../support/lab.js";
import { at, R0, R1, R2, reaches, tablesOf, useSites } from "../support/proxy.js";

const lab = useSites({ flags: ["--service-node-port-range=6000-32767"] });

test("what cannot be served is named and skipped, the oldest Service owns a shared address, and the rest still update", async () => {
  const { pod, node } = lab.site.from;
  const replica = lab.cluster.replicas[0]!;
  const proxy = await lab.proxy(["--nodeport-addresses=all"]);
  const shared = { externalIPs: ["198.51.100.7"] };
  const older = await lab.service("zz-older", { spec: shared, endpoints: [remote(0)] });
  await sleep(1000);
  const newer = await lab.service("newer", { spec: shared, endpoints: [remote(1)] });
  await lab.service("thief", {
    spec: { externalIPs: [replica.ip], ports: [{ name: "api", port: 6443, protocol: "TCP" }] },
  });
  const odd = await lab.service("odd", {
    spec: {
      type: "LoadBalancer",
      externalIPs: ["198.051.100.008", "2001:db8::8"],
      ipFamilyPolicy: "SingleStack",
    } as never,
    ingress: [{ ip: "127.0.0.1" }],
    annotations: { note: '"; flush ruleset; #' },
    endpoints: [remote(2, { zone: '"; flush ruleset; #' })],
  });
  onTestFinished(async () => void (await lab.api.delete(`${SLICES}/odd-other-family`)));
  await lab.api.create(SLICES, {
    metadata: { name: "odd-other-family", labels: { "kubernetes.io/service-name": "odd" } },
    addressType: "IPv6",
    ports: [{ name: "web", port: 8080 }],
    endpoints: [{ addresses: [AT.remote(0)[6]] }],
  });
  await lab.caughtUp();

  expect((await proxy.status()).skipped).toEqual([
    { service: "default/newer", reason: "its 198.51.100.7:80/TCP belongs to default/zz-older, which is older" },
    { service: "default/newer", reason: "its 198.51.100.7:80/UDP belongs to default/zz-older, which is older" },
    { service: "default/thief", reason: `its ${replica.address}/TCP is an apiserver's own address` },
    { service: "default/odd", reason: 'its load balancer IP "127.0.0.1" is not a routable IP address' },
  ]);
  const { code, stdout } = await kubemoor(lab.site.node, ["status"]);
  expect({ code, stdout }).toEqual({
    code: 0,
    stdout: expect.stringMatching(/synced\n {2}5 Services.*last sync.*default\/thief/s),
  });
  expect(await pod.reach({ host: "198.51.100.7", port: 80 })).toEqual([R0]);
  expect(await pod.reach(at(newer))).toEqual([R1]);
  expect([await pod.reach(at(odd)), await pod.reach({ host: "198.51.100.8", port: 80 })]).toEqual([[R2], [R2]]);
  expect((await node.get(`http://${replica.address}/`)).status).toBe(400);

  await older.delete();
  await reaches(pod, { host: "198.51.100.7", port: 80 }, [R1]);
  await proxy.until("the conflict to be forgotten", ({ skipped }) => skipped.length === 2);
});

test("a NodePort with an apiserver's number leaves a control-plane node's own apiserver reachable", async () => {
  const replica = lab.cluster.replicas[0]!;
  const ports = [{ name: "web", protocol: "TCP", port: 80, nodePort: 6443 }];
  await lab.service("thief", { spec: { type: "NodePort", ports } });
  const proxy = replica.host.spawn([...KUBEMOOR, "proxy", ...lab.flags, "--nodeport-addresses=all", ...HARMLESS_FLAGS]);
  onTestFinished(async () => void (await proxy.stop(), await replica.host.nft("flush ruleset")));
  await proxy.until("its first sync", () => /synced 2 Services/.test(proxy.stderr));
  expect((await replica.request("/livez")).status).toBe(200);
  await proxy.until("the timeout", async () =>
    (await replica.host.run(["cat", "/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_close_wait"])).startsWith("3600"),
  );
});

test("SCTP gets the same rules as TCP", async () => {
  // The lab's kernel may have no SCTP sockets, so this reads the rules back instead. `npm run test:hosts` sends real SCTP packets.
  const ports = ["TCP", "SCTP"].map((protocol) => ({ name: protocol.toLowerCase(), protocol, port: 80 }));
  const call = await lab.service("call", { spec: { type: "NodePort", ports }, endpoints: [remote(0), local(0)] });
  await lab.proxy();
  const lines = String(await tablesOf(lab.site)).split("\n");
  const about = (protocol: string) =>
    lines
      .filter((line) => line.includes(`${call.clusterIp()} . ${protocol} `))
      .map((line) => /\d.* : [\w. ]+/.exec(line)![0].trim());
  expect(about("sctp")).toHaveLength(3);
  expect(about("sctp")).toEqual(about("tcp").map((line) => line.replace("tcp", "sctp")));
  expect(lines).toContainEqual(expect.stringMatching(/^\s*dnat ip to .* meta l4proto .* @backends_\d+$/));
});

test("an endpoint that is removed and added back at once still gets traffic", async () => {
  const web = await lab.service("web", { endpoints: [remote(0)] });
  await lab.proxy();
  for (let round = 0; round < 10; round++) {
    await web.setEndpoints([]);
    await web.setEndpoints([remote(0)]);
  }
  await lab.caughtUp();
  for (const protocol of ["tcp", "udp"]) expect(await lab.site.from.pod.reach(at(web, { protocol }))).toEqual([R0]);
});

test("an externalIP takes neither a NodePort, on this node or another, nor a load balancer's address", async () => {
  const { pod, outside } = lab.site.from;
  const [vip, otherNode, free] = ["203.0.113.9", "192.168.2.2", "198.51.100.9"];
  await lab.api.create("/api/v1/nodes", {
    metadata: { name: "other" },
    status: { addresses: [{ type: "InternalIP", address: otherNode }] },
  });
  onTestFinished(async () => void (await lab.api.delete("/api/v1/nodes/other")));
  const ports = [80, 30080].map((port) => ({ name: `p${port}`, protocol: "TCP", port }));
  const externalIPs = [AT.node[4], AT.nodeFabric[4], otherNode, vip, free];
  await lab.service("a-thief", { spec: { externalIPs, ports }, endpoints: [remote(1)] });
  const proxy = await lab.proxy(["--nodeport-addresses=all"]);
  const owner = await lab.service("owner", {
    spec: {
      type: "LoadBalancer",
      ports: [{ ...ports[0]!, nodePort: 30080 }],
      loadBalancerSourceRanges: ["192.168.1.0/24"],
    },
    ingress: [{ ip: vip }],
    endpoints: [remote(0)],
  });

  // The Node does not list the address of its second link.
  for (const host of [AT.node[4], AT.nodeFabric[4]]) await reaches(outside, { host, port: 30080 }, [R0]);
  await reaches(pod, { host: otherNode, port: 30080 }, ["reject"]);
  await reaches(outside, { host: vip, port: 80 }, [R0]);
  expect(await pod.reach({ host: vip, port: 80 })).toEqual(["drop"]);
  expect(await pod.reach({ host: free, port: 30080 })).toEqual([R1]);
  expect((await proxy.status()).skipped.map(({ reason }) => reason)).toContain(
    `its externalIP ${otherNode}:30080 is a node port of default/owner`,
  );

  await owner.delete();
  await reaches(pod, { host: otherNode, port: 30080 }, [R1]);
  expect((await proxy.status()).watchesNodes).toBe(false);
});

test("a large Service is spread over its endpoints, on each port, and explain agrees with the kernel", async () => {
  const ports = Array.from({ length: 20 }, (_, at) => ({
    name: `p${at}`,
    protocol: at % 4 ? "TCP" : "UDP",
    port: 80 + at,
  }));
  const spec = { type: "NodePort", externalTrafficPolicy: "Local", ports };
  const others = [3, 4, 5].map((index) => remote(index, UNREADY));
  const web = await lab.service("web", { spec, endpoints: [local(0), remote(0), remote(1), ...others] });
  await lab.proxy();
  const { pod, outside } = lab.site.from;
  expect(String(await tablesOf(lab.site))).toContain("pool_");
  expect(await pod.reach({ host: web.clusterIp(6), port: 82 })).toHaveLength(3);
  expect(await outside.probe({ host: AT.node[4], port: web.nodePort() })).toEqual([
    `${AT.local(0)[4]}:8081 from ${AT.outside[4]}`,
  ]);
  await web.setEndpoints([remote(1), remote(2), remote(6, UNREADY), ...others]);
  await reaches(pod, at(web, { protocol: "udp" }), [R1, R2]);
  const { stdout } = await kubemoor(lab.site.node, ["explain", "web", `--kubeconfig=${lab.kubeconfig}`]);
  expect(stdout).toContain("The kernel agrees");
});
