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
const PROXIED = "/api/v1/namespaces/a/pods/web/proxy/jobs";

/** Resolves to the error or to what was sent. */
async function attempt(verb: string, path: string, options: object) {
  const plane = new ControlPlaneModel(1);
  const client = plane.connect();
  const sent: string[] = [];
  client.transport.channelFor = () => ({
    dropIdle() {},
    send: (_, request) => new Promise(() => sent.push(`${decodeURIComponent(request.path)} ${request.body ?? ""}`)),
  });
  const args = ["create", "replace", "patch"].includes(verb) ? [path, {}, options] : [path, options];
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
