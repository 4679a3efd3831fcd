// Runs the packet tests on each of Debian's kernels, and tests what the lab's own kernel may lack: SCTP and IPVS.
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { local, remote } from "../../lab/cluster/services.js";
import { Guest } from "../../lab/kernels/guest.js";
import { fetchedKernels } from "../../lab/kernels/kernel.js";
import type { Host } from "../../lab/network/host.js";
import { LabBalancer } from "../../lab/nodes/kubemoor.js";
import { AT } from "../../lab/nodes/site.js";
import { spawnKubeProxy } from "../../lab/peers/kube-proxy.js";
import { ARRIVAL_MS, EMULATED, type GuestLab, reaches, useGuest } from "../support/guest.js";
import { useNetwork } from "../support/kernel.js";
import { kubemoor } from "../support/lab.js";
import { at, R0, R1 } from "../support/proxy.js";
import { packetTests } from "../support/packets.js";
import { resetTests } from "../support/resets.js";

/** Only the guest's kernel has SCTP sockets, so these pods are network namespaces inside it. */
async function podInGuest({ site: { node } }: GuestLab, name: string, subnet: number) {
  const address = { 4: `10.244.${subnet}.2`, 6: `fd44:${subnet}::2` };
  const [gateway4, gateway6] = [`10.244.${subnet}.1`, `fd44:${subnet}::1`];
  await node.ip(
    `netns add ${name}`,
    `link add ${name} up type veth peer name eth0 netns ${name}`,
    `address add ${gateway4}/24 dev ${name}`,
    `address add ${gateway6}/64 dev ${name} nodad`,
  );
  const enter = ["nsenter", `--net=/run/netns/${name}`];
  const setUp = [
    ...["link set eth0 up", `address add ${address[4]}/24 dev eth0`, `address add ${address[6]}/64 dev eth0 nodad`],
    ...[gateway4, gateway6].map((gateway) => `route add default via ${gateway}`),
  ];
  await node.run([...enter, "ip", "-batch", "-"], { input: `${setUp.join("\n")}\n` });
  return { address, enter };
}

describe.each(fetchedKernels())("the ClusterIP on Linux $version", (kernel) => {
  const lab = Object.assign(useNetwork(), { node: undefined as unknown as Host });
  let guest: Guest | undefined;
  beforeAll(async () => {
    guest = await Guest.boot(lab.network, kernel, 101, 0);
    lab.node = guest.host;
    await lab.node.run(["modprobe", "--dirname", kernel.dir, "br_netfilter"]);
  });
  afterAll(() => guest?.destroy());
  resetTests(lab, EMULATED);

  test("a kernel that lacks a module for resets still gets the rule, and the balancer names the module", async () => {
    const { node } = lab;
    const flags = ["--server", `${lab.network.hub.ipv4}:6443`, "--service-ip", "10.96.0.1"];
    const start = () => LabBalancer.start(node, flags, { startTimeoutMs: EMULATED.timeout });
    // A first run loads every other module.
    await (await start()).stop();
    await node.nft("delete table inet kubemoor_balancer");
    const unload = () => node.run(["rmmod", "nft_reject_inet"]);
    await expect.poll(unload, EMULATED).toBe("");
    const loader = await node.run(["cat", "/proc/sys/kernel/modprobe"]);
    await node.sysctl("kernel/modprobe", "/bin/false");
    onTestFinished(() => node.sysctl("kernel/modprobe", loader));

    const balancer = await start();
    onTestFinished(async () => void (await balancer.stop()));
    expect(balancer.process.stderr).toMatch(/idle clients of the ClusterIP will notice late.*nft_reject_inet/);
    expect(await node.run(["nft", "list table inet kubemoor_balancer"])).toContain("dnat ip to 10.77.0.1:6443");
  });
});

describe.each(fetchedKernels())("Linux $version", (kernel) => {
  const lab = useGuest(kernel);
  packetTests(lab);

  test("an SCTP Service is reached by its ClusterIP and its NodePort", async () => {
    const { node } = lab.site;
    const [client, server] = [await podInGuest(lab, "client", 8), await podInGuest(lab, "server", 9)];
    const listener = node.spawn([...server.enter, "socat", "SCTP6-LISTEN:8080,fork", "EXEC:echo hello"]);
    onTestFinished(async () => void (await listener.stop()));
    const spec = { type: "NodePort", ports: [{ name: "call", protocol: "SCTP", port: 80 }] };
    const service = await lab.service("call", { spec, endpoints: [{ at: server.address, nodeName: "node" }] });
    const nodePort = service.spec.ports[0]!.nodePort;
    const [ip4, ip6] = [service.clusterIp(4), service.clusterIp(6)];
    for (const to of [`${ip4}:80`, `[${ip6}]:80`, `${AT.node[4]}:${nodePort}`, `[${AT.node[6]}]:${nodePort}`]) {
      const dial = `SCTP${to.startsWith("[") ? 6 : 4}:${to},connect-timeout=5`;
      await expect.poll(() => node.run([...client.enter, "socat", "-u", dial, "-"]), EMULATED).toBe("hello\n");
    }
  });

  test("a deleted element is repaired, and the commands can read this kernel", async () => {
    const { node, from } = lab.site;
    const web = await lab.service("web", { endpoints: [remote(0)] });
    await reaches(from.pod, at(web), [R0]);
    await node.nft(`delete element ip kubemoor_proxy fronts { ${web.clusterIp()} . tcp . 80 }`);
    await reaches(from.pod, at(web), [R0]);
    // A listing that this kernel words differently would show here as a repair of further objects.
    await expect.poll(() => lab.proxy.process.stderr, EMULATED).toMatch(/nft \(process \d+\) changed set fronts in /);

    const access = `--kubeconfig=${lab.kubeconfig}`;
    expect((await kubemoor(node, ["explain", "web", access])).stdout).toContain("The kernel agrees");
    expect((await kubemoor(node, ["check", access])).stdout).toContain("accepts a dry run of the proxy's rules");
    expect((await kubemoor(node, ["node-ip", "--interface=ext0", "--state-dir=/run/ip"])).stdout).toContain(AT.node[4]);
  });

  test("the balancer serves a ClusterIP, and repairs its rule", async () => {
    const { node, from } = lab.site;
    const target = { host: "198.51.100.1", port: 443 };
    const flags = ["--server", `${R0}:8080`, "--service-ip", target.host];
    const balancer = await LabBalancer.start(node, flags, { startTimeoutMs: EMULATED.timeout });
    onTestFinished(async () => {
      await balancer.stop();
      await node.nft("delete table inet kubemoor_balancer");
    });
    for (const agent of [from.pod, from.node]) await reaches(agent, target, [R0]);
    await node.nft("flush chain inet kubemoor_balancer leased");
    await expect.poll(() => balancer.process.stderr, EMULATED).toMatch(/changed chain leased in /);
    await reaches(from.pod, target, [R0]);
  });

  test("it takes over from kube-proxy in IPVS mode, with no gap", async () => {
    const { node, from } = lab.site;
    await lab.proxy.process.stop();
    expect(await kubemoor(node, ["cleanup", "proxy"])).toMatchObject({ code: 0 });
    const web = await lab.service("web", { spec: { type: "NodePort" }, endpoints: [remote(0)] });
    // kube-proxy leaves it to the operator to load this, and not every kernel loads it on demand.
    await node.run(["modprobe", "--dirname", kernel.dir, "ip_vs"]);
    const stock = spawnKubeProxy(node, [...lab.flags, "--proxy-mode=ipvs"]);
    onTestFinished(async () => void (await stock.stop()));
    const patiently = { silenceMs: ARRIVAL_MS };
    const nodePort = { host: AT.node[4], port: web.nodePort(), ...patiently };
    // kube-proxy writes its iptables rules last, and until then conntrack would not know the held connection.
    const state = () => node.run(["sh", "-c", "ipvsadm --save --numeric; iptables-save -t nat"]);
    const untilSynced = { ...EMULATED, timeout: 300_000, interval: 3000 };
    for (const sign of [`${web.clusterIp()}:80 -r`, "MASQUERADE"])
      await expect.poll(state, untilSynced).toContain(sign);
    await reaches(from.pod, at(web), [R0]);
    await reaches(from.outside, nodePort, [R0]);
    const held = await from.pod.hold(at(web, patiently));
    const stops = [await from.pod.load(at(web, patiently), 1, 50), await from.outside.load(nodePort, 1, 50)];

    await lab.startProxy();
    await stock.stop("SIGTERM");
    // IPVS still leads to the old endpoint, and must not take precedence.
    await web.setEndpoints([local(0)]);
    await reaches(from.pod, at(web), [AT.local(0)[4]]);
    expect(await held.again()).toBe(held.first);
    const cleanup = (...flags: string[]) => kubemoor(node, ["cleanup", "kube-proxy", ...flags]);
    let refusal;
    // Under emulation the proxy may take over 3 s to give its status, which is another reason to refuse.
    await expect.poll(async () => (refusal = await cleanup()).stderr, EMULATED).not.toContain("gave no answer");
    expect(refusal).toMatchObject({ code: 1, stderr: expect.stringContaining("IPVS still carries") });
    expect(await held.again()).toBe(held.first);
    expect(await cleanup("--force")).toMatchObject({ code: 0, stdout: expect.stringContaining("link kube-ipvs0") });
    await node.run(["ipvsadm", "--clear"]);
    await web.setEndpoints([remote(1)]);
    await reaches(from.outside, nodePort, [R1]);
    for (const stop of stops) expect(Object.keys(await stop()).filter((key) => !key.endsWith(":8080"))).toEqual([]);
  });
});
