// Each kind of rule carries real packets. `npm test` runs these for IPv4 on one kernel, and `npm run test:hosts` on all.
import { describe, expect, test } from "vitest";
import { local, remote, UNREADY } from "../../lab/cluster/services.js";
import { AT, both } from "../../lab/nodes/site.js";
import { ARRIVAL_MS, arrives, EMULATED, type GuestLab, reaches } from "./guest.js";

const INGRESS = { 4: "203.0.113.7", 6: "2001:db8::7" };
const PROTOCOLS = ["tcp", "udp"] as const;

export function packetTests(lab: GuestLab, families: readonly (4 | 6)[] = [4, 6]) {
  test("the node runs that kernel", async () => {
    expect(await lab.site.node.run(["uname", "-r"])).toBe(`${lab.kernel.release}\n`);
  });

  describe.each(families)("IPv%i", (family) => {
    const [R0, R1, R2] = [0, 1, 2].map((index) => AT.remote(index)[family]) as [string, string, string];
    const L0 = AT.local(0)[family];

    test("a ClusterIP spreads connections, and masquerades only those from outside", async () => {
      const { pod, node, outside } = lab.site.from;
      const web = await lab.service("web", { endpoints: [local(0), remote(0), remote(1)] });
      const target = { host: web.clusterIp(family), port: 80 };
      for (const protocol of PROTOCOLS)
        for (const agent of [pod, node]) await reaches(agent, { ...target, protocol }, [L0, R0, R1]);
      await web.setEndpoints([remote(2)]);
      await arrives(pod, target, R2, AT.pod[family]);
      await arrives(outside, target, R2, AT.nodeFabric[family]);
    });

    test("a NodePort follows externalTrafficPolicy", async () => {
      const { pod, outside } = lab.site.from;
      const web = await lab.service("web", { spec: { type: "NodePort" }, endpoints: [remote(0)] });
      const target = (protocol: "tcp" | "udp") => ({ protocol, host: AT.node[family], port: web.nodePort(protocol) });
      for (const protocol of PROTOCOLS) await arrives(outside, target(protocol), R0, AT.nodeFabric[family]);

      const spec = { type: "NodePort", externalTrafficPolicy: "Local" };
      await lab.service("web", { spec, endpoints: [local(0), remote(0)] });
      for (const protocol of PROTOCOLS) await arrives(outside, target(protocol), L0, AT.outside[family]);
      await reaches(pod, target("tcp"), [L0, R0]);
      await web.setEndpoints([remote(0)]);
      await reaches(outside, target("tcp"), ["drop"]);
    });

    test("a ClusterIP follows internalTrafficPolicy", async () => {
      const spec = { internalTrafficPolicy: "Local" };
      const web = await lab.service("web", { spec, endpoints: [local(0), remote(0)] });
      const target = { host: web.clusterIp(family), port: 80 };
      await reaches(lab.site.from.pod, target, [L0]);
      await web.setEndpoints([remote(0)]);
      await reaches(lab.site.from.pod, target, ["drop"]);
    });

    test("affinity keeps a client on one backend until that turns unready", async () => {
      const { pod } = lab.site.from;
      const all = [0, 1, 2].map((index) => remote(index));
      const web = await lab.service("web", { spec: { type: "NodePort", sessionAffinity: "ClientIP" }, endpoints: all });
      const target = { host: web.clusterIp(family), port: 80 };
      const reachesOneOf = (backends: string[]) =>
        expect.poll(() => pod.reach(target), EMULATED).toEqual([expect.toBeOneOf(backends)]);
      await reachesOneOf([R0, R1, R2]);
      const chosen = await pod.reach({ ...target, silenceMs: ARRIVAL_MS });
      expect(await pod.reach({ host: AT.node[family], port: web.nodePort(), silenceMs: ARRIVAL_MS })).toEqual(chosen);

      await web.setEndpoints(all.map((each) => (each.at[family] === chosen[0] ? { ...each, ...UNREADY } : each)));
      await reachesOneOf([R0, R1, R2].filter((backend) => backend !== chosen[0]));
    });

    test("source ranges let only their clients reach a load balancer's address", async () => {
      const { pod, outside } = lab.site.from;
      await lab.service("web", {
        spec: { type: "LoadBalancer", loadBalancerSourceRanges: ["192.168.1.0/24", "198.18.0.0/15", "fd01::/64"] },
        ingress: both(INGRESS).map((ip) => ({ ip })),
        endpoints: [remote(0)],
      });
      await reaches(outside, { host: INGRESS[family], port: 80 }, [R0]);
      expect(await pod.reach({ host: INGRESS[family], port: 80 })).toEqual(["drop"]);
    });

    test("a Service with no endpoints rejects, as does a port that it lacks", async () => {
      const { pod, node, outside } = lab.site.from;
      const web = await lab.service("web", { spec: { type: "NodePort" } });
      const host = web.clusterIp(family);
      for (const protocol of PROTOCOLS) {
        for (const agent of [pod, node]) await reaches(agent, { protocol, host, port: 80 }, ["reject"]);
        await reaches(outside, { protocol, host: AT.node[family], port: web.nodePort(protocol) }, ["reject"]);
        await reaches(pod, { protocol, host, port: 99 }, ["reject"]);
      }
    });

    test("a backend reaches itself through its Service", async () => {
      const web = await lab.service("web", { endpoints: [local(0)] });
      const gateway = { 4: "10.244.2.1", 6: "fd44:2::1" }[family];
      await arrives(lab.site.localBackends, { host: web.clusterIp(family), port: 80, source: L0 }, L0, gateway);
    });

    test("a UDP flow moves when its backend goes, and another Service's flow stays", async () => {
      const { outside } = lab.site.from;
      const dns = await lab.service("dns", { spec: { type: "NodePort" }, endpoints: [remote(0)] });
      const other = await lab.service("other", { endpoints: [remote(0)] });
      const flow = (host: string, port: number, sourcePort: number) =>
        ({ protocol: "udp", host, port, sourcePort }) as const;
      const flows = [flow(dns.clusterIp(family), 80, 4001), flow(AT.node[family], dns.nodePort("udp"), 4002)];
      for (const each of flows) await reaches(outside, each, [R0], 1);
      await reaches(outside, flow(other.clusterIp(family), 80, 4003), [R0], 1);

      // Each try refreshes the conntrack entry, so a flow moves only if the proxy deletes that.
      await dns.setEndpoints([remote(1)]);
      for (const each of flows) await reaches(outside, each, [R1], 1);
      expect(await lab.site.node.run(["conntrack", "-L", "-f", `ipv${family}`, "-p", "udp"])).toContain("sport=4003");
    });
  });
}
