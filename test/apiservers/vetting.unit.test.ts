// The pure verdicts on a replica's certificate, and on which cluster is ours.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { nextHandshakeAt, objectionTo } from "../../src/apiservers/vetting/certificate-verdict.js";
import { clusterOfMostSeeds, identifyCluster, type Witness } from "../../src/apiservers/vetting/cluster-identity.js";
import { HOUR, MINUTE, SECOND } from "../../src/base/time/clock.js";
import { SEEDED } from "../support/scratch.js";

const certificate = (names: string[], expiresAt = Infinity) => ({
  names,
  expiresAt,
  ca: "ca",
  covers: (name: string) => names.includes(name),
});
const record = (more = {}) => ({ checkedAt: 0, isReported: false, ...more });
const NAMES = ["127.0.0.1", "10.96.0.1", "10.77.0.5"];
const needed = NAMES.map((name) => ({ name, neededBy: "a client verifies" }));

describe("a certificate", () => {
  test("is refused from the moment of its expiry", () => {
    const at = (time: number) => objectionTo(record({ certificate: certificate([], HOUR) }), [], [], time)?.state;
    expect([at(HOUR - 1), at(HOUR)]).toEqual([undefined, "untrusted"]);
  });

  test("missing names never leave a node with no replica, and none is preferred to one that has them all", () => {
    fc.assert(
      fc.property(fc.array(fc.subarray(NAMES), { minLength: 1, maxLength: 5 }), (replicas) => {
        const all = replicas.map((names) => certificate(names));
        const accepted = all.filter(
          (own) =>
            !objectionTo(
              record({ certificate: own }),
              all.filter((other) => other !== own),
              needed,
              0,
            ),
        );
        expect(accepted.length).toBeGreaterThan(0);
        const complete = all.filter(({ names }) => names.length === NAMES.length);
        if (complete.length > 0) expect(accepted).toEqual(complete);
      }),
      SEEDED,
    );
  });

  test("is looked at within 2 s of a client's failure, once before it expires, and seldom otherwise", () => {
    const next = (more: object, isInUse = false) =>
      nextHandshakeAt(record(more), { isInUse, stretch: 1, wallOffsetMs: 0 });
    const expiring = { certificate: certificate([], 5 * MINUTE) };
    expect(next({ isReported: true })).toBe(2 * SECOND);
    expect([next({}, true), next({})]).toEqual([MINUTE, 10 * MINUTE]);
    expect(next(expiring)).toBe(280 * SECOND);
    expect(next({ ...expiring, checkedAt: 280 * SECOND })).toBeGreaterThan(5 * MINUTE);
    expect(next({ badSince: 0, checkedAt: HOUR, isReported: true })).toBe(HOUR + 10 * SECOND);
  });
});

describe("which cluster is ours", () => {
  const id = (uid: string, ca = "ca") => ({ resource: "endpoints", uid, ca });
  /** A letter is a claim, ? is awaited and - is down. After a !, the endpoints do not list the address. */
  const witnesses = (text: string, ca?: string): Witness[] =>
    text.split(" ").map((word) => ({
      claim: /\w/.test(word) ? id(word.at(-1)!, ca) : undefined,
      isAwaited: word.endsWith("?"),
      isListed: !word.startsWith("!"),
      isFallback: false,
      isSeed: true,
    }));

  test.each([
    ["one seed decides", undefined, "a", "a"],
    ["the first answer of three does not", undefined, "b ? ?", undefined],
    ["a majority does not wait", undefined, "a a ?", "a"],
    ["nor is it outvoted by the first", undefined, "b a a", "a"],
    ["seeds that are down have no vote", undefined, "a - -", "a"],
    ["a stranger does not take over while ours are down", "a", "b - -", "a"],
    ["nor do many at addresses that are not listed", "a", "- !b !b !b", "a"],
    ["nor do two beside one of ours", "a", "b b a", "a"],
    ["a cluster that is built again does", "a", "b b -", "b"],
  ])("%s", (_, known, text, ours) => {
    expect(identifyCluster(known ? id(known) : undefined, witnesses(text))?.uid).toBe(ours);
  });

  test("one seed of three confirms nothing", () => {
    expect(["b - -", "b a a"].map((text) => clusterOfMostSeeds(witnesses(text))?.uid)).toEqual([undefined, "a"]);
  });

  test("a new CA starts afresh", () => {
    expect(identifyCluster(id("a"), witnesses("b - -", "another"))?.uid).toBe("b");
  });
});
