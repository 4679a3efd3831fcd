// The proxy and the balancer are upgraded from the last release under traffic.
import { expect, onTestFinished, test } from "vitest";
import { local, remote } from "../../lab/cluster/services.js";
import { KUBEMOOR, LabBalancer, releasedKubemoor } from "../../lab/nodes/kubemoor.js";
import { LabProxy } from "../../lab/nodes/proxy.js";
import { AT } from "../../lab/nodes/site.js";
import { at, R0, R1, reaches, useSites } from "../support/proxy.js";

const lab = useSites();

test.runIf(process.env.RELEASED_KUBEMOOR)("no connection is lost, and no flow or affinity moves", async () => {
  const { node, from } = lab.site;
  const spec = { type: "LoadBalancer", loadBalancerSourceRanges: ["192.168.1.0/24"], externalTrafficPolicy: "Local" };
  const web = await lab.service("web", { spec, ingress: [{ ip: "203.0.113.7" }], endpoints: [local(0)] });
  const endpoints = [0, 1, 2, 3, 4, 5, 6].map((index) => remote(index));
  const sticky = await lab.service("sticky", { spec: { sessionAffinity: "ClientIP" }, endpoints });
  const spread = await lab.service("spread", { endpoints });
  const moving = await lab.service("moving", { endpoints: [remote(0)] });
  // The balancer's rule leads to a backend that answers as the others do. Its address is outside the proxy's reach.
  const clusterIp = { host: "198.51.100.1", port: 443 };

  async function start(executable: readonly string[]) {
    const proxy = new LabProxy(lab.site, lab.flags, { executable });
    const flags = ["--server", `${R0}:8080`, "--service-ip", clusterIp.host];
    const balancer = await LabBalancer.start(node, flags, { executable });
    const stop = () => Promise.all([proxy.process.stop("SIGTERM"), balancer.process.stop("SIGTERM")]);
    onTestFinished(async () => void (await stop()));
    await Promise.all([proxy.synced(), balancer.until("its rule", ({ serviceIp }) => serviceIp?.state === "active")]);
    return { proxy, balancer, stop };
  }

  const explain = (name: string) => node.run([...KUBEMOOR, "explain", name, `--kubeconfig=${lab.kubeconfig}`]);
  const running = await start(releasedKubemoor());
  for (const name of ["web", "sticky", "spread"]) expect(await explain(name)).toContain("agrees");
  const held = await Promise.all([at(spread), clusterIp].map((target) => from.pod.hold(target)));
  const startLoads = () =>
    Promise.all([
      ...[at(web), at(web, { host: web.clusterIp(6) }), at(sticky), clusterIp].map((each) => from.pod.load(each, 1, 2)),
      from.pod.load(at(spread, { protocol: "udp", sourcePort: 5353 }), 1, 2),
      from.node.load(clusterIp, 1, 2),
      from.outside.load({ host: AT.node[4], port: web.nodePort() }, 1, 2),
      from.outside.load({ host: "203.0.113.7", port: 80 }, 1, 2),
    ]);

  const stops = await startLoads();
  await running.stop();
  await moving.setEndpoints([remote(1)]);
  const { proxy, balancer } = await start(KUBEMOOR);
  await reaches(from.pod, at(moving), [R1]);
  expect(proxy.process.stderr + balancer.process.stderr).not.toMatch(/repaired|replaced all/);
  // The nodes are upgraded first, so today's command meets the rules of both releases.
  for (const name of ["web", "sticky", "spread"]) expect(await explain(name)).toContain("agrees");
  expect(await node.run(["nft", "list", "ruleset"])).not.toContain("witness");

  // Each client has reached one backend throughout, and nothing else.
  for (const stop of stops) expect(Object.keys(await stop())).toEqual([expect.stringMatching(/:8080$/)]);
  for (const connection of held) expect(await connection.again()).toBe(connection.first);
});
