// The sync loop and its tables, in virtual time, against a model of nftables.
import fc from "fast-check";
import { expect, test } from "vitest";
import { seededRandom, VirtualClock } from "../../lab/sim/clock.js";
import { FAMILIES } from "../../src/base/subnet.js";
import { HOUR, MINUTE, SECOND, sleep } from "../../src/base/time/clock.js";
import { silentLog } from "../../src/daemon/log.js";
import { Problems } from "../../src/daemon/problems.js";
import { healthPage } from "../../src/proxy/health.js";
import { Plan } from "../../src/proxy/routing/plan.js";
import type { NftablesAccess } from "../../src/proxy/sync/nftables-access.js";
import { SyncLoop } from "../../src/proxy/sync/sync-loop.js";
import { ProxyTable } from "../../src/proxy/sync/table.js";
import { readNode } from "../../src/proxy/watch/node.js";
import {
  BASE_INPUTS,
  type ClusterChange,
  clusterChange,
  ClusterModel,
  NftablesModel,
  NODE,
} from "../support/proxy-model.js";
import { SEEDED } from "../support/scratch.js";

const [IPV4, IPV6] = ["ip kubemoor_proxy", "ip6 kubemoor_proxy"];
/** This covers the longest backoff (6 s), a check of the kernel (2 s), and the transactions themselves. */
const RECOVERY_MS = 12 * SECOND;

/** A proxy whose transactions can be made slow or failing. */
class SimulatedProxy {
  readonly clock = new VirtualClock();
  readonly problems = new Problems(silentLog);
  readonly plan = new Plan(readNode({ metadata: { name: NODE } }), FAMILIES);
  readonly loop;
  readonly writing = new Set<string>();
  transactions = 0;
  overlaps = 0;
  /** The model refused this many transactions. Injected faults are not counted. */
  refusals = 0;
  latencyMs = 5;
  /** A transaction that timed out has been applied, though the proxy cannot know it. */
  fault: "none" | "fails" | "times out" | "fails in IPv6" = "none";

  constructor(
    readonly cluster = new ClusterModel(),
    readonly kernel = new NftablesModel(),
  ) {
    const { clock, plan, problems } = this;
    const nftables: NftablesAccess = {
      transact: (commands) => this.transact(commands),
      listOutline: async (table) => kernel.outline(table),
      isInUse: async (table, set, element) => kernel.isInUse(table, set, element),
    };
    const tables = FAMILIES.map((family) => new ProxyTable(family, NODE, nftables));
    cluster.listInto(plan);
    this.loop = new SyncLoop(tables, {
      ...{ clock, random: seededRandom(1), log: silentLog, problems },
      yieldToIo: () => sleep(clock, 0),
      prepare() {
        const { changes } = plan.recompute();
        for (const table of tables) table.update(changes, BASE_INPUTS);
      },
      onSynced() {},
      onFailed() {},
    });
  }

  get livez() {
    return healthPage(this.loop, FAMILIES, this.clock.wallTime()).status;
  }

  change(change: ClusterChange) {
    this.cluster.apply(change, this.plan);
    this.loop.request();
  }

  async start() {
    this.loop.request();
    await this.clock.run(100);
    return this;
  }

  private async transact(commands: readonly string[]) {
    const table = commands[0]!.includes(IPV6) ? IPV6 : IPV4;
    this.transactions++;
    if (this.writing.has(table)) this.overlaps++;
    this.writing.add(table);
    await sleep(this.clock, this.latencyMs);
    this.writing.delete(table);
    if (this.fault === "fails" || (this.fault === "fails in IPv6" && table === IPV6)) throw new Error("out of memory");
    try {
      this.kernel.apply(commands);
    } catch (error) {
      this.refusals++;
      throw error;
    }
    if (this.fault === "times out") throw new Error("no result");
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

const step = fc.oneof(
  { weight: 5, arbitrary: clusterChange },
  fc.record({ type: fc.constant("fault"), fault: fc.constantFrom("none", "fails", "times out", "fails in IPv6") }),
  fc.record({ type: fc.constant("latency"), ms: fc.constantFrom(5, 400, 3000) }),
  fc.record({ type: fc.constantFrom("flush ruleset", "flush table", "save", "restore") }),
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
        if (action.type === "flush ruleset") kernel.tables = {};
        else if (action.type === "flush table")
          kernel.apply(Object.keys(kernel.tables).map((name) => `flush table ${name}`));
        // Only the IPv4 table is restored: one that the proxy believes absent is not checked until the hourly full sync.
        else if (saved[IPV4]) kernel.tables[IPV4] = structuredClone(saved[IPV4]);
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
  const faults = fc.constantFrom({ fault: "fails" }, { fault: "times out" }, { latencyMs: 61 * SECOND });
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

test("a lasting failure is reported, changes do not shorten its backoff, and the other family is still written", async () => {
  const proxy = await proxyWithService({ isDualStack: true }).start();
  Object.assign(proxy, { fault: "fails in IPv6", transactions: 0 });
  proxy.change({ type: "slice", index: 1, family: "IPv6", pods: [1] });
  for (let count = 0; count < 100; count++) {
    proxy.change(pods(count));
    await proxy.clock.run(50);
  }
  expect(proxy.transactions).toBeLessThan(25);
  await proxy.clock.run(RECOVERY_MS);
  expect(proxy.problems.list()).toMatchObject([{ topic: "nftables" }]);
  expect(proxy.kernel.tables[IPV4]).toEqual((await freshTables(proxy))[IPV4]);
});

test("an idle proxy writes nothing until the hourly full sync, which repairs a deleted element", async () => {
  const proxy = await proxyWithService().start();
  proxy.kernel.apply([`delete element ${IPV4} cluster_ips {\n10.96.0.1 }`]);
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
  const set = Object.keys(kernel.tables[IPV4]!).find((id) => id.startsWith("set clients_"))!;
  kernel.tables[IPV4]![set]!.entries["192.0.2.7"] = "";
  const before = kernel.save();
  const restarted = await new SimulatedProxy(cluster, kernel).start();
  expect([restarted.loop.lastWrite?.kind, kernel.tables]).toEqual(["full", before]);
});
