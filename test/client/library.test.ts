import { once } from "node:events";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { inspect } from "node:util";
import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { TOKENS } from "../../lab/cluster/cluster.js";
import { installConsumer } from "../../lab/setup/consumer.js";
import { Pki } from "../../lab/cluster/pki.js";
import { sleep, waitFor } from "../../lab/wait.js";
import { ApiError, ConfigError, connect, OutcomeUnknownError, UnavailableError } from "../../src/client/index.js";
import { named, record, useLibrary } from "../support/library.js";

const { lab, replica, adminConf, open } = useLibrary();

const whoami = async (cluster) =>
  (await cluster.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})).status.userInfo.username;

describe("connecting", () => {
  const stubEnv = (env: Record<string, string>) => {
    for (const [name, value] of Object.entries({
      HOME: "/run/nobody",
      KUBECONFIG: "",
      KUBERNETES_SERVICE_HOST: "",
      ...env,
    }))
      vi.stubEnv(name, value);
    onTestFinished(() => void vi.unstubAllEnvs());
  };

  test("with no arguments it takes KUBECONFIG, with the seeds in its extension", async () => {
    const extensions = [{ name: "kubemoor.io/servers", extension: [replica(1).address] }];
    stubEnv({
      KUBECONFIG: `/absent:${adminConf({ server: "127.0.0.1:1", cluster: { extensions, "tls-server-name": "kubernetes" } })}`,
    });
    const { cluster, healthy } = await open({ kubeconfig: undefined });
    expect(await whoami(cluster)).toBe("admin");
    await healthy(3);
  });

  test("in a pod it takes the service account, and follows the token file as it rotates", async () => {
    const dir = "/var/run/secrets/kubernetes.io/serviceaccount";
    mkdirSync(dir, { recursive: true });
    onTestFinished(() => rmSync(dir, { recursive: true }));
    writeFileSync(`${dir}/ca.crt`, lab.cluster.pki.ca);
    writeFileSync(`${dir}/token`, TOKENS.admin);
    stubEnv({ KUBERNETES_SERVICE_HOST: replica(0).ip, KUBERNETES_SERVICE_PORT: "6443" });
    const { cluster } = await open({ kubeconfig: undefined });
    expect(await whoami(cluster)).toBe("token-admin");
    writeFileSync(`${dir}/token`, TOKENS.other);
    await waitFor("the new token", async () => (await whoami(cluster)) === "token-other", 10_000);
    expect(inspect(cluster, { depth: 20 })).not.toContain(TOKENS.other);
  });

  test("with nothing to go on it says what to set", async () => {
    stubEnv({});
    await expect(connect()).rejects.toThrow(
      "there is no kubeconfig at /run/nobody/.kube/config; set KUBECONFIG, or pass the kubeconfig option",
    );
  });

  test("a plugin whose token is rejected is run again, unseen by the caller", async () => {
    const marker = lab.cluster.path("ran");
    const credential =
      '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"%s"}}';
    const script = `[ -e ${marker} ] || GOOD=revoked; touch ${marker}; printf '${credential}' "$GOOD"`;
    const exec = {
      apiVersion: "client.authentication.k8s.io/v1",
      command: "sh",
      args: ["-c", script],
      env: [{ name: "GOOD", value: TOKENS.admin }],
    };
    expect(await whoami((await open({ kubeconfig: adminConf({ user: { exec } }) })).cluster)).toBe("token-admin");
  });

  test("a watch outlives a plugin that fails for a while", async () => {
    const broken = lab.cluster.path("broken");
    const status = `{"token":"${TOKENS.admin}","expirationTimestamp":"2001-01-01T00:00:00Z"}`;
    const script = `[ ! -e ${broken} ] && echo '{"apiVersion":"client.authentication.k8s.io/v1","status":${status}}'`;
    const exec = { apiVersion: "client.authentication.k8s.io/v1", command: "sh", args: ["-c", script] };
    const { cluster, maps } = await open({ kubeconfig: adminConf({ user: { exec } }) });
    await cluster.create(maps, named("a"));
    writeFileSync(broken, "");
    const watch = record(cluster.watch(maps));
    await expect(cluster.get(maps)).rejects.toThrow("the exec plugin sh failed");
    await sleep(300);
    rmSync(broken);
    await watch.reach(1);
  });

  test("a wrong CA fails at once, by name", async () => {
    const other = await Pki.create(lab.hub, lab.cluster.path("other-pki"), lab.cluster.serviceCidr);
    const { cluster } = await open({
      kubeconfig: adminConf({ cluster: { "certificate-authority-data": btoa(other.ca) } }),
    });
    await expect(cluster.get("/api")).rejects.toThrow(ConfigError);
  });
});

describe("calls", () => {
  test("create, get, replace, each kind of patch, and delete", async () => {
    const { cluster, maps } = await open();
    const created = await cluster.create(maps, named("a", { word: "héllo ✓" }));
    expect(await cluster.get(`${maps}/a`)).toEqual(created);
    await cluster.replace(`${maps}/a`, { ...created, data: { replaced: "1" } });
    await expect(cluster.replace(`${maps}/a`, created)).rejects.toMatchObject({
      code: 409,
      status: { reason: "Conflict" },
    });

    await cluster.patch(`${maps}/a`, { data: { merge: "1" } });
    await cluster.patch(`${maps}/a`, [{ op: "add", path: "/data/json", value: "1" }], { type: "json" });
    await cluster.patch(`${maps}/a`, { data: { strategic: "1" } }, { type: "strategic" });
    const apply = (force: boolean) =>
      cluster.patch<{ data }>(`${maps}/a`, named("a", { merge: "2" }), {
        type: "apply",
        fieldManager: "me & you",
        force,
      });
    await expect(apply(false)).rejects.toMatchObject({ code: 409 });
    expect((await apply(true)).data).toEqual({ replaced: "1", merge: "2", json: "1", strategic: "1" });

    await cluster.delete(`${maps}/a`, { query: { dryRun: "All" } });
    await expect(cluster.delete(`${maps}/a`, { preconditions: { uid: "another" } })).rejects.toMatchObject({
      code: 409,
    });
    await cluster.delete(`${maps}/a`);
    const error = await cluster.get(`${maps}/a`).catch((failure) => failure);
    expect(error).toBeInstanceOf(ApiError);
    expect(error).toMatchObject({
      code: 404,
      replica: expect.stringMatching(/^10\.77\.0\.1\d:6443$/),
      status: { reason: "NotFound", details: { name: "a" } },
    });
    expect(await cluster.get("/livez")).toBe("ok");
  });

  test("an apply needs no option but its type", async () => {
    const { cluster, maps } = await open();
    expect(await cluster.patch(`${maps}/a`, named("a", { word: "1" }), { type: "apply" })).toMatchObject({
      metadata: { managedFields: [{ manager: "kubemoor", operation: "Apply" }] },
    });
  });

  test("a handler that rejects fails its cache, with no further event", async () => {
    const { cluster, maps } = await open();
    await cluster.create(maps, named("a"));
    const reject = (): Promise<void> => sleep(50).then(() => Promise.reject(new Error("the handler failed")));
    const [fromStart, subscribed] = [cluster.cache(maps, { onChange: reject }), cluster.cache(maps)];
    await subscribed.synced;
    subscribed.subscribe(reject);
    for (const cache of [fromStart, subscribed]) {
      await expect(cache.done).rejects.toThrow("the handler failed");
      expect(() => cache.list()).toThrow("the handler failed");
    }
  });

  test("a list follows its pages, and a selector stays text", async () => {
    const { cluster, maps } = await open();
    await Promise.all(
      Array.from({ length: 25 }, (_, index) =>
        cluster.create(maps, { metadata: { name: `m${index}`, labels: { odd: String(index % 2) } } }),
      ),
    );
    const { items, resourceVersion } = await cluster.list(maps, { pageSize: 4, labelSelector: "odd in (0, 2)" });
    expect(new Set(items.map(({ kind, metadata }) => `${kind} ${metadata!.name}`))).toEqual(
      new Set(Array.from({ length: 13 }, (_, index) => `ConfigMap m${2 * index}`)),
    );
    expect(resourceVersion).toMatch(/^\d+$/);
    await expect(cluster.list(maps, { labelSelector: "odd=1&watch=1" })).rejects.toMatchObject({ code: 400 });
    await expect(cluster.list(`${maps}/m1`)).rejects.toThrow("is not a collection");
  });

  test("a write that is refused before its body is an ordinary error", async () => {
    const { cluster, maps } = await open({ kubeconfig: adminConf({ user: { token: TOKENS.nobody } }) });
    for (let round = 0; round < 3; round++)
      await expect(cluster.create(maps, named("a"))).rejects.toMatchObject({ code: 403 });
    await expect(cluster.watch(maps).next()).rejects.toMatchObject({ code: 403 });
    const cache = cluster.cache(maps);
    await expect(cache.synced).rejects.toMatchObject({ code: 403 });
    expect(() => cache.list()).toThrow(ApiError);
  });

  test("with no replica answering, a deadline, a signal and close() each end a call, and a write is known not to have happened", async () => {
    const { cluster, maps } = await open({ discover: false });
    await cluster.get(maps);
    const repair = await lab.inflict(replica(0), "freeze");
    await expect(cluster.get(maps, { timeoutMs: 300 })).rejects.toThrow(UnavailableError);
    await expect(cluster.create(maps, named("never"), { timeoutMs: 300 })).rejects.toThrow(UnavailableError);
    await expect(cluster.get(maps, { signal: AbortSignal.timeout(100) })).rejects.toMatchObject({
      name: "TimeoutError",
    });
    const pending = expect(cluster.get(maps)).rejects.toThrow("the cluster was closed");
    await cluster.close();
    await pending;
    await repair();
    expect((await replica(0).request(`${maps}/never`)).status).toBe(404);
  });

  test("a call that has fallen through to a dead replica goes back to one that recovers", async () => {
    const { cluster, maps, healthy } = await open({
      servers: [replica(0).address, replica(1).address],
      discover: false,
    });
    await healthy(2);
    const repair = await lab.inflict(replica(0), "crash");
    await lab.inflict(replica(1), "freeze");
    const reading = cluster.get(maps, { timeoutMs: 60_000 });
    await replica(0).process.exited;
    const restarted = repair();
    expect(await reading).toMatchObject({ kind: "ConfigMapList" });
    await restarted;
  });

  test("a write that a frozen replica never asked for goes to another", async () => {
    const { cluster, maps, healthy, inUse } = await open();
    await healthy(3);
    const repair = await lab.inflict(await inUse(), "freeze");
    await cluster.create(maps, { metadata: { generateName: "once-" } });
    await repair();
    expect((await cluster.list(maps)).items).toHaveLength(1);
  });

  test("a write that arrived and got no answer has an unknown outcome, and is not sent again", async () => {
    const { cluster, maps, healthy, inUse } = await open();
    await healthy(3);
    await cluster.create(maps, named("warm-up"));
    const victim = await inUse();
    const repair = await lab.inflict(victim, "etcd partition");
    const error = await cluster.create(maps, { metadata: { generateName: "unknown-" } }).catch((failure) => failure);
    expect(error).toBeInstanceOf(OutcomeUnknownError);
    expect(error.replica).toBe(victim.address);
    expect((await cluster.list(maps)).items).toHaveLength(1);
    await repair();
  });

  test("Retry-After is waited for, unless that would pass the deadline, and a write's 500 is an unknown outcome", async () => {
    // A real apiserver cannot be made to give these answers on cue.
    const dir = await lab.cluster.pki.issueServing("scripted", lab.hub.ipv4, []);
    const arrivals: number[] = [];
    const server = createServer(
      { cert: readFileSync(`${dir}/apiserver.crt`), key: readFileSync(`${dir}/apiserver.key`) },
      (request, response) => {
        request.resume().on("end", () => {
          if (request.url === "/broken")
            return void response.writeHead(500).end('{"kind":"Status","message":"etcdserver: request timed out"}');
          const busy = request.url === "/always" || (request.url === "/once" && arrivals.push(performance.now()) === 1);
          response.writeHead(busy ? 429 : 200, busy ? { "retry-after": 1 } : {}).end("ok");
        });
      },
    );
    await once(server.listen(6445, lab.hub.ipv4), "listening");
    onTestFinished(() => void server.close());
    const { cluster } = await open({ servers: `${lab.hub.ipv4}:6445`, discover: false });

    expect(await cluster.create("/once", {})).toBe("ok");
    expect(arrivals[1]! - arrivals[0]!).toBeGreaterThanOrEqual(1000);
    await expect(cluster.get("/always", { timeoutMs: 900 })).rejects.toMatchObject({ name: "ApiError", code: 429 });
    await expect(cluster.create("/broken", {})).rejects.toMatchObject({
      name: "OutcomeUnknownError",
      status: { code: 500 },
    });
    await expect(cluster.get("/broken")).rejects.toMatchObject({ name: "ApiError", code: 500 });
  });
});

describe("in a program of its own", () => {
  let project: string;
  beforeAll(() => void (project = installConsumer(lab.cluster.path("project"), 1)));
  const run = async (source: string) => {
    const program = lab.hub.spawn([process.execPath, "--input-type=module", "-e", source], {
      cwd: project,
      env: { KUBECONFIG: adminConf() },
    });
    await program.until("the program to end by itself", () => !program.running, 20_000);
    return program.output();
  };

  test("importing it starts nothing", async () => {
    // Node 26 opens stderr when anything imports node:util, and would list that pipe as active.
    const source = `process.stderr.unref();
      const library = await import("kubemoor");
      await new Promise(setImmediate);
      const active = process.getActiveResourcesInfo().filter((kind) => kind !== "Immediate");
      console.log(JSON.stringify([Object.keys(library), active]));`;
    expect(JSON.parse(await run(source))).toEqual([
      ["ApiError", "ConfigError", "OutcomeUnknownError", "UnavailableError", "WorkQueue", "connect"],
      [],
    ]);
  });

  test("after close() nothing keeps it alive, even with a replica unplugged", async () => {
    await lab.inflict(replica(2), "unplug");
    const source = `import { connect } from "kubemoor";
      const cluster = await connect({ servers: "${lab.cluster.servers}" });
      await cluster.cache("/api/v1/namespaces").synced;
      await cluster.close();
      const closedAt = Date.now();
      process.on("exit", () => console.log(Date.now() - closedAt < 3000));`;
    expect(await run(source)).toBe("true\n");
  });

  const examples = [...readFileSync("docs/library.md", "utf8").matchAll(/```js\n(.*?)```/gs)].map(
    ([, source]) => source!,
  );
  test.each(examples.map((source, index) => [index + 1, source] as const))(
    "example %i of the manual prints what it says",
    async (_, source) => {
      const promised = [...source.matchAll(/\/\/ prints: (.*)/g)].map(([, line]) => `${line}\n`).join("");
      expect(promised).not.toBe("");
      expect(await run(source)).toBe(promised);
    },
  );
});
