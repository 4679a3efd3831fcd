// The informer and the drain watcher, in virtual time, against a model of a control plane.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { HOUR, MINUTE, SECOND } from "../../src/base/time/clock.js";
import { silentLog } from "../../src/daemon/log.js";
import { Problems } from "../../src/daemon/problems.js";
import { BackgroundClient } from "../../src/failover/background-client.js";
import { DEFAULT_STALL_TIMEOUT_MS } from "../../src/failover/watch/stall.js";
import { STALE_AFTER_MS } from "../../src/failover/watch/staleness.js";
import { DrainWatcher, EAGER_RETRY, RARE_RETRY } from "../../src/kube/drains.js";
import { Informer } from "../../src/kube/informer.js";
import { ControlPlaneModel, FAULTS } from "../support/apiserver-model.js";
import type { StoredObject } from "../support/etcd-model.js";
import { faultScript, play } from "../support/fault-script.js";
import { SEEDED } from "../support/scratch.js";

/** This covers a stream that died in silence, and then the longest pause after a refusal. */
const RECOVERY_MS = DEFAULT_STALL_TIMEOUT_MS + MINUTE;
const byName = (objects: Iterable<StoredObject>) => new Map(Array.from(objects, (each) => [each.metadata.name, each]));

const EDITS = fc.array(fc.tuple(fc.constantFrom("put", "put", "delete"), fc.constantFrom("a", "b", "c")), {
  maxLength: 8,
});

function startInformer(seed = 1, watch = {}, plane = new ControlPlaneModel(seed)) {
  const warnings: string[] = [];
  const problems = new Problems({ ...silentLog, warn: (_, message) => warnings.push(message) });
  const changes: [before: StoredObject | undefined, after: StoredObject | undefined][] = [];
  const client = plane.connect();
  const informer = new Informer<StoredObject>(client, "/things", {
    ...{ what: "Things", problems, pageSize: 2, watch },
    onChange: (before, after) => changes.push([before, after]),
  });
  return { plane, client, informer, problems, changes, warnings };
}

describe("an informer", () => {
  test("after any errors, resets and 410s, holds the server's state, and has never gone back in time", async () => {
    let relists = 0;
    await fc.assert(
      fc.asyncProperty(fc.nat(), faultScript([...FAULTS, "answers 403", "refuses watches"]), async (seed, script) => {
        const { plane, informer, problems, changes, warnings } = startInformer(seed, {
          startFromCache: seed % 2 === 0,
        });
        await play(plane, script);
        await plane.clock.run(RECOVERY_MS);
        expect(warnings.join()).not.toContain("history has been replaced");
        relists += Number(plane.lists.length > 1);
        expect(byName(informer.list())).toEqual(plane.etcd.objects());
        expect([informer.hasSynced, problems.list()]).toEqual([true, []]);

        // A consumer that only follows the callbacks must end with the same objects.
        const followed = new Map<string, StoredObject>();
        for (const [before, after] of changes) {
          const { name } = (before ?? after)!.metadata;
          expect(before).toBe(followed.get(name));
          if (before && after)
            expect(Number(after.metadata.resourceVersion)).toBeGreaterThan(Number(before.metadata.resourceVersion));
          if (before && after) expect(after.metadata.uid).toBe(before.metadata.uid);
          if (after) followed.set(name, after);
          else followed.delete(name);
        }
        expect(followed).toEqual(byName(informer.list()));

        informer.close();
        await plane.clock.run(SECOND);
        expect(plane.openStreams).toBe(0);
      }),
      { ...SEEDED, numRuns: 150 },
    );
    expect(relists).toBeGreaterThan(20);
  });

  test.each([
    ["its list's snapshot is compacted between two pages", (plane: ControlPlaneModel) => plane.requests.length === 2],
    ["its watch gets 410", (plane: ControlPlaneModel) => plane.openStreams === 1],
  ])("misses no deletion and no re-creation when %s", async (_, isDue) => {
    const { plane, informer, changes } = startInformer();
    for (const name of ["a", "b", "c", "d", "e", "f", "g"]) plane.etcd.put(name);
    while (!isDue(plane)) await plane.clock.run(1);
    for (const replica of plane.replicas) replica.resetStreams();
    for (const name of ["a", "b"]) plane.etcd.delete(name);
    plane.etcd.put("b");
    plane.etcd.compact();
    await plane.clock.run(SECOND);
    expect(byName(informer.list())).toEqual(plane.etcd.objects());
    expect(changes.filter(([before, after]) => before && after)).toEqual([]);
  });

  test("lists once in an hour of healthy watching, reads one key a minute, and reports nothing", async () => {
    const { plane, warnings } = startInformer();
    await plane.clock.run(HOUR);
    const reads = plane.requests.filter(({ url }) => !url.searchParams.has("watch"));
    expect([plane.lists.length, warnings]).toEqual([1, []]);
    expect(reads.length).toBeLessThan(66);
  });

  test("stays on its replica through a quiet hour, and renews its stream only as planned", async () => {
    const { plane } = startInformer();
    await plane.clock.run(HOUR);
    expect(new Set(plane.watches.map(({ replica }) => replica)).size).toBe(1);
    expect(plane.watches.length).toBeLessThanOrEqual(12);
  });

  test.each([
    ["the others have the changes", false],
    ["the others' history has moved on", true],
  ])("leaves a stuck cache, says so, and stays away, when %s", async (_, isCompacted) => {
    const { plane, informer, warnings } = startInformer();
    await plane.clock.run(SECOND);
    plane.etcd.put("a");
    await plane.clock.run(SECOND);
    const stuck = plane.watches[0]!.replica;
    stuck.set("stale cache");
    plane.etcd.put("b");
    if (isCompacted) plane.etcd.compact();
    await plane.clock.run(DEFAULT_STALL_TIMEOUT_MS + 5 * SECOND);
    expect(byName(informer.list())).toEqual(plane.etcd.objects());
    expect(warnings).toEqual([expect.stringContaining(`${stuck.host}:6443 has not sent changes`)]);
    await plane.clock.run(20 * MINUTE);
    expect(plane.watches.filter(({ replica }) => replica === stuck)).toHaveLength(1);
  });

  test("lists again when a drain moves it, since the drained replica may have had another history", async () => {
    const { plane, client } = startInformer();
    await plane.clock.run(SECOND);
    const drained = plane.watches[0]!.replica;
    client.picker.setMembers(
      client.picker.order.map(({ endpoint, attributes }) => ({
        endpoint,
        ...attributes,
        drained: endpoint.host === drained.host,
      })),
    );
    await plane.clock.run(SECOND);
    expect(plane.lists.map(({ replica }) => replica === drained)).toEqual([true, false]);
  });

  test("whose first list came from a stuck cache is right within 10 s", async () => {
    const { plane: twin } = startInformer();
    await twin.clock.run(SECOND);
    const plane = new ControlPlaneModel();
    plane.replicas[twin.replicas.indexOf(twin.watches[0]!.replica)]!.set("stale cache");
    plane.etcd.put("a");
    const { informer } = startInformer(1, { startFromCache: true }, plane);
    await plane.clock.run(SECOND);
    expect([informer.hasSynced, informer.list()]).toEqual([true, []]);
    await plane.clock.run(9 * SECOND);
    expect(informer.list()).toHaveLength(1);
  });

  test.each([true, false])("sends a slow list to one replica alone, from the cache: %s", async (startFromCache) => {
    const plane = new ControlPlaneModel();
    plane.setAll("slow");
    const { informer } = startInformer(1, { startFromCache }, plane);
    await plane.clock.run(MINUTE);
    expect(informer.hasSynced).toBe(true);
    expect(plane.lists.map(({ url }) => url.searchParams.get("resourceVersion"))).toEqual([
      startFromCache ? "0" : null,
    ]);
  });

  test.each([0, 1, 2])("lists elsewhere within 3 s if replica %i is frozen from the start", async (index) => {
    const plane = new ControlPlaneModel();
    plane.replicas[index]!.set("frozen");
    const { informer } = startInformer(1, { startFromCache: true }, plane);
    await plane.clock.run(3 * SECOND);
    expect(informer.hasSynced).toBe(true);
  });

  test("says that it may be stale while its sole replica is frozen, though the stream stays open", async () => {
    const { plane, problems } = startInformer(1, {}, new ControlPlaneModel(1, 1));
    await plane.clock.run(MINUTE);
    plane.setAll("frozen");
    await plane.clock.run(25 * SECOND);
    expect(problems.list()).toMatchObject([{ message: expect.stringContaining("10.0.0.1:6443 is ") }]);
    plane.setAll("none");
    await plane.clock.run(15 * SECOND);
    expect(problems.list()).toEqual([]);
  });

  test.each(["crashed", "frozen"] as const)("reports nothing when only its own replica has %s", async (fault) => {
    const { plane, warnings } = startInformer();
    await plane.clock.run(MINUTE);
    plane.replicas.find(({ streams }) => streams.size > 0)!.set(fault);
    await plane.clock.run(MINUTE);
    expect([warnings, plane.lists.length]).toEqual([[], 1]);
  });

  test.each([
    ["answers 429", /429/],
    ["answers 500", /500/],
    ["crashed", /ECONNREFUSED/],
    ["resets", /ECONNRESET/],
  ] as const)("says why and since when it is stale while every replica %s, without flooding", async (fault, cause) => {
    const { plane, problems, warnings } = startInformer();
    await plane.clock.run(MINUTE);
    const brokeAt = plane.clock.wallTime();
    plane.setAll(fault);
    for (const replica of plane.replicas) replica.resetStreams();
    await plane.clock.run(STALE_AFTER_MS + SECOND);
    expect(problems.list()).toMatchObject([{ topic: "Things", message: expect.stringMatching(cause) }]);

    await plane.clock.run(10 * MINUTE);
    expect(Date.parse(problems.list()[0]!.since) - brokeAt).toBeLessThan(SECOND);
    expect(warnings.length).toBeLessThanOrEqual(11);
    plane.setAll("none");
    await plane.clock.run(15 * SECOND);
    expect(problems.list()).toEqual([]);
  });

  test("after a restore that undid a change, holds the server's state within 30 s, whatever the version is by then", async () => {
    const versions = new Set<string>();
    await fc.assert(
      fc.asyncProperty(fc.nat(), EDITS, EDITS, EDITS, async (seed, kept, lost, later) => {
        const { plane, informer, warnings } = startInformer(seed);
        const { etcd } = plane;
        for (const [verb, name] of kept) etcd[verb](name);
        const snapshot = etcd.revision;
        await plane.clock.run(SECOND);
        for (const [verb, name] of [...lost, ["put", "last"] as const]) etcd[verb](name);
        await plane.clock.run(10 * SECOND);
        const seen = etcd.revision;

        plane.setAll("crashed");
        etcd.restore(snapshot);
        for (const [verb, name] of later) etcd[verb](name);
        versions.add(etcd.revision < seen ? "lower" : "passed");
        await plane.clock.run(5 * SECOND);
        plane.setAll("none");
        await plane.clock.run(30 * SECOND);
        expect(byName(informer.list())).toEqual(etcd.objects());
        expect(warnings.join()).toContain("history has been replaced");
      }),
      { ...SEEDED, numRuns: 60 },
    );
    expect(versions).toEqual(new Set(["lower", "passed"]));
  });

  test("after any restore, even one that the last change survives, holds the server's state within 2 minutes", async () => {
    const property = fc.asyncProperty(
      fc.nat(),
      EDITS,
      EDITS,
      EDITS,
      fc.boolean(),
      async (seed, kept, lost, later, isCompacted) => {
        const { plane, informer, problems } = startInformer(seed);
        const { etcd } = plane;
        for (const [verb, name] of kept) etcd[verb](name);
        const snapshot = etcd.revision;
        await plane.clock.run(SECOND);
        for (const [verb, name] of lost) etcd[verb](name);
        for (let count = 0; count < 10; count++) etcd.changeAnotherCollection();
        await plane.clock.run(2 * MINUTE);
        const seen = etcd.revision;

        plane.setAll("crashed");
        etcd.restore(snapshot);
        for (const [verb, name] of later) etcd[verb](name);
        while (etcd.revision < seen) etcd.changeAnotherCollection();
        if (isCompacted) etcd.compact();
        await plane.clock.run(5 * SECOND);
        plane.setAll("none");
        await plane.clock.run(2 * MINUTE);
        expect([byName(informer.list()), problems.list()]).toEqual([etcd.objects(), []]);
      },
    );
    await fc.assert(property, { ...SEEDED, numRuns: 40 });
  });

  test.each(["answers 403", "refuses watches"] as const)(
    "keeps its objects, says why, and slows down, while every replica %s",
    async (fault) => {
      const { plane, informer, problems } = startInformer();
      plane.etcd.put("a");
      await plane.clock.run(SECOND);
      plane.setAll(fault);
      for (const replica of plane.replicas) replica.resetStreams();
      await plane.clock.run(10 * MINUTE);
      expect(informer.list()).toHaveLength(1);
      expect(problems.list()).toMatchObject([
        { topic: "Things", message: expect.stringMatching(/cannot watch Things.*403/) },
      ]);
      expect(plane.lists.length).toBeLessThan(40);
    },
  );
});

describe("the drain watcher", () => {
  async function startDrainWatcher(seed = 1, retry = EAGER_RETRY) {
    const plane = new ControlPlaneModel(seed);
    const problems = new Problems(silentLog);
    const client = plane.connect(BackgroundClient);
    const seen = { drained: [] as string[], refusals: 0 };
    plane.etcd.put("cp1");
    await plane.clock.run(SECOND);
    new DrainWatcher(client, problems, retry, ({ drained, refusal }) => {
      seen.drained = [...drained].sort();
      if (refusal) seen.refusals++;
    });
    await plane.clock.run(SECOND);
    const refuse = (fault: "answers 401" | "answers 403" | "answers 404") => {
      plane.setAll(fault);
      for (const replica of plane.replicas) replica.resetStreams();
    };
    return { plane, client, problems, seen, refuse };
  }

  test("knows the drains again after any faults, and never makes a replica count as in use", async () => {
    await fc.assert(
      fc.asyncProperty(fc.nat(), faultScript([...FAULTS, "answers 403"]), async (seed, script) => {
        const { plane, client, seen } = await startDrainWatcher(seed);
        await play(plane, script, () => expect(client.picker.order.some(({ connections }) => connections)).toBe(false));
        // A stream that died in silence is given up after 10 minutes.
        await plane.clock.run(12 * MINUTE);
        expect(seen.drained).toEqual([...plane.etcd.objects().keys()].sort());
      }),
      { ...SEEDED, numRuns: 25 },
    );
  });

  test.each(["answers 403", "answers 404"] as const)(
    "keeps a drain while every replica %s for a moment, and forgets it if that lasts",
    async (fault) => {
      const { plane, problems, seen, refuse } = await startDrainWatcher();
      refuse(fault);
      await plane.clock.run(10 * SECOND);
      expect(seen.drained).toEqual(["cp1"]);
      await plane.clock.run(3 * MINUTE);
      expect([seen.drained, problems.list()]).toEqual([[], []]);
      plane.setAll("none");
      await plane.clock.run(30 * SECOND);
      expect(seen.drained).toEqual(["cp1"]);
    },
  );

  test.each([
    ["a balancer", EAGER_RETRY, 160],
    ["another client", RARE_RETRY, 25],
  ])(
    "%s that is refused while a cluster starts is soon back, and an hour of refusals costs few requests",
    async (_, retry, most) => {
      const { plane, seen, refuse } = await startDrainWatcher(1, retry);
      refuse("answers 403");
      await plane.clock.run(10 * SECOND);
      plane.setAll("none");
      plane.etcd.put("cp2");
      await plane.clock.run(30 * SECOND);
      expect(seen.drained).toEqual(["cp1", "cp2"]);
      seen.refusals = 0;
      refuse("answers 403");
      await plane.clock.run(60 * MINUTE);
      expect(seen.refusals).toSatisfy((count: number) => count > 10 && count <= most);
    },
  );

  test("keeps a drain for as long as its credentials are rejected", async () => {
    const { plane, seen, refuse } = await startDrainWatcher();
    refuse("answers 401");
    await plane.clock.run(20 * MINUTE);
    expect(seen.drained).toEqual(["cp1"]);
  });
});
