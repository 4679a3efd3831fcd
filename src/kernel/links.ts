// Reads this machine's links, addresses and routes.
import { readFile } from "node:fs/promises";
import { FAMILIES, type Family } from "../base/subnet.js";
import { KernelError, refusedTo } from "./errors.js";
import type { MessageWriter } from "./netlink/message-writer.js";
import * as rtnetlink from "./netlink/rtnetlink.js";
import { type NetlinkMessage, withNetlink } from "./netlink/socket.js";

/** A dump that a change interrupts may lack objects, so it is repeated. It takes milliseconds, and pods start far less often. */
const DUMP_ATTEMPTS = 10;

export interface Link {
  readonly name: string;
  /** The kind is IFLA_INFO_KIND, such as wireguard or bridge. A physical link has none. */
  readonly kind: string | undefined;
  readonly isUp: boolean;
  readonly hasCarrier: boolean;
  /** The link is a port of a bridge or a bond. */
  readonly isPort: boolean;
  readonly addresses: readonly LinkAddress[];
}

export interface LinkAddress {
  readonly ip: string;
  readonly prefixLength: number;
  /** The flags are the kernel's IFA_F flags, such as dynamic, secondary, temporary, deprecated, tentative or nodad. */
  readonly flags: readonly string[];
  /** The address has a label of its own, as in eth0:1. */
  readonly isAlias: boolean;
}

export interface KernelRoute {
  readonly link: string;
  readonly gateway: string | undefined;
  /** The kernel would send from this address. */
  readonly source: string | undefined;
}

export interface DefaultRoute extends KernelRoute {
  readonly family: Family;
  readonly metric: number;
}

export async function listLinks(): Promise<Link[]> {
  const links = await dumpLinks();
  const addresses = await dump("addresses", rtnetlink.addressesRequest(), rtnetlink.readAddress);
  return links.map(({ index, ...link }) => ({
    ...link,
    addresses: addresses
      .filter(({ linkIndex }) => linkIndex === index)
      .map(({ ip, prefixLength, flags, label = link.name }) => ({
        ip,
        prefixLength,
        flags,
        isAlias: label !== link.name,
      })),
  }));
}

export async function listLinkNames(): Promise<string[]> {
  return (await dumpLinks()).map(({ name }) => name);
}

export async function hasLink(name: string): Promise<boolean> {
  return (await listLinkNames()).includes(name);
}

export async function deleteLink(name: string): Promise<void> {
  await withNetlink("route", async (socket) => {
    const [error] = await socket.request(rtnetlink.deleteLinkRequest(name));
    if (error) throw error;
  }).catch(refusedTo(`delete the link ${name}`));
}

/** Lists the main table's default routes, with one for each next hop whose link has a carrier. */
export async function listDefaultRoutes(): Promise<DefaultRoute[]> {
  const links = await dumpLinks();
  const ofFamily = async (family: Family): Promise<DefaultRoute[]> => {
    const routes = await dump(`IPv${family} routes`, rtnetlink.routesRequest(family), (message) =>
      rtnetlink.isMainDefaultRoute(message, family) ? rtnetlink.readRoute(message) : undefined,
    );
    const hops = await Promise.all(routes.map((route) => nextHopsOf(route, family)));
    return routes.flatMap((route, at) =>
      (hops[at] ?? [])
        .filter(({ isLinkDown }) => !isLinkDown)
        .map((hop) => ({ ...kernelRoute(route, hop, links), family, metric: route.metric })),
    );
  };
  return (await Promise.all(FAMILIES.map(ofFamily))).flat();
}

/** Looks up the route to an address, and sends no packet. It resolves to undefined if there is no route. */
export async function routeTo(address: string): Promise<KernelRoute | undefined> {
  const routes: rtnetlink.RouteMessage[] = [];
  // An errno in the reply is an answer: ENETUNREACH, or that of an unreachable, prohibit or blackhole route.
  await withNetlink("route", (socket) =>
    socket.request(rtnetlink.routeLookupRequest(address), (message) => routes.push(rtnetlink.readRoute(message))),
  ).catch(refusedTo(`look up the route to ${address}`));
  const [route] = routes;
  return route && kernelRoute(route, route.hops[0], await dumpLinks());
}

/** Lists the links of the routes that a kubelet takes for default routes, in its order. A kubelet reads neither masks nor metrics. */
export async function kubeletsDefaultLinks(): Promise<Record<Family, string[]>> {
  const rowsOf = async (path: string): Promise<string[][]> =>
    (await readFile(path, "utf8").catch(() => "")).split("\n").map((line) => line.trim().split(/\s+/));
  const isZero = (hex: string = ""): boolean => /^0+$/.test(hex);
  const [ipv4, ipv6] = await Promise.all([rowsOf("/proc/net/route"), rowsOf("/proc/net/ipv6_route")]);
  return {
    4: ipv4.filter((row) => isZero(row[1])).map((row) => row[0] ?? ""),
    6: ipv6.filter((row) => isZero(row[0]) && !isZero(row[4])).map((row) => row[9] ?? ""),
  };
}

async function nextHopsOf(
  { hops, nexthopId }: rtnetlink.RouteMessage,
  family: Family,
): Promise<readonly rtnetlink.NextHop[]> {
  if (hops.length > 0 || nexthopId === undefined) return hops;
  const objects = await dump("nexthop objects", rtnetlink.nexthopsRequest(), (message) =>
    rtnetlink.readNexthopObject(message, family),
  );
  const members = objects.find(({ id }) => id === nexthopId)?.members ?? [nexthopId];
  return members.flatMap((member) => objects.find(({ id }) => id === member) ?? []);
}

function kernelRoute(
  { source }: rtnetlink.RouteMessage,
  hop: rtnetlink.NextHop | undefined,
  links: readonly rtnetlink.LinkMessage[],
): KernelRoute {
  return { link: links.find(({ index }) => index === hop?.linkIndex)?.name ?? "", gateway: hop?.gateway, source };
}

function dumpLinks(): Promise<rtnetlink.LinkMessage[]> {
  return dump("links", rtnetlink.linksRequest(), rtnetlink.readLink);
}

/** Keeps only what `read` gives, since a host that speaks BGP may have a million routes. */
function dump<T>(
  objects: string,
  request: MessageWriter,
  read: (message: NetlinkMessage) => T | undefined,
): Promise<T[]> {
  return withNetlink("route", async (socket) => {
    for (let attempt = 0; attempt < DUMP_ATTEMPTS; attempt++) {
      const items: T[] = [];
      const isConsistent = await socket.dump(request, (message) => {
        const item = read(message);
        if (item !== undefined) items.push(item);
      });
      if (isConsistent) return items;
    }
    throw new KernelError(
      `this machine's ${objects} changed during each of ${DUMP_ATTEMPTS} attempts to list them; try again`,
    );
  }).catch(refusedTo(`list ${objects}`));
}
