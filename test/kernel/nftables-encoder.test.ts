// What kubemoor sends over netlink is what the real nft would have sent, and the host's nft can read and restore it.
import { describe, expect, test } from "vitest";
import type { Host } from "../../lab/network/host.js";
import { resetObjects } from "../../src/balancer/cluster-ip/reset-rules.js";
import { ruleObjects } from "../../src/balancer/cluster-ip/rule.js";
import { virtualAddressRules } from "../../src/balancer/virtual-address.js";
import { WHOLE_TABLE } from "../../src/kernel/nftables/client.js";
import { transactionsFor } from "../../src/kernel/nftables/ruleset/commands.js";
import { DesiredRuleset } from "../../src/kernel/nftables/ruleset/desired-ruleset.js";
import { chain, type NftObject } from "../../src/kernel/nftables/ruleset/objects.js";
import { printCommand } from "../../src/kernel/nftables/ruleset/print.js";
import { jump } from "../../src/kernel/nftables/ruleset/statements.js";
import { type TableName, TABLES } from "../../src/kernel/nftables/tables.js";
import { baseObjects } from "../../src/proxy/nftables/base-chains.js";
import { sampleObjects } from "../../src/proxy/nftables/dry-run.js";
import { nftablesOn, useNetwork } from "../support/kernel.js";
import { BASE_INPUTS } from "../support/proxy-model.js";

const lab = useNetwork();
const NFTS = ["nft", ...(process.env.NEWER_NFT ? [process.env.NEWER_NFT] : [])];

function clusterIpObjects(ip: string, ...hosts: string[]) {
  const fallbacks = hosts.map((host) => ({ host, port: 6443 }));
  return [...ruleObjects({ ip, target: fallbacks[0]!, isLeased: true, fallbacks }, 60_000), ...resetObjects(ip)];
}

const baseWith = (more: object) => baseObjects(4, { ...BASE_INPUTS, ...more });
const RULESETS: [name: string, table: TableName, objects: NftObject[], printed: string][] = [
  ["the IPv4 proxy", TABLES.proxy4, sampleObjects(4), "192.0.2.1 . tcp . 80 . 1 : 192.0.2.9 . 80"],
  ["the IPv6 proxy", TABLES.proxy6, sampleObjects(6), "2001:db8::1 . tcp . 80 . 1 : 2001:db8::9 . 80"],
  ["a virtual address", TABLES.virtualAddress, virtualAddressRules({ host: "fd00::5", port: 6443 }), "[fd00::5]:7444"],
  ["pods on a bridge", TABLES.proxy4, baseWith({ pods: { link: "cni0" }, masqueradeBit: 31 }), 'iifname "cni0"'],
  ["pods by link prefix", TABLES.proxy4, baseWith({ pods: { link: "cali*" }, masqueradeAll: true }), 'iifname "cali*"'],
  ["every address", TABLES.proxy4, baseWith({ nodePortSubnets: ["0.0.0.0/0"], masqueradeBit: 0 }), "0.0.0.0/0"],
  ["an IPv4 ClusterIP", TABLES.balancer, clusterIpObjects("10.96.0.1", "10.0.0.1", "10.0.0.2"), "to 10.0.0.2:6443"],
  ["an IPv6 ClusterIP", TABLES.balancer, clusterIpObjects("fd96::1", "fd00::1", "fd00::2"), "to [fd00::2]:6443"],
];

function desiredOf(objects: NftObject[]) {
  const desired = new DesiredRuleset();
  desired.replace([], objects);
  return desired;
}

const commandsFor = (objects: NftObject[]) => transactionsFor(desiredOf(objects).takeChanges()).flat();

/** The order of a set's elements depends on a random hash seed. */
async function listing(host: Host, nft: string, table: TableName) {
  const text = await host.run([nft, "--stateless", `list table ${table}`]);
  return text.replace(/(?<=elements = \{)[^}]*/g, (elements) => elements.trim().split(/,\s*/).sort().join(",\n"));
}

describe.each(RULESETS)("%s", (_, table, objects, printed) => {
  test.each(NFTS)("lists the same whether netlink or %s loaded it, and survives a save and restore", async (nft) => {
    const [ours, theirs] = [await lab.host(), await lab.host()];
    const client = await nftablesOn(ours);
    const commands = commandsFor(objects);
    await client.transact(table, commands);
    await theirs.run([nft, "-f", "-"], { input: `${commands.map((each) => printCommand(table, each)).join("\n")}\n` });
    const listed = await listing(ours, nft, table);
    expect(listed).toBe(await listing(theirs, nft, table));
    expect(listed).toContain(printed);

    const desired = desiredOf(objects);
    desired.takeChanges();
    expect(desired.compareWith(await client.listTable(table, WHOLE_TABLE))).toEqual([]);

    await ours.run([nft, "-f", "-"], { input: `flush ruleset\n${await ours.run([nft, "list ruleset"])}` });
    expect(await listing(ours, nft, table)).toBe(listed);
  });
});

test.runIf(process.env.NEWER_NFT)("a set that the newer nft made in another table does no harm", async () => {
  const host = await lab.host();
  const theirs = `table ip other { map m { typeof ip daddr . meta l4proto . th dport : verdict; }
    set s { typeof ip saddr . tcp dport; flags interval; elements = { 10.0.0.0/8 . 1-9 }; }
    set t { type ipv4_addr; elements = { 10.0.0.1 }; }; }\n`;
  await host.run([process.env.NEWER_NFT!, "-f", "-"], { input: theirs });
  const client = await nftablesOn(host);
  await client.transact(TABLES.proxy4, commandsFor(sampleObjects(4)));
  expect(await client.listTables()).toEqual(["ip other", TABLES.proxy4]);
  const desired = desiredOf(sampleObjects(4));
  desired.takeChanges();
  expect(desired.compareWith(await client.listTable(TABLES.proxy4, WHOLE_TABLE))).toEqual([]);
  expect(await host.run([process.env.NEWER_NFT!, "list ruleset"])).toContain("goto internal_2_of_backends_");
});

test("a refusal names the object and the errno, and nothing of its transaction is applied", async () => {
  const client = await nftablesOn(await lab.host());
  await expect(client.transact(TABLES.proxy4, commandsFor([chain("first", [[jump("absent")]])]))).rejects.toThrow(
    "the kernel refused to add rule ip kubemoor_proxy first jump absent: ENOENT",
  );
  await client.dryRun(TABLES.proxy4, commandsFor(sampleObjects(4)));
  expect(await client.listTables()).toEqual([]);
});
