import { readFileSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { readAddressList } from "../../src/api/node-addresses.js";
import { resolveSettings } from "../../src/config/settings.js";
import { chooseAddresses } from "../../src/node-ip/choose.js";
import type { HostNetwork } from "../../src/node-ip/host-network.js";
import { NODE_IP_SETTINGS } from "../../src/node-ip/settings.js";

/** Links are written as "eth0 10.0.0.5/24 10.0.0.9/32,dynamic", defaults as "eth0 100", and servers as "10.0.0.1 eth0". */
function surveyOf(links: string[], defaults: string[], servers: string[] = []): HostNetwork {
  return {
    links: links.map((line) => {
      const [name = "", ...words] = line.split(" ");
      const addresses = words.map((word) => {
        const [ip = "", length, ...flags] = word.split(/[/,]/);
        return { ip, prefixLength: Number(length), flags, isAlias: flags.includes("alias") };
      });
      return {
        name,
        kind: name === "office" ? "wireguard" : undefined,
        isUp: true,
        hasCarrier: true,
        isPort: false,
        addresses,
      };
    }),
    defaultRoutes: defaults.flatMap((line) => {
      const [link = "", metric, source] = line.split(" ");
      return ([4, 6] as const).map((family) => ({
        link,
        family,
        metric: Number(metric ?? 0),
        gateway: undefined,
        source,
      }));
    }),
    servers: servers.map((line) => {
      const [ip = "", link] = line.split(" ");
      return { name: ip, ip, route: link ? { link, gateway: undefined, source: undefined } : undefined };
    }),
  };
}

const selector = (flags = {}) => resolveSettings(NODE_IP_SETTINGS, "", { flags, env: {} }).values;
const VAGRANT = ["eth0 10.0.2.15/24,dynamic", "eth1 192.168.56.11/24"];
const DUAL = ["eth0 10.0.0.5/24 fe80::5/64 2001:db8::5/64", "eth1 fd00::5/64"];

const CASES: [what: string, survey: HostNetwork, flags: object, expected: string | RegExp][] = [
  [
    "the link to the apiservers beats a NAT default",
    surveyOf(VAGRANT, ["eth0"], ["192.168.56.10 eth1"]),
    {},
    "192.168.56.11",
  ],
  [
    "a control-plane node's own apiserver counts",
    surveyOf(VAGRANT, ["eth0"], ["192.168.56.11 lo"]),
    {},
    "192.168.56.11",
  ],
  ["with no servers, the best default route", surveyOf(VAGRANT, ["eth0 200", "eth1 100"]), {}, "192.168.56.11"],
  [
    "private beats public on equal routes",
    surveyOf(["eth0 203.0.113.5/24", "eth1 10.0.0.5/24"], ["eth0", "eth1"]),
    {},
    "10.0.0.5",
  ],
  ["not kube-vip's /32", surveyOf(["eth0 10.0.0.2/32 10.0.0.5/24"], ["eth0"], ["10.0.0.2 lo"]), {}, "10.0.0.5"],
  [
    "not a VIP on loopback",
    surveyOf(["lo 10.0.0.2/32", "eth0 10.0.0.5/24"], ["eth0"], ["10.0.0.2 lo"]),
    {},
    "10.0.0.5",
  ],
  ["static beats DHCPv6", surveyOf(["eth0 fd00::a/64 fd00::b/128,dynamic"], ["eth0"]), {}, "fd00::a"],
  ["not keepalived's secondary", surveyOf(["eth0 10.0.0.5/24 10.0.0.2/24,secondary"], ["eth0"]), {}, "10.0.0.5"],
  [
    "not a VIP that came before the lease",
    surveyOf(["eth0 10.0.0.2/24 10.0.0.5/24,secondary,dynamic"], ["eth0"]),
    {},
    "10.0.0.5",
  ],
  [
    "not a labelled VIP that came first",
    surveyOf(["eth0 10.0.0.2/24,alias 10.0.0.5/24,secondary"], ["eth0"]),
    {},
    "10.0.0.5",
  ],
  [
    "a leased /32 is the machine's own",
    surveyOf(["eth0 198.51.100.7/32 203.0.113.5/32,dynamic"], ["eth0"]),
    {},
    "203.0.113.5",
  ],
  [
    "a VIP if it is asked for by itself",
    surveyOf(["eth0 10.0.0.2/32 10.0.0.5/24"], ["eth0"]),
    { subnet: ["10.0.0.2"] },
    "10.0.0.2",
  ],
  [
    "not a VPN that took the default route",
    surveyOf(["eth0 10.0.0.5/24", "office 10.8.0.2/24"], ["office", "eth0 100"]),
    {},
    "10.0.0.5",
  ],
  [
    "not a VPN to the apiservers, unasked",
    surveyOf(["eth0 10.0.0.5/24", "tailscale0 100.64.0.5/32"], ["eth0"], ["100.64.0.1 tailscale0"]),
    {},
    /no usable IPv4/,
  ],
  [
    "a VPN when asked",
    surveyOf(["eth0 10.0.0.5/24", "tailscale0 100.64.0.5/32"], ["eth0"]),
    { vpn: true },
    "100.64.0.5",
  ],
  [
    "a VPN by name",
    surveyOf(["eth0 10.0.0.5/24", "office 10.8.0.2/24"], ["eth0"]),
    { interface: ["office"] },
    "10.8.0.2",
  ],
  [
    "not a CNI's link within --subnet",
    surveyOf(["eth0 10.0.0.5/24", "cni0 10.244.0.1/24"], []),
    { subnet: ["10.0.0.0/8"] },
    "10.0.0.5",
  ],
  ["an exclusion", surveyOf(VAGRANT, ["eth0"]), { subnet: ["0.0.0.0/0,!10.0.2.0/24"] }, "192.168.56.11"],
  ["an exclusion alone", surveyOf(VAGRANT, ["eth0"]), { subnet: ["!10.0.2.0/24"] }, "192.168.56.11"],
  ["a pattern", surveyOf(VAGRANT, ["eth0"]), { interface: ["eth*", "!eth0"] }, "192.168.56.11"],
  [
    "a pair, on one link",
    surveyOf(DUAL, ["eth0"], ["10.0.0.1 eth0"]),
    { family: ["ipv6,ipv4"] },
    "2001:db8::5,10.0.0.5",
  ],
  ["the apiservers' family", surveyOf(DUAL, ["eth0"], ["fd00::1 eth1"]), {}, "fd00::5"],
  ["half a pair is an error", surveyOf(VAGRANT, ["eth0"]), { family: ["ipv4,ipv6"] }, /no usable IPv6/],
  [
    "DHCPv6 beats SLAAC",
    surveyOf(["eth0 fd00::a/64,dynamic,mngtmpaddr fd00::b/128,dynamic"], ["eth0"], ["fd00::1 eth0"]),
    {},
    "fd00::b",
  ],
  [
    "only a stable IPv6 address",
    surveyOf(["eth0 fd00::1/64,temporary fd00::2/64,deprecated fd00::3/64,tentative fd00::4/64,dynamic"], ["eth0"]),
    {},
    "fd00::4",
  ],
  ["not what a failed DHCP leaves", surveyOf(["eth0 169.254.3.4/16"], ["eth0"]), {}, /no usable IPv4/],
  [
    "an address on loopback that the route names",
    surveyOf(["lo 127.0.0.1/8 10.9.0.5/32", "eth0 fe80::5/64"], ["eth0 20 10.9.0.5"]),
    {},
    "10.9.0.5",
  ],
  [
    "a tie is an error",
    surveyOf(["eth0 10.0.0.5/24 fd00::5/64", "eth1 10.1.0.5/24"], ["eth0", "eth1"]),
    {},
    /nothing tells 10.0.0.5 from 10.1.0.5/,
  ],
];

test.each(CASES)("%s", (_, survey, flags, expected) => {
  const { addresses, failure } = chooseAddresses(survey, selector(flags), []);
  expect(failure ?? addresses.join()).toEqual(
    typeof expected === "string" ? expected : expect.stringMatching(expected),
  );
});

test("the outcome does not depend on the order of links, addresses or routes", () => {
  const property = fc.property(fc.constantFrom(...CASES), fc.infiniteStream(fc.nat()), ([, survey, flags], random) => {
    const shuffle = <T>(items: readonly T[]) =>
      items
        .map((item) => [random.next().value, item] as const)
        .sort(([a], [b]) => a - b)
        .map(([, item]) => item);
    const links = shuffle(survey.links).map((link) => ({ ...link, addresses: shuffle(link.addresses) }));
    const shuffled = { ...survey, links, defaultRoutes: shuffle(survey.defaultRoutes) };
    expect(chooseAddresses(shuffled, selector(flags), [])).toEqual(chooseAddresses(survey, selector(flags), []));
  });
  fc.assert(property, { seed: 7, numRuns: 500 });
});

test("a remembered address stands while it exists and is selected", () => {
  const choose = (remembered: string, flags = {}) =>
    chooseAddresses(surveyOf(VAGRANT, ["eth0"]), selector(flags), [remembered]);
  expect(choose("192.168.56.11")).toMatchObject({ addresses: ["192.168.56.11"], doubt: undefined });
  expect(choose("192.168.56.11", { interface: ["eth0"] }).addresses).toEqual(["10.0.2.15"]);
  expect(choose("192.168.56.99")).toMatchObject({
    addresses: ["10.0.2.15"],
    doubt: expect.stringContaining("may come back"),
  });
  expect(choose("fd00::5").addresses).toEqual(["10.0.2.15"]);
});

test("a remembered pair stays a pair, and a remembered address is awaited while it is tentative", () => {
  const pair = ["2001:db8::5", "10.0.0.5"];
  expect(chooseAddresses(surveyOf(DUAL, ["eth0"]), selector(), pair).addresses).toEqual(pair);
  const booting = surveyOf(["eth0 10.0.0.5/24 fd00::5/64,tentative"], ["eth0"]);
  expect(chooseAddresses(booting, selector(), ["fd00::5"]).doubt).toContain("fd00::5");
});

test("the stored format of version 1 opens, and any other content is named", () => {
  expect(readAddressList(readFileSync("test/fixtures/node-ip-v1.json", "utf8"))).toEqual({
    addresses: ["10.0.0.9", "fd00::9"],
  });
  expect(readAddressList('{"version":2}').fault).toContain("newer");
  for (const text of ["", "10.0.0.9", '{"version":1,"addresses":["127.0.0.1"]}', '{"version":1}'])
    expect(readAddressList(text).fault).toContain("is not like");
});
