import { describe, expect, onTestFinished, test } from "vitest";
import { sleep, waitFor } from "../../lab/wait.js";
import { audit, libraryDriver, Workload } from "../../lab/cluster/workload.js";
import { OutcomeUnknownError } from "../../src/client/index.js";
import { named, record, useLibrary } from "../support/library.js";

const { lab, replica, open } = useLibrary();

test("through every fault no read fails, no write is applied twice, and a watch sees each event once and in order", async () => {
  const { cluster, maps, namespace, healthy, inUse } = await open();
  await healthy(3);
  const workload = new Workload(libraryDriver(cluster, namespace), 40);
  onTestFinished(() => workload.stop());
  for (const fault of ["unplug", "freeze", "etcd partition", "crash", "stop"] as const) {
    const repair = await lab.inflict(await inUse(), fault);
    const seen = workload.account.events.length;
    await waitFor(`events after the ${fault}`, () => workload.account.events.length > seen + 50);
    await repair();
    await healthy(3);
  }
  await workload.stop();

  const { account } = workload;
  const stored = (await cluster.list<{ data }>(maps)).items.map(({ data }) => Number(data.serial));
  await waitFor("the watch to catch up", () => account.events.length >= stored.length);
  expect(audit(account, stored)).toEqual({ appliedTwice: 0, missing: 0, lost: 0, repeated: 0, reordered: 0 });
  expect(account.failedReads).toBe(0);
  expect([...account.failedWrites.values()].filter((error) => !(error instanceof OutcomeUnknownError))).toEqual([]);
});

describe("watches", () => {
  test("what exists comes first, a cache says when it has it all, and close() ends both quietly", async () => {
    const { cluster, maps, namespace } = await open();
    for (const name of ["a", "b", "c"]) await cluster.create(maps, named(name));
    const watch = record(cluster.watch(maps, { pageSize: 2 }));
    const cache = cluster.cache(maps, { pageSize: 2 });
    expect(cache.hasSynced).toBe(false);
    await cache.synced;
    expect([cache.hasSynced, cache.list().length]).toEqual([true, 3]);

    await watch.reach(3);
    await cluster.patch(`${maps}/a`, { data: { x: "1" } });
    await cluster.delete(`${maps}/b`);
    await watch.reach(5);
    expect(watch.events).toEqual(["ADDED a", "ADDED b", "ADDED c", "MODIFIED a", "DELETED b"]);
    await waitFor("the cache to follow", () => !cache.get("b", namespace));
    expect(cache.get("a", namespace)).toMatchObject({ data: { x: "1" } });

    const aborted = record(cluster.watch(maps, { signal: AbortSignal.timeout(200) }));
    await expect(aborted.ended).rejects.toMatchObject({ name: "TimeoutError" });
    await cluster.close();
    await Promise.all([watch.ended, cache.done]);
  });

  test("after 410 Gone it yields the difference, deletions and replacements included", async () => {
    const { cluster, maps } = await open({ discover: false });
    for (const name of ["changed", "deleted", "replaced", "same"]) await cluster.create(maps, named(name));
    const warnings: string[] = [];
    const watch = record(cluster.watch(maps, { onRelist: ({ message }) => warnings.push(message) }));
    await watch.reach(4);

    // A restarted apiserver has no history from before its start.
    const repair = await lab.inflict(replica(0), "crash");
    for (const value of ["1", "2"]) await replica(1).request(`${maps}/changed`, "PATCH", { data: { value } });
    for (const name of ["deleted", "replaced"]) await replica(1).request(`${maps}/${name}`, "DELETE");
    for (const name of ["replaced", "new"]) await replica(1).request(maps, "POST", named(name));
    await repair();
    await watch.reach(9);
    await cluster.create(maps, named("last"));
    await watch.reach(10);
    expect(watch.events.slice(4)).toEqual([
      "DELETED deleted",
      "DELETED replaced",
      "MODIFIED changed",
      "ADDED replaced",
      "ADDED new",
      "ADDED last",
    ]);
    expect(warnings).toEqual([expect.stringContaining("too old resource version")]);
  });

  test("it does not go back in time on a lagging replica", async () => {
    const { cluster, maps, healthy, inUse } = await open({
      servers: [replica(0).address, replica(1).address],
      discover: false,
    });
    await healthy(2);
    const ahead = await inUse();
    await cluster.create(maps, named("old"));
    const watch = record(cluster.watch(maps));
    await watch.reach(1);

    const catchUp = await lab.inflict(ahead === replica(0) ? replica(1) : replica(0), "etcd partition");
    await cluster.delete(`${maps}/old`);
    await cluster.create(maps, named("new"));
    await watch.reach(3);
    await lab.inflict(ahead, "freeze");
    await lab.hub.run(["ss", "--kill", "--tcp", `dst ${ahead.address}`]);
    await sleep(2000);
    await catchUp();
    await replica(2).request(maps, "POST", named("last"));
    await watch.reach(4);
    expect(watch.events).toEqual(["ADDED old", "DELETED old", "ADDED new", "ADDED last"]);
  });

  test("it notices when its own stream stalls, though the replica is fine", async () => {
    const { cluster, maps } = await open({ discover: false });
    await cluster.create(maps, named("before"));
    const watch = record(cluster.watch(maps, { stallTimeoutMs: 2000 }));
    await watch.reach(1);
    await cluster.create(maps, named("streamed"));
    await watch.reach(2);

    // Like a middlebox that has lost its state, this drops the open connections' packets and lets new ones work.
    const ports = [
      ...(await lab.hub.run(["ss", "-Htn", `dst ${replica(0).address}`])).matchAll(/10\.77\.0\.1:(\d+)/g),
    ].map(([, port]) => port);
    await lab.hub.nft(
      `table inet stall { chain in { type filter hook input priority 0; tcp dport { ${ports} } drop; }; }`,
    );
    onTestFinished(() => lab.hub.nft("delete table inet stall"));
    await replica(1).request(maps, "POST", named("after"));
    await waitFor("the event", () => watch.events.includes("ADDED after"), 12_000);
    expect(watch.events).toHaveLength(3);
  });

  test("a slow consumer holds the server back, and then gets everything", async () => {
    const { cluster, maps } = await open({ discover: false });
    await cluster.create(maps, named("big"));
    const watch = cluster.watch<{ metadata; data }>(maps, { stallTimeoutMs: 1000 });
    await watch.next();
    const pending = watch.next();
    for (let index = 0; index < 60; index++)
      await cluster.patch(`${maps}/big`, { data: { index: String(index), filler: "é".repeat(150_000) } });
    await sleep(1200);

    const unsent = (await replica(0).host.run(["ss", "-Htn", "sport = :6443"]))
      .trim()
      .split("\n")
      .map((line) => Number(line.split(/\s+/)[2]));
    expect(Math.max(...unsent)).toBeGreaterThan(0);
    const received = [(await pending).value!];
    while (received.length < 60) received.push((await watch.next()).value!);
    expect(received.map(({ object }) => [Number(object.data.index), object.data.filler.length])).toEqual(
      Array.from({ length: 60 }, (_, index) => [index, 150_000]),
    );
  });
});
