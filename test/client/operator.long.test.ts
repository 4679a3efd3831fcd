// What an operator relies on, through the failures of a replica: its watches of custom resources, and examples/operator.ts.
import { readFileSync, writeFileSync } from "node:fs";
import { transformSync } from "esbuild";
import { expect, onTestFinished, test } from "vitest";
import { widgetCrd } from "../../lab/nodes/controller.js";
import { installConsumer } from "../../lab/setup/consumer.js";
import { sleep, waitFor } from "../../lab/wait.js";
import { OutcomeUnknownError } from "../../src/client/index.js";
import { named, record, useLibrary } from "../support/library.js";

const { lab, replica, adminConf, open } = useLibrary();
const CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

test("a watch of a custom resource that only its own replica has served loses no event when that fails", async () => {
  const { cluster, healthy, inUse } = await open();
  await healthy(3);
  const widgets = "/apis/cold.example.com/v1/widgets";
  await cluster.create(CRDS, widgetCrd("cold"));
  await waitFor("the CRD", () => cluster.list(widgets));
  const relists: Error[] = [];
  const watch = record(cluster.watch(widgets, { onRelist: (cause) => relists.push(cause) }));
  await sleep(500);
  await cluster.create(widgets, { apiVersion: "cold.example.com/v1", kind: "Widget", metadata: { name: "w" } });
  await watch.reach(1);

  const victim = await inUse();
  const other = lab.cluster.replicas.find((each) => each !== victim)!;
  await cluster.patch(`${widgets}/w`, { metadata: { labels: { step: "0" } } });
  const repair = await lab.inflict(victim, "freeze");
  for (let step = 1; step <= 20; step++)
    await other.request(`${widgets}/w`, "PATCH", { metadata: { labels: { step: String(step) } } });
  await watch.reach(22);
  expect([watch.events.length, relists]).toEqual([22, []]);
  await repair();
});

test("a watch passes over replicas that have restarted for the one that still has its history", async () => {
  const { cluster, maps, healthy, inUse } = await open();
  await healthy(3);
  const relists: Error[] = [];
  const watch = cluster.watch(maps, { onRelist: (cause) => relists.push(cause) });
  await cluster.create(maps, named("a"));
  await watch.next();
  await cluster.patch(`${maps}/a`, { data: { step: "first" } });
  await watch.next();

  // The watch reads nothing meanwhile, so it resumes from before both restarts.
  const victim = await inUse();
  const repair = await lab.inflict(victim, "crash");
  await waitFor("another replica", async () => (await inUse()) !== victim);
  const next = await inUse();
  for (const step of "12345") await cluster.patch(`${maps}/a`, { data: { step } });
  await Promise.all([repair(), next.restart()]);
  await healthy(3);
  const rest = record(watch);
  await rest.reach(5);
  expect([rest.events, relists]).toEqual([Array(5).fill("MODIFIED a"), []]);
});

test("an update whose replica loses etcd under it is sent again, and applied once", async () => {
  const { cluster, maps, healthy, inUse } = await open();
  await healthy(3);
  await cluster.create(maps, named("n", { count: "0" }));
  let repair = async () => {};
  let calls = 0;
  const outcome = await cluster
    .update<{ data }>(`${maps}/n`, async (map) => {
      if (calls++ === 0) repair = await lab.inflict(await inUse(), "etcd partition");
      return { ...map, data: { count: String(Number(map.data.count) + 1) } };
    })
    .catch((error) => error);
  await repair();
  expect(outcome).not.toBeInstanceOf(OutcomeUnknownError);
  expect([calls, (await cluster.get<{ data }>(`${maps}/n`)).data]).toEqual([1, { count: "1" }]);
});

test("two instances of the example have one leader, and keep up through each fault and the leader's end", async () => {
  const { cluster, namespace, maps, healthy } = await open();
  await healthy(3);
  const project = installConsumer(lab.cluster.path("project"), 1);
  const { code } = transformSync(readFileSync("examples/operator.ts", "utf8"), { loader: "ts" });
  writeFileSync(`${project}/operator.mjs`, code);
  const instances = [0, 1].map(() =>
    lab.hub.spawn([process.execPath, "operator.mjs"], { cwd: project, env: { KUBECONFIG: adminConf() } }),
  );
  onTestFinished(async () => void (await Promise.all(instances.map((each) => each.stop()))));
  const leaders = () => instances.filter(({ stdout, running }) => running && /(^|\n)leading\n$/.test(stdout));
  await instances[0]!.until("a leader", () => leaders().length > 0);

  const greetings = `/apis/example.com/v1/namespaces/${namespace}/greetings`;
  const greet = async (text: string) => {
    const greeting = (name) => ({ apiVersion: "example.com/v1", kind: "Greeting", metadata: { name }, spec: { text } });
    const apply = { type: "apply", fieldManager: "test" } as const;
    for (const name of "abc")
      await waitFor("a write", () => cluster.patch(`${greetings}/${name}`, greeting(name), apply));
    const state = async () => [
      (await cluster.list<{ data }>(maps)).items.map(({ data }) => data.text),
      (await cluster.list<{ metadata; status }>(greetings)).items.map(
        ({ metadata, status }) => status?.observedGeneration === metadata.generation,
      ),
    ];
    await expect.poll(state, { timeout: 30_000 }).toEqual([Array(3).fill(text), Array(3).fill(true)]);
    expect(leaders()).toHaveLength(1);
  };
  await greet("hello");
  for (const [index, fault] of (["freeze", "unplug", "etcd partition"] as const).entries()) {
    const repair = await lab.inflict(replica(index), fault);
    await greet(fault);
    await repair();
    await healthy(3);
  }
  await cluster.delete(`${maps}/a`);
  await waitFor("the ConfigMap to come back", () => cluster.get(`${maps}/a`));

  const [leader] = leaders();
  leader!.signal("SIGTERM");
  expect([await leader!.exited, leader!.stdout]).toEqual([0, "leading\nno longer leading\n"]);
  await greet("goodbye");
});
