import fc from "fast-check";
import { expect, test } from "vitest";
import { VirtualClock } from "../../lab/sim/clock.js";
import { withQuery } from "../../src/api/request-path.js";
import { ConfigError, connect } from "../../src/client/index.js";
import { HedgePolicy } from "../../src/failover/hedge-policy.js";
import { Store } from "../../src/failover/watch/store.js";
import { scratch, SEEDED } from "../support/scratch.js";

test("the difference between any two lists leads from one to the other, with no needless event", () => {
  const object = fc.record({
    name: fc.constantFrom("a", "b", "c"),
    namespace: fc.constantFrom("x", undefined),
    uid: fc.constantFrom("1", "2"),
    resourceVersion: fc.constantFrom("9", "10"),
  });
  const list = fc
    .uniqueArray(object, { selector: ({ name, namespace }) => `${namespace}/${name}` })
    .map((all) => all.map((metadata) => ({ metadata })));
  fc.assert(
    fc.property(fc.array(list), (lists) => {
      const store = new Store();
      for (const items of lists) {
        for (const event of store.difference(items)) {
          const { name, namespace, uid, resourceVersion } = event.object.metadata!;
          const before = store.get(name!, namespace)?.metadata;
          if (event.type === "ADDED") expect(before).toBeUndefined();
          else
            expect([before?.uid, before?.resourceVersion === resourceVersion]).toEqual([uid, event.type === "DELETED"]);
          store.apply(event);
        }
        expect(new Set(store.list())).toEqual(new Set(items));
      }
    }),
    { ...SEEDED, numRuns: 300 },
  );
});

test("any text in a query stays one value", () => {
  fc.assert(
    fc.property(fc.string({ unit: "grapheme" }), (labelSelector) => {
      const path = withQuery("/api/v1/pods?limit=1", { labelSelector, unset: undefined });
      expect(path).toMatch(/^[!-~]+$/);
      expect([...new URL(path, "https://any").searchParams]).toEqual([
        ["limit", "1"],
        ["labelSelector", labelSelector],
      ]);
    }),
    SEEDED,
  );
});

test.each([
  "api/v1",
  "https://elsewhere/api",
  "//elsewhere/api",
  "/api/v1/pods/",
  "/api/v1/namespaces//pods",
  "/api/v1/pods/%2E./x",
  "/pods/a b",
  "/pods/a\r\nX: y",
  "/pods/a#b",
])("the path %j is refused", (path) => expect(() => withQuery(path)).toThrow("is not an API path"));

test("hedges are limited to a burst and then 2%, and wait longer where slow is usual", () => {
  const hedging = new HedgePolicy(new VirtualClock());
  expect(hedging.delayMs("object")).toBe(150);
  const granted = Array.from(
    { length: 10_000 },
    () => (hedging.noteResponse("collection", 1000), hedging.spend()),
  ).filter(Boolean).length;
  expect(granted).toBeGreaterThan(250);
  expect(granted).toBeLessThanOrEqual(300);
  expect([hedging.delayMs("object"), Math.round(hedging.delayMs("collection"))]).toEqual([150, 4000]);
});

test.each([
  ["insecure-skip-tls-verify: true", "", "insecure-skip-tls-verify is not supported"],
  ["proxy-url: socks4://proxy", "", "proxy-url: give an http://"],
  ["", "auth-provider: { name: oidc }", "auth-provider is not supported"],
  ["", "as-uid: '7'", "need a user to impersonate"],
  ["certificate-authority: absent.crt", "", "absent.crt does not exist"],
  [
    "",
    "exec: { apiVersion: client.authentication.k8s.io/v1, command: absent-plugin, installHint: Ask IT. }",
    "is not installed. Ask IT.",
  ],
])("connect refuses %s%s by name", async (cluster, user, message) => {
  const config = `clusters: [{ name: c, cluster: { server: "https://cp", ${cluster} } }]
users: [{ name: u, user: { ${user} } }]
contexts: [{ name: x, context: { cluster: c, user: u } }]`;
  const connecting = connect({ kubeconfig: scratch({ config })("config") });
  await expect(connecting).rejects.toThrow(ConfigError);
  await expect(connecting).rejects.toThrow(message);
});
