import type { Cluster } from "../../lab/cluster/cluster.js";
import type { Host } from "../../lab/network/host.js";

/** Adds a VM as Vagrant makes it, with the same NAT address as every other on the link with the default route. */
export async function addVm(cluster: Cluster, name: string, number: number) {
  const host = await cluster.network.addHost(name, number);
  await addLink(host, "nat0", "10.0.2.15/24", "fd02::15/64");
  await host.ip("route replace default via 10.0.2.2", "route replace default via fd02::2");
  return host;
}

export const addLink = (host: Host, name: string, ...addresses: string[]) =>
  host.ip(
    `link add ${name} type veth peer name veth-${name}`,
    ...[name, `veth-${name}`].map((link) => `link set ${link} up`),
    ...addresses.map((address) => `address add ${address} dev ${name}`),
  );
