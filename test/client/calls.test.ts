// Ordinary calls do what they say, on real apiservers.
import { setTimeout as pause } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { TOKENS } from "../../lab/cluster/cluster.js";
import { widgetCrd } from "../../lab/nodes/controller.js";
import { waitFor } from "../../lab/wait.js";
import type { KubernetesObject } from "../../src/client/index.js";
import { named, useLibrary } from "../support/library.js";

const { adminConf, open } = useLibrary();
type ConfigMap = KubernetesObject & { data: Record<string, string> };
const labelled = (name: string, app: string) => ({ metadata: { name, labels: { app } } });
const namesOf = (objects: KubernetesObject[]) => objects.map(({ metadata }) => metadata!.name).sort();

test("a deletion keeps to its selectors, and a dry run stores nothing", async () => {
  const { cluster, maps } = await open();
  for (const [name, app] of ["a web", "b web", "c db"].map((each) => each.split(" ")))
    await cluster.create(maps, labelled(name!, app!));
  const before = await cluster.list(maps);
  for (const dryRun of [true, "All", ["All"]] as const) {
    await cluster.create(maps, named("new"), { dryRun });
    await cluster.replace(`${maps}/a`, named("a", { x: "1" }), { dryRun });
    await cluster.patch(`${maps}/a`, { data: { x: "1" } }, { dryRun });
    await cluster.update<ConfigMap>(`${maps}/a`, (map) => ({ ...map, data: { x: "1" } }), { dryRun });
    await cluster.delete(`${maps}/a`, { dryRun });
    await cluster.delete(maps, { dryRun });
  }
  expect((await cluster.list(maps)).items).toEqual(before.items);

  await cluster.delete(maps, { labelSelector: "app=web", fieldSelector: "metadata.name!=b" });
  expect(namesOf((await cluster.list(maps)).items)).toEqual(["b", "c"]);
  const then = await cluster.list(maps, { resourceVersion: before.resourceVersion, resourceVersionMatch: "Exact" });
  expect(then.items).toEqual(before.items);
});

test("an unknown field is refused, and the server's warnings reach the caller", async () => {
  const warnings: string[] = [];
  const { cluster, namespace } = await open({ onWarning: (message) => warnings.push(message) });
  const policies = `/apis/networking.k8s.io/v1/namespaces/${namespace}/networkpolicies`;
  const policy = { metadata: { name: "p" }, spec: { podSelector: {}, ingress: [{ _from: [{ podSelector: {} }] }] } };
  const refusal = { name: "ApiError", message: expect.stringContaining('unknown field "spec.ingress[0]._from"') };
  await expect(cluster.create(policies, policy)).rejects.toMatchObject(refusal);
  await cluster.create(policies, policy, { fieldValidation: "Warn" });
  expect(warnings).toEqual(['unknown field "spec.ingress[0]._from"']);
  await expect(cluster.patch(`${policies}/p`, policy)).rejects.toMatchObject({ name: "ApiError" });

  const own: string[] = [];
  await cluster.list("/api/v1/componentstatuses", { onWarning: (message) => own.push(message) });
  expect([own, warnings.length]).toEqual([[expect.stringContaining("deprecated")], 1]);

  const emit = vi.spyOn(process, "emitWarning").mockImplementation(() => {});
  onTestFinished(() => emit.mockRestore());
  const plain = (await open({ log: undefined })).cluster;
  for (const _ of ["first", "again"]) await plain.get("/api/v1/componentstatuses");
  expect(emit.mock.calls).toEqual([[own[0], "KubemoorWarning"]]);
});

test("a refusal that the server gives as 500 is no unknown outcome", async () => {
  const { cluster, maps, namespace } = await open();
  const refused = { name: "ApiError", code: 500 };
  const apply = { type: "apply", fieldManager: "test" } as const;
  await expect(cluster.patch(`${maps}/a`, named("a", { count: 1 }), apply)).rejects.toMatchObject(refused);

  const services = `/api/v1/namespaces/${namespace}/services`;
  await cluster.create(services, { metadata: { name: "web" }, spec: { ports: [{ port: 80 }] } });
  const keyless = { spec: { ports: [{ name: "http" }] } };
  await expect(cluster.patch(`${services}/web`, keyless, { type: "strategic" })).rejects.toMatchObject(refused);

  const hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
  const webhook = {
    name: "dead.example.com",
    clientConfig: { url: "https://127.0.0.1:1" },
    objectSelector: { matchLabels: { app: "guarded" } },
    rules: [{ apiGroups: [""], apiVersions: ["v1"], resources: ["configmaps"], operations: ["CREATE"] }],
    sideEffects: "None",
    admissionReviewVersions: ["v1"],
  };
  await cluster.create(hooks, { metadata: { name: "dead" }, webhooks: [webhook] });
  onTestFinished(async () => void (await cluster.delete(hooks)));
  const guarded = { metadata: { generateName: "g", labels: { app: "guarded" } } };
  const error = await waitFor("the webhook", () =>
    cluster.create(maps, guarded).then(
      () => undefined,
      (each) => each,
    ),
  );
  expect(error).toMatchObject(refused);
});

test("concurrent updates lose nothing, and one that changes nothing writes nothing", async () => {
  const { cluster, maps } = await open({ userAgent: "counter/1.0" });
  await cluster.create(maps, named("n", { count: "0" }), { fieldManager: "founder" });
  // The metadata is dropped on purpose: the write must still carry the version that was read.
  const increment = ({ data }: ConfigMap) => named("n", { count: String(Number(data.count) + 1) }) as ConfigMap;
  await Promise.all(Array.from({ length: 20 }, () => cluster.update(`${maps}/n`, increment)));
  const counted = await cluster.update<ConfigMap>(`${maps}/n`, (same) => same);
  expect(counted.data.count).toBe("20");
  expect(counted.metadata!.managedFields!.map(({ manager }) => manager)).toContain("counter");
  await expect(cluster.update(`${maps}/n`, (() => {}) as never)).rejects.toThrow("must return the object");

  const applier = (await open({ fieldManager: "applier" })).cluster;
  const applied = await applier.patch(`${maps}/b`, named("b", { a: "1" }), { type: "apply" });
  expect(applied.metadata!.managedFields).toMatchObject([{ manager: "applier" }]);
});

test("a cache gives the old object, keeps its indexes, and has several handlers", async () => {
  const { cluster, maps } = await open();
  await cluster.create(maps, labelled("a", "web"));
  const appOf = (object?: KubernetesObject) => object?.metadata!.labels!.app;
  const [first, late] = [[] as string[], [] as string[]];
  const into = (events: string[]) => (event) => events.push(`${event.type} ${appOf(event.old)} ${appOf(event.object)}`);
  const cache = cluster.cache(maps, { onChange: into(first), indexes: { app: appOf } });
  await cache.synced;
  const unsubscribe = cache.subscribe(into(late));
  await cluster.create(maps, labelled("b", "web"));
  await cluster.patch(`${maps}/a`, labelled("a", "db"));
  await waitFor("both changes", () => late.length === 3);
  expect([namesOf(cache.byIndex("app", "web")), namesOf(cache.byIndex("app", "db"))]).toEqual([["b"], ["a"]]);
  unsubscribe();
  await cluster.delete(`${maps}/a`);
  await waitFor("the deletion", () => first.length === 4);
  expect(first).toEqual(["ADDED undefined web", "ADDED undefined web", "MODIFIED web db", "DELETED db db"]);
  expect([late, cache.byIndex("app", "db")]).toEqual([first.slice(0, 3), []]);
  expect(() => cache.byIndex("owner", "a")).toThrow("has no index owner");

  cache.subscribe(({ type }) => void (type === "DELETED" && JSON.parse("")));
  await cluster.delete(maps);
  await expect(cache.done).rejects.toThrow(SyntaxError);
});

test("a leader hands over only once its work has returned, and a candidate that may not use the Lease says so", async () => {
  const { cluster, namespace } = await open();
  const steps: string[] = [];
  const lease = { namespace, name: "chosen", leaseMs: 3000 };
  const stopping = new AbortController();
  const first = cluster.lead({ ...lease, signal: stopping.signal }, async (term) => {
    steps.push("first leads");
    await pause(60_000, undefined, { signal: term }).finally(() =>
      pause(1000).then(() => steps.push("first has ended")),
    );
  });
  await waitFor("a leader", () => steps.length > 0);
  const second = cluster.lead(lease, async () => void steps.push("second leads"));
  stopping.abort();
  await Promise.all([first, second]);
  expect(steps).toEqual(["first leads", "first has ended", "second leads"]);
  await expect(cluster.lead(lease, () => Promise.reject(new Error("a bug")))).rejects.toThrow("a bug");
  const path = `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases/chosen`;
  expect(await cluster.get(path)).toMatchObject({ spec: { holderIdentity: "" } });

  const warnings: string[] = [];
  const kubeconfig = adminConf({ user: { token: TOKENS.nobody } });
  const nobody = (await open({ kubeconfig, onWarning: (message) => warnings.push(message) })).cluster;
  const refused = nobody.lead(lease, async () => void steps.push("nobody leads"));
  await waitFor("a warning", () => warnings.length > 0);
  await nobody.close();
  await refused;
  expect([warnings, steps.length]).toEqual([[expect.stringMatching(/cannot use Lease .*forbidden/)], 3]);
});

test("waitForCrd names what is missing, and resolves once that is served", async () => {
  const { cluster } = await open();
  const name = "widgets.awaited.example.com";
  await expect(cluster.waitForCrd(name, { timeoutMs: 300 })).rejects.toThrow(`CRD ${name} does not exist`);
  const served = cluster.waitForCrd(name);
  await cluster.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", widgetCrd("awaited"));
  await served;
  expect((await cluster.list("/apis/awaited.example.com/v1/widgets")).items).toEqual([]);
});
