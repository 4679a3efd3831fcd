import fc from "fast-check";
import { expect, test } from "vitest";
import { isOwnAddress } from "../../src/balancer/own-address.js";
import { formatEndpoint, parseServer } from "../../src/base/address.js";
import { ConfigError } from "../../src/base/errors.js";
import { formatDuration, parseDuration } from "../../src/base/time/duration.js";
import { SEEDED } from "../support/scratch.js";

test.each([
  ["10.0.0.11", "10.0.0.11:6443"],
  [" 10.0.0.11:443 ", "10.0.0.11:443"],
  ["https://CP.Example.com:8443/", "cp.example.com:8443"],
  ["HTTPS://cp1", "cp1:6443"],
  ["cp.example.com.", "cp.example.com.:6443"],
  ["[FD00:0:0::1]:6444", "[fd00::1]:6444"],
  ["https://[fd00::1]/", "[fd00::1]:6443"],
  ["fd00::11", "[fd00::11]:6443"],
  ["[::ffff:10.0.0.1]", "10.0.0.1:6443"],
])("the server %j is %s", (typed, meant) => {
  expect(formatEndpoint(parseServer(typed))).toBe(meant);
});

test.each([
  ["http://10.0.0.1:8080", "must use https"],
  ["https://rancher.example/k8s/clusters/c-1", "has a path"],
  ["10.0.0.0/24", "has a path"],
  ["10.0.0.1:0", "bad port"],
  ["10.0.0.1:65536", "bad port"],
  ["10.0.0.1:", "bad port"],
  ["10.0.0.256", "neither"],
  ["010.0.0.1", "neither"],
  ["10.0.1", "neither"],
  ["6443", "neither"],
  ["a;b", "neither"],
  ["fd00::1:6443", "put brackets"],
  ["[fd00::1", "not an address"],
])("the server %j is refused", (typed, why) => {
  expect(() => parseServer(typed)).toThrow(why);
});

test("a password in an address is refused without being repeated", () => {
  expect(() => parseServer("https://admin:hunter2@cp")).toThrow(
    /^a server's address cannot hold a user name or password$/,
  );
});

test("any text is either refused as a user's error, or read as an address that reads back the same", () => {
  const texts = fc.oneof(
    fc.string(),
    fc.ipV4Extended(),
    fc.ipV6(),
    fc.ipV6().map((ip) => `[${ip}]:1`),
    fc.domain(),
    fc.webUrl(),
  );
  fc.assert(
    fc.property(texts, (text) => {
      let endpoint;
      try {
        endpoint = parseServer(text);
      } catch (error) {
        return error instanceof ConfigError;
      }
      expect(parseServer(formatEndpoint(endpoint))).toEqual(endpoint);
      return /^[\w.:-]+$/.test(endpoint.host);
    }),
    { ...SEEDED, numRuns: 2000 },
  );
});

test("durations read back as written", () => {
  expect(parseDuration("1m30s")).toBe(90_000);
  expect(() => parseDuration("10")).toThrow("give a unit");
  fc.assert(
    fc.property(fc.nat(), (ms) => parseDuration(formatDuration(ms)) === ms),
    SEEDED,
  );
});

test.each([
  ["127.0.0.1:7445", "127.0.0.1:7445", true],
  ["localhost:7445", "127.0.0.1:7445", true],
  ["127.0.0.2:7445", "0.0.0.0:7445", true],
  ["10.96.0.1:443", "127.0.0.1:7445", true],
  ["kubernetes.default.svc:443", "127.0.0.1:7445", true],
  ["127.0.0.1:6443", "127.0.0.1:7445", false],
  ["192.0.2.1:7445", "0.0.0.0:7445", false],
])("whether %s leads back to a balancer that listens on %s", (seed, listen, expected) => {
  expect(isOwnAddress(parseServer(seed), { listen: [parseServer(listen)], serviceIps: ["10.96.0.1"] })).toBe(expected);
});
