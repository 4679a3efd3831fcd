// For each shape of kubeconfig, an apiserver must see the same user from kubectl and from the library.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { TOKENS } from "../../lab/cluster/cluster.js";
import type { Host } from "../../lab/network/host.js";
import { bySni, httpConnect, socks5, startForwardProxy } from "../../lab/peers/forward-proxies.js";
import { connect } from "../../src/client/index.js";
import { kubemoor, useCluster } from "../support/lab.js";

const NAME = "api.example.test";
/** These apiservers have neither /flagz nor a static pod, so their flags are unknown. */
const BOTH_AGREE = /^reachability +ready +ready +agrees$.*^The replicas agree on every topic/ms;
const lab = useCluster({ replicas: 2, certificateNames: [NAME, "localhost"] });
const WHO_AM_I = `
  const { connect } = await import(${JSON.stringify(resolve("dist/client/index.js"))});
  const cluster = await connect({ timeoutMs: Number(process.env.TIMEOUT_MS ?? 30000), log: { debug() {}, info() {}, error() {}, warn: (_, text) => console.error(text) } });
  console.log(JSON.stringify(await cluster.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})));
  await cluster.close();`;
type Env = Record<string, string>;

const first = () => lab.cluster.replicas[0]!;
const file = (name: string, content: string) => lab.cluster.writeFile(name, content);
const configOf = (user?: Record<string, unknown>, cluster?: Record<string, unknown>) =>
  lab.cluster.kubeconfig({ server: first().address, user, cluster });
const library = (host: Host, env: Env) =>
  host.spawn([process.execPath, "--input-type=module", "--eval", WHO_AM_I], { env, input: "" });
const userIn = (output: string) => JSON.parse(output).status.userInfo;
const seenByKubectl = async (env: Env, host = lab.hub) =>
  userIn(await host.run(["kubectl", "auth", "whoami", "-o", "json"], { env }));
const edited = (path: string, from: string | RegExp, to: string) =>
  file("edited", readFileSync(path, "utf8").replace(from, to));
const plugin = (status: object, more = {}) => {
  const apiVersion = "client.authentication.k8s.io/v1beta1";
  return {
    exec: {
      apiVersion,
      command: "echo",
      args: [JSON.stringify({ apiVersion, kind: "ExecCredential", status })],
      ...more,
    },
  };
};
const NO_CA = { "certificate-authority-data": undefined };

/** Returns the cluster's CA as another root has signed it. */
async function intermediate() {
  const [key, root] = [lab.cluster.path("root.key"), lab.cluster.path("root.crt")];
  await lab.hub.run([
    "openssl",
    "req",
    "-x509",
    "-newkey",
    "rsa:2048",
    "-nodes",
    "-subj",
    "/CN=root",
    "-keyout",
    key,
    "-out",
    root,
  ]);
  return lab.hub.run(["openssl", "x509", "-CA", root, "-CAkey", key, "-set_serial", "1"], {
    input: lab.cluster.pki.ca,
  });
}

const SHAPES: [shape: string, user: string, make: () => Env | Promise<Env>][] = [
  [
    "a certificate beside a token",
    "admin",
    () => {
      const { cert, key } = lab.cluster.admin;
      return {
        KUBECONFIG: configOf({
          "client-certificate": file("crt", cert),
          "client-key": file("key", key),
          token: TOKENS.other,
        }),
      };
    },
  ],
  [
    "a token file beside a token",
    "token-other",
    () => ({ KUBECONFIG: configOf({ token: TOKENS.admin, tokenFile: file("token", `${TOKENS.other}\n`) }) }),
  ],
  [
    "a token beside a missing token file",
    "token-admin",
    () => ({ KUBECONFIG: configOf({ token: TOKENS.admin, tokenFile: "/absent" }) }),
  ],
  [
    "a plugin that gives a certificate",
    "admin",
    () => {
      const { cert, key } = lab.cluster.admin;
      return { KUBECONFIG: configOf(plugin({ clientCertificateData: cert, clientKeyData: key })) };
    },
  ],
  [
    "a token beside a plugin that needs a terminal",
    "nobody",
    () => ({
      KUBECONFIG: configOf({ token: TOKENS.nobody, ...plugin({ token: TOKENS.admin }, { interactiveMode: "Always" }) }),
    }),
  ],
  [
    "an OIDC provider's ID token",
    "system:serviceaccount:default:oidc",
    async () => {
      await lab.cluster.kubectl(["create", "serviceaccount", "oidc"]);
      const config = {
        "idp-issuer-url": "https://issuer.invalid",
        "client-id": "lab",
        "id-token": (await lab.cluster.kubectl(["create", "token", "oidc"])).trim(),
      };
      return { KUBECONFIG: configOf({ "auth-provider": { name: "oidc", config } }) };
    },
  ],
  [
    "impersonation",
    "zoë",
    () => ({
      KUBECONFIG: configOf({
        token: TOKENS.admin,
        as: "zoë",
        "as-uid": "7",
        "as-groups": ["ops", "a, b"],
        "as-user-extra": { "example.com/scope": ["read", "write"] },
      }),
    }),
  ],
  [
    "an intermediate CA without its root",
    "admin",
    async () => ({
      KUBECONFIG: configOf(undefined, { ...NO_CA, "certificate-authority": file("ca", await intermediate()) }),
    }),
  ],
  [
    "a CA in SSL_CERT_FILE",
    "admin",
    () => ({ KUBECONFIG: configOf(undefined, NO_CA), SSL_CERT_FILE: file("ca", lab.cluster.pki.ca) }),
  ],
  [
    "a CA in SSL_CERT_DIR",
    "admin",
    () => {
      const dir = lab.cluster.path("certs");
      mkdirSync(dir);
      writeFileSync(`${dir}/any-name`, lab.cluster.pki.ca);
      return { KUBECONFIG: configOf(undefined, NO_CA), SSL_CERT_DIR: `/absent:${dir}` };
    },
  ],
  [
    "an unused user with a retired plugin version",
    "admin",
    () => ({
      KUBECONFIG: edited(
        configOf(),
        "users:",
        "users:\n  - { name: old, user: { exec: { apiVersion: client.authentication.k8s.io/v1alpha1, command: x } } }",
      ),
    }),
  ],
  [
    "a key that appears twice",
    "nobody",
    () => ({ KUBECONFIG: edited(configOf({ token: TOKENS.admin }), /( +token: ).*/, `$&\n$1${TOKENS.nobody}`) }),
  ],
  [
    "a second document",
    "admin",
    () => ({ KUBECONFIG: edited(configOf(), /$/, `---\n${readFileSync(configOf({ token: TOKENS.nobody }), "utf8")}`) }),
  ],
  [
    "two files, of which the first has the user",
    "nobody",
    () => ({
      KUBECONFIG: `${file("first", `users: [{ name: lab, user: { token: ${TOKENS.nobody} } }]`)}:${configOf()}`,
    }),
  ],
];

test.each(SHAPES)("%s is %s to both", async (_, username, make) => {
  const env = await make();
  const [ours, kubectls] = await Promise.all([library(lab.hub, env).output(), seenByKubectl(env)]);
  expect(userIn(ours)).toEqual(kubectls);
  expect(kubectls.username).toBe(username);
});

test("a read is made as the impersonated user too", async () => {
  const cluster = await connect({ kubeconfig: configOf({ token: TOKENS.admin, as: "zoë" }) });
  onTestFinished(() => cluster.close());
  await expect(cluster.list("/api/v1/secrets")).rejects.toThrow('User "zoë" cannot list');
});

describe("through a proxy", () => {
  let walled: Host;
  beforeAll(async () => {
    walled = await lab.cluster.network.addHost("walled", 60);
    await walled.nft("table inet wall { chain out { type filter hook output priority 0; tcp dport 6443 drop; }; }");
  });
  async function proxy(handshake = httpConnect("me:p@ss")) {
    const started = await startForwardProxy(lab.hub.ipv4, handshake, { [NAME]: first().ip });
    onTestFinished(started.close);
    return started;
  }
  const byName = (cluster?: Record<string, unknown>) => lab.cluster.kubeconfig({ server: `${NAME}:6443`, cluster });

  test.each(["HTTPS_PROXY", "proxy-url", "socks5"])(
    "%s is the only way to a server whose name only the proxy knows",
    async (kind) => {
      const { address } = await proxy(kind === "socks5" ? socks5 : undefined);
      const url = kind === "socks5" ? `socks5://${address}` : `http://me:p%40ss@${address}`;
      const env: Env =
        kind === "HTTPS_PROXY"
          ? { KUBECONFIG: byName(), HTTPS_PROXY: url }
          : { KUBECONFIG: byName({ "proxy-url": url }) };
      expect(userIn(await library(walled, env).output())).toEqual(await seenByKubectl(env, walled));
      const { stdout } = await kubemoor(walled, ["replicas"], env);
      expect(stdout).toMatch(BOTH_AGREE);
    },
  );

  test("an HTTPS proxy is verified with the kubeconfig's CA", async () => {
    const dir = await lab.cluster.pki.issueServing("hub", lab.hub.ipv4, []);
    const [cert, key] = ["crt", "key"].map((suffix) => readFileSync(`${dir}/apiserver.${suffix}`, "utf8"));
    const { address, close } = await startForwardProxy(
      lab.hub.ipv4,
      httpConnect("a:b"),
      { [NAME]: first().ip },
      { cert: cert!, key: key! },
    );
    onTestFinished(close);
    const env = { KUBECONFIG: byName({ "proxy-url": `https://a:b@${address}` }) };
    expect(userIn(await library(walled, env).output())).toEqual(await seenByKubectl(env, walled));
  });

  test("a proxy that refuses is named, without its password", async () => {
    const { address } = await proxy();
    const run = library(walled, {
      KUBECONFIG: byName({ "proxy-url": `http://me:s3cret@${address}` }),
      TIMEOUT_MS: "2000",
    });
    expect(await run.exited).toBe(1);
    expect(run.stderr).toContain(
      `the proxy ${address} from proxy-url did not connect to ${NAME}:6443: it answered 407`,
    );
    expect(run.stderr).not.toContain("s3cret");
  });

  test("NO_PROXY for the kubeconfig's server covers the replicas too, and check never uses the proxy", async () => {
    const { address, targets } = await proxy();
    const env = { KUBECONFIG: configOf(), HTTPS_PROXY: `me:p%40ss@${address}` };
    expect((await kubemoor(lab.hub, ["replicas"], { ...env, NO_PROXY: first().ip })).stdout).toMatch(BOTH_AGREE);
    expect((await kubemoor(lab.hub, ["check"], env)).stderr).toContain("HTTPS_PROXY has no effect");
    expect(targets).toEqual([]);
  });

  test.each(["refuses connections", "is silent"])("nothing dials round HTTPS_PROXY if that %s", async (how) => {
    const address = how === "is silent" ? (await proxy(() => new Promise(() => {}))).address : `${lab.hub.ipv4}:1`;
    const env = { KUBECONFIG: configOf(), HTTPS_PROXY: address, TIMEOUT_MS: "2000" };
    const run = library(lab.hub, env);
    expect([await run.exited, run.stdout]).toEqual([1, ""]);
    for (const args of [
      ["kubeconfig", "--on-demand"],
      ["run", "--", "true"],
    ])
      expect(await kubemoor(lab.hub, args, env)).toMatchObject({
        code: 2,
        stderr: expect.stringContaining(`add ${first().ip} to NO_PROXY`),
      });
  });

  test("behind a router that chooses by SNI, kubemoor kubeconfig keeps the server's own name", async () => {
    const router = await startForwardProxy("127.0.0.1", bySni("localhost"), { localhost: first().ip });
    onTestFinished(router.close);
    const path = lab.cluster.kubeconfig({ server: router.address.replace("127.0.0.1", "localhost") });
    const balancer = await lab.balancer(["--server", router.address]);
    expect(await kubemoor(lab.hub, ["kubeconfig", path, "--listen", balancer.address, "--write"])).toMatchObject({
      code: 0,
    });
    expect(readFileSync(path, "utf8")).toContain("tls-server-name: localhost");
    expect((await seenByKubectl({ KUBECONFIG: path })).username).toBe("admin");
  });
});
