import fc from "fast-check";
import { expect, test } from "vitest";
import { type Command, MAX_ELEMENTS_AT_ONCE, transactionsFor } from "../../src/kernel/nftables/ruleset/commands.js";
import { INTEGER, IPV4_ADDRESS } from "../../src/kernel/nftables/ruleset/data-types.js";
import { DesiredRuleset } from "../../src/kernel/nftables/ruleset/desired-ruleset.js";
import { packVerdict, unpackVerdict } from "../../src/kernel/nftables/ruleset/objects.js";
import { ACCEPT, DROP, goto, jump } from "../../src/kernel/nftables/ruleset/statements.js";
import { TrackedMap } from "../../src/kernel/nftables/ruleset/tracked-map.js";
import { baseObjects } from "../../src/proxy/nftables/base-chains.js";
import { BASE_SETS, packEndpoint, unpackEndpoint } from "../../src/proxy/nftables/base-sets.js";
import { frontendObjects } from "../../src/proxy/nftables/frontend-objects.js";
import { assignSlots } from "../../src/proxy/nftables/slots.js";
import type { Frontend } from "../../src/proxy/routing/frontends.js";
import { Plan } from "../../src/proxy/routing/plan.js";
import { readNode } from "../../src/proxy/watch/node.js";
import { readService } from "../../src/proxy/watch/service.js";
import { readSlice } from "../../src/proxy/watch/slice.js";
import { NftablesModel } from "../support/nftables-model.js";
import { BASE_INPUTS, clusterChange, ClusterModel, NODE } from "../support/proxy-model.js";
import { SEEDED } from "../support/scratch.js";

const TABLE = "ip kubemoor_proxy";
const { routes } = BASE_SETS[4].nodePorts;
const objectsOf = (frontend?: Frontend) => (frontend ? frontendObjects(frontend) : []);

/** A desired ruleset with the base chains, a cluster that feeds it, and the kernel that it is written to. */
function newNode() {
  const [cluster, plan] = [new ClusterModel(), new Plan(readNode({ metadata: { name: NODE } }), [4])];
  const [desired, kernel] = [new DesiredRuleset(), new NftablesModel()];
  desired.replace([], baseObjects(4, BASE_INPUTS));
  const write = (afterEach = () => {}) => {
    for (const { before, after } of plan.recompute().changes) desired.replace(objectsOf(before), objectsOf(after));
    const transactions = transactionsFor(desired.takeChanges());
    for (const commands of transactions) {
      kernel.apply(TABLE, commands);
      afterEach();
    }
    return transactions;
  };
  write();
  return { cluster, plan, kernel, write };
}

test.each<[Command, string]>([
  [{ verb: "delete element", set: routes, keys: ["12345678"] }, "no such element"],
  [{ verb: "delete chain", name: "absent" }, "no such chain"],
  [{ verb: "delete chain", name: "refuse" }, "resource busy"],
  [{ verb: "delete set", name: "fronts" }, "resource busy"],
  [{ verb: "add rule", chain: "refuse", rule: [jump("absent")] }, "no such chain"],
  [{ verb: "add element", set: routes, keys: ["12345678"], values: [packVerdict(goto("absent"))] }, "no such chain"],
  [
    { verb: "add element", set: routes, keys: ["12345678", "12345678"], values: [DROP, ACCEPT].map(packVerdict) },
    "another value",
  ],
])("the model refuses the whole of a transaction that ends in a wrong command: %#", (command, why) => {
  const { kernel } = newNode();
  const before = kernel.save();
  expect(() => kernel.apply(TABLE, [{ verb: "flush chain", name: "refuse_output" }, command])).toThrow(why);
  expect(kernel.tables).toEqual(before);
});

test("an address and a port come back from their packed form", () => {
  const property = fc.property(fc.ipV4(), fc.integer({ min: 1, max: 65_535 }), (host, port) => {
    expect([...Buffer.from(IPV4_ADDRESS.pack(host), "latin1")].join(".")).toBe(host);
    for (const [family, each] of [
      [4, host],
      [4, undefined],
      [6, `fd00::${port.toString(16)}`],
      [6, undefined],
    ] as const)
      expect(unpackEndpoint(family, packEndpoint(family, { host: each, port }))).toEqual({ host: each, port });
  });
  fc.assert(property, SEEDED);
});

test("the kernel accepts each batch of differences, and they add up to the whole ruleset", () => {
  const batches = fc.array(fc.array(clusterChange, { minLength: 1, maxLength: 4 }), { minLength: 6, maxLength: 12 });
  const property = fc.property(batches, (all) => {
    const [{ cluster, plan, kernel, write }, fresh] = [newNode(), newNode()];
    for (const batch of all) {
      for (const change of batch) cluster.apply(change, plan);
      expect(write().length).toBeLessThanOrEqual(1);
    }
    expect(write()).toEqual([]);
    cluster.listInto(fresh.plan);
    fresh.write();
    expect(kernel.tables).toEqual(fresh.kernel.tables);
  });
  fc.assert(property, { ...SEEDED, numRuns: 30 });
});

test("between the transactions of a very large change, no packet can reach a missing backend", () => {
  const { cluster, plan, kernel, write } = newNode();
  const expectEverySlotFilled = () => {
    const table = kernel.tables[TABLE]!;
    for (const verdict of Object.values(table["set fronts"]!.entries)) {
      const rules = Object.values(table[`chain ${unpackVerdict(verdict).chain}`]?.entries ?? {}).join();
      const [, count = 0, map] = /mod (\d+) map @(\w+)/.exec(rules) ?? [];
      const slots = Array.from({ length: Number(count) }, (_, slot) => INTEGER.pack(slot));
      expect(slots.filter((slot) => !table[`set ${map}`]!.entries[slot])).toEqual([]);
    }
  };
  const setPods = (index: number, count: number, first = 0) =>
    cluster.apply(
      { type: "slice", index, family: "IPv4", pods: Array.from({ length: count }, (_, at) => 2 + first + at) },
      plan,
    );
  for (const index of [1, 2]) cluster.apply({ type: "service", index, spec: {} as never }, plan);
  setPods(2, MAX_ELEMENTS_AT_ONCE + 1);
  for (const [count, first] of [
    [MAX_ELEMENTS_AT_ONCE + 1, 0],
    [2 * MAX_ELEMENTS_AT_ONCE + 2, 0],
    [200, 1],
  ] as const) {
    setPods(1, count, first);
    expect(write(expectEverySlotFilled).length).toBeGreaterThan(1);
  }
});

test("every backend gets one slot, and one backend more or less among thousands moves only a few", () => {
  const counts = fc.oneof(fc.integer({ min: 1, max: 5000 }), fc.constantFrom(1, 2, 1024, 1025, 4096, 4097));
  const property = fc.property(counts, fc.nat(), (count, pick) => {
    const all = Array.from({ length: count }, (_, at) => IPV4_ADDRESS.pack(`10.244.${at >> 8}.${at & 255}`));
    const [before, after] = [assignSlots(all), assignSlots(all.toSpliced(pick % count, 1))];
    expect(before.toSorted()).toEqual(all.toSorted());
    expect(before.filter((backend, slot) => backend !== after[slot]).length).toBeLessThan(50);
  });
  fc.assert(property, { ...SEEDED, numRuns: 40 });
});

test("a large load balancer has each address once, however many ports it has", () => {
  const ports = Array.from({ length: 20 }, (_, at) => ({ name: `p${at}`, port: 80 + at, nodePort: 30080 + at }));
  const metadata = { name: "web", namespace: "ns", labels: { "kubernetes.io/service-name": "web" } };
  const { plan, write } = newNode();
  const sliceOf = (length: number) => {
    const endpoints = Array.from({ length }, (_, at) => ({
      addresses: [`10.244.${at >> 8}.${at & 255}`],
      nodeName: "far",
    }));
    return readSlice({ metadata, addressType: "IPv4", ports, endpoints });
  };
  const elementsIn = (transactions: ReturnType<typeof write>) =>
    transactions.flat().reduce((sum, command) => sum + ("keys" in command ? command.keys.length : 0), 0);
  const status = { loadBalancer: { ingress: [{ ip: "192.0.2.1" }] } };
  const first = sliceOf(1000);
  plan.changeService(undefined, readService({ metadata, spec: { clusterIP: "10.96.0.9", ports }, status }));
  plan.changeSlice(undefined, first);
  expect(elementsIn(write())).toBe(1000 + 4 * ports.length + 2);
  plan.changeSlice(first, sliceOf(999));
  expect(elementsIn(write())).toBeLessThan(100);
});

test("another program's change is named, even in a write that gives the object its old value again", () => {
  const chains = new TrackedMap<string>(Object.is);
  for (const name of ["same", "changed"]) chains.add(name, "rules");
  chains.takeChanges();
  for (const name of ["same", "changed"]) chains.remove(name);
  chains.add("same", "rules");
  chains.add("changed", "other rules");
  const held = new Map(Object.entries({ same: "flushed", changed: "rules" }));
  expect(chains.compareWith(held, Object.is)).toEqual(["same"]);
});
