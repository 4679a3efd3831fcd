// Converting a kubeconfig for a balancer on demand, restoring it, and what its plugin then answers.
import { cpSync, mkdirSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import fc from "fast-check";
import { afterEach, describe, expect, test, vi } from "vitest";
import { parse, parseDocument, stringify } from "yaml";
import { YamlFile } from "../../src/base/yaml/file.js";
import { contextOf } from "../../src/kubeconfig/load.js";
import { Borrowers } from "../../src/workstation/balancer/borrowers.js";
import { readVersionOne } from "../../src/workstation/conversion/version-1.js";
import { previewOf } from "../../src/workstation/files/preview.js";
import { formatArguments, parseArguments } from "../../src/workstation/plugin/arguments.js";
import { readCaller } from "../../src/workstation/plugin/caller.js";
import { taskOf } from "../../src/workstation/plugin/task.js";
import { CONVERSION, convert, restore } from "../support/conversion.js";
import { scratch, SEEDED } from "../support/scratch.js";

const LOGIN = {
  apiVersion: "client.authentication.k8s.io/v1beta1",
  command: "./login",
  args: ["--client-secret=hidden-argument", "--", "--balancer=x"],
  env: [{ name: "KEY", value: "hidden-variable" }],
};
const CONFIG = {
  "current-context": "a/x",
  clusters: ["a", "b"].map((name) => ({
    name,
    cluster: { server: `https://${name}.example.com`, "certificate-authority": "ca.crt" },
  })),
  users: [
    { name: "x", user: { token: "embedded-x", as: "someone" } },
    { name: "w", user: { tokenFile: "token" } },
    { name: "l", user: { exec: LOGIN } },
  ],
  contexts: ["a/x", "a/w", "b/x", "b/l"].map((name) => ({
    name,
    context: { cluster: name[0], user: name[2], namespace: "web" },
  })),
};
const CONVERSIONS = { a: CONVERSION, b: { ...CONVERSION, id: "0123abcd", port: 20_002 } };

function folder(text = stringify(CONFIG)) {
  const path = scratch({ config: text, "ca.crt": "authority", token: "from-file\n", login: "" })("config");
  return { path, file: (content = readFileSync(path, "utf8")) => new YamlFile(path, content) };
}
const argsOf = (text: string, user: string) =>
  parseArguments(parse(text).users.find((each: { name: string }) => each.name === user).user.exec?.args ?? []);

afterEach(() => void vi.unstubAllEnvs());

test("contexts are converted and restored in any order and style; each user has the balancers of its contexts, and no secret stays", async () => {
  const commented = `# mine\n${stringify(CONFIG, { indentSeq: false }).replace(/^( +)token:/m, "$1# expires in May\n$&")}`;
  const styles = fc.constantFrom(
    stringify(CONFIG),
    JSON.stringify(CONFIG, null, 2),
    commented,
    commented.replaceAll("\n", "\r\n"),
  );
  const toggles = fc.array(fc.constantFrom(...CONFIG.contexts.map(({ name }) => name)), { maxLength: 6 });
  const property = fc.asyncProperty(styles, toggles, async (original, names) => {
    const { path, file } = folder(original);
    let text = original;
    const converted = new Set<string>();
    for (const name of names) {
      const cluster = name[0] as "a" | "b";
      text = converted.delete(cluster)
        ? restore(file(text), name)
        : (converted.add(cluster), await convert(file(text), name, CONVERSIONS[cluster]));
      for (const { name: each } of CONFIG.contexts)
        expect(contextOf([file(text)], each).server.host === "127.0.0.1").toBe(converted.has(each[0]!));
      const ports = (clusters: ("a" | "b")[]) =>
        clusters.filter((each) => converted.has(each)).map((each) => CONVERSIONS[each].port);
      const found = ["x", "w", "l"].map((user) => argsOf(text, user)?.balancers.map(({ port }) => port) ?? []);
      expect(found).toEqual([ports(["a", "b"]), ports(["a"]), ports(["b"])]);
      expect(text.includes("embedded-x")).toBe(converted.size === 0);
    }
    for (const name of ["a/x", "b/x"]) text = restore(file(text), name);
    expect(parse(text)).toEqual(CONFIG);
    expect([text.match(/#.*/g), /(?<!\r)\n/.test(text)]).toEqual([original.match(/#.*/g), /(?<!\r)\n/.test(original)]);
    const privateFiles = names.length > 0 ? readdirSync(`${dirname(path)}/.kubemoor`) : [];
    expect(privateFiles.filter((name) => name.endsWith(".json")).length).toBeLessThanOrEqual(CONFIG.users.length);
  });
  await fc.assert(property, { ...SEEDED, numRuns: 20 });
});

test("the plugin's arguments are read as they were written, whatever they hold", () => {
  const text = fc.string({ minLength: 1 });
  const optional = fc.option(text, { nil: undefined });
  const balancer = fc.record({
    id: fc.stringMatching(/^[\da-f]{8}$/),
    port: fc.integer({ min: 1, max: 65_535 }),
    idleSeconds: fc.integer({ min: 1 }),
    seeds: fc.subarray(["a:1", "[fd00::1]:2"]),
    server: text,
    tlsServerName: optional,
    caPath: optional,
    caData: optional,
  });
  const login = fc.record({
    command: text,
    args: fc.array(fc.oneof(fc.string(), fc.constantFrom("--", "--balancer=x"))),
    provideClusterInfo: fc.boolean(),
    installHint: optional,
  });
  const all = fc.record({
    apiVersion: text,
    paths: fc.record({ tokenFile: text, "client-key": text }, { requiredKeys: [] }),
    privateFile: optional,
    balancers: fc.array(balancer, { maxLength: 3 }),
    login: fc.option(login, { nil: undefined }),
  });
  fc.assert(
    fc.property(all, (args) => void expect(parseArguments(formatArguments(args))).toEqual(args)),
    SEEDED,
  );
});

test("a conversion is stored as version 2, and its private file as version 1", async () => {
  const { path, file } = folder();
  const { clusters, users } = parse(await convert(file()));
  expect(clusters[0].cluster.extensions[1]).toEqual({
    name: "kubemoor.io/on-demand",
    extension: {
      version: 2,
      id: "4821e937",
      port: 20_001,
      idleSeconds: 300,
      previous: { server: "https://a.example.com" },
    },
  });
  const [privateFile] = /(?<=^--private-file=).*/.exec(users[0].user.exec.args[2])!;
  expect(users[0].user.exec.args.toSpliced(2, 1)).toEqual([
    "credential",
    "--format=2",
    "--balancer=4821e937:20001",
    "--idle-seconds=300",
    "--seeds=10.0.0.1:6443",
    "--server=https://a.example.com",
    `--certificate-authority=${dirname(path)}/ca.crt`,
    `--certificate-authority-data=${btoa("authority")}`,
  ]);
  expect(JSON.parse(readFileSync(privateFile, "utf8"))).toEqual({
    version: 1,
    kubeconfig: path,
    user: { token: "embedded-x" },
  });
});

test.each([
  ["version: 2", "version: 3", "from a newer kubemoor"],
  ['id: "4821e937"', "id: ../../x", "is damaged"],
  ["--format=2", "--format=3", "by a newer kubemoor"],
  [".json", ".gone", "kubemoor kubeconfig --export"],
])("a restore is refused after %j became %j", async (from, to, message) => {
  const { file } = folder();
  const text = (await convert(file())).replace(from, to);
  expect(() => restore(file(text))).toThrow(message);
});

test("a server, a CA and a token that were set after the conversion survive a restore, and the old seeds do not", async () => {
  const { file } = folder();
  const document = parseDocument(await convert(file()));
  const cluster = { server: "https://new.example.com", "certificate-authority": "new.crt" };
  for (const [name, value] of Object.entries(cluster)) document.setIn(["clusters", 0, "cluster", name], value);
  document.setIn(["users", 0, "user", "token"], "new");
  const { clusters, users } = parse(restore(file(String(document))));
  expect([clusters[0].cluster, users[0].user]).toEqual([cluster, { token: "new", as: "someone" }]);
});

test("a token that was set replaces a stored certificate, and a login's new arguments keep its command", async () => {
  const pem = btoa("-----BEGIN X");
  const { file } = folder(
    stringify(CONFIG).replace("token: embedded-x", `client-certificate-data: ${pem}\n      client-key-data: ${pem}`),
  );
  const document = parseDocument(await convert(file(), "b/l", CONVERSIONS.b));
  document.setIn(["users", 0, "user", "token"], "viewer");
  document.setIn(["users", 2, "user", "exec", "args"], ["new"]);
  const { users } = parse(restore(file(String(document)), "b/l"));
  expect([users[0].user, users[2].user]).toEqual([
    { token: "viewer", as: "someone" },
    { exec: { ...LOGIN, args: ["new"], provideClusterInfo: true } },
  ]);
});

test("a copy in another folder names the first one's files, and gets its own when it is converted again", async () => {
  const first = folder();
  const text = await convert(first.file());
  expect(argsOf(text, "w")!.paths).toEqual({ tokenFile: `${dirname(first.path)}/token` });
  const copy = folder(text);
  writeFileSync(`${dirname(copy.path)}/token`, "a viewer's");
  const user = await (await taskOf(argsOf(await convert(copy.file()), "w")!, readCaller())).readUser();
  expect(user.credential.token).toBe("a viewer's");
});

describe("a certificate's key stays in the entry", () => {
  const [one, two] = [btoa("-----BEGIN 1"), btoa("-----BEGIN 2")];
  const embedded = { "client-certificate-data": one, "client-key-data": one };
  const paths = { "client-certificate": "ca.crt", "client-key": "token" };
  test.each([
    ["nothing", embedded, {}, embedded],
    ["nothing", paths, {}, paths],
    ["a new pair", paths, { "client-key": undefined, ...embedded }, embedded],
    [
      "a new certificate",
      embedded,
      { "client-certificate-data": two },
      { ...embedded, "client-certificate-data": two },
    ],
    ["a new key", embedded, { "client-key-data": two }, { ...embedded, "client-key-data": two }],
    ["a new key", paths, { "client-key": "/new" }, { ...paths, "client-key": "/new" }],
    ["--flatten", paths, { "client-key": undefined, "client-key-data": two }, paths],
    ["a token", embedded, { token: "new" }, { token: "new" }],
  ])("and a restore after %s of %j is right", async (_, user, edits, wanted) => {
    const { file } = folder(stringify({ ...CONFIG, users: [{ name: "x", user }, ...CONFIG.users.slice(1)] }));
    const converted = parse(await convert(file()));
    expect(Object.keys(converted.users[0].user).sort()).toEqual([Object.keys(user)[1], "exec"]);
    Object.assign(converted.users[0].user, edits);
    expect(parse(restore(file(stringify(converted)))).users[0].user).toEqual(wanted);
  });
});

test("a context that shares the cluster entry and cannot be converted stops the conversion", async () => {
  const { file } = folder(stringify(CONFIG).replace("tokenFile: token", "username: me"));
  await expect(convert(file())).rejects.toThrow(/"a\/w" cannot be converted.*a cluster entry of its own/);
});

test("a preview shows the change, and no secret", async () => {
  const { file } = folder();
  const both = await convert(file(await convert(file())), "b/l", CONVERSIONS.b);
  for (const [before, after] of [
    [file(), file(both)],
    [file(both), file()],
  ] as const) {
    const preview = previewOf([{ before, after }]);
    expect(preview).toContain("server: https://127.0.0.1:20002");
    expect(preview).not.toMatch(/embedded-x|hidden-/);
  }
});

describe("the plugin", () => {
  const asGo = (port: number) =>
    readCaller(
      JSON.stringify({
        kind: "ExecCredential",
        apiVersion: "v",
        spec: { cluster: { server: `https://127.0.0.1:${port}` } },
      }),
    );

  test("gives a balancer only a credential that is known to be for its cluster", async () => {
    const text = await convert(folder().file());
    const outcome = async (user: string, caller = readCaller()) => {
      const task = await taskOf(argsOf(text, user)!, caller);
      return task.balancers.length > 0 && (await task.readUser()).mayProbe;
    };
    expect(await Promise.all([outcome("x"), outcome("w"), outcome("w", asGo(20_001)), outcome("x", asGo(1))])).toEqual([
      true,
      false,
      true,
      false,
    ]);
  });

  test("refuses a folder that was copied or moved, and never reads the one that took its place", async () => {
    const { path, file } = folder();
    const [old, moved, copy] = [dirname(path), scratch()("moved"), scratch()("copy")];
    const text = await convert(file());
    const token = async (converted = text) =>
      (await (await taskOf(argsOf(converted, "w")!, readCaller())).readUser()).credential.token;
    expect(await token()).toBe("from-file");
    cpSync(old, copy, { recursive: true });
    vi.stubEnv("KUBECONFIG", `${copy}/config`);
    await expect(token()).rejects.toThrow(`was moved or copied to ${copy}`);

    renameSync(old, moved);
    mkdirSync(old);
    writeFileSync(`${old}/token`, "another cluster's");
    vi.stubEnv("KUBECONFIG", path);
    await expect(token()).rejects.toThrow("which is missing");
    vi.stubEnv("KUBECONFIG", `${moved}/config`);
    await expect(token()).rejects.toThrow(`was moved or copied to ${moved}`);
    expect(await token(await convert(new YamlFile(`${moved}/config`, text)))).toBe("from-file");
  });
});

describe("a file of version 1", () => {
  const stored = readFileSync("test/fixtures/stored/adfe7d0/kubeconfig-on-demand.yaml", "utf8").replace(
    "tokenFile: token",
    "token: first",
  );
  const ofAnotherCluster = stored.replaceAll("0123abcd", "99999999").replace("token: first", "token: second");
  async function tokenWith(atItsPath: string, inKubeconfig = "") {
    const path = scratch({ config: atItsPath, other: inKubeconfig, "ca.crt": "authority", "second.crt": "another" });
    vi.stubEnv("KUBECONFIG", path("other"));
    const args = [
      `--kubeconfig=${path("config")}`,
      "--cluster=example.kubemoor",
      "--user=admin",
      "--balancer=0123abcd:20001",
    ];
    return readVersionOne(args).then(
      ({ original }) => original.token,
      ({ message }) => message,
    );
  }

  test("gets its own token, also after a move, and never another cluster's or another copy's", async () => {
    expect(await tokenWith(stored)).toEqual({ inline: "first" });
    expect(await tokenWith(ofAnotherCluster, stored)).toEqual({ inline: "first" });
    expect(await tokenWith(ofAnotherCluster)).toContain("--on-demand --write");
    expect(await tokenWith(stored, stored.replace("token: first", "token: viewer"))).toContain("two copies");
    const merged = stored.replace("token: first", "token: second");
    expect(await tokenWith(merged.replace("api.example.com", "second.example.com"))).toContain("--on-demand --write");
    expect(await tokenWith(merged.replace("ca.crt", "second.crt"))).toContain("--on-demand --write");
  });

  test.each([
    ["the entry in use", 1],
    ["the original entry", 0],
  ])("keeps, at a restore, a CA that was given to %s", (_, index) => {
    const document = parseDocument(stored);
    document.setIn(["clusters", index, "cluster", "certificate-authority"], "new.crt");
    const file = (text: string) => new YamlFile("/home/me/config", text);
    expect(contextOf([file(restore(file(String(document))))]).ca).toEqual({ file: "/home/me/new.crt" });
  });

  test("becomes one of version 2 when it is converted again", async () => {
    const { clusters, users } = parse(await convert(folder(stored).file()));
    expect([clusters.length, users.length, users[0].user.exec.args[1]]).toEqual([1, 1, "--format=2"]);
  });
});

test("a balancer outlives its idle time, every credential's validity, and every client that has one", () => {
  const loan = fc.record({
    afterMs: fc.nat(100),
    idleMs: fc.nat(100),
    validForMs: fc.nat(400),
    runsForMs: fc.nat(400),
  });
  const property = fc.property(fc.array(loan, { minLength: 1 }), (loans) => {
    let now = 0;
    const ends: number[] = [];
    const borrowers = new Borrowers(
      () => now,
      (pid) => now < ends[pid]!,
    );
    let neededUntil = 0;
    for (const { afterMs, runsForMs, ...rest } of loans) {
      now += afterMs;
      borrowers.lend({ ...rest, clientPid: ends.push(now + runsForMs) - 1 }, undefined);
      neededUntil = Math.max(neededUntil, now + runsForMs, now + rest.validForMs);
    }
    neededUntil = Math.max(neededUntil, now + loans.at(-1)!.idleMs);
    while (!borrowers.areAllGone()) now++;
    expect(now).toBe(neededUntil);
  });
  fc.assert(property, SEEDED);
});
