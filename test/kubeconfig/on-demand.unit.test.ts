// Converting a kubeconfig for a balancer on demand, and restoring it.
import fc from "fast-check";
import { expect, test } from "vitest";
import { parse, parseDocument, stringify } from "yaml";
import { parseServer } from "../../src/base/address.js";
import { YamlFile } from "../../src/base/yaml/file.js";
import { convert, restore } from "../../src/kubeconfig/edit/on-demand.js";
import { contextOf } from "../../src/kubeconfig/load.js";
import { SEEDED } from "../support/scratch.js";

const CONVERSION = { port: 20_001, id: "0123abcd", idleSeconds: 300, seeds: [parseServer("10.0.0.1")] };
const CONFIG = {
  "current-context": "a/x",
  clusters: ["a", "b"].map((name) => ({
    name,
    cluster: { server: `https://${name}.example.com`, "certificate-authority": "old.crt" },
  })),
  users: ["x", "w"].map((name) => ({ name, user: { token: `secret-${name}` } })),
  contexts: ["a/x", "a/w", "b/x"].map((name) => ({
    name,
    context: { cluster: name[0], user: name[2], namespace: "web" },
  })),
};
const file = (text: string) => new YamlFile("/home/me/config", text);
const converted = () => convert(file(stringify(CONFIG)), undefined, CONVERSION);

test("contexts are converted and restored in any order, each leaving the others as they were, and no credential is copied", () => {
  const names = CONFIG.contexts.map(({ name }) => name);
  const styles = fc.constantFrom(
    stringify(CONFIG),
    JSON.stringify(CONFIG, null, 2),
    `# mine\n${stringify(CONFIG, { indentSeq: false })}`.replaceAll("\n", "\r\n"),
  );
  const property = fc.property(styles, fc.array(fc.constantFrom(...names), { maxLength: 8 }), (original, toggles) => {
    let text = original;
    const isConverted = (name: string) => contextOf([file(text)], name).server.host === "127.0.0.1";
    for (const name of toggles) {
      const expected = names.map((each) => isConverted(each) !== (each === name));
      text = isConverted(name) ? restore(file(text), name) : convert(file(text), name, CONVERSION);
      expect(names.map(isConverted)).toEqual(expected);
      expect(text.match(/secret/g)).toHaveLength(2);
    }
    for (const name of names) text = restore(file(text), name);
    expect(text.trimEnd()).toBe(original.trimEnd());
  });
  fc.assert(property, { ...SEEDED, numRuns: 30 });
});

test.each([
  ["the entry in use", 2],
  ["the original entry", 0],
])("a CA that was given to %s survives a restore", (_, index) => {
  const document = parseDocument(converted());
  document.setIn(["clusters", index, "cluster", "certificate-authority"], "new.crt");
  expect(contextOf([file(restore(file(String(document)), undefined))]).ca).toEqual({ file: "/home/me/new.crt" });
});

test("the new entries are stored as version 1, with the plugin's flags", () => {
  const { clusters, users } = parse(converted());
  expect(clusters[2].cluster.extensions[1]).toEqual({
    name: "kubemoor.io/on-demand",
    extension: { version: 1, cluster: "a", id: "0123abcd", idleSeconds: 300, authority: expect.any(String) },
  });
  expect(users[2].user).toMatchObject({
    exec: {
      command: "kubemoor",
      args: [
        "credential",
        "--kubeconfig=/home/me/config",
        "--cluster=a.kubemoor",
        "--user=x",
        expect.stringMatching(/^--balancer=[\da-f]{8}:\d+$/),
      ],
    },
    extensions: [{ name: "kubemoor.io/on-demand", extension: { version: 1, user: "x" } }],
  });
});

test.each([
  ["version: 1\n            cluster", "version: 2\n            cluster", "from a newer kubemoor"],
  ["id: 0123abcd", "id: ../../x", "is damaged"],
  ["- name: x\n", "- name: z\n", 'the user "x", which is gone'],
])("a restore is refused after %j became %j", (from, to, message) => {
  expect(() => restore(file(converted().replace(from, to)), undefined)).toThrow(message);
});
