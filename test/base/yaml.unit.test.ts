import fc from "fast-check";
import { expect, test } from "vitest";
import { parse, stringify } from "yaml";
import { setField } from "../../src/base/yaml/edit.js";
import { YamlFile } from "../../src/base/yaml/file.js";
import { toYaml } from "../../src/base/yaml/write.js";
import { SEEDED } from "../support/scratch.js";
import { AWKWARD_TEXTS } from "../support/yaml.js";

const scalar = fc.oneof(
  fc.constantFrom(...AWKWARD_TEXTS, "two\nlines\n", "a long text ".repeat(12)),
  fc.nat(9),
  fc.boolean(),
  fc.constant(null),
);
const key = fc.constantFrom("a", "b", "c", "d");
const { tree } = fc.letrec((tie) => ({
  tree: fc.oneof(
    { maxDepth: 3 },
    scalar,
    fc.array(tie("tree"), { maxLength: 3 }),
    fc.dictionary(key, tie("tree"), { noNullPrototype: true }),
  ),
}));
const content = fc.dictionary(key, tree, { minKeys: 1, noNullPrototype: true });
const STYLES: ((value: unknown) => string)[] = [
  (value) => toYaml(value, { indentSeq: false, lineWidth: 80 }),
  (value) => `# top\n${toYaml(value, { indent: 4 })}\n# bottom`,
  (value) => toYaml(value).replaceAll("\n", "\r\n"),
  (value) => toYaml(value, { collectionStyle: "flow" }),
  (value) => JSON.stringify(value),
  (value) => `${JSON.stringify(value, null, 2)}\n`,
];

/** Gives every field of `value`, and one more in each collection. */
function fieldsOf(value: unknown, at: PropertyKey[] = []): { at: PropertyKey[]; isNew: boolean }[] {
  if (typeof value !== "object" || value === null) return [];
  const keys = Array.isArray(value) ? [...value.keys()] : Object.keys(value);
  const inner = keys.flatMap((each) => [{ at: [...at, each], isNew: false }, ...fieldsOf(value[each], [...at, each])]);
  return [...inner, { at: [...at, Array.isArray(value) ? keys.length : "new"], isNew: true }];
}

test("any field can be set or removed in any style, and adding one and removing it gives the same bytes", () =>
  fc.assert(
    fc.property(
      content,
      fc.constantFrom(...STYLES),
      fc.nat(),
      fc.option(tree, { nil: undefined }),
      (before, style, pick, value) => {
        const file = new YamlFile("f", style(before));
        const fields = fieldsOf(before);
        const { at, isNew } = fields[pick % fields.length]!;
        const wanted = structuredClone(before);
        const parent = at.slice(0, -1).reduce((inner, step) => inner[step], wanted);
        if (value !== undefined) parent[at.at(-1)!] = value;
        else if (Array.isArray(parent)) parent.splice(at.at(-1) as number, 1);
        else delete parent[at.at(-1)!];

        const edited = setField(file, at, value);
        expect(edited.value ?? {}).toEqual(wanted);
        if (isNew && Object.keys(parent).length > 1) expect(setField(edited, at, undefined).text).toBe(file.text);
      },
    ),
    { ...SEEDED, numRuns: 1000 },
  ));

test("values that are not meant to change keep their text", () => {
  const others = 'a: "off"\nb: 73e41902 # an id\nc: 0o14\nd: 1_000\ne:\nf: "\\u00e9"\ng: folded\n  text\nh: 010\n';
  const file = new YamlFile("f", `${others}server: old\n`);
  expect(setField(file, ["server"], "new").text).toBe(`${others}server: new\n`);
  expect(file.value).toMatchObject({ b: "73e41902" });
});

test.each(AWKWARD_TEXTS)("%j is written so that YAML 1.1 and 1.2 both read that text", (text) => {
  for (const version of ["1.1", "1.2"] as const) expect(parse(toYaml({ text }), { version })).toEqual({ text });
});

test("a field that an anchor shares changes alone, or is refused", () => {
  const file = new YamlFile("f", "a: &shared\n  server: old\nb: *shared\n");
  expect(() => setField(file, ["a", "server"], "new")).toThrow("through a YAML anchor");
  expect(setField(file, ["b", "server"], "new").value).toEqual({ a: { server: "old" }, b: { server: "new" } });
});

const lines = (count: number, line: (index: number) => string) =>
  Array.from({ length: count }, (_, index) => line(index)).join("\n");

test.each([
  ["100 levels of nesting", () => "[".repeat(3_000_000)],
  ["100 levels of nesting", () => "- ".repeat(1_500_000)],
  ["5000 keys in one map", () => lines(300_000, (index) => `k${index}: 1`)],
  ["5000 keys in one map", () => `{${lines(300_000, (index) => `k${index}: 1,`)}}`],
  ["1000 anchors and aliases", () => lines(200_000, (index) => `- &a${index} 1`)],
  ["500000 tokens", () => `[${"1,".repeat(1_500_000)}]`],
])("a file is refused past %s", (limit, text) => {
  expect(() => new YamlFile("f", text())).toThrow(`over the limit of ${limit}`);
});

test("a kubeconfig of a thousand clusters is within the limits", () => {
  const entries = (kind: string, fields: object) =>
    Array.from({ length: 1000 }, (_, index) => ({ name: `n${index}`, [kind]: { ...fields } }));
  const text = stringify({
    clusters: entries("cluster", { server: "https://a", "certificate-authority-data": "x" }),
    users: entries("user", { "client-certificate-data": "x", "client-key-data": "x" }),
    contexts: entries("context", { cluster: "a", user: "b", namespace: "c" }),
  });
  expect(new YamlFile("f", text).value).toEqual(parse(text));
});
