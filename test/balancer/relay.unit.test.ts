// The relay's pure decisions, and those of the virtual address.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { VirtualClock } from "../../lab/sim/clock.js";
import type { HealthState } from "../../src/apiservers/picker/order.js";
import { Candidacy, HOLDER_GRACE_MS } from "../../src/balancer/candidacy.js";
import { GreediestFirst } from "../../src/balancer/relay/admission.js";
import { judgeClosing, mayBeKubelet } from "../../src/balancer/relay/clients.js";
import { closeEachWhenQuiet } from "../../src/balancer/relay/closing.js";
import { EbbWatch } from "../../src/balancer/relay/ebb.js";
import { Handshake } from "../../src/balancer/relay/handshake.js";
import { Silence } from "../../src/balancer/relay/silence.js";
import type { SocketOwner } from "../../src/kernel/tcp/owner.js";
import { SEEDED } from "../support/scratch.js";

const root = (...programs: string[]): SocketOwner => ({ kind: "root", path: "/x", programs });

test.each<[SocketOwner, string, boolean]>([
  [root("kubelet"), "loses nothing", true],
  [root("kube-proxy"), "loses nothing", false],
  [root("kubelet", "kubectl"), "unknown", true],
  [root("kubelet", "?"), "unknown", true],
  [root("kubectl"), "may lose work", false],
  [root(), "may lose work", false],
  [{ kind: "not root" }, "may lose work", false],
  [{ kind: "unknown", why: "" }, "unknown", true],
])("the owner %j: %s, and may be the kubelet: %s", (owner, verdict, isKubelet) => {
  expect([judgeClosing(owner).kind, mayBeKubelet(owner)]).toEqual([verdict, isKubelet]);
});

test("an address is refused only when connections are short, and never before one that holds more", () => {
  const LIMIT = 100;
  const steps = fc.array(fc.tuple(fc.nat(3), fc.integer({ min: -40, max: 100 })), { maxLength: 12 });
  fc.assert(
    fc.property(steps, (bursts) => {
      const admission = new GreediestFirst();
      const clients = ["a", "b", "c", "d"].map((remoteAddress) => ({ remoteAddress, held: [] as (() => void)[] }));
      const free = () => LIMIT - clients.reduce((sum, { held }) => sum + held.length, 0);
      for (const [index, count] of bursts) {
        const client = clients[index]!;
        for (const release of client.held.splice(0, -count)) release();
        for (let each = 0; each < count && free() > 0; each++)
          if (!admission.whyRefused(client, free())) client.held.push(admission.admitted(client));
        if (free() === 0) continue;
        const refused = clients.filter((each) => admission.whyRefused(each, free()));
        const least = Math.min(...refused.map(({ held }) => held.length));
        expect(refused.length === 0 || free() <= LIMIT / 10).toBe(true);
        expect(least).toBeGreaterThan(0);
        expect(clients.filter(({ held }) => held.length >= least)).toEqual(refused);
      }
    }),
    SEEDED,
  );
});

describe("a handshake, however its bytes are split", () => {
  const record = (type: number, size: number, first = 0) =>
    Buffer.concat([Buffer.of(type, 3, 3, size >> 8, size & 255), Buffer.alloc(size, first)]);
  const hello = record(22, 1500, 1);
  const cipherSpec = record(20, 1);
  const finished = record(23, 53);
  /** A number is that many bytes from the server. */
  test.each<[string, (Buffer | number)[], string[]]>([
    ["is never answered", [hello], []],
    ["gets an encrypted alert", [hello, 2000, cipherSpec, record(23, 19)], ["client", "server"]],
    ["gets a plain alert", [hello, 2000, record(21, 2)], ["client", "server"]],
    ["gets an alert after a second hello", [hello, 99, cipherSpec, hello, 2000, record(21, 2)], ["client", "server"]],
    ["is finished by the client alone", [hello, 2000, cipherSpec, finished], ["server"]],
    ["is refused by the server", [hello, 2000, cipherSpec, finished, record(23, 90), 24], ["server"]],
    ["succeeds", [hello, 2000, cipherSpec, finished, 61, record(23, 19)], []],
    ["succeeds in TLS 1.2", [hello, 2000, record(22, 37, 16), cipherSpec, record(22, 40, 1), 51], []],
    ["is not TLS", [Buffer.from("GET / HTTP/1.0\r\n\r\n"), 10], []],
  ])("%s", (_, events, failsIfEndedBy) => {
    fc.assert(
      fc.property(fc.oneof(fc.integer({ min: 1, max: 8 }), fc.integer({ min: 1, max: 2000 })), (size) => {
        const handshake = new Handshake();
        for (const event of events) {
          if (typeof event === "number") handshake.serverSent(event);
          else for (let at = 0; at < event.length; at += size) handshake.clientSent(event.subarray(at, at + size));
        }
        expect((["client", "server"] as const).filter((side) => handshake.failsIfEndedBy(side))).toEqual(
          failsIfEndedBy,
        );
      }),
      { ...SEEDED, numRuns: 30 },
    );
  });
});

test.each<[string, (sweep: number) => [number, number], number]>([
  ["retransmissions go unanswered", (sweep) => [Math.ceil(Math.log2(15 * (sweep + 1))), 0], 11],
  ["five keepalives went unanswered before them", (sweep) => [sweep, 5], 6],
  ["a lossy link keeps answering some", (sweep) => [1 + (sweep % 6), 0], -1],
  ["one probe of a closed window was lost", () => [0, 1], -1],
])("when %s, the server side is gone at the sweep that the counts call for", (_, counts, goneAt) => {
  const silence = new Silence();
  const sweeps = Array.from({ length: 60 }, (_, sweep) => counts(sweep));
  expect(sweeps.findIndex(([retransmissions, probes]) => silence.note({ retransmissions, probes }))).toBe(goneAt);
});

describe("the virtual address", () => {
  /** The node finds its replica in use bad at `noticedAt`, the other at `lostAt`, and both good at `backAt`. */
  function nodeAt(now: number, noticedAt: number, lostAt: number, backAt: number) {
    let time = -60_000;
    const candidacy = new Candidacy({ now: () => time });
    const replicas: { state: HealthState }[] = [{ state: "healthy" }, { state: "healthy" }];
    const changes = [
      [time, 0, "healthy"],
      [noticedAt, 0, "suspect"],
      [lostAt, 1, "suspect"],
      [backAt, 1, "healthy"],
    ] as const;
    for (const [at, index, state] of changes.filter(([at]) => at <= now)) {
      time = at;
      replicas[index]!.state = state;
      candidacy.update(replicas);
    }
    time = now;
    return candidacy;
  }

  test("stays put through an outage, whose start and end the nodes notice at different moments", () => {
    const delays = fc.tuple(fc.nat(10_000), fc.nat(8000), fc.nat(20_000));
    fc.assert(
      fc.property(delays, delays, fc.integer({ min: 18_000, max: 60_000 }), (ofHolder, ofOther, outageMs) => {
        for (let now = 0; now < 120_000; now += 500) {
          const at = ([notice, rest, back]: typeof ofHolder) => nodeAt(now, notice, notice + rest, outageMs + back);
          if (!at(ofHolder).shouldKeep && at(ofOther).shouldTake) return false;
        }
        return true;
      }),
      SEEDED,
    );
  });

  test("leaves a holder that has lost every replica, for a node that has lost only one", () => {
    expect(nodeAt(10_000, 0, 0, Infinity).shouldKeep).toBe(false);
    expect(nodeAt(10_000, 0, Infinity, Infinity).shouldTake).toBe(true);
  });
});

test("a holder keeps the address when most certificates are bad, but not when it reaches only one bad replica", () => {
  let now = 0;
  const candidacy = new Candidacy({ now: () => now });
  candidacy.update([{ state: "untrusted" }, { state: "untrusted" }, { state: "down" }]);
  now += 2 * HOLDER_GRACE_MS;
  expect([candidacy.shouldKeep, candidacy.shouldTake]).toEqual([true, false]);
  candidacy.update([{ state: "untrusted" }, { state: "suspect" }, { state: "suspect" }]);
  expect(candidacy.shouldKeep).toBe(false);
});

test("at a stop, a client with any rhythm is closed within 3 s, and between two of its requests", async () => {
  const rhythmOf = (minEveryMs: number, maxAnswerMs: number) =>
    fc.record({
      everyMs: fc.integer({ min: minEveryMs, max: 3000 }),
      answerMs: fc.integer({ min: 1, max: maxAnswerMs }),
      phase: fc.nat(3000),
    });
  // The second kind of client has writes that wait for a webhook.
  const rhythm = fc.oneof(rhythmOf(30, 10), rhythmOf(1010, 1000));
  await fc.assert(
    fc.asyncProperty(rhythm, async ({ everyMs, answerMs, phase }) => {
      const clock = new VirtualClock();
      const sinceRequest = () => (clock.now() + phase) % everyMs;
      const closings: number[] = [];
      // A watch's events hide whether a request has been answered, so only the pause can be relied on.
      const connection = {
        isQuiet: (_: number, forMs: number) => sinceRequest() >= forMs,
        close: () => void (closings.push(sinceRequest()), open.delete(connection)),
      };
      const open = new Set([connection]);
      void closeEachWhenQuiet(open, clock);
      await clock.run(2900);
      expect(closings).toEqual([expect.toSatisfy((ms: number) => ms >= answerMs)]);
    }),
    { ...SEEDED, numRuns: 60 },
  );
});

test("memory is given back once after a burst has left, and never for a steady load", () => {
  const clock = new VirtualClock();
  let ebbs = 0;
  const watch = new EbbWatch(clock, () => ebbs++);
  const ebbsAfter = (...counts: number[]) => {
    for (const count of counts) watch.note(count);
    clock.advance(60_000);
    return ebbs;
  };
  expect([ebbsAfter(1900, 1800, 1900), ebbsAfter(1000, 500, 3), ebbsAfter(150, 0)]).toEqual([0, 1, 1]);
});
