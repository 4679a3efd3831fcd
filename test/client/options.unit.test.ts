// No option is dropped: each is in the request, or the call throws before anything is sent.
import fc from "fast-check";
import { expect, test } from "vitest";
import { resourceKindOf } from "../../src/api/request-path.js";
import { warningsIn } from "../../src/api/warnings.js";
import { SECOND } from "../../src/base/time/clock.js";
import { connect, WorkQueue } from "../../src/client/index.js";
import { KubeConfig } from "../../src/client/client-node/index.js";
import { ApiClient } from "../../src/kube/api-client.js";
import { ControlPlaneModel } from "../support/apiserver-model.js";
import { SEEDED } from "../support/scratch.js";

const SECRETS = "/api/v1/namespaces/a/secrets";
const LOG = "/api/v1/namespaces/a/pods/web/log";
const PROXIED = "/api/v1/namespaces/a/pods/web/proxy/jobs";

/** Resolves to the error or to what was sent. */
async function attempt(verb: string, path: string, options: object, body: object = {}) {
  const plane = new ControlPlaneModel(1);
  const client = plane.connect();
  const sent: string[] = [];
  client.transport.channelFor = () => ({
    dropIdle() {},
    send: (_, request) => new Promise(() => sent.push(`${decodeURIComponent(request.path)} ${request.body ?? ""}`)),
  });
  const args = ["create", "replace", "patch"].includes(verb) ? [path, body, options] : [path, options];
  let error: Error | undefined;
  new ApiClient(client)[verb](...args).catch((failure) => (error = failure));
  await plane.clock.run(SECOND / 10);
  return { error, sent };
}

test("any mix of the API's options, on any verb and path, is sent whole or refused", async () => {
  const values = {
    labelSelector: "app=web",
    fieldSelector: "type=Opaque",
    dryRun: "All",
    fieldManager: "me",
    fieldValidation: "Warn",
    resourceVersion: "4711",
    resourceVersionMatch: "Exact",
    gracePeriodSeconds: 77,
    propagationPolicy: "Orphan",
    force: true,
    limit: 13,
    namespace: "elsewhere",
  };
  const outcomes = { sent: 0, refused: 0 };
  await fc.assert(
    fc.asyncProperty(
      fc.constantFrom("get", "list", "create", "replace", "patch", "delete"),
      fc.constantFrom(SECRETS, `${SECRETS}/one`),
      fc.subarray(Object.entries(values), { minLength: 1, maxLength: 2 }),
      async (verb, path, options) => {
        const { error, sent } = await attempt(verb, path, Object.fromEntries(options));
        outcomes[error ? "refused" : "sent"]++;
        if (error) return void expect([error.name, sent]).toEqual(["TypeError", []]);
        for (const [name, value] of options) expect(sent[0]).toContain(`${name}=${value}`);
      },
    ),
    { ...SEEDED, numRuns: 300 },
  );
  expect(Math.min(outcomes.sent, outcomes.refused)).toBeGreaterThan(30);
});

test.each([
  ["delete", `${SECRETS}/one`, { labelSelector: "a=b" }, "is one object"],
  ["delete", `${SECRETS}/one`, { query: { labelSelector: "a=b" } }, "is one object"],
  ["delete", SECRETS, { labelSelector: "" }, "empty selector"],
  ["delete", SECRETS, { labelSelector: undefined }, "empty selector"],
  ["delete", SECRETS, { labelSelector: { app: "web" } }, "must be text"],
  ["delete", SECRETS, { labelselector: "a=b" }, "delete has no option labelselector"],
  ["delete", SECRETS, { preconditions: { UID: "1" } }, "no option UID"],
  ["delete", SECRETS, { fieldSelector: "," }, "empty selector"],
  ["delete", SECRETS, { labelSelector: " ", query: { fieldSelector: ["", ""] } }, "empty selector"],
  ["delete", `${SECRETS}?fieldSelector=,,`, {}, "empty selector"],
  ["delete", `${SECRETS}/one?labelSelector=a`, {}, "is one object"],
  ["delete", SECRETS, { query: new URLSearchParams("labelSelector=a") }, "must be a plain object"],
  ["delete", SECRETS, new Map([["labelSelector", "a"]]), "must be an object"],
  ["delete", `${SECRETS}/one`, { preconditions: { uid: undefined } }, "preconditions.uid is empty"],
  ["delete", `${SECRETS}/one`, { preconditions: { uid: "1", resourceVersion: null } }, "resourceVersion is empty"],
  ["delete", `${SECRETS}/one`, { preconditions: {} }, "preconditions is empty"],
  ["delete", `${SECRETS}/one`, { preconditions: null }, "must be an object"],
  ["get", LOG, { query: { follow: true } }, "ask again with sinceTime"],
  ["get", `${LOG}?follow=1`, {}, "ask again with sinceTime"],
  ["get", SECRETS, { query: { watch: true } }, "use watch or cache"],
  ["get", "/api/v1/watch/secrets", {}, "use watch or cache"],
  ["list", `${SECRETS}?watch=1`, {}, "use watch or cache"],
  ["delete", SECRETS, { dryRun: "client" }, "dryRun is true"],
  ["delete", SECRETS, "app=web", "must be an object"],
  ["delete", `${SECRETS}?labelSelector=a`, { labelSelector: "b" }, "given twice"],
  ["delete", PROXIED, { dryRun: true }, "is not a resource"],
  ["create", PROXIED, { dryRun: true }, "is not a resource"],
  ["list", SECRETS, { labelSelector: "a", query: { labelSelector: "b" } }, "given twice"],
  ["list", SECRETS, { query: { limit: 1 } }, "reads every page"],
  ["patch", `${SECRETS}/one`, { force: true }, "only to a patch of the type apply"],
])("%s %s refuses %j", async (verb, path, options, message) => {
  const { error, sent } = await attempt(verb, path, options as object);
  expect([error?.message, sent]).toEqual([expect.stringContaining(message), []]);
});

test.each([
  ["get", LOG, { query: { follow: false } }, "follow=false"],
  ["get", PROXIED, { query: { watch: true } }, "watch=true"],
  ["get", "/api/v1/namespaces/watch/secrets/watch", {}, "secrets/watch"],
  ["delete", SECRETS, { fieldSelector: "type=Opaque," }, "fieldSelector=type=Opaque,"],
  ["delete", `${SECRETS}/one`, { preconditions: { uid: "7" } }, '"preconditions":{"uid":"7"}'],
])("%s %s sends %j", async (verb, path, options, text) => {
  expect(await attempt(verb, path, options)).toEqual({ error: undefined, sent: [expect.stringContaining(text)] });
});

test.each([
  [new Map([["a", "b"]]), "of the type Map"],
  [new Set(["a"]), "of the type Set"],
  [Promise.resolve("a"), "of the type Promise"],
  [() => "a", "of the type Function"],
  [Buffer.from("a"), "binary"],
  [NaN, "NaN"],
  [new Date("never"), "an invalid Date"],
])("a body with %o, which JSON would lose, is refused", async (data, message) => {
  const { error, sent } = await attempt("patch", `${SECRETS}/one`, {}, { spec: [{ data }] });
  expect([error?.message, sent]).toEqual([expect.stringContaining(`the field data is ${message}`), []]);
});

test("a body may have dates, instances of classes, null and undefined", async () => {
  const model = new (class {
    name = "a";
  })();
  const { sent } = await attempt("create", SECRETS, {}, { at: new Date(0), model, gone: null, unset: undefined });
  expect(sent).toEqual([`${SECRETS} {"at":"1970-01-01T00:00:00.000Z","model":{"name":"a"},"gone":null}`]);
});

test("the library's own functions refuse an unknown option too", async () => {
  await expect(connect({ kubeConfig: "staging" } as never)).rejects.toThrow("connect has no option kubeConfig");
  expect(() => new KubeConfig({ server: "a" } as never)).toThrow("KubeConfig has no option server");
  expect(() => new WorkQueue(() => {}, { worker: 2 } as never)).toThrow("WorkQueue has no option worker");
});

test.each([
  ["/api/v1/namespaces", "collection"],
  ["/api/v1/namespaces/a", "object"],
  ["/api/v1/namespaces/a/finalize", "object"],
  ["/api/v1/namespaces/a/pods?labelSelector=a/b", "collection"],
  ["/api/v1/nodes/a", "object"],
  ["/apis/apps/v1/deployments", "collection"],
  ["/apis/apps/v1/namespaces/a/deployments/b/scale", "object"],
  ["/apis/apps/v1", undefined],
  ["/version", undefined],
  [PROXIED, undefined],
])("%s is %s", (path, kind) => expect(resourceKindOf(path)).toBe(kind));

test("any text comes back from a Warning header", () => {
  const quote = (text: string) => `299 - "${Buffer.from(text.replace(/["\\]/g, "\\$&")).toString("latin1")}"`;
  const texts = fc.array(fc.string({ unit: fc.constantFrom(...'ab ,"\\é✓299-') }));
  fc.assert(
    fc.property(texts, (all) => void expect(warningsIn({ warning: all.map(quote).join(", ") })).toEqual(all)),
    SEEDED,
  );
});
