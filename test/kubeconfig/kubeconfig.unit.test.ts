import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { describe, expect, test, vi } from "vitest";
import { parse } from "yaml";
import { parseServer } from "../../src/base/address.js";
import { YamlFile } from "../../src/base/yaml/file.js";
import { Credentials, REREAD_MS } from "../../src/kubeconfig/credentials.js";
import { contextOf, loadContext } from "../../src/kubeconfig/load.js";
import { proxyFor } from "../../src/kubeconfig/proxy.js";
import { pointAtBalancer } from "../../src/workstation/node-balancer/rewrite.js";
import { clusterOf } from "../support/conversion.js";
import { scratch } from "../support/scratch.js";

const CLEAN = `# The edge cluster.
apiVersion: v1
kind: Config
clusters:
- name: other
  cluster:
    server: https://other.example:6443
- name: edge
  cluster:
    server: https://lb.example # the old load balancer
    certificate-authority: pki/ca.crt
users:
- name: me
  user:
    tokenFile: ../token
contexts:
- name: other
  context:
    cluster: other
- name: edge
  context:
    cluster: edge
    user: me
current-context: edge
`;

const read = (text: string, context?: string) => contextOf([new YamlFile("/etc/k/config", text)], context);
const withCluster = (lines: string) => CLEAN.replace("    certificate-authority:", `${lines}\n$&`);
const withUser = (lines: string) => CLEAN.replace("    tokenFile: ../token", lines);

describe("reading", () => {
  test("paths are relative to the file, and a server with no port is on 443", () => {
    expect(read(CLEAN)).toMatchObject({
      server: { host: "lb.example", port: 443 },
      ca: { file: "/etc/k/pki/ca.crt" },
      token: { file: "/etc/token" },
      unsupported: [],
    });
  });

  test.each([
    ["a byte order mark and CRLF", `\uFEFF${CLEAN.replaceAll("\n", "\r\n")}`],
    ["JSON", JSON.stringify(parse(CLEAN), null, "\t")],
    [
      "a broken user that nothing uses",
      CLEAN.replace("users:", "users:\n- name: old\n  user: { exec: { apiVersion: v0 }, token: [1] }\n- null"),
    ],
    ["another context's name twice", CLEAN.replace("contexts:", "contexts:\n- name: other\n  context: 7")],
    [
      "a key twice, and a second document",
      `${CLEAN.replace("kind:", "current-context: other\nkind:")}---\nnot: [yaml\n`,
    ],
    ["nulls and empty fields", `${withCluster('    tls-server-name: ""\n    extensions: null')}preferences: {}\n`],
  ])("a file with %s reads as a clean one", async (_, text) => {
    const path = scratch({ clean: CLEAN, saved: text });
    expect(await loadContext([path("saved")])).toEqual(await loadContext([path("clean")]));
  });

  test("of several files, the first to define a name wins, and missing ones are passed over", async () => {
    const path = scratch({ "a/first": "users:\n- name: me\n  user: { tokenFile: mine }\n", "b/second": CLEAN });
    const context = await loadContext([path("absent"), path("a/first"), path("b/second")]);
    expect(context).toMatchObject({ token: { file: path("a/mine") }, ca: { file: path("b/pki/ca.crt") } });
  });

  test.each(["[a, 'b:1']", "a, b:1", "{ version: 1, servers: [a, 'https://b:1'] }"])(
    "the extension may be %s",
    (value) => {
      const { servers } = read(
        withCluster(
          `    extensions: [{ name: kubemoor.io/servers, extension: ${value.includes("[") ? value : `"${value}"`} }]`,
        ),
      );
      expect(servers).toEqual([
        { host: "a", port: 6443 },
        { host: "b", port: 1 },
      ]);
    },
  );

  test.each([
    [CLEAN.replace("current-context: edge", ""), 'has no current-context: choose one of "other", "edge"'],
    [CLEAN.replace("user: me", "user: you"), ':23: user: there is no user "you"'],
    [CLEAN.replace("- name: other", "- name: edge"), '"edge" is defined twice'],
    [CLEAN.replace("https://lb", "http://lb"), ":10: server:"],
    [CLEAN.replace("kind: Config", "kind: Pod"), ":3: kind: this is not valid in a kubeconfig"],
    [withCluster("    certificate-authority-data: DATA+OMITTED"), ":11: certificate-authority-data: this is not PEM"],
    [
      withCluster("    extensions: [{ name: kubemoor.io/servers, extension: { version: 2 } }]"),
      ":11: extension: kubemoor.io/servers must",
    ],
    [withUser("    client-certificate: c"), "no client-key"],
    [withUser("    as-groups: [ops]"), "need a user to impersonate"],
    [withUser('    as: "a\\r\\nImpersonate-Group: system:masters"'), "a line break"],
    [withCluster("    proxy-url: ftp://u:s3cret@proxy"), ":11: proxy-url: give an http://"],
    ["", "defines no contexts"],
  ])("a bad file is refused by name and line: %#", (text, message) => {
    expect(() => read(text)).toThrow(message);
  });

  test.each([
    '    token: "s3cret',
    "    token: [s3cret]",
    "    token: s3cret: x",
    "    token: |s3cret",
    "    token: !s3cret! x",
    "    token: *s3cret",
  ])("an error never quotes a credential: %s", (line) => {
    expect(() => read(withUser(line))).toThrow(
      expect.objectContaining({ message: expect.not.stringContaining("s3cret") }),
    );
  });

  test("features that are not supported are named", () => {
    expect(read(withUser("    auth-provider: { name: oidc }\n    as-groups: []")).unsupported).toEqual([
      "/etc/k/config:15: auth-provider is not supported without a valid oidc id-token, which any kubectl command renews",
    ]);
  });
});

test.each([
  ["api.example.com:443", "", true],
  ["api.example.com:443", "example.com", false],
  ["api.example.com:443", " other , .EXAMPLE.com", false],
  ["example.com:443", ".example.com,*.example.com,ample.com", true],
  ["example.com:443", "example.com:6443", true],
  ["10.1.2.3:6443", "10.0.0.0/8", false],
  ["10.1.2.3:6443", "10.1.2.3:6443", false],
  ["10.1.2.3:6443", "2.3,fd00::/8", true],
  ["[fd00::1]:6443", "fd00:0::1", false],
  ["[fd00::1]:6443", "[fd00::1]:6443", false],
  ["anything:1", "*", false],
  ["127.0.0.1:7445", "", false],
])("HTTPS_PROXY applies to %s with NO_PROXY=%j: %s", (address, exempt, applies) => {
  const proxy = proxyFor({ server: parseServer(address) }, { https_proxy: "u:s3cret@proxy:3128", no_proxy: exempt });
  expect(proxy?.description).toBe(applies ? "the proxy proxy:3128 from https_proxy" : undefined);
});

describe("credentials", () => {
  async function credentialsFor(user: string, files: Record<string, string> = {}) {
    const path = scratch({ config: withUser(user).replace(/ +certificate-authority.*\n/, ""), ...files });
    return { path, credentials: new Credentials(await loadContext([path("config")])) };
  }
  const plugin = (script: string) =>
    `    exec: ${JSON.stringify({ apiVersion: "client.authentication.k8s.io/v1", command: process.execPath, args: ["-e", script], provideClusterInfo: true })}`;
  const prints = (status: string) =>
    `console.log(JSON.stringify({ apiVersion: "client.authentication.k8s.io/v1", status: ${status} }))`;

  test("a token file is read again, and the last good token outlives the file", async () => {
    const { path, credentials } = await credentialsFor("    tokenFile: token", { token: "\uFEFFone\r\n" });
    expect((await credentials.current()).token).toBe("one");
    writeFileSync(path("token"), "two");
    vi.spyOn(performance, "now").mockReturnValueOnce(performance.now() + REREAD_MS);
    expect((await credentials.current()).token).toBe("two");
    vi.restoreAllMocks();
    rmSync(path("token"));
    credentials.rejected(await credentials.current());
    expect((await credentials.current()).token).toBe("two");
    expect(credentials.problem).toContain("does not exist");
  });

  test("a token cannot add a header", async () => {
    const { credentials } = await credentialsFor('    token: "a\\r\\nImpersonate-User: root"');
    await expect(credentials.current()).rejects.toThrow("characters that a token cannot");
  });

  test("a plugin runs once for many callers, is told the cluster, and runs again after a rejection", async () => {
    const token = "JSON.parse(process.env.KUBERNETES_EXEC_INFO).spec.cluster.server + process.pid";
    const { credentials } = await credentialsFor(plugin(prints(`{ token: ${token} }`)));
    const [first, second] = await Promise.all([credentials.current(), credentials.current()]);
    expect(first.token).toMatch(/^https:\/\/lb.example:443\d+$/);
    expect(second).toBe(first);
    credentials.rejected(first);
    expect((await credentials.current()).token).not.toBe(first.token);
  });

  test("a plugin runs again once its credential has expired", async () => {
    const { credentials } = await credentialsFor(
      plugin(prints('{ token: "t" + process.pid, expirationTimestamp: "2001-01-01T00:00:00Z" }')),
    );
    expect((await credentials.current()).token).not.toBe((await credentials.current()).token);
  });

  test.each([
    ["process.exit(3) // s3cret", "failed (exit code 3)"],
    ["console.log('s3cret')", "did not print an ExecCredential"],
    [prints("{}"), "neither a token nor"],
  ])("a plugin's failure is named, without its arguments or output: %#", async (script, message) => {
    const error = await (await credentialsFor(plugin(script))).credentials.current().catch((failure) => failure);
    expect(error.message).toContain(message);
    expect(error.message).not.toContain("s3cret");
  });
});

describe("pointing a file at the balancer", () => {
  const adopt = (text: string, servers: { host: string; port: number }[] = []) =>
    pointAtBalancer(clusterOf(new YamlFile("/etc/k/config", text)), {
      balancer: { host: "127.0.0.1", port: 7445 },
      seeds: servers,
    }).text;

  test("only the one cluster changes, and comments stay", () => {
    expect(adopt(CLEAN)).toBe(
      CLEAN.replace("https://lb.example", "https://127.0.0.1:7445").replace(
        "users:",
        `    tls-server-name: kubernetes
    extensions:
    - name: kubemoor.io/servers
      extension:
        version: 1
        servers:
        - lb.example:443
    - name: kubemoor.io/previous
      extension:
        version: 1
        server: https://lb.example
users:`,
      ),
    );
  });

  test("doing it again changes nothing, and new seeds replace the old", () => {
    expect(adopt(adopt(CLEAN))).toBe(adopt(CLEAN));
    expect(read(adopt(adopt(CLEAN), [{ host: "fd00::1", port: 6443 }])).servers).toEqual([
      { host: "fd00::1", port: 6443 },
    ]);
  });

  test("JSON stays JSON, CRLF stays CRLF, and a name already chosen is kept", () => {
    expect(JSON.parse(adopt(JSON.stringify(parse(CLEAN), null, 2)))).toEqual(parse(adopt(CLEAN)));
    expect(adopt(CLEAN.replaceAll("\n", "\r\n"))).toBe(adopt(CLEAN).replaceAll("\n", "\r\n"));
    expect(read(adopt(withCluster("    tls-server-name: api.internal"))).tlsServerName).toBe("api.internal");
  });

  test("fields that another cluster shares through an anchor are not changed under it", () => {
    const shared = CLEAN.replace("server: https://lb.example", "server: &url https://lb.example").replace(
      "users:",
      "- name: twin\n  cluster: { server: *url }\nusers:",
    );
    expect(() => adopt(shared)).toThrow("YAML anchor");
  });

  test("a file with no server but the balancer needs --server", () => {
    expect(() => adopt(CLEAN.replace("lb.example", "127.0.0.1:7445"))).toThrow("give --server");
  });

  test("the manual's example is a file that we would write", () => {
    const [, example] = /```yaml\n(clusters:.*?)```/s.exec(readFileSync("docs/by-hand.md", "utf8"))!;
    expect(read(`${example}contexts: [{ name: c, context: { cluster: kubernetes } }]`).servers).toHaveLength(3);
  });
});
