import { readFile } from "node:fs/promises";
import { isLoopback } from "../base/address.js";
import { addressesOf } from "../base/dns.js";
import {
  type DefaultRoute,
  type KernelRoute,
  type Link,
  listDefaultRoutes,
  listLinks,
  routeTo,
} from "../kernel/links.js";

/** A HostNetwork is all that the choice of an address needs to know of the host. */
export interface HostNetwork {
  readonly links: readonly Link[];
  readonly defaultRoutes: readonly DefaultRoute[];
  /** There is one entry for each address of each apiserver. A name that does not resolve has no `ip`. */
  readonly servers: readonly { readonly name: string; readonly ip?: string; readonly route?: KernelRoute }[];
}

/** Where the kernel's id is hidden, every boot looks the same, so a saved address is never given up. */
export async function readBootId(): Promise<string> {
  return (await readFile("/proc/sys/kernel/random/boot_id", "utf8").catch(() => "unknown")).trim();
}

export async function readHostNetwork(serverHosts: readonly string[]): Promise<HostNetwork> {
  const locate = async (name: string): Promise<HostNetwork["servers"]> => {
    const ips = await addressesOf(name);
    // Debian gives a machine's own name a loopback address.
    const remote = ips.filter((ip) => !isLoopback(ip));
    return remote.length === 0
      ? [{ name }]
      : Promise.all(remote.map(async (ip) => ({ name, ip, route: await routeTo(ip) })));
  };
  const [links, defaultRoutes, servers] = await Promise.all([
    listLinks(),
    listDefaultRoutes(),
    // The balancer's loopback listener says nothing about which link leads to the cluster.
    Promise.all(serverHosts.filter((host) => !isLoopback(host)).map(locate)),
  ]);
  return { links, defaultRoutes, servers: servers.flat() };
}
