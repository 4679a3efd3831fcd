import { Agent } from "../network/agent.js";
import type { Host } from "../network/host.js";
import type { Network } from "../network/network.js";

export type ByFamily = Readonly<Record<4 | 6, string>>;

export const NODE_NAME = "node";
export const POD_SUBNETS = "10.244.0.0/16,fd44::/16";
export const BACKEND_PORTS = [8080, 8081];
/** A site's node has this many links besides the one to the bridge. */
export const SITE_LINKS = 4;
const BACKENDS_EACH = 8;

/** Every site has the same addresses, so that two can be given the same objects. */
export const AT = {
  node: { 4: "192.168.1.1", 6: "fd01::1" },
  /** This address is on the node's second link, which leads to the other nodes. */
  nodeFabric: { 4: "192.168.2.1", 6: "fd02::1" },
  outside: { 4: "192.168.1.100", 6: "fd01::100" },
  pod: { 4: "10.244.1.2", 6: "fd44:1::2" },
  local: (index: number): ByFamily => ({ 4: `10.244.2.1${index}`, 6: `fd44:2::1${index}` }),
  remote: (index: number): ByFamily => ({ 4: `10.244.3.1${index}`, 6: `fd44:3::1${index}` }),
} as const;

/**
 * One node with all that a service proxy sees around it: a client pod, backends on the node and beyond it, and a client
 * outside the cluster. Only the node can reach the control plane.
 */
export class Site {
  private constructor(
    readonly node: Host,
    readonly from: Readonly<Record<"pod" | "node" | "outside", Agent>>,
    /** This host holds the remote backends. */
    readonly otherNode: Host,
    /** This agent holds the local backends. */
    readonly localBackends: Agent,
  ) {}

  static async create(network: Network, number: number): Promise<Site> {
    const node = await network.addHost(`site-${number}`, number);
    return Site.around(network, number, node, (link, peer) =>
      node.ip(`link add ${link} type veth peer name eth0 netns ${peer.netns}`),
    );
  }

  /** Builds a site around a node that is on the bridge. `connect` joins a new link of the node to `eth0` of a peer. */
  static async around(
    network: Network,
    number: number,
    node: Host,
    connect: (link: string, peer: Host) => Promise<void>,
  ): Promise<Site> {
    // With ICMP errors rate-limited, a reject would sometimes look like a drop.
    const sysctls = {
      "ipv4/ip_forward": 1,
      "ipv6/conf/all/forwarding": 1,
      "ipv4/icmp_ratemask": 0,
      "ipv6/icmp/ratemask": "",
    };
    await Promise.all(Object.entries(sysctls).map(([path, value]) => node.sysctl(`net/${path}`, `${value}\n`)));

    const attach = async (
      link: string,
      gateway: ByFamily,
      own: ByFamily,
      pods: readonly ByFamily[],
    ): Promise<Agent> => {
      const host = await network.addIsolated(`${link}-${number}`, own[4], own[6]);
      await connect(link, host);
      await node.ip(...addressing(link, [gateway]));
      await host.ip(
        ...addressing("eth0", [own, ...pods]),
        ...both(gateway).map((via) => `route add default via ${via}`),
      );
      const agent = new Agent(host);
      await agent.serve([own, ...pods].flatMap(both), BACKEND_PORTS);
      return agent;
    };
    const backends = (at: (index: number) => ByFamily): ByFamily[] =>
      Array.from({ length: BACKENDS_EACH }, (_, index) => at(index));
    const otherNode = { 4: "192.168.2.2", 6: "fd02::2" };
    const [pod, outside, localBackends, beyond] = await Promise.all([
      attach("pod0", { 4: "10.244.1.1", 6: "fd44:1::1" }, AT.pod, []),
      attach("ext0", AT.node, AT.outside, []),
      attach("pod1", { 4: "10.244.2.1", 6: "fd44:2::1" }, { 4: "10.244.2.2", 6: "fd44:2::2" }, backends(AT.local)),
      attach("fab0", AT.nodeFabric, otherNode, backends(AT.remote)),
    ]);
    await node.ip(
      `route add 10.244.3.0/24 via ${otherNode[4]}`,
      `route add fd44:3::/64 via ${otherNode[6]}`,
      ...both(AT.outside).map((via) => `route replace default via ${via}`),
    );
    return new Site(node, { pod, outside, node: new Agent(node) }, beyond.host, localBackends);
  }
}

export function both(address: ByFamily): string[] {
  return [address[4], address[6]];
}

function addressing(link: string, addresses: readonly ByFamily[]): string[] {
  return [
    ...addresses.flatMap((each) => [
      `address add ${each[4]}/24 dev ${link}`,
      `address add ${each[6]}/64 dev ${link} nodad`,
    ]),
    `link set ${link} up`,
  ];
}
