import fc from "fast-check";
import { expect, test } from "vitest";
import { certificateNames } from "../../src/api/certificate-names.js";
import { describeUnready, failingChecks } from "../../src/api/readyz.js";
import { ListParser } from "../../src/failover/watch/list-parser.js";
import { SEEDED } from "../support/scratch.js";

test("/readyz gives the names of its failed checks, and no others", () => {
  const body = `[+]ping ok
[-]etcd failed: reason withheld
[-]poststarthook/rbac/bootstrap-roles failed: reason withheld
[+]shutdown ok
readyz check failed
`;
  expect(describeUnready(500, failingChecks(body))).toBe("/readyz fails: etcd, poststarthook/rbac/bootstrap-roles");
  expect(describeUnready(502, failingChecks("<h1>Bad Gateway</h1>"))).toBe("/readyz answers 502");
});

test.each([
  ["DNS:cp1, DNS:*.example.com, IP Address:10.0.0.1", ["cp1", "*.example.com", "10.0.0.1"]],
  ["IP Address:FD00:0:0:0:0:0:0:1, email:a@example.com, URI:https://cp1/", ["fd00::1"]],
  // This is how Node prints the one name "evil, DNS:kubernetes".
  ['DNS:"evil\\u002c DNS:kubernetes", DNS:cp1', ["cp1"]],
  [undefined, []],
])("the names in the subjectAltName %j are %j", (text, names) => expect(certificateNames(text)).toEqual(names));

test("a list parses in pieces as it does whole, and one that is cut short is an error", () => {
  const awkward = fc.string({ unit: fc.constantFrom(...'"\\{}[],: é') });
  const item = fc.dictionary(awkward, fc.oneof(awkward, fc.jsonValue({ maxDepth: 3 })));
  fc.assert(
    fc.property(fc.array(item), fc.constantFrom(0, 2), fc.integer({ min: 1, max: 60 }), (items, indent, size) => {
      const metadata = { resourceVersion: "7", nested: { a: ["[{"] } };
      const text = Buffer.from(JSON.stringify({ kind: "List", items, metadata }, null, indent));
      const parser = new ListParser();
      const parsed: unknown[] = [];
      for (let at = 0; at < text.length; at += size) {
        if (at + size >= text.length) expect(() => parser.end()).toThrow();
        parsed.push(...parser.push(text.subarray(at, at + size)));
      }
      expect(JSON.stringify(parsed)).toBe(JSON.stringify(items));
      expect(parser.end()).toEqual({ kind: "List", items: [], metadata });
    }),
    { ...SEEDED, numRuns: 100 },
  );
});
