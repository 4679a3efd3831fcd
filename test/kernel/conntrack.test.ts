// src/kernel/conntrack.ts on entries that real packets made, as the real conntrack program lists them.
import { expect, test } from "vitest";
import { Agent } from "../../lab/network/agent.js";
import type { Host } from "../../lab/network/host.js";
import { openUdpFlows } from "../../lab/network/udp-flows.js";
import type { forgetFlows } from "../../src/kernel/conntrack.js";
import { onHost, useNetwork, WITHOUT_CAPABILITIES } from "../support/kernel.js";

const FRONTENDS = { 4: "10.96.0.1", 6: "fd96::1" } as const;
const NEIGHBOURS = { 4: "10.96.0.2", 6: "fd96::2" } as const;
const lab = useNetwork();

/** Port 80 of each frontend and neighbour leads to the host's 8080, and port 81 to its 8081, which drops everything. */
async function hostWithDnat(zoneRules: string = ""): Promise<Host> {
  const host = await lab.host();
  await host.nft(`table inet test {
    chain zones { type filter hook output priority raw; ${zoneRules} }
    chain dnat_out { type nat hook output priority -100
      ${[80, 81]
        .flatMap((port) => [
          `ip daddr 10.96.0.0/16 meta l4proto { tcp, udp } th dport ${port} dnat ip to ${host.ipv4}:${8000 + port}`,
          `ip6 daddr fd96::/64 meta l4proto { tcp, udp } th dport ${port} dnat ip6 to [${host.ipv6}]:${8000 + port}`,
        ])
        .join("\n")}
    }
    chain silence { type filter hook input priority 0; th dport 8081 drop; }
  }`);
  await host.sysctl("net/netfilter/nf_conntrack_udp_timeout", "600");
  return host;
}

async function entries(host: Host, family: 4 | 6, ...filter: string[]): Promise<string[]> {
  return (await host.run(["conntrack", "-L", "-f", `ipv${family}`, ...filter])).split("\n").filter(Boolean);
}

test.each([4, 6] as const)(
  "TCP entries are listed and deleted by frontend, backend and state: IPv%i",
  async (family) => {
    const host = await hostWithDnat();
    const own = family === 4 ? host.ipv4 : host.ipv6;
    const agent = new Agent(host);
    await agent.serve([own], [8080]);
    const [open, silent] = [80, 81].map((port) => ({ host: FRONTENDS[family], port }));
    await agent.hold(open!);
    await agent.hold({ host: NEIGHBOURS[family], port: 80 });
    await agent.probe(open!, 1);
    await agent.probe({ ...open!, protocol: "udp" }, 1);
    await agent.probe({ ...silent!, silenceMs: 50 }, 1);
    const toFrontend = (...filter: string[]) => entries(host, family, "--orig-dst", FRONTENDS[family], ...filter);

    const [established] = await toFrontend("-p", "tcp", "--state", "ESTABLISHED");
    const client = { host: own, port: Number(/sport=(\d+)/.exec(established!)![1]) };
    expect(await onHost(host, (kernel, each) => Promise.all(each.map(kernel.listFlows)), [open!, silent!])).toEqual([
      [{ client, translatedClient: client, frontend: open, backend: { host: own, port: 8080 } }],
      [],
    ]);
    const dnat = await onHost(host, (kernel, each) => Promise.all(each.map(kernel.listDnatFlows)), [open!.host, own]);
    expect(dnat.map((flows) => flows.map(({ frontend }) => frontend.port).sort())).toEqual([[80, 80, 80, 81], []]);

    const forget = (port: number, backendPort: number, which: Parameters<typeof forgetFlows>[2]) =>
      onHost(host, (kernel, { frontend, backend, only }) => kernel.forgetFlows(frontend, backend, only), {
        frontend: { host: FRONTENDS[family], port },
        backend: { host: own, port: backendPort },
        only: which,
      });
    await forget(80, 8080, "unanswered");
    await forget(80, 8081, "all");
    await forget(80, 8080, [{ ...client, port: 1 }]);
    expect(await toFrontend()).toHaveLength(4);
    await forget(81, 8081, "unanswered");
    expect(await toFrontend()).toHaveLength(3);
    await forget(80, 8080, [client]);
    expect(await toFrontend()).toHaveLength(2);
    await forget(80, 8080, "all");
    expect(await toFrontend()).toEqual([expect.stringMatching(/^udp /)]);
    expect(await entries(host, family, "--orig-dst", NEIGHBOURS[family])).toHaveLength(1);
  },
);

test.each([4, 6] as const)(
  "one pass deletes every stale UDP entry, in any zone, and no other: IPv%i",
  async (family) => {
    const host = await hostWithDnat(`
    udp sport 10000-10009 ct zone set 7
    udp sport 10010-10019 ct original zone set 8
    udp sport 10020-10029 ct reply zone set 9
  `);
    await openUdpFlows(host, [FRONTENDS[family]], 81, 20_000);
    await openUdpFlows(host, [NEIGHBOURS[family]], 80, 5000);
    const before = String(await entries(host, family, "--orig-dst", FRONTENDS[family]));
    for (const zone of ["zone=7", "zone-orig=8", "zone-reply=9"]) expect(before).toContain(zone);

    const result = await onHost(
      host,
      (kernel, input) => kernel.forgetUdpFlows(input.family, ({ frontend }) => frontend.host === input.stale),
      { family, stale: FRONTENDS[family] },
    );
    expect(result).toEqual({ listed: expect.toSatisfy((listed) => listed >= 25_000), deleted: 20_000 });
    expect(await entries(host, family, "--orig-dst", FRONTENDS[family])).toEqual([]);
    expect(await entries(host, family, "--orig-dst", NEIGHBOURS[family])).toHaveLength(5000);
  },
);

test("an entry that has already gone is no failure, and is not counted", async () => {
  const host = await hostWithDnat();
  await openUdpFlows(host, [FRONTENDS[4]], 81, 5000);
  const results = await onHost(host, (kernel) =>
    Promise.all([1, 2, 3].map(() => kernel.forgetUdpFlows(4, () => true))),
  );
  const sum = (field: "listed" | "deleted") => results.reduce((total, result) => total + result[field], 0);
  expect(results.filter(({ refusal }) => refusal)).toEqual([]);
  expect(sum("listed")).toBeGreaterThan(5000);
  // Two deletes that race in the kernel could both succeed, but nfnetlink takes one at a time.
  expect(sum("deleted")).toBe(5000);
});

test("a delete spares the client's next flow from the same port, which has the same id and another backend", async () => {
  const host = await lab.host();
  const flow = "-p udp -s 10.244.0.2 -d 10.96.0.1 --sport 5000 --dport 53 -q 10.244.0.2 --reply-port-dst 5000 -t 600";
  const openTo = (backend: string) => `conntrack -I ${flow} --reply-port-src 53 -r ${backend}`;
  // On one core, the kernel gives the new entry the memory of the old, and so its id.
  const onOneCore = ["taskset", "--cpu-list", (await host.run(["sh", "-c", "cut -d' ' -f39 /proc/self/stat"])).trim()];
  await host.run([...onOneCore, "sh", "-c", openTo("10.244.1.1")]);
  const replace = `PATH=${process.env.PATH}; conntrack -D -p udp && ${openTo("10.244.1.2")}`;
  const result = await onHost(
    host,
    (kernel, script) =>
      kernel.forgetUdpFlows(4, ({ backend }) => {
        if (backend.host !== "10.244.1.1") return false;
        process.getBuiltinModule("node:child_process").execSync(script);
        return true;
      }),
    replace,
    onOneCore,
  );
  expect(result).toMatchObject({ deleted: 0 });
  expect(await entries(host, 4, "-p", "udp")).toEqual([expect.stringContaining("src=10.244.1.2")]);
});

test("a refusal names the object, the errno and the capability", async () => {
  const host = await lab.host();
  await onHost(host, (kernel) => kernel.requireConntrack());
  const messages = await onHost(
    host,
    (kernel) =>
      Promise.all([kernel.requireConntrack(), kernel.forgetUdpFlows(6, () => true)].map((call) => call.catch(String))),
    undefined,
    WITHOUT_CAPABILITIES,
  );
  expect(messages).toEqual([
    expect.stringMatching(/read conntrack's statistics: EPERM.*CAP_NET_ADMIN/),
    expect.stringMatching(/list IPv6 conntrack entries: EPERM.*CAP_NET_ADMIN/),
  ]);
});
