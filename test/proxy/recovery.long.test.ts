// The proxy keeps traffic flowing through restarts and outages.
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { LabService, local, remote, TERMINATING, UNREADY } from "../../lab/cluster/services.js";
import { AT } from "../../lab/nodes/site.js";
import { kubemoor, EVENTUALLY } from "../support/lab.js";
import { at, NODE_LABELS, R0, R1, R2, reaches, tablesOf, useSites } from "../support/proxy.js";

const lab = useSites();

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

test("it starts with no Node, then one with no address, and serves NodePorts once it has one", async () => {
  const web = await lab.service("web", { spec: { type: "NodePort" }, endpoints: [remote(0)] });
  const proxy = await lab.proxy(["--hostname-override=late"]);
  const said = (text: string) =>
    proxy.until(text, ({ problems }) => problems.some(({ message }) => message.includes(text)));
  await said('there is no Node "late"');
  await lab.api.create("/api/v1/nodes", { metadata: { name: "late" } });
  await said("no IP in status.addresses yet");
  expect(await lab.site.from.pod.reach(at(web))).toEqual([R0]);

  await lab.api.patch("/api/v1/nodes/late/status", {
    status: { addresses: [{ type: "InternalIP", address: AT.node[4] }] },
  });
  await reaches(lab.site.from.outside, { host: AT.node[4], port: web.nodePort() }, [R0]);
  await lab.api.patch("/api/v1/nodes/late", {
    spec: { taints: [{ key: "ToBeDeletedByClusterAutoscaler", effect: "NoSchedule" }] },
  });
  const code = async (path: string) => (await lab.site.from.node.get(`http://127.0.0.1:10256/${path}`)).status;
  await expect.poll(() => code("healthz"), EVENTUALLY).toBe(503);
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
    await expect.poll(() => tablesOf(lab.site), EVENTUALLY).toEqual(expected);
    await fresh.process.stop();
  }
  // A full sync repairs a failed transaction, which would hide a wrong partial sync.
  expect(proxy.process.stderr.match(/synced \d+ Service|repaired/g)).toHaveLength(1);
  await proxy.process.stop();
  await lab.proxy();
  await expect.poll(() => tablesOf(lab.site), EVENTUALLY).toEqual(await tablesOf(lab.twin));
});
