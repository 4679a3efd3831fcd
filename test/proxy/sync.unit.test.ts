// The sync loop and its tables, in virtual time, against a model of nftables.
import fc from "fast-check";
import { expect, test } from "vitest";
import { seededRandom, VirtualClock } from "../../lab/sim/clock.js";
import { FAMILIES } from "../../src/base/subnet.js";
import { HOUR, MINUTE, SECOND, sleep } from "../../src/base/time/clock.js";
import { silentLog } from "../../src/daemon/log.js";
import { Problems } from "../../src/daemon/problems.js";
import type { NftablesAccess } from "../../src/kernel/nftables/client.js";
import type { Transaction } from "../../src/kernel/nftables/ruleset/commands.js";
import type { ListingScope } from "../../src/kernel/nftables/ruleset/desired-ruleset.js";
import type { TableName } from "../../src/kernel/nftables/tables.js";
import { healthPage } from "../../src/proxy/health.js";
import { Plan } from "../../src/proxy/routing/plan.js";
import { SyncLoop } from "../../src/proxy/sync/sync-loop.js";
import { ProxyTable } from "../../src/proxy/sync/table.js";
import { readNode } from "../../src/proxy/watch/node.js";
import { type ModelTable, NftablesModel } from "../support/nftables-model.js";
import { BASE_INPUTS, type ClusterChange, clusterChange, ClusterModel, NODE } from "../support/proxy-model.js";
import { SEEDED } from "../support/scratch.js";

const [IPV4, IPV6] = ["ip kubemoor_proxy", "ip6 kubemoor_proxy"] as const;
/** This covers the longest backoff (6 s), the pause after a slow repair (9 s), and the end of a conflict (5 s). */
const RECOVERY_MS = 25 * SECOND;

/** A proxy whose transactions can be made slow or failing. */
class SimulatedProxy {
  readonly clock = new VirtualClock();
  readonly problems = new Problems(silentLog);
  readonly plan = new Plan(readNode({ metadata: { name: NODE } }), FAMILIES);
  readonly loop;
  readonly writing = new Set<string>();
  readonly warnings: string[] = [];
  readonly syncedFamilies: number[] = [];
  readonly listings: ListingScope[] = [];
  readMs = 0;
  transactions = 0;
  ipv6Transactions = 0;
  overlaps = 0;
  /** The model refused this many transactions. Injected faults are not counted. */
  refusals = 0;
  latencyMs = 5;
  /** A transaction whose reply was lost has been applied, though the proxy cannot know it. */
  fault: "none" | "fails" | "is applied, but fails" | "fails in IPv6" = "none";

  constructor(
    readonly cluster = new ClusterModel(),
    readonly kernel = new NftablesModel(),
  ) {
    const { clock, plan, problems } = this;
    const nftables: NftablesAccess = {
      transact: (table, commands) => this.transact(table, commands),
      listTable: async (table, scope) => {
        this.listings.push(scope);
        if (this.readMs > 0) await sleep(clock, this.readMs);
        return kernel.list(table, scope);
      },
    };
    const log = { ...silentLog, warn: (_: object, message: string) => void this.warnings.push(message) };
    const tables = FAMILIES.map((family) => new ProxyTable(family, { nftables, clock, log, problems }));
    cluster.listInto(plan);
    this.loop = new SyncLoop(tables, {
      ...{ clock, random: seededRandom(1), problems },
      readForeignChanges: () => kernel.changes.splice(0),
      yieldToIo: () => sleep(clock, 0),
      prepare() {
        const { changes } = plan.recompute();
        for (const table of tables) table.update(changes, BASE_INPUTS);
      },
      onTableSynced: (family) => this.syncedFamilies.push(family),
      onSynced() {},
      onFailed() {},
    });
  }

  get livez() {
    return healthPage(this.loop, FAMILIES, this.clock.wallTime()).status;
  }

  change(change: ClusterChange) {
    this.cluster.apply(change, this.plan);
    this.loop.request(`web-${change.index}`);
  }

  async start() {
    this.loop.request();
    await this.clock.run(100);
    return this;
  }

  private async transact(table: TableName, commands: Transaction) {
    this.transactions++;
    if (table === IPV6) this.ipv6Transactions++;
    if (this.writing.has(table)) this.overlaps++;
    this.writing.add(table);
    await sleep(this.clock, this.latencyMs);
    this.writing.delete(table);
    if (this.fault === "fails" || (this.fault === "fails in IPv6" && table === IPV6)) throw new Error("out of memory");
    try {
      this.kernel.apply(table, commands);
    } catch (error) {
      this.refusals++;
      throw error;
    }
    if (this.fault === "is applied, but fails") throw new Error("no result");
  }
}

const freshTables = async ({ cluster }: SimulatedProxy) => (await new SimulatedProxy(cluster).start()).kernel.tables;
const pods = (...all: number[]): ClusterChange => ({ type: "slice", index: 1, family: "IPv4", pods: all });

function proxyWithService(spec = {}) {
  const proxy = new SimulatedProxy();
  for (const change of [{ type: "service", index: 1, spec } as ClusterChange, pods(1)])
    proxy.cluster.apply(change, proxy.plan);
  return proxy;
}

function emptied(objects: ModelTable, ids: readonly string[]) {
  for (const id of ids) objects[id]!.entries = {};
  return objects;
}

const step = fc.oneof(
  { weight: 5, arbitrary: clusterChange },
  fc.record({
    type: fc.constant("fault"),
    fault: fc.constantFrom("none", "fails", "is applied, but fails", "fails in IPv6"),
  }),
  fc.record({ type: fc.constant("latency"), ms: fc.constantFrom(5, 400, 3000) }),
  fc.record({ type: fc.constant("save") }),
  fc.record({
    type: fc.constantFrom("delete table", "flush table", "empty an object", "restore"),
    table: fc.constantFrom(IPV4, IPV6),
    pick: fc.nat(),
    isNotificationLost: fc.boolean(),
  }),
);
const history = fc.array(fc.tuple(step, fc.constantFrom(0, 3, 50, 3000)), { minLength: 8, maxLength: 20 });

test("after any changes and faults, the kernel soon holds what a fresh start writes, and writes never overlap", async () => {
  const property = fc.asyncProperty(history, async (steps) => {
    const proxy = await proxyWithService().start();
    const { kernel, clock } = proxy;
    let [saved, wasTampered] = [kernel.save(), false];
    for (const [action, pauseMs] of steps) {
      if (action.type === "service" || action.type === "slice") proxy.change(action);
      else if (action.type === "fault") proxy.fault = action.fault;
      else if (action.type === "latency") proxy.latencyMs = action.ms;
      else if (action.type === "save") saved = kernel.save();
      else {
        wasTampered = true;
        kernel.tamper(action.table, (objects) => {
          if (action.type === "delete table") return undefined;
          if (action.type === "restore") return structuredClone(saved[action.table]);
          const ids = Object.keys(objects);
          const chains = ids.filter((id) => id.startsWith("chain "));
          return emptied(objects, action.type === "flush table" ? chains : ids.splice(action.pick % ids.length, 1));
        });
        if (action.isNotificationLost) Object.assign(kernel.changes.at(-1)!, { program: undefined, sets: "all" });
      }
      await clock.run(pauseMs);
    }
    Object.assign(proxy, { fault: "none", latencyMs: 5 });
    await clock.run(RECOVERY_MS);

    expect(kernel.tables).toEqual(await freshTables(proxy));
    expect([proxy.overlaps, proxy.loop.waitingSince, proxy.problems.list()]).toEqual([0, undefined, []]);
    // A retry would hide an invalid transaction, so none may be refused unless somebody else changed the kernel.
    if (!wasTampered) expect(proxy.refusals).toBe(0);
  });
  await fc.assert(property, { ...SEEDED, numRuns: 40 });
});

test("nothing is written before the first request, or after stop", async () => {
  const proxy = proxyWithService();
  await proxy.clock.run(2 * HOUR);
  expect([proxy.transactions, proxy.livez]).toEqual([0, 200]);
  await (await proxy.start()).loop.stop();
  const { transactions } = proxy;
  proxy.change(pods(2));
  await proxy.clock.run(MINUTE);
  expect(proxy.transactions).toBe(transactions);
});

test("a lone change is one partial transaction at once, and a storm is coalesced to about ten a second", async () => {
  const proxy = await proxyWithService().start();
  proxy.transactions = 0;
  proxy.change(pods(1, 2));
  await proxy.clock.run(10);
  expect([proxy.transactions, proxy.loop.lastWrite?.kind]).toEqual([1, "partial"]);

  for (let count = 0; count < 300; count++) {
    proxy.change(pods(count % 250));
    await proxy.clock.run(10);
  }
  await proxy.clock.run(250);
  expect(proxy.transactions).toBeLessThan(45);
  expect(proxy.kernel.tables).toEqual(await freshTables(proxy));
});

test("/livez fails once the oldest unwritten change has waited a minute, and later changes do not reset that", async () => {
  const faults = fc.constantFrom({ fault: "fails" }, { latencyMs: 61 * SECOND });
  const property = fc.asyncProperty(faults, fc.integer({ min: 1, max: MINUTE - 2 }), async (fault, secondChangeMs) => {
    const proxy = Object.assign(await proxyWithService().start(), fault);
    proxy.change(pods(2));
    await proxy.clock.run(secondChangeMs);
    proxy.change(pods(3));
    await proxy.clock.run(MINUTE - secondChangeMs - 1);
    expect(proxy.livez).toBe(200);
    await proxy.clock.run(1);
    expect(proxy.livez).toBe(503);
    Object.assign(proxy, { fault: "none", latencyMs: 5 });
    await proxy.clock.run(RECOVERY_MS);
    expect(proxy.livez).toBe(200);
  });
  await fc.assert(property, { ...SEEDED, numRuns: 8 });
});

test("a lasting failure is reported, changes do not shorten its backoff, and the other family is written at once", async () => {
  const proxy = await proxyWithService({ isDualStack: true }).start();
  Object.assign(proxy, { fault: "fails in IPv6", ipv6Transactions: 0 });
  proxy.change({ type: "slice", index: 1, family: "IPv6", pods: [1] });
  for (let count = 0; count < 100; count++) {
    proxy.change(pods(count));
    await proxy.clock.run(50);
  }
  expect(proxy.ipv6Transactions).toBeLessThan(12);
  await proxy.clock.run(RECOVERY_MS);
  proxy.syncedFamilies.length = 0;
  proxy.change(pods(200));
  await proxy.clock.run(20);
  expect(new Set(proxy.syncedFamilies)).toEqual(new Set([4]));
  expect(proxy.problems.list()).toMatchObject([{ topic: "nftables" }]);
  expect(proxy.kernel.tables[IPV4]).toEqual((await freshTables(proxy))[IPV4]);
});

test("another program's change is undone within a second, by one transaction, and logged", async () => {
  const proxy = await proxyWithService().start();
  proxy.transactions = 0;
  proxy.kernel.tamper(IPV4, (objects) => emptied(objects, ["set fronts", "chain refuse"]));
  await proxy.clock.run(SECOND);
  expect([proxy.transactions, proxy.kernel.tables]).toEqual([1, await freshTables(proxy)]);
  expect(proxy.warnings).toEqual([
    `firewall (process 7) changed chain refuse, set fronts in nftables table ${IPV4}; it is repaired`,
  ]);
});

test("a program that undoes each repair gets at most two a second, and is reported once", async () => {
  const proxy = await proxyWithService().start();
  const fight = async (ms: number) => {
    for (let elapsed = 0; elapsed < ms; elapsed += 20) {
      if (Object.keys(proxy.kernel.tables[IPV4]!["set fronts"]!.entries).length > 0)
        proxy.kernel.tamper(IPV4, (objects) => emptied(objects, ["set fronts"]));
      await proxy.clock.run(20);
    }
  };
  await fight(5 * SECOND);
  const [before, warnings] = [proxy.transactions, proxy.warnings.length];
  await fight(20 * SECOND);
  expect(proxy.transactions - before).toSatisfy((count: number) => count >= 20 && count <= 40);
  expect([proxy.warnings.length, proxy.problems.list()]).toMatchObject([warnings, [{ topic: `nftables ${IPV4}` }]]);
  await proxy.clock.run(RECOVERY_MS);
  expect([proxy.problems.list(), proxy.kernel.tables]).toEqual([[], await freshTables(proxy)]);
});

test("an idle proxy writes nothing until the hourly comparison, which finds a change that was never notified", async () => {
  const proxy = await proxyWithService().start();
  emptied(proxy.kernel.tables[IPV4]!, ["set cluster_ips"]);
  proxy.transactions = 0;
  await proxy.clock.run(10 * SECOND);
  proxy.clock.pause(HOUR - 20 * SECOND);
  await proxy.clock.run(5 * SECOND);
  expect(proxy.transactions).toBe(0);
  await proxy.clock.run(10 * SECOND);
  expect(proxy.kernel.tables).toEqual(await freshTables(proxy));
});

test("a restart keeps the clients in a session affinity set", async () => {
  const { cluster, kernel } = await proxyWithService({ sessionAffinity: "ClientIP" }).start();
  const set = Object.keys(kernel.tables[IPV4]!).find((id) => id.startsWith("set affinity_"))!;
  kernel.tables[IPV4]![set]!.entries["192.0.2.7"] = "";
  const before = kernel.save();
  const restarted = await new SimulatedProxy(cluster, kernel).start();
  expect([restarted.loop.lastWrite?.kind, kernel.tables]).toEqual(["full", before]);
});

test("a quiet Service's change is written at once while another Service changes without pause", async () => {
  const proxy = await proxyWithService().start();
  proxy.change({ type: "service", index: 2, spec: {} } as ClusterChange);
  for (let count = 1; count <= 600; count++) {
    proxy.change(pods(count % 250));
    const isQuietOnesTurn = count % 151 === 0;
    if (isQuietOnesTurn) proxy.change({ type: "slice", index: 2, family: "IPv4", pods: [count] });
    await proxy.clock.run(11);
    if (isQuietOnesTurn) expect(proxy.kernel.tables).toEqual(await freshTables(proxy));
  }
});

test("the hourly comparison reads the table in parts, and a change waits for one part at most", async () => {
  const proxy = proxyWithService();
  for (const index of [2, 3, 4]) {
    const large = Array.from({ length: 2000 }, (_, at) => 10 + at);
    proxy.cluster.apply({ type: "service", index, spec: {} } as ClusterChange, proxy.plan);
    proxy.cluster.apply({ type: "slice", index, family: "IPv4", pods: large }, proxy.plan);
  }
  await proxy.start();
  Object.assign(proxy, { readMs: 100, transactions: 0 }).listings.length = 0;
  proxy.clock.pause(HOUR - SECOND);
  while (proxy.listings.length < 2) await proxy.clock.run(50);
  proxy.change(pods(7));
  await proxy.clock.run(120);
  expect(proxy.transactions).toBe(1);
  await proxy.clock.run(10 * SECOND);
  const read = proxy.listings.flatMap(({ sets, chains }) => [
    ...Array.from(sets, (name) => `set ${name}`),
    ...Array.from(chains, (name) => `chain ${name}`),
  ]);
  expect(read.toSorted()).toEqual(Object.keys(proxy.kernel.tables[IPV4]!).toSorted());
  expect(proxy.warnings).toEqual([]);
});
