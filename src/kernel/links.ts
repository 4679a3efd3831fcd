// Reads this machine's links, addresses and routes.
import { readFile } from "node:fs/promises";
import { canonicalIp } from "../base/address.js";
import { FAMILIES, type Family } from "../base/subnet.js";
import { hasKernelReason } from "./errors.js";
import { run } from "./run.js";

export interface Link {
  readonly name: string;
  /** This is IFLA_INFO_KIND, such as wireguard or bridge. A physical link has none. */
  readonly kind: string | undefined;
  readonly isUp: boolean;
  readonly hasCarrier: boolean;
  /** It is a port of a bridge or a bond. */
  readonly isPort: boolean;
  readonly addresses: readonly LinkAddress[];
}

export interface LinkAddress {
  readonly ip: string;
  readonly prefixLength: number;
  /** These are the IFA_F flags, such as dynamic, secondary, temporary, deprecated, tentative or nodad. */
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

interface PrintedLink {
  ifname: string;
  flags: string[];
  master?: string;
  linkinfo?: { info_kind?: string };
  addr_info?: { local?: string; prefixlen: number; label?: string }[];
}

interface PrintedRoute {
  dev?: string;
  gateway?: string;
  prefsrc?: string;
  metric?: number;
  flags?: string[];
  nexthops?: PrintedRoute[];
}

async function ip<T>(...args: readonly string[]): Promise<T[]> {
  return JSON.parse((await run("ip", ["-json", ...args])) || "[]") as T[];
}

export async function listLinks(): Promise<Link[]> {
  return (await ip<PrintedLink>("-details", "address", "show")).map(
    ({ ifname, flags, master, linkinfo, addr_info }) => ({
      name: ifname,
      kind: linkinfo?.info_kind,
      isUp: flags.includes("UP"),
      hasCarrier: flags.includes("LOWER_UP"),
      isPort: master !== undefined,
      addresses: (addr_info ?? []).flatMap(({ local = "", prefixlen, label = ifname, ...rest }) => {
        const address = canonicalIp(local);
        const set = Object.entries<unknown>(rest).flatMap(([flag, value]) => (value === true ? [flag] : []));
        return address ? [{ ip: address, prefixLength: prefixlen, flags: set, isAlias: label !== ifname }] : [];
      }),
    }),
  );
}

export async function listLinkNames(): Promise<string[]> {
  return Array.from((await run("ip", ["-o", "link"])).matchAll(/^\d+: ([^:@]+)/gm), ([, name = ""]) => name);
}

export async function hasLink(name: string): Promise<boolean> {
  try {
    await run("ip", ["link", "show", name]);
    return true;
  } catch (error) {
    if (hasKernelReason(error, "not-found")) return false;
    throw error;
  }
}

export async function deleteLink(name: string): Promise<void> {
  await run("ip", ["link", "delete", name]);
}

export async function listDefaultRoutes(): Promise<DefaultRoute[]> {
  const ofFamily = async (family: Family): Promise<DefaultRoute[]> =>
    (await ip<PrintedRoute>(`-${family}`, "route", "show", "default", "type", "unicast")).flatMap((route) =>
      (route.nexthops ?? [route])
        .filter(({ flags }) => !flags?.includes("linkdown"))
        .map((hop) => ({ ...readRoute({ ...route, ...hop }), family, metric: route.metric ?? 0 })),
    );
  return (await Promise.all(FAMILIES.map(ofFamily))).flat();
}

/** Looks up the route to an address, and sends no packet. It resolves to undefined if there is no route. */
export async function routeTo(address: string): Promise<KernelRoute | undefined> {
  try {
    return (await ip<PrintedRoute>("route", "get", address)).map(readRoute)[0];
  } catch (error) {
    if (hasKernelReason(error, "rejected")) return undefined;
    throw error;
  }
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

function readRoute({ dev = "", gateway = "", prefsrc = "" }: PrintedRoute): KernelRoute {
  return { link: dev, gateway: canonicalIp(gateway), source: canonicalIp(prefsrc) };
}
