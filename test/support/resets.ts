// The ClusterIP's clients get a real reset. `npm test` runs these on this machine's kernel, and `npm run test:hosts` on the others.
import { once } from "node:events";
import { symlinkSync } from "node:fs";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { join, resolve } from "node:path";
import { build } from "esbuild";
import { afterAll, beforeAll, describe, expect, onTestFailed, onTestFinished, test } from "vitest";
import type { Host } from "../../lab/network/host.js";
import type { Network } from "../../lab/network/network.js";

const CLUSTER_IP = { 4: "10.96.0.1", 6: "fd96::1" };
export const ONLY_NET_ADMIN = ["/usr/bin/setpriv", "--bounding-set=-all,+net_admin", "--inh-caps=-all"];
const PLACES = ["host", "routed", "bridged"] as const;
type Place = (typeof PLACES)[number];

/** It has kube-proxy's drop of invalid packets, firewalld's check of the reverse path, and accepts little else. */
const FIREWALL = `table inet firewall {
  chain common { meta l4proto ipv6-icmp accept; ct state invalid drop; ct state established,related accept; }
  chain prerouting { type filter hook prerouting priority 10; meta l4proto ipv6-icmp accept; fib saddr . iif oif missing drop; }
  chain input { type filter hook input priority 0; policy drop; iifname "lo" accept; tcp dport 7000 accept; jump common; }
  chain forward { type filter hook forward priority 0; policy drop; jump common; ct status dnat accept; }
  chain output { type filter hook output priority 0; ct state invalid meta l4proto tcp drop; }
}`;

export interface ResetLab {
  readonly network: Network;
  readonly node: Host;
}

/** The pods are namespaces that the node makes, so that their sockets are in its kernel. */
async function addPods({ node, network: { hub } }: ResetLab) {
  await node.ip(
    ...[hub.ipv4, hub.ipv6].map((gateway) => `route replace default via ${gateway}`),
    "netns add routed",
    "netns add bridged",
    "link add routed up type veth peer name eth0 netns routed",
    "link add cni0 up type bridge",
    "link add bridged up master cni0 type veth peer name eth0 netns bridged",
  );
  for (const [pod, link, subnet] of [
    ["routed", "routed", 8],
    ["bridged", "cni0", 9],
  ] as const) {
    await node.ip(
      `address add 10.244.${subnet}.1/24 dev ${link}`,
      `address add fd44:${subnet}::1/64 dev ${link} nodad`,
    );
    const input = `link set eth0 up
      address add 10.244.${subnet}.2/24 dev eth0
      address add fd44:${subnet}::2/64 dev eth0 nodad
      route add default via 10.244.${subnet}.1
      route add default via fd44:${subnet}::1\n`;
    await node.run([...enter(pod), "ip", "-batch", "-"], { input });
  }
  for (const path of ["ipv4/ip_forward", "ipv6/conf/all/forwarding", "ipv4/conf/all/rp_filter"])
    await node.sysctl(`net/${path}`, "1");
}

function enter(place: Place): string[] {
  return place === "host" ? [] : ["nsenter", `--net=/run/netns/${place}`];
}

/** Stands in for an apiserver, and counts the connections that it holds. */
async function startServer() {
  const sockets = new Set<Socket>();
  const server = createServer((socket) => {
    sockets.add(socket.resume());
    socket.on("error", () => {}).on("close", () => sockets.delete(socket));
  });
  await once(server.listen({ port: 0, backlog: 4096 }), "listening");
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return { port: (server.address() as AddressInfo).port, sockets };
}

export function resetTests(lab: ResetLab, patience: { timeout: number }, startFirewall = () => lab.node.nft(FIREWALL)) {
  const program = () => join(lab.network.dir, "dist/test/cluster-ip.js");
  beforeAll(async () => {
    await addPods(lab);
    await startFirewall();
    for (const name of ["package.json", "node_modules"]) symlinkSync(resolve(name), join(lab.network.dir, name));
    // A guest would take minutes to compile the sources.
    await build({
      entryPoints: ["test/support/cluster-ip-process.ts"],
      outfile: program(),
      bundle: true,
      platform: "node",
      format: "esm",
      banner: { js: 'const require = (await import("node:module")).createRequire(import.meta.url);' },
    });
  });

  afterAll(() => lab.node.ip("netns delete routed", "netns delete bridged"));

  /** Serves the ClusterIP from `victim`. */
  async function setUp(family: 4 | 6) {
    const { node, network } = lab;
    const hub = family === 4 ? network.hub.ipv4 : network.hub.ipv6;
    const [victim, survivor] = [await startServer(), await startServer()];
    const balancer = node.spawn([...ONLY_NET_ADMIN, process.execPath, program(), CLUSTER_IP[family], hub]);
    const script = resolve("test/support/tcp-clients-process.js");
    const clients = new Map<Place, ReturnType<Host["spawn"]>>();
    onTestFailed(() => console.error(balancer.stdout, balancer.stderr));
    onTestFinished(async () => void (await Promise.all([balancer, ...clients.values()].map((each) => each.stop()))));

    const tell = (command: object) => balancer.child.stdin.write(`${JSON.stringify(command)}\n`);
    const log = () =>
      balancer.stdout
        .split("\n")
        .slice(0, -1)
        .map((line) => JSON.parse(line));
    const events = () => [...clients.values()].flatMap(({ stdout }) => stdout.split("\n").slice(0, -1));
    const count = (event: string) => events().filter((each) => each === event).length;
    async function serveFrom({ port }: { port: number }) {
      const before = balancer.stdout.length;
      tell({ healthy: port });
      await expect.poll(() => balancer.stdout.slice(before), patience).toMatch(new RegExp(`go to \\S+:${port}`));
    }
    await serveFrom(victim);
    return {
      hub,
      victim,
      survivor,
      balancer,
      log,
      count,
      serveFrom,
      eject: (...servers: { port: number }[]) =>
        tell({ healthy: survivor.port, ejected: servers.map(({ port }) => port) }),
      results: () =>
        log()
          .filter((line) => "woken" in line)
          .map(({ connections, woken }) => ({ connections, woken })),
      /** Counts the connections that have ended, by their group and their error. */
      endings() {
        const all = events().filter((event) => !event.endsWith(" open"));
        return Object.fromEntries([...new Set(all)].map((event) => [event, count(event)]));
      },
      async open(place: Place, group: string, total: number, options: object = {}) {
        const client = clients.get(place) ?? node.spawn([...enter(place), process.execPath, script]);
        clients.set(place, client);
        const request = { group: `${place} ${group}`, count: total, host: CLUSTER_IP[family], port: 443, ...options };
        client.child.stdin.write(`${JSON.stringify(request)}\n`);
        await expect.poll(() => count(`${place} ${group} open`), patience).toBe(total);
      },
    };
  }

  async function withRules(host: Host, hook: string, rule: string) {
    await host.nft(`table inet fault { chain fault { type filter hook ${hook} priority 0; ${rule}; }; }`);
    onTestFinished(() => host.nft("delete table inet fault"));
  }

  describe.each([4, 6] as const)("resets over IPv%i", (family) => {
    test.each([
      ["is silent", 1],
      ["still sends", 0],
    ])("every client of a replica that %s is reset, and no other; br_netfilter is %i", async (fault, isFiltered) => {
      for (const tool of ["iptables", "ip6tables"])
        await lab.node.sysctl(`net/bridge/bridge-nf-call-${tool}`, String(isFiltered));
      const { hub, victim, survivor, open, eject, serveFrom, results, endings, count, log } = await setUp(family);
      const groups = {
        idle: {},
        busy: { isBusy: true },
        "IPv6 socket": { host: family === 4 ? `::ffff:${CLUSTER_IP[4]}` : CLUSTER_IP[6] },
        "same port": { reconnects: true },
      };
      const expected: Record<string, number> = {};
      for (const [group, options] of Object.entries(groups)) {
        await Promise.all(PLACES.map((place) => open(place, group, 2, options)));
        for (const place of PLACES) expected[`${place} ${group} ECONNRESET`] = 2;
      }
      await open("host", "direct", 1, { host: hub, port: victim.port });
      await serveFrom(survivor);
      await Promise.all(PLACES.map((place) => open(place, "spared", 1, { isBusy: true })));
      if (fault === "is silent") await withRules(lab.network.hub, "input", `tcp dport ${victim.port} drop`);
      const sending = setInterval(() => {
        if (fault === "still sends") for (const socket of victim.sockets) socket.write(".");
      }, 5);
      onTestFinished(() => clearInterval(sending));

      eject(victim);
      await expect.poll(results, patience).toEqual([{ connections: 24, woken: 24 }]);
      await expect
        .poll(() => PLACES.map((place) => count(`${place} same port again open`)), patience)
        .toEqual([2, 2, 2]);
      await expect.poll(() => survivor.sockets.size, patience).toBe(9);
      await expect.poll(endings, patience).toEqual(expected);
      expect(log().filter(({ topic }) => topic === "pods" || topic === "idle clients")).toEqual([]);
      expect(await lab.node.run(["nft", "list table inet kubemoor_balancer"])).not.toMatch(/set reset_[^}]*elements/);
    });

    test("a client that its replica refuses is not told, and reaches the next once the rule has moved", async () => {
      const { victim, survivor, open, serveFrom, endings } = await setUp(family);
      await withRules(lab.network.hub, "input", `tcp dport ${victim.port} counter reject with tcp reset`);
      const opening = Promise.all(PLACES.map((place) => open(place, "refused", 1)));
      const refusals = async () =>
        Number(/packets (\d+)/.exec(await lab.network.hub.run(["nft", "list table inet fault"]))![1]);
      await expect.poll(refusals, patience).toBeGreaterThanOrEqual(PLACES.length);
      await serveFrom(survivor);
      await opening;
      await expect.poll(() => survivor.sockets.size, patience).toBe(PLACES.length);
      expect(endings()).toEqual({});
    });

    test("both ends are reset, even where the ClusterIP is an address of the node, as in kube-proxy's IPVS mode", async () => {
      await lab.node.ip(`address add ${CLUSTER_IP[family]} dev routed`);
      onTestFinished(() => lab.node.ip(`address delete ${CLUSTER_IP[family]}/${family === 4 ? 32 : 128} dev routed`));
      const { victim, open, eject, results, endings } = await setUp(family);
      await Promise.all([open("host", "idle", 1), open("bridged", "idle", 1)]);
      eject(victim);
      await expect.poll(results, patience).toEqual([{ connections: 2, woken: 2 }]);
      await expect.poll(endings, patience).toEqual({ "host idle ECONNRESET": 1, "bridged idle ECONNRESET": 1 });
      await expect.poll(() => victim.sockets.size, patience).toBe(0);
    });

    test("2,000 idle connections to two replicas are reset at once", async () => {
      const { victim, open, eject, serveFrom, results, endings } = await setUp(family);
      const second = await startServer();
      await open("routed", "many", 1700);
      await serveFrom(second);
      await open("host", "many", 300);
      eject(victim, second);
      await expect.poll(() => results().length, patience).toBe(2);
      expect(results()).toContainEqual({ connections: 1700, woken: 1700 });
      expect(results()).toContainEqual({ connections: 300, woken: 300 });
      await expect.poll(endings, patience).toEqual({ "routed many ECONNRESET": 1700, "host many ECONNRESET": 300 });
    });
  });

  test("resets that a firewall hinders are reported, and a client that sends is reset regardless", async () => {
    const { victim, open, eject, results, endings, balancer } = await setUp(4);
    await open("routed", "idle", 1);
    await open("routed", "busy", 1, { isBusy: true });
    await withRules(lab.node, "output", 'oifname "routed" ct state != { established, related } drop');
    eject(victim);
    await expect.poll(results, patience).toEqual([{ connections: 2, woken: 0 }]);
    expect(endings()).toEqual({ "routed busy ECONNRESET": 1 });
    expect(balancer.stdout).toMatch(/2 of its 2 clients did not confirm the reset.*accept it in the output chain/);
  });

  test("resets that a kill interrupts leave only elements that expire", async () => {
    const { node } = lab;
    const { victim, open, eject, endings, balancer } = await setUp(4);
    await open("routed", "idle", 1);
    await open("bridged", "unreachable", 1);
    await withRules(node, "output", 'oifname "cni0" ct state untracked drop');
    eject(victim);
    await expect.poll(endings, { ...patience, interval: 10 }).toEqual({ "routed idle ECONNRESET": 1 });
    await balancer.stop();

    const saved = await node.run(["nft", "list table inet kubemoor_balancer"]);
    const elements = [...saved.matchAll(/set reset_[^}]*elements = \{([^}]*)/g)].flatMap(([, list]) =>
      list!.split(","),
    );
    expect(elements).toContainEqual(expect.stringContaining("10.244.9.2"));
    for (const element of elements) expect(element).toContain("timeout 1m expires");
    await node.run(["nft", "--check", "-f", "-"], { input: `flush ruleset\n${saved}` });
  });
}
