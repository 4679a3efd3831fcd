// Requests with failover, in virtual time, against a model of a control plane.
import fc from "fast-check";
import { expect, test } from "vitest";
import { ApiError, OutcomeUnknownError, UnavailableError } from "../../src/api/errors.js";
import { MINUTE, SECOND } from "../../src/base/time/clock.js";
import { ApiClient } from "../../src/kube/api-client.js";
import { ControlPlaneModel, FAULTS } from "../support/apiserver-model.js";
import { faultScript, play } from "../support/fault-script.js";
import { SEEDED } from "../support/scratch.js";

const TIMEOUT_MS = 10 * SECOND;

async function settled(seed = 1) {
  const plane = new ControlPlaneModel(seed);
  const client = plane.connect();
  plane.etcd.put("fixed");
  await plane.clock.run(SECOND);
  const preferred = plane.replicas.find(({ host }) => host === client.picker.preferred!.endpoint.host)!;
  /** The outcome is filled in when the call ends. */
  const track = (call: Promise<unknown>) => {
    const outcome: { error?: unknown; tookMs?: number } = {};
    const startedAt = plane.clock.now();
    void call.catch((error) => (outcome.error = error)).then(() => (outcome.tookMs = plane.clock.now() - startedAt));
    return outcome;
  };
  return { plane, client, preferred, track, api: new ApiClient(client, { timeoutMs: TIMEOUT_MS }) };
}

test.each([
  ["a write", "/things"],
  ["a request that is passed on to a pod", "/api/v1/namespaces/default/pods/web/proxy/things"],
])("%s is delivered at most once under any faults, and its result says truly whether it was", async (_, path) => {
  const seen = new Set<string>();
  await fc.assert(
    fc.asyncProperty(fc.nat(), faultScript(), async (seed, script) => {
      const { plane, api, track } = await settled(seed);
      const outcomes: ReturnType<typeof track>[] = [];
      await play(plane, script, () => {
        outcomes.push(track(api.create(path, { metadata: { name: `write-${outcomes.length}` } })));
      });
      await plane.clock.run(TIMEOUT_MS + SECOND);

      for (const [index, { error, tookMs }] of outcomes.entries()) {
        const deliveries = plane.etcd.writesReceived.filter((name) => name === `write-${index}`).length;
        seen.add(error instanceof Error ? error.name : "success");
        expect(tookMs).toBeLessThanOrEqual(TIMEOUT_MS);
        if (error instanceof OutcomeUnknownError) expect(deliveries).toBeLessThanOrEqual(1);
        else if (error instanceof UnavailableError || error instanceof ApiError) expect(deliveries).toBe(0);
        else expect([error, deliveries]).toEqual([undefined, 1]);
      }
    }),
    { ...SEEDED, numRuns: 120 },
  );
  expect([...seen].sort()).toEqual(["ApiError", "OutcomeUnknownError", "UnavailableError", "success"]);
});

test("a read succeeds within half a second while one replica is sound, whatever ails the others", async () => {
  const fault = fc.constantFrom(...FAULTS.filter((each) => each !== "answers 429"));
  await fc.assert(
    fc.asyncProperty(fc.nat(), fault, fault, fc.nat(5 * SECOND), async (seed, first, second, sinceMs) => {
      const { plane, api, track } = await settled(seed);
      plane.replicas[0]!.set(first);
      plane.replicas[1]!.set(second);
      await plane.clock.run(sinceMs);
      const read = track(api.get("/things/fixed"));
      await plane.clock.run(SECOND / 2);
      expect(read).toEqual({ tookMs: expect.any(Number) });
    }),
    { ...SEEDED, numRuns: 150 },
  );
});

test("a healthy replica gets each request once, and no other replica gets any", async () => {
  const { plane, api, preferred } = await settled();
  for (let count = 0; count < 20; count++) void api.get("/things/fixed");
  await plane.clock.run(SECOND);
  expect(plane.requests.map(({ replica }) => replica.host)).toEqual(Array(20).fill(preferred.host));
});

test("a write moves on from a frozen replica, which does not apply it when it thaws", async () => {
  const { plane, api, preferred, track } = await settled();
  preferred.set("frozen");
  const write = track(api.create("/things", { metadata: { name: "new" } }));
  await plane.clock.run(200);
  expect(write).toEqual({ tookMs: expect.any(Number) });
  preferred.set("none");
  await plane.clock.run(SECOND);
  expect(plane.etcd.writesReceived).toEqual(["new"]);
});

test("a 429 is obeyed: the request waits for Retry-After, and is not taken to another replica", async () => {
  const { plane, api, preferred, track } = await settled();
  preferred.set("answers 429");
  const read = track(api.get("/things/fixed"));
  await plane.clock.run(SECOND / 2);
  preferred.set("none");
  await plane.clock.run(SECOND);
  expect(read).toEqual({ tookMs: expect.toSatisfy((ms: number) => ms > SECOND) });
  expect(plane.requests.map(({ replica }) => replica.host)).toEqual([preferred.host, preferred.host]);
});

test("with every replica down, a call fails at its deadline, names each replica, and sends nothing afterwards", async () => {
  const { plane, api, track } = await settled();
  plane.setAll("crashed");
  const write = track(api.create("/things", { metadata: { name: "new" } }));
  await plane.clock.run(TIMEOUT_MS);
  expect(write).toEqual({ tookMs: TIMEOUT_MS, error: expect.any(UnavailableError) });
  for (const { host } of plane.replicas) expect(String(write.error)).toContain(`${host}:6443: ECONNREFUSED`);
  plane.setAll("none");
  await plane.clock.run(MINUTE);
  expect(plane.requests).toEqual([]);
});

test.each(["answers 401", "answers 403"] as const)(
  "a replica that %s before it is known to be ready is asked again, and a write is applied once",
  async (fault) => {
    const { plane, client, api, preferred, track } = await settled();
    plane.setAll("crashed");
    await plane.clock.run(MINUTE);
    const write = track(api.create("/things", { metadata: { name: "new" } }));
    const hasty = track(api.get("/things/fixed", { timeoutMs: 2 * SECOND }));
    const { prober } = client.picker.order.find(({ endpoint }) => endpoint.host === preferred.host)!;
    Object.assign(prober, { isReadinessUnknown: true });
    preferred.set(fault);
    await plane.clock.run(3 * SECOND);
    expect([write, hasty.error]).toEqual([{}, expect.any(UnavailableError)]);
    expect(String(hasty.error)).toContain(`it is not known to be ready, so its ${fault.slice(-3)} was retried`);
    preferred.set("none");
    await plane.clock.run(2 * SECOND);
    expect([write, plane.etcd.writesReceived]).toEqual([{ tookMs: expect.any(Number) }, ["new"]]);
  },
);

test("a ready replica's 403 is final, at the cost of one request", async () => {
  const { plane, api, track } = await settled();
  plane.setAll("answers 403");
  const read = track(api.get("/things/fixed"));
  await plane.clock.run(10);
  expect([read.error, plane.requests.length]).toEqual([expect.objectContaining({ code: 403 }), 1]);
});
