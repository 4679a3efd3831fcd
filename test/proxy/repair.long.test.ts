// Whatever another program does to the proxy's tables is undone. The benchmark measures how soon.
import { expect, onTestFinished, test } from "vitest";
import { local, remote } from "../../lab/cluster/services.js";
import { sumMetric } from "../../lab/network/http.js";
import { sleep } from "../../lab/wait.js";
import { IPV4_ADDRESS } from "../../src/kernel/nftables/ruleset/data-types.js";
import { SOURCE } from "../../src/kernel/nftables/ruleset/fields.js";
import { set } from "../../src/kernel/nftables/ruleset/objects.js";
import { shardOf } from "../../src/proxy/nftables/targets.js";
import { nftablesOn } from "../support/kernel.js";
import { EVENTUALLY, kubemoor } from "../support/lab.js";
import { at, R0, R1, reaches, tablesOf, useSites } from "../support/proxy.js";

const lab = useSites();
const TABLE = "ip kubemoor_proxy";
const BACKENDS = `backends_${shardOf({ key: "default/web" })}`;
const tables = () => tablesOf(lab.site);

test.each([
  "flush ruleset",
  `flush table ${TABLE}`,
  `flush chain ${TABLE} internal_2_of_${BACKENDS}`,
  `flush map ${TABLE} fronts`,
  `flush set ${TABLE} hairpins`,
  `flush set ${TABLE} lease`,
  `delete element ${TABLE} ${BACKENDS} { WEB . tcp . 80 . 1 }`,
  `delete element ${TABLE} fronts { WEB . tcp . 80 }; add element ${TABLE} fronts { WEB . tcp . 80 : drop }`,
  `add element ${TABLE} rejected_fronts { 192.0.2.1 . tcp . 80 }`,
  `insert rule ${TABLE} translate_prerouting ip daddr { WEB, 192.0.2.1 } drop`,
  `add chain ${TABLE} extra { type filter hook prerouting priority 0; policy drop; }`,
  `add chain ${TABLE} translate_prerouting { policy drop; }`,
  `add table ${TABLE} { flags dormant; }`,
  "flush map ip6 kubemoor_proxy fronts",
])("%s is undone, and the log names the program", async (damage) => {
  const web = await lab.service("web", { endpoints: [local(0), remote(0)] });
  const proxy = await lab.proxy();
  await lab.caughtUp();
  const before = await tables();
  const nft = lab.site.node.spawn(["nft", damage.replaceAll("WEB", web.clusterIp())]);
  await nft.output();
  await expect.poll(() => proxy.process.stderr, EVENTUALLY).toMatch(/nft \(process \d+\) changed .*; it is repaired/);
  await expect.poll(tables, EVENTUALLY).toEqual(before);
  expect(await lab.site.from.pod.reach(at(web))).toHaveLength(2);
});

test("a reload of rules that were saved earlier is brought up to date, and affinity outlives a repair", async () => {
  const { node, from } = lab.site;
  const web = await lab.service("web", { endpoints: [remote(0)] });
  const endpoints = [0, 1, 2, 3, 4, 5, 6].map((index) => remote(index));
  const sticky = await lab.service("sticky", { spec: { sessionAffinity: "ClientIP" }, endpoints });
  await lab.proxy();
  const saved = await node.run(["nft", "list ruleset"]);
  await web.setEndpoints([remote(1)]);
  await reaches(from.pod, at(web), [R1]);
  await node.nft(`flush ruleset\n${saved}`);
  await reaches(from.pod, at(web), [R1]);

  const chosen = await from.pod.reach(at(sticky));
  for (let round = 0; round < 3; round++) {
    await node.nft(`flush table ${TABLE}`);
    await reaches(from.pod, at(web, { silenceMs: 100 }), [R1], 1);
    expect(await from.pod.reach(at(sticky))).toEqual(chosen);
  }
});

test("a change whose notification was lost is found by comparing everything", async () => {
  const web = await lab.service("web", { endpoints: [remote(0)] });
  const proxy = await lab.proxy();
  await lab.caughtUp();
  const client = await nftablesOn(lab.site.node);
  const noise = set("noise", [SOURCE[4]]);
  const keys = Array.from({ length: 500 }, (_, index) => IPV4_ADDRESS.pack(`10.0.${index >> 8}.${index & 255}`));
  // With a size its hash table is fixed. One that grows refuses elements with EBUSY when they come faster than it can.
  await lab.site.node.nft("table ip other { set noise { type ipv4_addr; size 8192; }; }");
  const churn = [
    { verb: "add element", set: noise, keys, values: [] } as const,
    { verb: "flush set", name: "noise" } as const,
  ];

  proxy.process.child.kill("SIGSTOP");
  // This makes about 50 MB of notifications, and the proxy's buffer holds at most 32.
  for (let round = 0; round < 60; round++) await client.transact("ip other", Array(10).fill(churn).flat());
  await lab.site.node.nft(`delete element ${TABLE} fronts { ${web.clusterIp()} . tcp . 80 }`);
  proxy.process.child.kill("SIGCONT");
  await reaches(lab.site.from.pod, at(web), [R0]);
  expect(proxy.process.stderr).toContain("a program whose notifications were lost changed set fronts");
});

test("a second proxy waits without writing, and takes over when the first stops", async () => {
  const web = await lab.service("web", { endpoints: [remote(0)] });
  const proxy = await lab.proxy();
  const second = lab.spawnProxy(["--masquerade-bit=3"]);
  const mark = () => lab.site.node.run(["nft", `list chain ${TABLE} mark_always`]);
  await expect.poll(() => second.process.stderr, EVENTUALLY).toContain("another kubemoor proxy runs on this node");
  await lab.caughtUp();
  expect(await mark()).toContain("0x00004000");
  expect(proxy.process.stderr).not.toContain("repaired");

  await proxy.process.stop();
  await expect.poll(mark, EVENTUALLY).toContain("0x00000008");
  await second.until("no problem", ({ problems, synced }) => synced && problems.length === 0);
  expect(await lab.site.from.pod.reach(at(web))).toEqual([R0]);
});

test("a program that keeps undoing the repairs slows them down and is reported, until it stops", async () => {
  const web = await lab.service("web", { endpoints: [remote(0)] });
  const proxy = await lab.proxy();
  const rival = lab.site.node.spawn(["sh", "-c", `while sleep 0.05; do nft flush chain ${TABLE} mark_always; done`]);
  onTestFinished(async () => void (await rival.stop()));
  await expect.poll(() => proxy.process.stderr, EVENTUALLY).toContain(`keeps changing nftables table ${TABLE}`);
  expect(await kubemoor(lab.site.node, ["status"])).toMatchObject({ code: 1 });

  const writes = async () =>
    sumMetric(await proxy.metrics(), "kubeproxy_sync_proxy_rules_duration_seconds_count", "IPv4");
  const [before, startedAt, logged] = [await writes(), performance.now(), proxy.process.stderr];
  await sleep(3000);
  expect((await writes()) - before).toBeLessThan(4 + (performance.now() - startedAt) / 700);
  expect(proxy.process.stderr).toBe(logged);

  await rival.stop();
  await proxy.until("the conflict to end", ({ problems }) => problems.length === 0);
  expect(await lab.site.node.run(["nft", `list chain ${TABLE} mark_always`])).toContain("0x00004000");
  expect(await lab.site.from.pod.reach(at(web))).toEqual([R0]);
});

test("a table that another program owns is reported, and written once that program has gone", async () => {
  const web = await lab.service("web", { endpoints: [remote(0)] });
  const proxy = await lab.proxy();
  const owner = lab.site.node.spawn(["nft", "--interactive"]);
  owner.child.stdin.write(`delete table ${TABLE}; add table ${TABLE} { flags owner; }\n`);
  await proxy.until("the failure", ({ problems }) => problems.some(({ message }) => message.includes("its own")));
  expect(await kubemoor(lab.site.node, ["status"])).toMatchObject({ code: 1 });
  const failures = sumMetric(await proxy.metrics(), "kubeproxy_sync_proxy_rules_nftables_sync_failures_total");
  expect(failures).toBeGreaterThan(0);

  await web.setEndpoints([remote(1)]);
  await owner.stop();
  await reaches(lab.site.from.pod, at(web, { silenceMs: 100 }), [R1]);
  await proxy.until("no problem", ({ problems }) => problems.length === 0);
});
