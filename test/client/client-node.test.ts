// Runs Kubernetes' own clients: kubectl through the balancer, and @kubernetes/client-node through the library.
import { copyFileSync } from "node:fs";
import {
  AuthenticationV1Api,
  type ConfigurationOptions,
  CoreV1Api,
  makeInformer,
  setHeaderOptions,
} from "@kubernetes/client-node";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { TOKENS } from "../../lab/cluster/cluster.js";
import { installConsumer } from "../../lab/setup/consumer.js";
import { httpConnect, startForwardProxy } from "../../lab/peers/forward-proxies.js";
import { waitFor } from "../../lab/wait.js";
import { KubeConfig } from "../../src/client/client-node/index.js";
import { connect } from "../../src/client/index.js";
import { useCluster } from "../support/lab.js";
import { STAND_IN_FLAGS, startStandInKubelet } from "../support/stand-in-kubelet.js";

const LOG = "/api/v1/namespaces/default/pods/shell/log";
const lab = useCluster({ flags: STAND_IN_FLAGS });
let logRequests: string[];
beforeAll(async () => {
  const kubelet = await startStandInKubelet(lab.cluster);
  ({ logRequests } = kubelet);
  return kubelet.close;
});
const VERSIONS = [
  [1, "this Node", process.execPath],
  [2, "the newer Node", process.env.NEWER_NODE!],
] as const;

test("kubectl exec and logs pass through the balancer", async () => {
  const kubectl = ["kubectl", "--kubeconfig", lab.cluster.kubeconfigThrough((await lab.balancer()).address)];
  expect(await lab.hub.run([...kubectl, "exec", "shell", "--", "echo", "hello"])).toBe("hello");
  expect(await lab.hub.run([...kubectl, "logs", "shell"])).toBe("a line of the log\n");
});

test.each(VERSIONS)(
  "client-node %i on %s: calls, watches, informers, exec and logs come through a freeze and an unplugging",
  async (major, _, node) => {
    const { cluster, hub } = lab;
    const namespace = `official-${major}`;
    await cluster.replicas[0]!.request("/api/v1/namespaces", "POST", { metadata: { name: namespace } });
    const project = installConsumer(cluster.path("project"), major);
    copyFileSync("test/fixtures/official-client.mjs", `${project}/main.mjs`);
    // The kubeconfig's own server is dead, so only the extension can lead anywhere.
    const extensions = [{ name: "kubemoor.io/servers", extension: [cluster.replicas[0]!.address] }];
    const KUBECONFIG = cluster.kubeconfig({ server: "127.0.0.1:6999", cluster: { extensions } });
    const program = hub.spawn([node, "main.mjs", namespace], { cwd: project, env: { KUBECONFIG } });
    onTestFinished(async () => void (await program.stop()));

    const names: string[] = [];
    const round = async (name: string) => {
      program.child.stdin.write(`${name}\n`);
      const line = names.push(name) - 1;
      const result = await program.until(`round ${name}`, () => JSON.parse(program.stdout.split("\n")[line]!), 30_000);
      expect(result).toMatchObject({
        absent: 404,
        exec: `Success ${name}`,
        log: "a line of the log\n",
        informer: names,
        watch: names,
        errors: [],
      });
      return cluster.replicaAt(result.replica);
    };
    await round("first");
    let inUse = await round("settled");
    for (const fault of ["freeze", "unplug"] as const) {
      const repair = await lab.inflict(inUse, fault);
      const next = await round(fault);
      expect(next).not.toBe(inUse);
      await repair();
      inUse = await round(`after-${fault}`);
    }
    program.child.stdin.end();
    await program.until("the program to end by itself", () => !program.running, 20_000);
    expect(await program.exited).toBe(0);
  },
);

test.each(VERSIONS)(
  "client-node %i on %s: each use of a KubeConfig reaches whom it does with the official one",
  async (major, _, node) => {
    const { cluster, hub } = lab;
    // Two replicas stand for two clusters. They share a CA and their tokens, so a request that goes astray succeeds, and shows.
    const [staging, prod] = cluster.replicas;
    const proxy = await startForwardProxy(hub.ipv4, httpConnect("a:b"), { "kubernetes.default": prod!.ip });
    onTestFinished(proxy.close);
    const project = installConsumer(cluster.path("project"), major);
    copyFileSync("test/fixtures/either-kubeconfig.mjs", `${project}/main.mjs`);
    const facts = {
      staging: staging!.address,
      prod: prod!.address,
      ca: btoa(cluster.pki.ca),
      proxy: `http://a:b@${proxy.address}`,
      tokens: TOKENS,
    };
    const run = async (from: string) =>
      JSON.parse(await hub.run([node, "main.mjs", from, JSON.stringify(facts)], { cwd: project }));
    const [official, ours] = await Promise.all([run("@kubernetes/client-node"), run("kubemoor/client-node")]);

    expect(Object.values(official.same).filter((outcome) => /^failed/.test(String(outcome)))).toEqual([]);
    expect(ours.same).toEqual(official.same);
    // The official client goes on to send prod's token to staging.
    expect([official.afterSwitch, ours.afterSwitch]).toEqual(["token-other at staging", "token-admin at staging"]);
    expect([official.configuredByHand, ours.configuredByHand]).toEqual(["token-other at staging", "failed: 502"]);
    expect(ours.members).toEqual(expect.arrayContaining(official.members));
    // A new member of the official class needs a case in the fixture.
    expect(official.members.filter((name) => !official.covered.includes(name))).toEqual([]);
  },
);

test("a pod's log is asked of its kubelet once, however slow or failing that is", async () => {
  const api = await lab.cluster.connect();
  const config = new KubeConfig({ servers: lab.cluster.servers });
  onTestFinished(() => config.close());
  config.loadFromFile(lab.cluster.kubeconfig({ server: lab.cluster.replicas[0]!.address }));
  const core = config.makeApiClient(CoreV1Api);
  for (const tailLines of [1000, 500]) {
    logRequests.length = 0;
    const outcomes = await Promise.allSettled([
      api.get(LOG, { query: { tailLines } }),
      core.readNamespacedPodLog({ namespace: "default", name: "shell", tailLines }),
    ]);
    const status = tailLines === 500 ? "rejected" : "fulfilled";
    expect([outcomes, logRequests.length]).toMatchObject([[{ status }, { status }], 2]);
  }
});

test("a followed log ends visibly when its replica freezes in both official clients, and the library refuses to follow one", async () => {
  const { cluster, hub } = lab;
  const [victim, ...others] = cluster.replicas;
  // Only one replica can be reached at first, so that every log starts there.
  await hub.nft(
    `table inet only { chain out { type filter hook output priority 0; ip daddr { ${others.map(({ ip }) => ip)} } tcp dport 6443 reject; }; }`,
  );
  const KUBECONFIG = cluster.kubeconfig({ server: victim!.address });
  const source = `import { Log } from "@kubernetes/client-node";
    import { KubeConfig } from "kubemoor/client-node";
    import { PassThrough } from "node:stream";
    const config = new KubeConfig({ log: { info: console.error, warn: console.error } });
    config.loadFromDefault();
    const output = new PassThrough();
    await new Log(config).log("default", "shell", "shell", output, { follow: true });
    for await (const chunk of output) process.stdout.write(chunk);
    console.log("ended");`;
  logRequests.length = 0;
  const programs = VERSIONS.map(([major, , node]) =>
    hub.spawn([node, "--input-type=module", "-e", source], {
      cwd: installConsumer(cluster.path("project"), major),
      env: { KUBECONFIG },
    }),
  );
  const api = await connect({ kubeconfig: KUBECONFIG });
  onTestFinished(() => api.close());
  await expect(api.get(LOG, { query: { follow: true } })).rejects.toThrow("asks to follow a log");
  await waitFor("two logs", () => logRequests.length === 2 && programs.every(({ stdout }) => stdout !== ""));
  // A program that knows of no other replica has none to compare the frozen one with.
  await waitFor("discovery", () => programs.every(({ stderr }) => others.every(({ ip }) => stderr.includes(ip))));
  await hub.nft("delete table inet only");
  await lab.inflict(victim!, "freeze");

  const brokeOff = `GET ${LOG} broke off at ${victim!.address}`;
  for (const program of programs)
    expect(await program.output()).toMatch(new RegExp(`^a line of the log\\n\\nkubemoor: ${brokeOff}.*\\nended\\n$`));
  expect(logRequests).toHaveLength(2);
});

test("a token set for one call wins, a reloaded kubeconfig takes effect, and close() stops informers", async () => {
  const withToken = (token: string) =>
    lab.cluster.kubeconfig({ server: lab.cluster.replicas[0]!.address, user: { token } });
  const config = new KubeConfig();
  onTestFinished(() => config.close());
  config.loadFromFile(withToken(TOKENS.admin));
  const whoami = async (options?: ConfigurationOptions) =>
    (await config.makeApiClient(AuthenticationV1Api).createSelfSubjectReview({ body: {} }, options)).status!.userInfo!
      .username;
  expect(await whoami()).toBe("token-admin");
  expect(await whoami(setHeaderOptions("Authorization", `Bearer ${TOKENS.nobody}`))).toBe("nobody");
  config.loadFromFile(withToken(TOKENS.other));
  expect(await whoami()).toBe("token-other");

  // An apiserver would go by the certificate, and ignore the token.
  config.loadFromFile(lab.cluster.kubeconfig({ server: lab.cluster.replicas[0]!.address }));
  for (const _ of ["on a new connection", "on a warm one"]) {
    expect(await whoami(setHeaderOptions("Authorization", `Bearer ${TOKENS.nobody}`))).toBe("nobody");
    expect(await whoami()).toBe("admin");
  }
  await expect(whoami(setHeaderOptions("Authorization", "Bearer wrong"))).rejects.toMatchObject({ code: 401 });
  const options = { headers: { Authorization: `Bearer ${TOKENS.nobody}` } };
  await config.applyToHTTPSOptions(options);
  expect(options.headers.Authorization).toBe(`Bearer ${TOKENS.nobody}`);

  const informer = makeInformer(config, "/api/v1/namespaces", () => config.makeApiClient(CoreV1Api).listNamespace());
  const stopped = new Promise((resolve) => informer.on("error", resolve));
  await informer.start();
  await config.close();
  expect(await stopped).toMatchObject({ statusCode: 502 });
});

test("the balancer runs on the newer Node too", async () => {
  // The wrapper drops the first word, which is this Node's path.
  const wrapper = ["sh", "-c", `shift; exec ${process.env.NEWER_NODE} "$@"`, "sh"];
  const balancer = await lab.balancer(undefined, { wrapper });
  expect((await (await lab.client(balancer.address)).get("/openapi/v2")).body.length).toBeGreaterThan(1_000_000);
  expect(balancer.process.stderr).not.toMatch(/Warning|illegal/i);
});
