import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import { parse, parseAllDocuments, stringify } from "yaml";
import { sumMetric } from "../../lab/network/http.js";
import { HARMLESS_FLAGS, spawnKubeProxy, untilKubeProxySynced } from "../../lab/peers/kube-proxy.js";
import { KUBEMOOR } from "../../lab/nodes/kubemoor.js";
import { LabService, local, remote, SLICES, TERMINATING, UNREADY } from "../../lab/cluster/services.js";
import { AT, both } from "../../lab/nodes/site.js";
import { sleep } from "../../lab/wait.js";
import { kubemoor, PATIENTLY } from "../support/lab.js";
import { NODE_LABELS, reaches, tablesOf, useSites } from "../support/proxy.js";

const lab = useSites({ flags: ["--service-node-port-range=6000-32767"] });
const [R0, R1, R2] = [0, 1, 2].map((index) => AT.remote(index)[4]) as [string, string, string];
const at = (service: LabService, more = {}) => ({ host: service.clusterIp(), port: 80, ...more });
const udpFlows = () => lab.site.node.run(["conntrack", "-L", "-p", "udp"]);

/** Resolves once the proxy has written every change made so far. */
async function caughtUp() {
  const marker = await LabService.apply(lab.api, "marker", { endpoints: [remote(7)] });
  await reaches(lab.site.from.pod, at(marker, { silenceMs: 100 }), [AT.remote(7)[4]], 1);
  await marker.delete();
  await expect.poll(async () => String(await tablesOf(lab.site)), PATIENTLY).not.toContain(`${marker.clusterIp()} `);
}

describe("staying up", () => {
  test("a stop, a kill and an API outage lose no packet, and move no flow or affinity", async () => {
    const { pod } = lab.site.from;
    const web = await lab.service("web", { endpoints: [remote(0), remote(1), remote(2)] });
    const sticky = await lab.service("sticky", {
      spec: { sessionAffinity: "ClientIP" },
      endpoints: [0, 1, 2, 3, 4, 5, 6].map((index) => remote(index)),
    });
    let proxy = await lab.proxy();
    const held = await pod.hold(at(web));
    const stopTcp = await pod.load(at(web), 2, 2);
    const stopUdp = await pod.load(at(web, { protocol: "udp", sourcePort: 5353 }), 1, 2);
    const stopSticky = await pod.load(at(sticky), 1, 2);

    for (const signal of ["SIGTERM", "SIGKILL"] as const) {
      await proxy.process.stop(signal);
      proxy = await lab.proxy();
    }
    const repair = await lab.inflict(lab.cluster.replicas[0]!, "unplug");
    await proxy.process.stop();
    proxy = lab.spawnProxy();
    await proxy.process.until("it to miss the apiserver", () => /is (down|suspect)/.test(proxy.process.stderr));
    const waiting = await kubemoor(lab.site.node, ["status"]);
    expect(waiting).toMatchObject({ code: 1, stdout: expect.stringContaining("not synced yet") });
    await repair();
    await proxy.synced();

    expect(Object.keys(await stopTcp()).sort()).toEqual([R0, R1, R2].map((ip) => `${ip}:8080`));
    for (const counts of [await stopUdp(), await stopSticky()])
      expect(Object.keys(counts)).toEqual([expect.stringMatching(/:8080$/)]);
    expect(await held.again()).toBe(held.first);
  });

  test("rules that are flushed come back, and a failed transaction is tried again", async () => {
    const web = await lab.service("web", { endpoints: [remote(0)] });
    const dir = lab.cluster.path("bin");
    mkdirSync(dir);
    const realNft = (await lab.hub.run(["which", "nft"])).trim();
    const script = `#!/bin/sh\n[ "$1" = -f -a -e ${dir}/broken ] && echo "Error: no memory" >&2 && exit 1\nexec ${realNft} "$@"\n`;
    writeFileSync(`${dir}/nft`, script, { mode: 0o755 });
    const proxy = await lab.spawnProxy([], lab.site, { PATH: `${dir}:${process.env.PATH}` }).synced();
    const target = at(web, { silenceMs: 100 });

    for (const damage of ["flush ruleset", "flush table ip kubemoor_proxy"]) {
      await lab.site.node.nft(damage);
      await expect.poll(() => lab.site.from.pod.reach(target, 1), { timeout: 5000, interval: 25 }).toEqual([R0]);
    }
    // A firewall reload brings back the rules of the day that they were saved.
    const saved = await lab.site.node.run(["nft", "list", "table", "ip", "kubemoor_proxy"]);
    await web.setEndpoints([remote(2), remote(1)]);
    await reaches(lab.site.from.pod, at(web), [R1, R2]);
    await lab.site.node.nft(`delete table ip kubemoor_proxy\n${saved}`);
    await reaches(lab.site.from.pod, at(web), [R1, R2]);
    await web.setEndpoints([remote(0)]);
    await reaches(lab.site.from.pod, at(web), [R0]);

    writeFileSync(`${dir}/broken`, "");
    await web.setEndpoints([remote(1)]);
    await proxy.until("the failure", ({ problems }) => problems.some(({ message }) => message.includes("no memory")));
    expect(await lab.site.from.pod.reach(at(web))).toEqual([R0]);
    expect(sumMetric(await proxy.metrics(), "kubeproxy_sync_proxy_rules_nftables_sync_failures_total")).toBeGreaterThan(
      0,
    );
    rmSync(`${dir}/broken`);
    await reaches(lab.site.from.pod, target, [R1]);
    await proxy.until("no problem", ({ problems }) => problems.length === 0);
  });

  test("it starts with no Node, then one with no address, and serves NodePorts once it has one", async () => {
    const web = await lab.service("web", { spec: { type: "NodePort" }, endpoints: [remote(0)] });
    const proxy = await lab.proxy(["--hostname-override=late"]);
    const said = (text: string) =>
      proxy.until(text, ({ problems }) => problems.some(({ message }) => message.includes(text)));
    await said('there is no Node "late"');
    await lab.api.create("/api/v1/nodes", { metadata: { name: "late" } });
    await said("no address yet");
    expect(await lab.site.from.pod.reach(at(web))).toEqual([R0]);

    await lab.api.patch("/api/v1/nodes/late/status", {
      status: { addresses: [{ type: "InternalIP", address: AT.node[4] }] },
    });
    await reaches(lab.site.from.outside, { host: AT.node[4], port: web.nodePort() }, [R0]);
    await lab.api.patch("/api/v1/nodes/late", {
      spec: { taints: [{ key: "ToBeDeletedByClusterAutoscaler", effect: "NoSchedule" }] },
    });
    const code = async (path: string) => (await lab.site.from.node.get(`http://127.0.0.1:10256/${path}`)).status;
    await expect.poll(() => code("healthz"), PATIENTLY).toBe(503);
    expect(await code("livez")).toBe(200);
    await lab.api.delete("/api/v1/nodes/late");
    await said("there is no Node");
    expect(await lab.site.from.outside.reach({ host: AT.node[4], port: web.nodePort() })).toEqual([R0]);
  });

  test("any sequence of changes leaves the kernel as a fresh start would", async () => {
    const few = <T>(...values: T[]) => fc.constantFrom(...values);
    const endpoint = fc
      .tuple(few(local, remote), fc.nat(3), few({}, {}, UNREADY, TERMINATING), few("a", "b", undefined))
      .map(([place, index, state, zone]) =>
        place(index, { ...state, hints: zone ? { forZones: [{ name: zone }] } : undefined }),
      );
    const port = (name: string, protocol: string, number: number) => ({ name, protocol, port: number });
    const service = fc.record({
      spec: fc.record({
        type: few("LoadBalancer"),
        ports: fc.subarray([port("web", "TCP", 80), port("dns", "UDP", 53), port("call", "SCTP", 81)], {
          minLength: 1,
        }),
        externalIPs: fc.subarray(["198.51.100.1", "198.51.100.2", "2001:db8::1"]),
        loadBalancerSourceRanges: fc.subarray(["10.0.0.0/8", "10.1.0.0/16", "192.168.1.0/24", "fd01::/64"]),
        internalTrafficPolicy: few("Cluster", "Local"),
        externalTrafficPolicy: few("Cluster", "Local"),
        sessionAffinity: few("None", "None", "ClientIP"),
      }),
      ingress: fc.subarray([{ ip: "198.51.100.2" }, { ip: "203.0.113.1" }, { ip: "2001:db8::2" }]),
      endpoints: fc.array(endpoint, { maxLength: 5 }),
    });
    const step = fc.tuple(
      few("a", "b", "c", "d"),
      few("apply", "apply", "endpoints", "endpoints", "delete", "zone"),
      service,
    );
    const live = new Map<string, LabService>();
    onTestFinished(async () => {
      for (const each of live.values()) await each.delete();
      await lab.api.patch("/api/v1/nodes/node", { metadata: { labels: NODE_LABELS } });
    });

    const proxy = await lab.proxy();
    for (const steps of fc.sample(fc.array(step, { minLength: 25, maxLength: 25 }), { seed: 5, numRuns: 4 })) {
      for (const [name, action, options] of steps) {
        if (action === "apply") live.set(name, await LabService.apply(lab.api, name, options));
        if (action === "endpoints") await live.get(name)?.setEndpoints(options.endpoints);
        if (action === "delete")
          await live
            .get(name)
            ?.delete()
            .then(() => live.delete(name));
        if (action === "zone")
          await lab.api.patch("/api/v1/nodes/node", { metadata: { labels: { "topology.kubernetes.io/zone": name } } });
      }
      await lab.twin.node.nft("flush ruleset");
      const fresh = await lab.proxy([], lab.twin);
      const expected = await tablesOf(lab.twin);
      await expect.poll(() => tablesOf(lab.site), PATIENTLY).toEqual(expected);
      await fresh.process.stop();
    }
    // A failed transaction is mended by a full one, which would hide a wrong difference.
    expect(proxy.process.stderr.match(/synced \d+ Services/g)).toHaveLength(1);
    await proxy.process.stop();
    await lab.proxy();
    await expect.poll(() => tablesOf(lab.site), PATIENTLY).toEqual(await tablesOf(lab.twin));
  });
});

describe("odd objects", () => {
  test("what cannot be served is named and skipped, the oldest claim wins, and the rest still update", async () => {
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
    await lab.api.create(SLICES, {
      metadata: { name: "odd-other-family", labels: { "kubernetes.io/service-name": "odd" } },
      addressType: "IPv6",
      ports: [{ name: "web", port: 8080 }],
      endpoints: [{ addresses: [AT.remote(0)[6]] }],
    });
    await caughtUp();

    expect((await proxy.status()).skipped).toEqual([
      { service: "default/newer", reason: "its 198.51.100.7:80/TCP belongs to default/zz-older, which is older" },
      { service: "default/newer", reason: "its 198.51.100.7:80/UDP belongs to default/zz-older, which is older" },
      { service: "default/thief", reason: `its ${replica.address}/TCP is an apiserver's own address` },
      { service: "default/odd", reason: 'its load balancer IP "127.0.0.1" is not an address that can be served' },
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
    await proxy.until("the claim to be forgotten", ({ skipped }) => skipped.length === 2);
  });

  test("a NodePort with an apiserver's number leaves a control-plane node's own apiserver reachable", async () => {
    const replica = lab.cluster.replicas[0]!;
    const ports = [{ name: "web", protocol: "TCP", port: 80, nodePort: 6443 }];
    await lab.service("thief", { spec: { type: "NodePort", ports } });
    const proxy = replica.host.spawn([
      ...KUBEMOOR,
      "proxy",
      ...lab.flags,
      "--nodeport-addresses=all",
      ...HARMLESS_FLAGS,
    ]);
    onTestFinished(async () => void (await proxy.stop(), await replica.host.nft("flush ruleset")));
    await proxy.until("its first sync", () => /synced 2 Services/.test(proxy.stderr));
    expect((await replica.request("/livez")).status).toBe(200);
    await proxy.until("the timeout", async () =>
      (await replica.host.run(["cat", "/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_close_wait"])).startsWith(
        "3600",
      ),
    );
  });

  test("SCTP gets the same rules as TCP", async () => {
    // The lab's kernel may have no SCTP sockets, so this reads the rules back instead of sending packets.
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
    expect(lines).toContainEqual(expect.stringMatching(/sctp.* dnat /));
  });

  test("an endpoint that is removed and added back at once still gets traffic", async () => {
    const web = await lab.service("web", { endpoints: [remote(0)] });
    await lab.proxy();
    for (let round = 0; round < 10; round++) {
      await web.setEndpoints([]);
      await web.setEndpoints([remote(0)]);
    }
    await caughtUp();
    for (const protocol of ["tcp", "udp"]) expect(await lab.site.from.pod.reach(at(web, { protocol }))).toEqual([R0]);
  });
});

test("affinity is shared by a port's fronts, ends when its endpoint turns unready, and expires", async () => {
  const { pod } = lab.site.from;
  const all = [0, 1, 2].map((index) => remote(index));
  const spec = { type: "NodePort", sessionAffinity: "ClientIP" };
  const web = await lab.service("web", { spec, endpoints: all });
  await lab.proxy();
  const [first, ...others] = await pod.reach(at(web));
  expect(others).toEqual([]);
  expect(await pod.reach({ host: AT.node[4], port: web.nodePort() })).toEqual([first]);
  expect(await pod.reach({ host: web.clusterIp(6), port: 80, protocol: "udp" })).toHaveLength(1);

  await web.setEndpoints(all.map((each) => (each.at[4] === first ? { ...each, ...UNREADY } : each)));
  await caughtUp();
  const second = await pod.reach(at(web));
  expect(second).toEqual([expect.not.stringMatching(first!)]);
  await web.setEndpoints(all);
  await caughtUp();
  expect(await pod.reach(at(web))).toEqual(second);

  const brief = await lab.service("brief", {
    spec: { ...spec, sessionAffinityConfig: { clientIP: { timeoutSeconds: 1 } } },
    endpoints: all,
  });
  await caughtUp();
  const remembered = async () =>
    (await lab.site.node.run(["nft", "list", "table", "ip", "kubemoor_proxy"])).includes("timeout 1s expires");
  await pod.reach(at(brief), 1);
  await expect.poll(remembered, PATIENTLY).toBe(false);
  const stop = await pod.load(at(brief), 1, 50);
  await sleep(1500);
  expect(await remembered()).toBe(true);
  expect(Object.keys(await stop())).toHaveLength(1);
});

describe("UDP flows", () => {
  const fixed = (host: string, port: number, sourcePort: number) => ({
    protocol: "udp" as const,
    host,
    port,
    sourcePort,
    silenceMs: 200,
  });

  test("a sender with a fixed port follows its Service to zero, back, and out of existence", async () => {
    const { outside } = lab.site.from;
    const external = { 4: "198.51.100.9", 6: "2001:db8::9" };
    const early = fixed(external[4], 80, 4000);
    await lab.proxy();
    // This flow is tracked before any rule exists for it.
    expect(await lab.site.from.pod.reach(early, 1)).toEqual(["drop"]);
    const dns = await lab.service("dns", {
      spec: { type: "NodePort", externalIPs: both(external) },
      endpoints: [remote(0)],
    });
    await reaches(lab.site.from.pod, early, [R0], 1);

    const senders = ([4, 6] as const).flatMap((family) =>
      [
        fixed(dns.clusterIp(family), 80, 4001),
        fixed(external[family], 80, 4002),
        fixed(AT.node[family], dns.nodePort("udp"), 4003),
      ].map((target) => ({ family, target })),
    );
    const allReach = async (index: number | "reject") => {
      for (const { family, target } of senders)
        await reaches(outside, target, [index === "reject" ? index : AT.remote(index)[family]], 1);
    };
    await allReach(0);
    await dns.setEndpoints([remote(0, TERMINATING), remote(1)]);
    await caughtUp();
    await allReach(0);
    await dns.setEndpoints([]);
    await allReach("reject");
    await dns.setEndpoints([remote(2)]);
    await allReach(2);
    await dns.delete();
    for (const { target } of senders)
      await expect.poll(async () => String(await outside.reach(target, 1)), PATIENTLY).toMatch(/^(drop|reject)$/);
    await expect.poll(async () => String(await tablesOf(lab.site)), PATIENTLY).not.toContain(external[4]);
  });

  test("a Service deleted while the proxy is down loses its flows, and unrelated flows survive", async () => {
    const { outside, node } = lab.site.from;
    await node.serve([AT.node[4]], [9999]);
    const dns = await lab.service("dns", {
      spec: { type: "NodePort", externalIPs: [AT.node[4]] },
      endpoints: [remote(0)],
    });
    const proxy = await lab.proxy();
    await lab.site.node.nft(
      `table ip hostport { chain in { type nat hook prerouting priority -100; udp dport 9998 dnat to ${R1}:8080; }; }`,
    );
    expect(await outside.reach(fixed(AT.node[4], 80, 4101), 1)).toEqual([R0]);
    // The externalIP on another port, another program's NAT, and the NodePort's number on another machine.
    await outside.reach(fixed(AT.node[4], 9999, 4102), 1);
    await outside.reach(fixed(AT.node[4], 9998, 4103), 1);
    await outside.reach(fixed(R2, dns.nodePort("udp"), 4104), 1);

    await proxy.process.stop();
    await dns.delete();
    const next = await lab.proxy();
    await expect.poll(udpFlows, PATIENTLY).not.toContain("sport=4101");
    for (const port of [4102, 4103, 4104]) expect(await udpFlows()).toContain(`sport=${port}`);
    await expect
      .poll(
        async () => sumMetric(await next.metrics(), "kubeproxy_conntrack_reconciler_deleted_entries_total"),
        PATIENTLY,
      )
      .toBeGreaterThan(0);
  });
});

describe("beside kube-proxy", () => {
  test.each(["nftables", "iptables"])("it takes over from %s mode and hands back, with no gap", async (mode) => {
    const { node, from } = lab.site;
    const spec = { type: "LoadBalancer", externalTrafficPolicy: "Local" };
    const web = await lab.service("web", { spec, endpoints: [local(0)] });
    const startStock = async () => {
      const stock = spawnKubeProxy(node, [...lab.flags, `--proxy-mode=${mode}`]);
      onTestFinished(async () => void (await stock.stop()));
      await untilKubeProxySynced(stock, [4, 6]);
      return stock;
    };
    const cleanup = (whose: string) => kubemoor(node, ["cleanup", whose]);
    const stock = await startStock();
    if (mode === "iptables") await node.run(["iptables", "-t", "mangle", "-N", "KUBE-KUBELET-CANARY"]);
    const held = await from.pod.hold(at(web));
    const stops = [
      await from.pod.load(at(web), 1, 2),
      await from.outside.load({ host: AT.node[4], port: web.nodePort() }, 1, 2),
    ];

    const proxy = await lab.proxy();
    await proxy.until(
      "three ports to be held",
      ({ problems }) => new Set(problems.map(({ topic }) => topic.split(":").at(-1))).size === 3,
    );
    expect(await cleanup("kube-proxy")).toMatchObject({ code: 1, stderr: expect.stringContaining("stop it first") });
    await stock.stop("SIGTERM");
    await proxy.until("the ports", ({ problems }) => problems.length === 0);
    expect((await from.outside.get(`http://${AT.node[4]}:${web.spec.healthCheckNodePort}`)).status).toBe(200);
    // Its stale rules are still there, and must not win.
    await web.setEndpoints([local(1)]);
    await reaches(from.pod, at(web), [AT.local(1)[4]]);

    await node.ip("link add kube-ipvs0 type bridge");
    expect(await cleanup("kube-proxy")).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("removed link kube-ipvs0"),
    });
    const left = (await node.run(["nft", "list", "ruleset"])).match(/kube-proxy|KUBE-[A-Z-]+/g) ?? [];
    expect(left.filter((name) => name !== "KUBE-FIREWALL")).toEqual(mode === "iptables" ? ["KUBE-KUBELET-CANARY"] : []);

    await startStock();
    expect(await cleanup("proxy")).toMatchObject({ code: 1 });
    await proxy.process.stop("SIGTERM");
    expect(await cleanup("proxy")).toMatchObject({ code: 0 });
    expect(await node.run(["nft", "list", "tables"])).not.toContain("kubemoor");
    for (const stop of stops)
      expect(Object.keys(await stop())).toEqual([0, 1].map((index) => `${AT.local(index)[4]}:8080`));
    expect(await held.again()).toBe(held.first);
  });

  test("kubeadm's config file works as generated, and the metrics that dashboards use are there", async () => {
    const print = ["init", "phase", "addon", "kube-proxy", "--print-manifest", "--kubernetes-version=v1.34.0"];
    const manifests = parseAllDocuments(await lab.site.node.run(["kubeadm", ...print]));
    const generated = manifests.map((each) => each.toJS()).find(({ kind }) => kind === "ConfigMap").data["config.conf"];
    const config = lab.cluster.writeFile(
      "config.conf",
      stringify({ ...parse(generated), featureGates: { ServiceTopology: true } }),
    );
    const web = await lab.service("web", {
      spec: { type: "NodePort", internalTrafficPolicy: "Local" },
      endpoints: [remote(0)],
    });
    const proxy = await lab.proxy([`--config=${config}`]);
    expect(proxy.process.stderr).toMatch(/config\.conf:\d+: featureGates\.ServiceTopology has no effect/);
    expect(await lab.site.from.outside.reach({ host: AT.nodeFabric[4], port: web.nodePort() })).toEqual([R0]);

    await web.setEndpoints([remote(1)], {
      "endpoints.kubernetes.io/last-change-trigger-time": new Date().toISOString(),
    });
    const metric = async (name: string, ...having: string[]) => sumMetric(await proxy.metrics(), name, ...having);
    await expect.poll(() => metric("kubeproxy_network_programming_duration_seconds_count", "IPv4"), PATIENTLY).toBe(1);
    expect(await metric("kubeproxy_sync_proxy_rules_no_local_endpoints_total", "internal", "IPv4")).toBe(2);
    for (const name of [
      "kubeproxy_sync_proxy_rules_duration_seconds_count",
      "kubeproxy_sync_proxy_rules_last_timestamp_seconds",
      "rest_client_requests_total",
      "rest_client_request_duration_seconds_count",
      "process_resident_memory_bytes",
    ])
      expect(await metric(name), name).toBeGreaterThan(0);
  });

  test("the balancer's ClusterIP rule keeps precedence", async () => {
    const { node } = lab.site;
    const proxy = await lab.proxy();
    const balancer = await lab.balancer(["--kubeconfig", lab.kubeletConf, "--service-ip", lab.cluster.serviceIp], {
      host: node,
    });
    const rules = async () => node.run(["nft", "list", "table", "inet", "kubemoor_balancer"]);
    await expect.poll(rules, PATIENTLY).toContain("dnat");
    // With the proxy's own entry turned into a drop, only the balancer's rule can carry the connection.
    const entry = `element ip kubemoor_proxy fronts { ${lab.cluster.serviceIp} . tcp . 443`;
    await node.nft(`delete ${entry} }; add ${entry} : drop }`);
    expect((await lab.site.from.pod.get(`http://${lab.cluster.serviceAddress}/`)).status).toBe(400);

    const status = () => kubemoor(node, ["status", "--admin-listen", balancer.admin, "-o", "json"]);
    expect(Object.keys(JSON.parse((await status()).stdout))).toEqual(["balancer", "proxy"]);
    await proxy.process.stop();
    expect(await status()).toMatchObject({ code: 1, stderr: expect.stringContaining("no proxy answers") });
  });
});
