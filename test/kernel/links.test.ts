// src/kernel/links.ts against the real ip, on a host with odd links, addresses and routes.
import { expect, test } from "vitest";
import type { Host } from "../../lab/network/host.js";
import { canonicalIp } from "../../src/base/address.js";
import type { DefaultRoute, KernelRoute, Link } from "../../src/kernel/links.js";
import { onHost, useNetwork, WITHOUT_CAPABILITIES } from "../support/kernel.js";
import { PATIENTLY } from "../support/lab.js";

interface PrintedLink {
  ifname: string;
  flags: string[];
  master?: string;
  linkinfo?: { info_kind?: string };
  addr_info: { local: string; prefixlen: number; label?: string }[];
}

interface PrintedRoute {
  dev?: string;
  gateway?: string;
  prefsrc?: string;
  metric?: number;
  flags?: string[];
  nexthops?: PrintedRoute[];
}

const lab = useNetwork();
const ip = async <T>(host: Host, args: string): Promise<T[]> =>
  JSON.parse(await host.run(["ip", "-json", ...args.split(" ")]));

async function printedLinks(host: Host): Promise<Link[]> {
  return (await ip<PrintedLink>(host, "-details address show")).map(
    ({ ifname, flags, master, linkinfo, addr_info }) => ({
      name: ifname,
      kind: linkinfo?.info_kind,
      isUp: flags.includes("UP"),
      hasCarrier: flags.includes("LOWER_UP"),
      isPort: master !== undefined,
      addresses: addr_info.map(({ local, prefixlen, label = ifname, ...rest }) => ({
        ip: canonicalIp(local)!,
        prefixLength: prefixlen,
        flags: Object.entries<unknown>(rest).flatMap(([flag, value]) => (value === true ? [flag] : [])),
        isAlias: label !== ifname,
      })),
    }),
  );
}

function asRoute({ dev = "", gateway = "", prefsrc = "" }: PrintedRoute): KernelRoute {
  return { link: dev, gateway: canonicalIp(gateway), source: canonicalIp(prefsrc) };
}

async function printedDefaultRoutes(host: Host): Promise<DefaultRoute[]> {
  const ofFamily = async (family: 4 | 6) =>
    (await ip<PrintedRoute>(host, `-${family} route show default type unicast`)).flatMap((route) =>
      (route.nexthops ?? [route])
        .filter(({ flags }) => !flags?.includes("linkdown"))
        .map((hop) => ({ ...asRoute({ ...route, ...hop }), family, metric: route.metric ?? 0 })),
    );
  return [...(await ofFamily(4)), ...(await ofFamily(6))];
}

/** Besides eth0, it has the link `second`, and the link `cut`, which has no carrier. */
async function hostWithThreeLinks(): Promise<Host> {
  const host = await lab.host();
  await host.ip(
    "link add second type veth peer name second-peer",
    "link add cut type veth peer name cut-peer",
    ...["second", "second-peer", "cut"].map((link) => `link set ${link} up`),
    "address add 10.2.0.1/24 dev second",
    "address add fd02::1/64 dev second nodad",
    "address add 10.3.0.1/24 dev cut",
    "address add fd03::1/64 dev cut nodad",
  );
  // The kernel notes a carrier, and adds link-local addresses, a moment later.
  await expect.poll(() => host.run(["ip", "address", "show", "second"]), PATIENTLY).toMatch(/state UP.*fe80::/s);
  return host;
}

test("links and addresses are what ip prints", async () => {
  const host = await hostWithThreeLinks();
  await host.sysctl("net/ipv6/conf/second/use_tempaddr", "2");
  await host.sysctl("net/ipv6/conf/eth0/accept_dad", "1");
  await host.ip(
    "link add brücke type bridge",
    "link add fifteen.letters type veth peer name port",
    "link set port master brücke up",
    // These make one link's message larger than a page.
    ...Array.from({ length: 300 }, (_, each) => `link property add dev port altname ${"n".repeat(120)}${each}`),
    "address add 10.2.0.2/24 dev second",
    "address add 10.2.0.3/24 dev second label second:vip",
    "address add 10.4.0.1 peer 10.4.0.2/32 dev second",
    "address add 10.5.0.1/16 dev second valid_lft 900 preferred_lft 900 noprefixroute",
    "address add 10.6.0.1/32 dev second preferred_lft 0",
    "address add 239.1.1.1/32 dev second autojoin",
    "address add 10.7.0.1/32 dev lo",
    "address add fd04::1/64 dev second mngtmpaddr valid_lft 900 preferred_lft 900",
    "address add fd05::1 peer fd05::2/128 dev second home nodad",
    "address add fd06:0:0:1:0:0:0:1/64 dev second preferred_lft 0",
    "address add fd07::1/64 dev cut",
    `address add ${lab.network.hub.ipv6}/64 dev eth0`,
    // These take more than one read.
    ...Array.from({ length: 1000 }, (_, each) => `address add 10.8.${each >> 8}.${each & 255}/32 dev brücke`),
  );
  const flagsOf = (links: Link[]) => new Set(links.flatMap(({ addresses }) => addresses.flatMap(({ flags }) => flags)));
  const flags =
    "secondary temporary nodad dadfailed home deprecated tentative dynamic mngtmpaddr noprefixroute autojoin";
  await expect.poll(async () => flagsOf(await printedLinks(host)), PATIENTLY).toEqual(new Set(flags.split(" ")));

  const links = await onHost(host, (kernel) => kernel.listLinks(), undefined, WITHOUT_CAPABILITIES);
  expect(links).toEqual(await printedLinks(host));
  expect(await onHost(host, (kernel) => kernel.listLinkNames())).toEqual(links.map(({ name }) => name));
});

test("default routes are what ip prints, with multipath and nexthop objects", async () => {
  const host = await hostWithThreeLinks();
  await host.ip(
    "route add default via 10.2.0.9 src 10.2.0.1 metric 10",
    "route add default dev second metric 11",
    "route add default via 10.3.0.9 metric 12",
    "route add default metric 13 src 10.2.0.1 nexthop via 10.2.0.8 nexthop via 10.3.0.8 nexthop via 10.77.0.8 weight 3",
    "route add 0.0.0.0/0 metric 14 via inet6 fd02::9",
    "route add unreachable default metric 15",
    "route add default via 10.2.0.7 table 1000",
    "route add 0.0.0.0/1 via 10.2.0.6",
    "route add ::/0 metric 20 nexthop via fd02::8 nexthop via fd03::8 nexthop via fd77::8",
    "route add ::/0 metric 4000000000 via fe80::1 dev second src fd02::1",
    "route add blackhole ::/0 metric 21",
    "nexthop add id 1 via 10.2.0.5 dev second",
    "nexthop add id 2 via 10.77.0.5 dev eth0",
    "nexthop add id 3 group 2/1",
    "nexthop add id 4 via fd02::5 dev second",
    "nexthop add id 5 blackhole",
    "route add 0.0.0.0/0 nhid 1 metric 30",
    "route add 0.0.0.0/0 nhid 3 metric 31",
    "route add 0.0.0.0/0 nhid 4 metric 32",
    "route add 0.0.0.0/0 nhid 5 metric 33",
    "route add ::/0 nhid 4 metric 34",
  );
  const printed = await printedDefaultRoutes(host);
  expect(printed.map(({ metric }) => metric)).toEqual([0, 10, 11, 13, 13, 14, 30, 31, 31, 32, 20, 20, 34, 1024, 4e9]);
  expect(await onHost(host, (kernel) => kernel.listDefaultRoutes())).toEqual(printed);

  // The kernel now gives only the ids of the nexthop objects.
  await host.sysctl("net/ipv4/nexthop_compat_mode", "0");
  expect(await onHost(host, (kernel) => kernel.listDefaultRoutes())).toEqual(printed);
});

test("a route lookup gives what ip prints, and nothing where there is no route", async () => {
  const host = await hostWithThreeLinks();
  await host.ip(
    "route add 10.10.0.0/16 via 10.2.0.9",
    "route add 10.11.0.0/16 via inet6 fd02::9",
    "route add 10.12.0.0/16 via 10.2.0.8 table 1000",
    "rule add to 10.12.0.0/16 table 1000",
    "route add unreachable 10.20.0.0/16",
    "route add prohibit 10.21.0.0/16",
    "route add blackhole 10.22.0.0/16",
    "route add fd10::/64 via fd02::9",
    "route delete ::/0",
  );
  const routed = ["192.0.2.1", "10.2.0.5", "10.10.0.1", "10.11.0.1", "10.12.0.1", host.ipv4, "fd10::1", host.ipv6];
  const printed = await Promise.all(
    routed.map(async (address) => asRoute((await ip<PrintedRoute>(host, `route get ${address}`))[0]!)),
  );
  const lookUp = (addresses: string[]) =>
    onHost(host, (kernel, all) => Promise.all(all.map(kernel.routeTo)), addresses);
  expect(await lookUp(routed)).toEqual(printed);
  expect(await lookUp(["10.20.0.1", "10.21.0.1", "10.22.0.1", "2001:db8::1"])).toEqual([null, null, null, null]);
});

test("a link is deleted, and a refusal names it, the errno and the capability", async () => {
  const host = await hostWithThreeLinks();
  const remove = (wrapper?: string[]) =>
    onHost(host, (kernel) => kernel.deleteLink("second").catch((error: Error) => error.message), undefined, wrapper);
  expect(await remove(WITHOUT_CAPABILITIES)).toMatch(/delete the link second: EPERM.*CAP_NET_ADMIN/);
  expect(await onHost(host, (kernel) => kernel.hasLink("second"))).toBe(true);
  expect(await remove()).toBeUndefined();
  expect(await onHost(host, (kernel) => kernel.hasLink("second"))).toBe(false);
  expect(await remove()).toMatch(/delete the link second: ENODEV/);
});
