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
import { KubeConfig } from "../../src/client/client-node/index.js";
import { useCluster } from "../support/lab.js";
import { STAND_IN_FLAGS, startStandInKubelet } from "../support/stand-in-kubelet.js";

const lab = useCluster({ flags: STAND_IN_FLAGS });
beforeAll(() => startStandInKubelet(lab.cluster));

test("kubectl exec and logs pass through the balancer", async () => {
  const kubectl = ["kubectl", "--kubeconfig", lab.cluster.kubeconfigThrough((await lab.balancer()).address)];
  expect(await lab.hub.run([...kubectl, "exec", "shell", "--", "echo", "hello"])).toBe("hello");
  expect(await lab.hub.run([...kubectl, "logs", "shell"])).toBe("a line of the log\n");
});

test.each([
  [1, "this Node", process.execPath],
  [2, "the newer Node", process.env.NEWER_NODE!],
] as const)(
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
