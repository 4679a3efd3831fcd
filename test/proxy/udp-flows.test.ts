// The kernel remembers clients in affinity sets and conntrack entries, and the proxy keeps both in step with the endpoints.
import { describe, expect, test } from "vitest";
import { sumMetric } from "../../lab/network/http.js";
import { remote, TERMINATING, UNREADY } from "../../lab/cluster/services.js";
import { AT, both } from "../../lab/nodes/site.js";
import { sleep } from "../../lab/wait.js";
import { EVENTUALLY } from "../support/lab.js";
import { at, R0, R1, R2, reaches, tablesOf, useSites } from "../support/proxy.js";

const lab = useSites();
const udpFlows = () => lab.site.node.run(["conntrack", "-L", "-p", "udp"]);

test("affinity is shared by a port's frontends, ends when its endpoint turns unready, and expires", async () => {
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
  await lab.caughtUp();
  const second = await pod.reach(at(web));
  expect(second).toEqual([expect.not.stringMatching(first!)]);
  await web.setEndpoints(all);
  await lab.caughtUp();
  expect(await pod.reach(at(web))).toEqual(second);

  const brief = await lab.service("brief", {
    spec: { ...spec, sessionAffinityConfig: { clientIP: { timeoutSeconds: 1 } } },
    endpoints: all,
  });
  await lab.caughtUp();
  const remembered = async () =>
    (await lab.site.node.run(["nft", "list", "table", "ip", "kubemoor_proxy"])).includes("timeout 1s expires");
  await pod.reach(at(brief), 1);
  await expect.poll(remembered, EVENTUALLY).toBe(false);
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
    await lab.caughtUp();
    await allReach(0);
    await dns.setEndpoints([]);
    await allReach("reject");
    await dns.setEndpoints([remote(2)]);
    await allReach(2);
    await dns.delete();
    for (const { target } of senders)
      await expect.poll(async () => String(await outside.reach(target, 1)), EVENTUALLY).toMatch(/^(drop|reject)$/);
    await expect.poll(async () => String(await tablesOf(lab.site)), EVENTUALLY).not.toContain(external[4]);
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
    // These flows use the externalIP on another port, another program's NAT, and the NodePort's number on another host.
    await outside.reach(fixed(AT.node[4], 9999, 4102), 1);
    await outside.reach(fixed(AT.node[4], 9998, 4103), 1);
    await outside.reach(fixed(R2, dns.nodePort("udp"), 4104), 1);

    await proxy.process.stop();
    await dns.delete();
    const next = await lab.proxy();
    await expect.poll(udpFlows, EVENTUALLY).not.toContain("sport=4101");
    for (const port of [4102, 4103, 4104]) expect(await udpFlows()).toContain(`sport=${port}`);
    await expect
      .poll(
        async () => sumMetric(await next.metrics(), "kubeproxy_conntrack_reconciler_deleted_entries_total"),
        EVENTUALLY,
      )
      .toBeGreaterThan(0);
  });
});
