import { readFileSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { readAddressList } from "../../src/api/annotations/node-addresses.js";
import { resolveSettings } from "../../src/config/settings.js";
import { chooseAddresses } from "../../src/node-ip/choose/choose.js";
import { reviewChoice } from "../../src/node-ip/choose/review.js";
import type { HostNetwork } from "../../src/node-ip/host-network.js";
import { inputsOf } from "../../src/node-ip/save/memory.js";
import { parseStateFile } from "../../src/node-ip/save/state-file.js";
import { NODE_IP_SETTINGS } from "../../src/node-ip/settings.js";
import { SEEDED } from "../support/scratch.js";

/** Links are written as "eth0 10.0.0.5/24 10.0.0.9/32,dynamic", defaults as "eth0 100", and servers as "10.0.0.1 eth0". */
function networkOf(links: string[], defaults: string[], servers: string[] = []): HostNetwork {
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

const CASES: [what: string, network: HostNetwork, flags: object, expected: string | RegExp][] = [
  [
    "the link to the apiservers beats a NAT default",
    networkOf(VAGRANT, ["eth0"], ["192.168.56.10 eth1"]),
    {},
    "192.168.56.11",
  ],
  [
    "a control-plane node's own apiserver counts",
    networkOf(VAGRANT, ["eth0"], ["192.168.56.11 lo"]),
    {},
    "192.168.56.11",
  ],
  ["with no servers, the best default route", networkOf(VAGRANT, ["eth0 200", "eth1 100"]), {}, "192.168.56.11"],
  [
    "private beats public on equal routes",
    networkOf(["eth0 203.0.113.5/24", "eth1 10.0.0.5/24"], ["eth0", "eth1"]),
    {},
    "10.0.0.5",
  ],
  ["not kube-vip's /32", networkOf(["eth0 10.0.0.2/32 10.0.0.5/24"], ["eth0"], ["10.0.0.2 lo"]), {}, "10.0.0.5"],
  [
    "not a VIP on loopback",
    networkOf(["lo 10.0.0.2/32", "eth0 10.0.0.5/24"], ["eth0"], ["10.0.0.2 lo"]),
    {},
    "10.0.0.5",
  ],
  [
    "a permanent /128 beside SLAAC may be the machine's own, or a VIP",
    networkOf(["eth0 fd01::21/128 fd01::aaaa/64,mngtmpaddr,dynamic"], ["eth0"]),
    {},
    /nothing tells whether fd01::21 is a floating VIP; choose it with --subnet fd01::21/,
  ],
  [
    "that /128, chosen",
    networkOf(["eth0 fd01::21/128 fd01::aaaa/64,mngtmpaddr"], ["eth0"]),
    { subnet: ["fd01::21"] },
    "fd01::21",
  ],
  [
    "that /128, ruled out",
    networkOf(["eth0 fd01::21/128 fd01::aaaa/64,mngtmpaddr"], ["eth0"]),
    { subnet: ["!fd01::21"] },
    "fd01::aaaa",
  ],
  ["static beats DHCPv6", networkOf(["eth0 fd00::a/64 fd00::b/128,dynamic"], ["eth0"]), {}, "fd00::a"],
  ["not keepalived's secondary", networkOf(["eth0 10.0.0.5/24 10.0.0.2/24,secondary"], ["eth0"]), {}, "10.0.0.5"],
  [
    "not a VIP that came before the lease",
    networkOf(["eth0 10.0.0.2/24 10.0.0.5/24,secondary,dynamic"], ["eth0"]),
    {},
    "10.0.0.5",
  ],
  [
    "not a labelled VIP that came first",
    networkOf(["eth0 10.0.0.2/24,alias 10.0.0.5/24,secondary"], ["eth0"]),
    {},
    "10.0.0.5",
  ],
  [
    "a leased /32 is the machine's own",
    networkOf(["eth0 198.51.100.7/32 203.0.113.5/32,dynamic"], ["eth0"]),
    {},
    "203.0.113.5",
  ],
  [
    "a VIP if it is asked for by itself",
    networkOf(["eth0 10.0.0.2/32 10.0.0.5/24"], ["eth0"]),
    { subnet: ["10.0.0.2"] },
    "10.0.0.2",
  ],
  [
    "not a VPN that took the default route",
    networkOf(["eth0 10.0.0.5/24", "office 10.8.0.2/24"], ["office", "eth0 100"]),
    {},
    "10.0.0.5",
  ],
  [
    "not a VPN to the apiservers, unasked",
    networkOf(["eth0 10.0.0.5/24", "tailscale0 100.64.0.5/32"], ["eth0"], ["100.64.0.1 tailscale0"]),
    {},
    /no usable IPv4/,
  ],
  [
    "a VPN when asked",
    networkOf(["eth0 10.0.0.5/24", "tailscale0 100.64.0.5/32"], ["eth0"]),
    { vpn: true },
    "100.64.0.5",
  ],
  [
    "a VPN by name",
    networkOf(["eth0 10.0.0.5/24", "office 10.8.0.2/24"], ["eth0"]),
    { interface: ["office"] },
    "10.8.0.2",
  ],
  [
    "not a CNI's link within --subnet",
    networkOf(["eth0 10.0.0.5/24", "cni0 10.244.0.1/24"], []),
    { subnet: ["10.0.0.0/8"] },
    "10.0.0.5",
  ],
  ["an exclusion", networkOf(VAGRANT, ["eth0"]), { subnet: ["0.0.0.0/0,!10.0.2.0/24"] }, "192.168.56.11"],
  ["an exclusion alone", networkOf(VAGRANT, ["eth0"]), { subnet: ["!10.0.2.0/24"] }, "192.168.56.11"],
  ["a pattern", networkOf(VAGRANT, ["eth0"]), { interface: ["eth*", "!eth0"] }, "192.168.56.11"],
  [
    "a pair, on one link",
    networkOf(DUAL, ["eth0"], ["10.0.0.1 eth0"]),
    { family: ["ipv6,ipv4"] },
    "2001:db8::5,10.0.0.5",
  ],
  ["the apiservers' family", networkOf(DUAL, ["eth0"], ["fd00::1 eth1"]), {}, "fd00::5"],
  [
    "a selector that matches nothing is named",
    networkOf(VAGRANT, ["eth0"]),
    { subnet: ["172.16.0.0/12,!172.17.0.0/16"] },
    /no usable IPv4 address matches --subnet 172.16.0.0\/12,!172.17.0.0\/16$/,
  ],
  ["half a pair is an error", networkOf(VAGRANT, ["eth0"]), { family: ["ipv4,ipv6"] }, /no usable IPv6/],
  [
    "DHCPv6 beats SLAAC",
    networkOf(["eth0 fd00::a/64,dynamic,mngtmpaddr fd00::b/128,dynamic"], ["eth0"], ["fd00::1 eth0"]),
    {},
    "fd00::b",
  ],
  [
    "only a stable IPv6 address",
    networkOf(["eth0 fd00::1/64,temporary fd00::2/64,deprecated fd00::3/64,tentative fd00::4/64,dynamic"], ["eth0"]),
    {},
    "fd00::4",
  ],
  ["not what a failed DHCP leaves", networkOf(["eth0 169.254.3.4/16"], ["eth0"]), {}, /no usable IPv4/],
  [
    "an address on loopback that the route names",
    networkOf(["lo 127.0.0.1/8 10.9.0.5/32", "eth0 fe80::5/64"], ["eth0 20 10.9.0.5"]),
    {},
    "10.9.0.5",
  ],
  [
    "a tie is an error",
    networkOf(["eth0 10.0.0.5/24 fd00::5/64", "eth1 10.1.0.5/24"], ["eth0", "eth1"]),
    {},
    /nothing tells 10.0.0.5 from 10.1.0.5/,
  ],
];

test.each(CASES)("%s", (_, network, flags, expected) => {
  const { addresses, failure } = chooseAddresses(network, selector(flags), []);
  expect(failure ?? addresses.join()).toEqual(
    typeof expected === "string" ? expected : expect.stringMatching(expected),
  );
});

test("the outcome does not depend on the order of links, addresses or routes", () => {
  const property = fc.property(fc.constantFrom(...CASES), fc.infiniteStream(fc.nat()), ([, network, flags], random) => {
    const shuffle = <T>(items: readonly T[]) =>
      items
        .map((item) => [random.next().value, item] as const)
        .sort(([a], [b]) => a - b)
        .map(([, item]) => item);
    const links = shuffle(network.links).map((link) => ({ ...link, addresses: shuffle(link.addresses) }));
    const shuffled = { ...network, links, defaultRoutes: shuffle(network.defaultRoutes) };
    expect(chooseAddresses(shuffled, selector(flags), [])).toEqual(chooseAddresses(network, selector(flags), []));
  });
  fc.assert(property, { ...SEEDED, numRuns: 500 });
});

test("an address from format version 1 is kept while it exists and is selected", () => {
  const choose = (ip: string, flags = {}) => chooseAddresses(networkOf(VAGRANT, ["eth0"]), selector(flags), [{ ip }]);
  expect(choose("192.168.56.11")).toMatchObject({ addresses: ["192.168.56.11"], doubts: [] });
  expect(choose("192.168.56.11", { interface: ["eth0"] }).addresses).toEqual(["10.0.2.15"]);
  expect(choose("192.168.56.99")).toMatchObject({
    addresses: ["10.0.2.15"],
    doubts: [{ reason: expect.stringContaining("may come back"), wait: "settle" }],
  });
  expect(choose("fd00::5").addresses).toEqual(["10.0.2.15"]);
  const late = chooseAddresses(networkOf([VAGRANT[0]!, "eth1"], ["eth0"]), selector(), [{ ip: "192.168.56.11" }]);
  expect(late.doubts).toContainEqual(expect.objectContaining({ wait: "all", remedy: "--interface eth0" }));
});

test("a previous pair stays a pair, and a previous address is awaited while it is tentative", () => {
  const pair = ["2001:db8::5", "10.0.0.5"];
  const saved = pair.map((ip) => ({ ip }));
  expect(chooseAddresses(networkOf(DUAL, ["eth0"]), selector(), saved).addresses).toEqual(pair);
  const booting = networkOf(["eth0 10.0.0.5/24 fd00::5/64,tentative"], ["eth0"]);
  expect(chooseAddresses(booting, selector(), [{ ip: "fd00::5" }]).doubts[0]!.reason).toContain("fd00::5");
});

test.each([
  ["its link is missing", "10.1.0.5", [], /no usable IPv4 address is on eth1, where 10.1.0.5 was chosen before/],
  ["its link has no address", "10.1.0.5", ["eth1"], /is on eth1/],
  ["its link has only the other family", "10.1.0.5", ["eth1 fd01::5/64"], /is on eth1/],
  ["its link has only a VIP", "10.1.0.5", ["eth1 10.1.0.100/32"], /is on eth1/],
  ["its link has only SLAAC so far", "fd01::5", ["eth1 fd01::aaaa/64,mngtmpaddr"], /is on eth1/],
  ["its link has a new lease", "10.1.0.5", ["eth1 10.7.0.9/24,dynamic"], /^10.7.0.9$/],
  ["its link has another name", "10.1.0.5", ["enp2s0 10.1.0.5/24,dynamic"], /^10.1.0.5$/],
])("a saved lease, when %s", (_, ip, links, expected) => {
  const network = networkOf(["eth0 10.0.2.15/24,dynamic fd00::15/64", ...links], ["eth0"]);
  const { addresses, failure } = chooseAddresses(network, selector(), [{ ip, link: "eth1", origin: "DHCP" }]);
  expect(failure ?? addresses.join()).toMatch(expected);
});

test.each([
  ["a lease", "DHCP", "10.1.0.6/24,dynamic", undefined],
  ["a lease", "static", "10.1.0.6/24,dynamic", "--forget once"],
  ["a static address", "static", "10.1.0.6/24", "--forget once"],
  ["a static address", "DHCP", "192.168.9.9/24", "--forget once"],
] as const)("%s in place of a saved %s address is sure only if both are leases", (_, origin, address, remedy) => {
  const network = networkOf([`eth0 ${address}`], ["eth0"]);
  const { doubts } = chooseAddresses(network, selector(), [{ ip: "10.1.0.5", link: "eth0", origin }]);
  expect(doubts).toEqual([{ reason: expect.stringContaining("may come back"), wait: "settle", remedy }]);
});

test.each([
  ["a port", undefined, "10.77.0.11 eth0", ["settle"]],
  ["a port, with no --server", undefined, undefined, ["none"]],
  ["a port, with the apiservers in the chosen subnet", undefined, "10.0.2.11 eth0", []],
  ["an idle tunnel", "sit", "10.77.0.11 eth0", []],
])("a link that is down and is %s", (_, kind, server, waits) => {
  const network = networkOf([VAGRANT[0]!], ["eth0"], server ? [server] : []);
  const down = { name: "late0", kind, isUp: false, hasCarrier: false, isPort: false, addresses: [] };
  const { doubts } = chooseAddresses({ ...network, links: [...network.links, down] }, selector(), []);
  expect(doubts.map(({ wait }) => wait)).toEqual(waits);
});

test.each([
  ["directly", "192.168.56.10 eth1"],
  ["by a route of its own", "10.9.0.11 eth1"],
])(
  "a choice by the default route gives way at the next boot to an address that reaches the apiservers %s",
  (_, server) => {
    const addresses = [{ ip: "10.0.2.15", link: "eth0", origin: "DHCP" }] as const;
    const review = (provisionalInBoot?: string, network = networkOf(VAGRANT, ["eth0"], [server])) =>
      reviewChoice(network, selector(), { addresses, provisionalInBoot }, "this");
    const kept = { choice: { addresses: ["10.0.2.15"] } };
    expect(review("this")).toMatchObject({
      ...kept,
      isProvisional: true,
      warning: expect.stringContaining("until the next boot"),
    });
    expect(review("last")).toMatchObject({ choice: { addresses: ["192.168.56.11"] }, isProvisional: false });
    expect(review(undefined)).toMatchObject({
      ...kept,
      isProvisional: false,
      warning: expect.stringContaining("--forget"),
    });

    const booting = networkOf([VAGRANT[0]!, "eth1"], ["eth0"], [server.replace("eth1", "eth0")]);
    expect(review("last", booting)).toMatchObject({
      ...kept,
      isProvisional: true,
      awaited: expect.stringContaining("eth1"),
    });
    expect(review("this", booting).awaited).toBeUndefined();
  },
);

test("whichever links are late, a saved address is chosen again or nothing is", () => {
  const chosen = CASES.filter(([, , , expected]) => typeof expected === "string");
  const property = fc.property(
    fc.constantFrom(...chosen),
    fc.infiniteStream(fc.boolean()),
    ([, network, flags], isLate) => {
      const { addresses, candidates } = chooseAddresses(network, selector(flags), []);
      const saved = addresses.map((ip) => ({ ...candidates.find((each) => each.chosen && each.address === ip)!, ip }));
      const links = network.links.map((link) => (isLate.next().value ? { ...link, addresses: [] } : link));
      expect([addresses, []]).toContainEqual(chooseAddresses({ ...network, links }, selector(flags), saved).addresses);
    },
  );
  fc.assert(property, { ...SEEDED, numRuns: 500 });
});

test("the order and the ports of the flags' values do not make other inputs", () => {
  const inputs = (flags: object) => inputsOf(selector(flags));
  expect(inputs({ server: ["b:6443, a"], subnet: ["!10.0.2.0/24,10.0.0.0/8"] })).toBe(
    inputs({ server: ["a:443", "b"], subnet: ["10.0.0.0/8", "!10.0.2.0/24"] }),
  );
  expect(inputs({ family: ["ipv4,ipv6"] })).not.toBe(inputs({ family: ["ipv6,ipv4"] }));
});

test("the stored formats open, and any other content is named", () => {
  const released = readFileSync("test/fixtures/stored/4d8c12b/node-ip.json", "utf8");
  expect(parseStateFile(released)).toEqual({ choices: [{ addresses: [{ ip: "10.0.0.9" }, { ip: "fd00::9" }] }] });
  expect(parseStateFile('{"version":3}').error).toContain("newer");
  expect(readAddressList('{"version":2}').error).toContain("newer");
  for (const text of ["", "10.0.0.9", '{"version":1,"addresses":["127.0.0.1"]}', '{"version":1}']) {
    expect(readAddressList(text).error).toContain("is not valid: it should be like");
    expect(parseStateFile(text).error).toContain("is damaged");
  }
});
