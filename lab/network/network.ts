import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { Host } from "./host.js";
import { SlowLink } from "./slow-link.js";

/** This folder exists only inside a sandbox, which lab/setup/sandbox.js makes. */
export const SANDBOX_DIR = "/run/kubemoor-lab";

/** One bridge, with hosts on it. The calling process lives on the hub, which holds the bridge. */
export class Network {
  readonly hub = Host.here("hub", "10.77.0.1", "fd77::1");
  readonly dir = mkdtempSync(`${SANDBOX_DIR}/lab-`);
  private readonly hosts: Host[] = [];
  private readonly bridgePorts: string[] = [];
  private podCount = 0;

  static async create(): Promise<Network> {
    if (!existsSync(SANDBOX_DIR)) {
      throw new Error("the lab runs only in its sandbox: use `npm test -- FILE`, `npm run demo` or `npm run bench`");
    }
    const network = new Network();
    await network.hub.sysctl("net/ipv6/conf/default/accept_dad", "0");
    await network.hub.ip(
      // Without an address of its own, a bridge changes its MAC as ports come and go.
      "link add bridge0 address 02:77:00:00:00:01 type bridge",
      `address add ${network.hub.ipv4}/24 dev bridge0`,
      `address add ${network.hub.ipv6}/64 dev bridge0 nodad`,
      "link set bridge0 up",
    );
    return network;
  }

  /** Adds a host whose addresses end in `number`, with its default route to the hub. */
  async addHost(name: string, number: number): Promise<Host> {
    const host = await this.addIsolated(name, `10.77.0.${number}`, `fd77::${number}`);
    this.bridgePorts.push(name);
    await this.hub.ip(
      `link add ${name} type veth peer name eth0 netns ${host.netns}`,
      `link set ${name} master bridge0 up`,
    );
    await configureLink(host, this.hub.ipv4, this.hub.ipv6);
    return host;
  }

  /** Adds a host like `addHost`, on a link that is quick and loses nothing until its quality is set. */
  async addDistantHost(name: string, number: number): Promise<{ host: Host; link: SlowLink }> {
    const host = await this.addIsolated(name, `10.77.0.${number}`, `fd77::${number}`);
    const link = await SlowLink.create(this.hub, [name, `${name}-far`]);
    await this.hub.ip(`link set ${name} master bridge0 up`, `link set ${name}-far netns ${host.netns} name eth0`);
    await configureLink(host, this.hub.ipv4, this.hub.ipv6);
    return { host, link };
  }

  /** Adds a namespace that is routed through `node`, as the ptp CNI plugin wires a pod. No other host has a route to it. */
  async addPod(node: Host): Promise<Host> {
    const subnet = ++this.podCount;
    const pod = await this.addIsolated(`pod${subnet}`, `10.244.${subnet}.2`, `fd44:${subnet}::2`);
    const [gateway4, gateway6] = [`10.244.${subnet}.1`, `fd44:${subnet}::1`];
    await node.ip(
      `link add ${pod.name} type veth peer name eth0 netns ${pod.netns}`,
      `address add ${gateway4}/24 dev ${pod.name}`,
      `address add ${gateway6}/64 dev ${pod.name} nodad`,
      `link set ${pod.name} up`,
    );
    await node.sysctl("net/ipv4/ip_forward", "1");
    await node.sysctl("net/ipv6/conf/all/forwarding", "1");
    await configureLink(pod, gateway4, gateway6);
    return pod;
  }

  /** Adds a host that is not on the bridge, and has no link yet. */
  async addIsolated(name: string, ipv4: string, ipv6: string): Promise<Host> {
    const host = await Host.create(name, ipv4, ipv6);
    this.hosts.push(host);
    return host;
  }

  /** Takes the host's port off the bridge, so that not even a SYN is answered. */
  unplug(host: Host): Promise<void> {
    return this.hub.ip(`link set ${host.name} nomaster`);
  }

  plug(host: Host): Promise<void> {
    return this.hub.ip(`link set ${host.name} master bridge0`);
  }

  /** Drops a share of the packets between `host` and `peers`, in each direction. Returns the repair. */
  async losePackets(host: Host, peers: readonly Host[], percent: number): Promise<() => Promise<void>> {
    // Each side drops on arrival, since a drop on the way out is reported to the sender.
    const drop = (from: readonly Host[]): string => `table inet loss { chain arrival {
      type filter hook prerouting priority -300
      ip saddr { ${from.map((peer) => peer.ipv4).join(", ")} } tcp dport != { 2379, 2380 } tcp sport != { 2379, 2380 } numgen random mod 100 < ${percent} drop
    }; }`;
    await Promise.all([host.nft(drop(peers)), ...peers.map((peer) => peer.nft(drop([host])))]);
    return async () => void (await Promise.all([host, ...peers].map((each) => each.nft("delete table inet loss"))));
  }

  /** Drops the larger packets from a port of `host` without a word, as a tunnel that forgets its MTU does. Returns the repair. */
  async loseLargePackets(host: Host, port: number, maxBytes: number): Promise<() => Promise<void>> {
    await this.hub.nft(`table netdev mtu { chain arrival {
      type filter hook ingress device "${host.name}" priority 0
      tcp sport ${port} meta length > ${maxBytes} drop
    }; }`);
    return () => this.hub.nft("delete table netdev mtu");
  }

  async close(): Promise<void> {
    await this.hub.stopProcesses();
    // The kernel frees a namespace's links lazily, and the next lab wants their names now.
    await this.hub.ip(...[...this.bridgePorts, "bridge0"].map((link) => `link delete ${link}`));
    await Promise.all(this.hosts.map((host) => host.destroy()));
    rmSync(this.dir, { recursive: true, force: true });
  }
}

function configureLink(host: Host, gateway4: string, gateway6: string): Promise<void> {
  return host.ip(
    `address add ${host.ipv4}/24 dev eth0`,
    `address add ${host.ipv6}/64 dev eth0 nodad`,
    "link set eth0 up",
    `route add default via ${gateway4}`,
    `route add default via ${gateway6}`,
  );
}
