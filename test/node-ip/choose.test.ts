import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { readAddressList } from "../../src/api/annotations/node-addresses.js";
import type { Apiserver } from "../../lab/cluster/apiserver.js";
import { sleep } from "../../lab/wait.js";
import type { Host } from "../../lab/network/host.js";
import { KUBEMOOR } from "../../lab/nodes/kubemoor.js";
import { kubemoor, useCluster } from "../support/lab.js";
import { addLink, addVm } from "../support/links.js";

const lab = useCluster({ replicas: 1 });

describe("node-ip", () => {
  const nodeIp = (host: Host, ...flags: string[]) =>
    kubemoor(host, ["node-ip", "--state-dir", `${lab.cluster.network.dir}/${host.name}`, ...flags]);

  test("on real links it passes over NAT, VIPs, a VPN and public links, and says why", async () => {
    const vm = await addVm(lab.cluster, "vm", 30);
    await addLink(vm, "wg0", "10.8.0.2/24");
    await addLink(vm, "public0", "203.0.113.5/24");
    await vm.ip(
      "address add 10.77.0.2/32 dev eth0",
      "address add 10.77.0.3/24 dev eth0",
      "address add fd77::2/64 dev eth0 nodad preferred_lft 0",
    );
    const server = ["--server", lab.cluster.servers];

    const { stdout } = await nodeIp(vm, ...server, "--explain");
    expect(stdout).toMatch(/^--node-ip=10.77.0.30\n/);
    for (const line of [
      /10.77.0.2\/32 .* floating VIP/,
      /10.77.0.3\/24 .* floating VIP/,
      /wg0 .* VPN/,
      /nat0 .* not on the link that reaches/,
      /none +unset +10.0.2.15/,
    ])
      expect(stdout).toMatch(line);
    expect(existsSync(`${lab.cluster.network.dir}/vm`)).toBe(false);

    const env = lab.cluster.writeFile("kubelet", "KUBELET_NODE_IP=1.2.3.4\r\nKUBELET_EXTRA_ARGS=--v=2");
    expect(await nodeIp(vm, ...server, "--family", "ipv4,ipv6", "--env-file", env)).toEqual({
      code: 0,
      stdout: "10.77.0.30,fd77::30\n",
      stderr: "",
    });
    expect(readFileSync(env, "utf8")).toBe("KUBELET_EXTRA_ARGS=--v=2\nKUBELET_NODE_IP=10.77.0.30,fd77::30\n");
    // Node.js exits when an --env-file is missing, so only the other spelling can create the file.
    const missing = lab.cluster.path("kubelet");
    expect((await nodeIp(vm, ...server, "--family", "ipv4,ipv6", "--to-env-file", missing)).code).toBe(0);
    expect(readFileSync(missing, "utf8")).toBe("KUBELET_NODE_IP=10.77.0.30,fd77::30\n");
    expect((await nodeIp(vm)).stdout).toBe("10.0.2.15\n");
    expect(await nodeIp(vm, "--subnet", "172.16.0.0/12")).toMatchObject({
      code: 1,
      stdout: "",
      stderr: expect.stringMatching(/no usable IPv4.*10.77.0.30\/24 .* not in --subnet/s),
    });
    writeFileSync(`${lab.cluster.network.dir}/vm/node-ip.json`, "{");
    expect(await nodeIp(vm)).toMatchObject({ code: 2, stderr: expect.stringContaining("--forget replaces it") });
  });

  /** A host with a NAT link, and a main link that has no address yet. Its apiservers are beyond a router on the main link. */
  async function twoLinks(name: string) {
    const host = await lab.cluster.network.addIsolated(name, "", "");
    await addLink(host, "nat0", "10.0.2.15/24");
    await addLink(host, "main0");
    await host.ip("route add default via 10.0.2.2");
    const dir = `${lab.cluster.network.dir}/${name}`;
    return {
      host,
      dir,
      lease: (ip: string) =>
        host.ip(
          `address add ${ip}/24 dev main0 valid_lft 600 preferred_lft 600`,
          "route replace 10.9.0.0/24 via 10.5.0.1",
        ),
      reboot: () => host.ip("address flush dev main0"),
      kubelets: (wait: string, ...flags: string[]) =>
        nodeIp(host, "--server=10.9.0.11", "--settle=300ms", `--wait=${wait}`, ...flags),
      saved: () => JSON.parse(readFileSync(`${dir}/node-ip.json`, "utf8")).choices,
    };
  }

  test("a main link that is late is awaited, a new lease on it is taken, and only a sure choice is saved", async () => {
    const { host, dir, lease, reboot, kubelets, saved } = await twoLinks("late");
    expect(await kubelets("5s")).toMatchObject({
      stdout: "10.0.2.15\n",
      stderr: expect.stringContaining("is not saved, since main0 has no address"),
    });
    expect(existsSync(dir)).toBe(false);
    await lease("10.5.0.5");
    expect((await kubelets("5s")).stdout).toBe("10.5.0.5\n");
    for (const flags of [[], ["--subnet=10.0.2.0/24"], ["--forget"]])
      expect((await nodeIp(host, ...flags)).stdout).toBe("10.0.2.15\n");

    await reboot();
    expect(await kubelets("1s")).toMatchObject({
      code: 1,
      stdout: "",
      stderr: expect.stringContaining("is on main0, where 10.5.0.5 was chosen"),
    });
    const waiting = kubelets("30s");
    await sleep(1500);
    await lease("10.5.0.6");
    expect((await waiting).stdout).toBe("10.5.0.6\n");
    expect(saved()).toContainEqual({
      inputs: "--server=10.9.0.11",
      addresses: [{ ip: "10.5.0.6", link: "main0", origin: "DHCP" }],
    });
    await reboot();
    expect((await kubelets("1s", "--forget")).stdout).toBe("10.0.2.15\n");
    expect(JSON.stringify(saved())).not.toContain("main0");
  });

  test("a main link that is still down is awaited, and the NAT address is not saved meanwhile", async () => {
    const { host, dir, lease, kubelets } = await twoLinks("down");
    await host.ip("link set main0 down", "link set veth-main0 down");
    expect(await kubelets("5s")).toMatchObject({
      stdout: "10.0.2.15\n",
      stderr: expect.stringContaining("is not saved, since main0 is down"),
    });
    expect(existsSync(dir)).toBe(false);
    const waiting = nodeIp(host, "--server=10.5.0.11", "--wait");
    await sleep(1500);
    await host.ip("link set main0 up", "link set veth-main0 up");
    await lease("10.5.0.5");
    expect((await waiting).stdout).toBe("10.5.0.5\n");
  });

  test("an address that only the default route chose is kept with a warning while the node runs, and left at the next boot", async () => {
    const { host, dir, lease, kubelets, saved } = await twoLinks("absent");
    await host.ip("link delete main0");
    expect(await kubelets("5s")).toEqual({ code: 0, stdout: "10.0.2.15\n", stderr: "" });
    await addLink(host, "main0");
    await lease("10.5.0.5");
    expect(await kubelets("5s")).toMatchObject({
      stdout: "10.0.2.15\n",
      stderr: expect.stringContaining("10.0.2.15 is probably the wrong address, since 10.5.0.5 has"),
    });
    const choices = [{ ...saved()[0], provisionalInBoot: saved()[0].provisionalInBoot.replace(/^./, "x") }];
    writeFileSync(`${dir}/node-ip.json`, JSON.stringify({ version: 1, addresses: ["10.0.2.15"], choices }));
    expect(await kubelets("5s")).toMatchObject({
      stdout: "10.5.0.5\n",
      stderr: expect.stringContaining("changes from 10.0.2.15"),
    });
    expect(await kubelets("5s")).toEqual({ code: 0, stdout: "10.5.0.5\n", stderr: "" });
  });

  test("a link's second address does not take the place of a saved one that is late", async () => {
    const { host, kubelets } = await twoLinks("second");
    await host.ip("address add 10.9.0.24/24 dev main0", "address add 192.168.9.9/24 dev main0");
    expect((await kubelets("5s")).stdout).toBe("10.9.0.24\n");
    await host.ip("address del 10.9.0.24/24 dev main0");
    expect((await kubelets("5s")).stderr).toContain("192.168.9.9 is not saved, since 10.9.0.24");
    await host.ip("address add 10.9.0.24/24 dev main0");
    expect(await kubelets("5s")).toEqual({ code: 0, stdout: "10.9.0.24\n", stderr: "" });
  });

  test("a file of an earlier release binds until the kubelet's own run has taken it over", async () => {
    const { host, dir, lease, kubelets, saved } = await twoLinks("upgraded");
    mkdirSync(dir);
    writeFileSync(`${dir}/node-ip.json`, '{"version":1,"addresses":["10.5.0.5"]}\n');
    await lease("10.5.0.5");
    await host.ip("route del 10.9.0.0/24");
    expect((await nodeIp(host, "--subnet=10.0.2.0/24")).stdout).toBe("10.0.2.15\n");
    expect((await nodeIp(host, "--subnet=10.0.0.0/8")).stdout).toBe("10.5.0.5\n");
    expect((await kubelets("5s")).stdout).toBe("10.5.0.5\n");
    expect(saved().map(({ inputs, addresses }) => `${inputs} ${addresses[0].link}`)).toEqual([
      "--server=10.9.0.11 main0",
      "--subnet=10.0.0.0/8 main0",
      "--subnet=10.0.2.0/24 nat0",
    ]);
    // After a downgrade, that release must find the kubelet's address.
    await nodeIp(host, "--subnet=10.0.2.0/25");
    expect(readAddressList(readFileSync(`${dir}/node-ip.json`, "utf8"))).toEqual({ addresses: ["10.5.0.5"] });
  });

  test("--publish reaches an apiserver through the kubeconfig, or the balancer's memory, while --server is down", async () => {
    const { cluster } = lab;
    const vm = await addVm(cluster, "publisher", 31);
    const [{ ip, address }] = cluster.replicas as [Apiserver];
    const api = await cluster.connect();
    await api.create("/api/v1/nodes", { metadata: { name: "publisher" } });
    const publish = (server: string) =>
      nodeIp(
        vm,
        "--server=10.77.0.99",
        "--publish",
        "--node-name=publisher",
        "--kubeconfig",
        cluster.kubeconfig({ server }),
      );
    expect(await publish(address)).toEqual({ code: 0, stdout: "10.77.0.31\n", stderr: "" });
    const memory = { version: 1, replicas: [{ ip, port: 6443, lastListed: new Date() }], names: {}, seeds: [] };
    writeFileSync(`${cluster.network.dir}/publisher/uplink.json`, JSON.stringify(memory));
    expect((await publish("127.0.0.1:7445")).code).toBe(0);
    expect(JSON.stringify(await api.get("/api/v1/nodes/publisher"))).toContain("10.77.0.31");
  });

  const BGP_ROUTE = "route add 0.0.0.0/0 via inet6 fe80::1 dev up0";
  const VRRP = (name: string) => [
    "address add 10.7.0.21/24 dev up0",
    `link add ${name} link up0 type macvlan`,
    `link set ${name} up`,
    `address add 10.7.0.100/24 dev ${name}`,
  ];
  test.each([
    [
      "a labelled address that reaches the server",
      [
        "address add 203.0.113.20/24 dev up0",
        "address add 192.168.140.20/17 dev up0 label up0:1",
        "route add default via 203.0.113.1",
      ],
      "192.168.150.11",
      "192.168.140.20",
    ],
    [
      "a labelled VIP in the link's own subnet",
      ["address add 10.7.0.100/24 dev up0 label up0:1", "address add 10.7.0.21/24 dev up0"],
      "10.7.0.11",
      "10.7.0.21",
    ],
    ["the server's VIP on keepalived's macvlan", VRRP("vrrp.51"), "10.7.0.100", "10.7.0.21"],
    [
      "a VIP on a macvlan that the route prefers",
      [...VRRP("vip0"), "route add 10.7.0.11/32 dev vip0"],
      "10.7.0.11",
      "10.7.0.21",
    ],
    [
      "a /32 on loopback behind an unnumbered link",
      ["address add 10.50.0.21/32 dev lo", BGP_ROUTE],
      undefined,
      "10.50.0.21",
    ],
    ["that /32 as the server", ["address add 10.50.0.21/32 dev lo", BGP_ROUTE], "10.50.0.21", "10.50.0.21"],
    [
      "two such addresses",
      ["address add 10.50.0.21/32 dev lo", "address add 10.50.0.2/32 dev lo", BGP_ROUTE],
      undefined,
      "",
    ],
    [
      "a route's source on another link",
      ["address add 10.50.0.21/32 dev own0", `${BGP_ROUTE} src 10.50.0.21`],
      "10.50.0.11",
      "10.50.0.21",
    ],
    [
      "a route's source beside a /31 uplink",
      [
        "address add 10.50.0.21/32 dev lo",
        "address add 10.9.0.1/31 dev up0",
        "route add default via 10.9.0.0 src 10.50.0.21",
      ],
      "10.50.0.11",
      "10.50.0.21",
    ],
  ])("with %s, it follows the kernel or gives an error", async (name, setUp, server, expected) => {
    const host = await lab.cluster.network.addIsolated(name.replace(/\W+/g, "-").slice(0, 40), "", "");
    for (const link of ["up0", "own0"]) await addLink(host, link);
    await host.ip(...setUp);
    const { code, stdout } = await nodeIp(host, ...(server ? ["--server", server] : []));
    expect([code, stdout.trim()]).toEqual([expected ? 0 : 1, expected]);
  });

  test("public and private links give the same answer in either order", async () => {
    const links = [
      ["public0", "203.0.113.5/24"],
      ["private0", "10.5.0.5/24"],
    ] as const;
    for (const [index, order] of [links, links.toReversed()].entries()) {
      const host = await lab.cluster.network.addIsolated(`either-${index}`, "", "");
      for (const [name, address] of order) await addLink(host, name, address);
      await host.ip("route add default via 203.0.113.1");
      expect((await nodeIp(host, "--server", "10.5.0.1")).stdout).toBe("10.5.0.5\n");
      expect((await nodeIp(host)).stdout).toBe("203.0.113.5\n");
    }
  });

  test("--wait outlasts a slow DHCP, and a SLAAC address that comes before the DHCPv6 one", async () => {
    const host = await lab.cluster.network.addIsolated("slow", "", "");
    await addLink(host, "eth0");
    const waiting = host.spawn([
      ...KUBEMOOR,
      "node-ip",
      "--server",
      "[fd05::1]",
      "--wait",
      "--state-dir",
      lab.cluster.path("state"),
    ]);
    await waiting.until("it to wait", () => waiting.stderr.includes("no usable IPv6"));
    await host.ip("address add fd05::aaaa/64 dev eth0 mngtmpaddr valid_lft 600 preferred_lft 600");
    await waiting.until("its doubt", () => waiting.stderr.includes("DHCPv6 lease may follow"));
    await host.ip("address add fd05::7/128 dev eth0 valid_lft 600 preferred_lft 600");
    expect(await waiting.output()).toBe("fd05::7\n");
  });
});
