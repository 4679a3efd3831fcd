import { readdirSync, readFileSync } from "node:fs";
import { setImmediate } from "node:timers/promises";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import {
  FORGET_AFTER_MS,
  learn,
  MAX_REPLICAS,
  membersOf,
  nameFromCertificate,
} from "../../src/apiservers/discovery/membership.js";
import { Memory } from "../../src/apiservers/discovery/memory.js";
import { describeStaleSeeds } from "../../src/apiservers/discovery/stale-seeds.js";
import { EMPTY_STATE, StateFile } from "../../src/apiservers/discovery/state-file.js";
import { formatEndpoint, parseServer } from "../../src/base/address.js";
import { systemClock } from "../../src/base/time/clock.js";
import { Problems } from "../../src/daemon/problems.js";
import { scratch, SEEDED } from "../support/scratch.js";

const at = (...numbers: number[]) => numbers.map((number) => parseServer(`10.0.0.${number}`));
const never = () => false;
const members = (seeds, persisted) =>
  membersOf({ seeds, persisted, listed: new Set(), isOurs: never }).members.map(
    ({ endpoint, fallback }) => `${endpoint.host}${fallback ? " fallback" : ""}`,
  );

describe("membership", () => {
  const three = learn(EMPTY_STATE, at(1, 2, 3), 0, never);

  test("a seed that no replica advertises is a fallback, once replicas are known", () => {
    expect(members(at(9), EMPTY_STATE)).toEqual(["10.0.0.9"]);
    expect(members(at(9, 1), three)).toEqual(["10.0.0.9 fallback", "10.0.0.1", "10.0.0.2", "10.0.0.3"]);
  });

  test("after a move to seeds that have nothing to do with the state file, its replicas become the fallback", () => {
    const persisted = { ...learn(EMPTY_STATE, at(1, 2), 0, never), seeds: ["10.0.0.9:6443"] };
    expect(members(at(50), persisted)).toEqual(["10.0.0.50", "10.0.0.1 fallback", "10.0.0.2 fallback"]);
    expect(members(at(9), persisted)).toEqual(["10.0.0.9 fallback", "10.0.0.1", "10.0.0.2"]);
    expect(members(at(2), persisted)).toEqual(["10.0.0.2", "10.0.0.1"]);
  });

  test("where the replicas all advertise one address, that address is the fallback", () => {
    expect(members(at(1, 2), learn(EMPTY_STATE, at(9), 0, never))).toEqual([
      "10.0.0.1",
      "10.0.0.2",
      "10.0.0.9 fallback",
    ]);
  });

  test("an unlisted replica is forgotten only after a week, and not if it serves or the list is empty", () => {
    const ips = (listed, now, isServing = never) =>
      learn(three, listed, now, isServing)
        .replicas.map(({ ip }) => ip.at(-1))
        .join("");
    expect(ips(at(1), FORGET_AFTER_MS - 1)).toBe("123");
    expect(ips(at(1), FORGET_AFTER_MS)).toBe("1");
    expect(ips(at(1), FORGET_AFTER_MS, ((address) => address === "10.0.0.3:6443") as () => false)).toBe("13");
    expect(ips([], FORGET_AFTER_MS)).toBe("123");
  });

  test("whatever is listed and whenever, seeds and the latest list are members, within the limit", () => {
    const list = fc.uniqueArray(fc.integer({ min: 1, max: 200 }), { maxLength: 10 });
    fc.assert(
      fc.property(
        list,
        fc.array(fc.tuple(list, fc.nat(3 * FORGET_AFTER_MS)), { minLength: 1, maxLength: 30 }),
        (seeds, history) => {
          const persisted = history.reduce(
            (sofar, [listed, now]) => learn(sofar, at(...listed), now, never),
            EMPTY_STATE,
          );
          const addresses = membersOf({ seeds: at(...seeds), persisted, listed: new Set(), isOurs: never }).members.map(
            ({ endpoint }) => formatEndpoint(endpoint),
          );
          expect(addresses).toEqual(expect.arrayContaining(at(...seeds, ...history.at(-1)![0]).map(formatEndpoint)));
          expect(persisted.replicas.length).toBeLessThanOrEqual(MAX_REPLICAS);
        },
      ),
      SEEDED,
    );
  });

  test("a replica's name is the one in its certificate that the others lack", () => {
    const shared = ["api", "kubernetes", "kubernetes.default.svc", "localhost"];
    expect(nameFromCertificate([...shared, "cp-1.example.com"], [[...shared, "cp-2.example.com"]])).toBe(
      "cp-1.example.com",
    );
    expect(nameFromCertificate(shared, [shared])).toBeUndefined();
  });
});

describe("the state file", () => {
  function stateFileIn(dir: string) {
    const warnings: string[] = [];
    const log = { info() {}, warn: (_: unknown, message: string) => void warnings.push(message) };
    return { warnings, stateFile: new StateFile(dir, new Problems(log), log) };
  }

  test("what is learned during a write is on disk after a stop, and a stop alone writes nothing", async () => {
    const dir = scratch({})("state");
    const memory = new Memory(systemClock, stateFileIn(dir).stateFile);
    memory.update(learn(EMPTY_STATE, at(1), 0, never));
    await setImmediate();
    memory.update(learn(EMPTY_STATE, at(1, 2, 3), 0, never));
    await memory.close();

    await new Memory(systemClock, stateFileIn(dir).stateFile).close();
    expect((await stateFileIn(dir).stateFile.load()).replicas).toHaveLength(3);
  });

  test("format 1 opens whole, and is written as it was read", async () => {
    const stored = readFileSync("test/fixtures/stored/4d8c12b/uplink.json", "utf8");
    const path = scratch({ "old/uplink.json": stored });
    const persisted = await stateFileIn(path("old")).stateFile.load();
    expect(persisted.replicas.map(({ ip }) => ip)).toEqual(["10.0.0.11", "fd00::12"]);
    await stateFileIn(path("new/deeper")).stateFile.save(persisted);
    expect(JSON.parse(readFileSync(path("new/deeper/uplink.json"), "utf8"))).toEqual(JSON.parse(stored));
    expect(readdirSync(path("new/deeper"))).toEqual(["uplink.json"]);
  });

  test.each([
    "",
    '{"version":1,"repl',
    "null",
    '{"version":1,"replicas":[{"ip":"x; flush ruleset"}],"names":{}}',
    Buffer.from([0xff, 0, 0]),
  ])("a damaged one is set aside with a warning: %#", async (content) => {
    const path = scratch({ "uplink.json": content });
    const { stateFile, warnings } = stateFileIn(path());
    expect(await stateFile.load()).toEqual(EMPTY_STATE);
    expect(warnings).toEqual([expect.stringContaining("is damaged")]);
    const [aside] = readdirSync(path());
    expect(aside).toMatch(/^uplink.json.damaged-/);
    expect(readFileSync(path(aside))).toEqual(Buffer.from(content));
  });

  test("one from a newer version is never overwritten", async () => {
    const path = scratch({ "uplink.json": '{"version":2}' });
    const { stateFile, warnings } = stateFileIn(path());
    await stateFile.save(await stateFile.load());
    expect(warnings).toEqual([expect.stringContaining("from a newer kubemoor")]);
    expect(readFileSync(path("uplink.json"), "utf8")).toBe('{"version":2}');
  });

  test("a folder that cannot be written is one warning, however often it is tried", async () => {
    const { stateFile, warnings } = stateFileIn(scratch({ file: "" })("file/state"));
    for (let attempt = 0; attempt < 3; attempt++) await stateFile.save(EMPTY_STATE);
    expect(warnings).toEqual([expect.stringContaining("--state-dir")]);
  });
});

test("a seed is stale once it has been out and unlisted for 15 minutes", () => {
  const seed = (address: string, state: "healthy" | "down", since: number) => ({ address, state, health: { since } });
  const seeds = [
    seed("lb:1", "healthy", 0),
    seed("listed:1", "down", 0),
    seed("gone:1", "down", 0),
    seed("rebooting:1", "down", 600_000),
  ];
  expect(describeStaleSeeds(seeds, new Set(["listed:1"]), 900_000)).toBeUndefined();
  expect(describeStaleSeeds(seeds, new Set(["listed:1"]), 900_001)).toMatch(/^1 of 4 seeds .*: gone:1\. /);
});
