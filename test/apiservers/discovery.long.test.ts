import { once } from "node:events";
import { readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer as createHttpsServer, request as httpsRequest } from "node:https";
import { connect, createServer } from "node:net";
import { describe, expect, onTestFinished, test } from "vitest";
import { TOKENS } from "../../lab/cluster/cluster.js";
import { request } from "../../lab/network/http.js";
import { Pki } from "../../lab/cluster/pki.js";
import { countNewConnections } from "../../lab/network/syn-counter.js";
import { sleep, waitFor } from "../../lab/wait.js";
import { useCluster } from "../support/lab.js";

const messages = ({ problems }) => problems.map(({ message }) => message).join("\n");

describe("on a stock cluster", () => {
  const lab = useCluster();
  const first = () => lab.cluster.replicas[0]!;

  test.each([
    ["system:node:node", "system:nodes"],
    ["system:kube-proxy", undefined],
  ])("from one seed it finds the rest, with the permissions of %s", async (name, group) => {
    const user = await lab.cluster.pki.issueUser(name, group);
    const balancer = await lab.balancer(["--kubeconfig", lab.cluster.kubeconfig({ server: first().address, user })]);
    const status = await balancer.untilHealthy(3);
    expect(status.replicas.map(({ name, address, learnedFrom }) => [name, address, learnedFrom.join()])).toEqual([
      ["cp-1", "10.77.0.11:6443", "seed,endpoints"],
      ["cp-2", "10.77.0.12:6443", "endpoints"],
      ["cp-3", "10.77.0.13:6443", "endpoints"],
    ]);
    expect(status.problems).toEqual([]);
    await waitFor("the ClusterIP to be learned", () =>
      readFileSync(`${balancer.stateDir}/uplink.json`, "utf8").includes("10.96.0.1"),
    );
  });

  test("at rest it opens no new connections, with credentials or without", async () => {
    const node = await lab.cluster.network.addHost("node", 21);
    const anonymous = await lab.balancer(["--server", lab.cluster.servers], { host: node });
    await anonymous.untilHealthy(3);
    await lab.balancer(undefined, { host: node });
    await sleep(1000);
    const opened = await countNewConnections(node);
    await sleep(8000);
    expect(await opened()).toBe(0);
  });

  test("after a reboot with its seed dead it uses its state file, and a damaged one is set aside", async () => {
    const balancer = await lab.balancer();
    await balancer.process.stop("SIGTERM");
    const repair = await lab.inflict(first(), "unplug");
    await balancer.start();
    expect(await (await lab.client(balancer.address)).replica()).not.toBe(first().address);
    expect(await balancer.untilState(first().address, "down")).toMatchObject({ name: "cp-1" });

    await repair();
    await balancer.stop();
    writeFileSync(`${balancer.stateDir}/uplink.json`, '{"version":1,"rep');
    await balancer.start();
    await balancer.untilHealthy(3);
    expect(balancer.log).toContainEqual(
      expect.objectContaining({ level: "warn", msg: expect.stringContaining("is damaged") }),
    );
    expect(readdirSync(balancer.stateDir)).toContainEqual(expect.stringContaining("damaged"));
  });

  test("a DNS name stands for all its records, is looked up again, and is remembered", async () => {
    const hosts = lab.cluster.writeFile("hosts", "10.77.0.11 api.test\n10.77.0.12 api.test\n");
    const multi = lab.cluster.writeFile("host.conf", "multi on\n");
    const wrapper = ["unshare", "--mount", "sh", "-c", `mount --bind ${hosts} /etc/hosts && exec "$@"`, "sh"];
    const balancer = await lab.balancer(["--server", "api.test"], { wrapper, env: { RESOLV_HOST_CONF: multi } });
    const addresses = ({ replicas }) => replicas.map(({ address }) => address).join();
    expect(addresses(await balancer.untilHealthy(2))).toBe("10.77.0.11:6443,10.77.0.12:6443");

    // A failure brings the next look-up forward.
    writeFileSync(hosts, "10.77.0.12 api.test\n10.77.0.13 api.test\n");
    const repair = await lab.inflict(first(), "unplug");
    await balancer.until("the new records", (status) => addresses(status) === "10.77.0.12:6443,10.77.0.13:6443");
    await repair();

    await balancer.process.stop("SIGTERM");
    writeFileSync(hosts, "");
    await balancer.start();
    await balancer.untilHealthy(2);
    await balancer.until("the warning", (status) => messages(status).includes("cannot look up api.test"));
  });

  test("the old load balancer is only a fallback, and our own listeners are no seeds at all", async () => {
    const loadBalancer = createServer((client) => {
      const upstream = connect(6443, first().ip).on("error", () => client.destroy());
      client
        .on("error", () => upstream.destroy())
        .pipe(upstream)
        .pipe(client);
    });
    await once(loadBalancer.listen(6443, lab.hub.ipv4), "listening");
    onTestFinished(() => void loadBalancer.close());
    const seeds = `${lab.hub.ipv4},10.96.0.1:443,127.0.0.1:7900`;
    const balancer = await lab.balancer(["--kubeconfig", lab.kubeletConf, "--server", seeds, "--listen", "7900"]);

    const { replicas } = await balancer.until(
      "the ClusterIP to go",
      (status) => status.replicas.map(({ state }) => state).join() === Array(4).fill("healthy").join(),
    );
    expect(replicas[0]).toMatchObject({ address: "10.77.0.1:6443", fallback: true, inUse: false });
    expect(replicas.slice(1).map(({ name }) => name)).toEqual(["cp-1", "cp-2", "cp-3"]);
  });

  test("a server with another CA's certificate gets no traffic and no token", async () => {
    const other = await Pki.create(lab.hub, lab.cluster.path("other-pki"), lab.cluster.serviceCidr);
    const dir = await other.issueServing("cp-9", lab.hub.ipv4, []);
    let requests = 0;
    const impostor = createHttpsServer(
      { cert: readFileSync(`${dir}/apiserver.crt`), key: readFileSync(`${dir}/apiserver.key`) },
      (_, response) => {
        requests++;
        response.end("ok");
      },
    );
    await once(impostor.listen(6444, lab.hub.ipv4), "listening");
    onTestFinished(() => void impostor.close());
    const kubeconfig = lab.cluster.kubeconfig({ server: first().address, user: { token: TOKENS.admin } });
    const flags = ["--kubeconfig", kubeconfig, "--server", `${lab.hub.ipv4}:6444`, first().address];
    const balancer = await lab.balancer(flags, { env: { NODE_TLS_REJECT_UNAUTHORIZED: "0", NODE_NO_WARNINGS: "1" } });

    await balancer.untilHealthy(3);
    expect(await balancer.untilState("10.77.0.1:6444", "untrusted")).toMatchObject({ inUse: false });
    expect(requests).toBe(0);
    expect(balancer.process.stderr + (await balancer.printStatus())).not.toContain(TOKENS.admin);
  });

  test("it serves with no kubeconfig, and takes up a late one, and a certificate rotated as a kubelet does it", async () => {
    const { cluster } = lab;
    const [path, current] = [cluster.path("kubelet.conf"), cluster.path("kubelet-client-current.pem")];
    const balancer = await lab.balancer(["--kubeconfig", path, "--server", first().address]);
    expect(await (await lab.client(balancer.address)).replica()).toBe(first().address);
    expect(messages(await balancer.untilHealthy(1))).toContain(`there is no kubeconfig at ${path} yet`);

    cluster.kubeconfig({
      path,
      server: balancer.address,
      cluster: { "tls-server-name": "kubernetes" },
      user: { "client-certificate": current, "client-key": current },
    });
    await balancer.until("the missing certificate", (status) => messages(status).includes(`${current} does not exist`));
    const rotateTo = async (name: string, group?: string) => {
      const { cert, key } = await cluster.pki.issueUser(name, group);
      rmSync(current, { force: true });
      symlinkSync(cluster.writeFile("kubelet-client.pem", cert + key), current);
    };
    await rotateTo("nobody");
    await balancer.until("the missing permissions", (status) => messages(status).includes("may neither get nor list"));
    await rotateTo("system:node:node", "system:nodes");
    await balancer.untilHealthy(3);
    await balancer.until("no problems", ({ problems }) => problems.length === 0);
  });

  test("with rejected credentials it still tells a replica without etcd, by /readyz alone", async () => {
    const kubeconfig = lab.cluster.kubeconfig({ server: first().address, user: { token: "expired" } });
    const balancer = await lab.balancer(["--kubeconfig", kubeconfig, "--server", lab.cluster.servers]);
    await balancer.untilHealthy(3);
    await balancer.until("the warning", (status) => messages(status).includes("rejects the credentials (401)"));
    const client = await lab.client(balancer.address);
    const watch = await client.watch();
    const victim = lab.cluster.replicaAt(await client.replica());
    await lab.inflict(victim, "etcd partition");
    await waitFor("the watch to end", () => watch.endedAt, 20_000);
    expect(await client.replica()).not.toBe(victim.address);
  });

  test("a replica that sheds our reads with 429 is not ejected", async () => {
    const api = "/apis/flowcontrol.apiserver.k8s.io/v1";
    const { cluster } = lab;
    const level = {
      type: "Limited",
      limited: { nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: { type: "Reject" } },
    };
    const rule = {
      subjects: [{ kind: "User", user: { name: "system:node:shed" } }],
      resourceRules: [{ verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true }],
    };
    await first().request(`${api}/prioritylevelconfigurations`, "POST", { metadata: { name: "none" }, spec: level });
    await first().request(`${api}/flowschemas`, "POST", {
      metadata: { name: "shed" },
      spec: { priorityLevelConfiguration: { name: "none" }, matchingPrecedence: 50, rules: [rule] },
    });
    const user = await cluster.pki.issueUser("system:node:shed", "system:nodes");
    const kubeconfig = cluster.kubeconfig({ server: first().address, user });
    // Even a level with no share may run one request at a time. A request whose body never comes takes that seat.
    for (const { ip: host } of cluster.replicas) {
      const asUser = { host, port: 6443, ca: cluster.pki.ca, ...user };
      await waitFor("the seat to be taken", async () => {
        const endless = httpsRequest({ ...asUser, method: "POST", path: "/api/v1/namespaces/default/events" });
        endless.on("error", () => {}).write("{");
        onTestFinished(() => void endless.destroy());
        await sleep(200);
        return (await request({ ...asUser, path: "/api/v1/namespaces/default/endpoints/kubernetes" })).status === 429;
      });
    }

    const balancer = await lab.balancer(["--kubeconfig", kubeconfig, "--server", cluster.servers]);
    await balancer.until("the 429", (status) => messages(status).includes("answered with HTTP 429"));
    const client = await lab.client(balancer.address);
    const [watch, reader] = [await client.watch(), client.startReading()];
    const { process } = cluster.replicaAt(await client.replica());
    process.signal("SIGSTOP");
    await sleep(1000);
    process.signal("SIGCONT");
    await sleep(3000);
    reader.stop();
    expect(watch.endedAt).toBeUndefined();
    expect((await balancer.status()).replicas.map(({ state }) => state)).toEqual(["healthy", "healthy", "healthy"]);
  });
});

describe("on a cluster of its own, since no original replica is left", () => {
  const lab = useCluster();

  test("all three replicas are replaced one by one, with no restart", async () => {
    const { cluster } = lab;
    const balancer = await lab.balancer();
    const client = await lab.client(balancer.address);
    for (const [index, old] of cluster.replicas.slice().entries()) {
      const fresh = await cluster.addReplica(4 + index);
      await cluster.allListed();
      await old.process.stop();
      await balancer.untilState(fresh.address, "healthy");
      expect((await client.get("/api/v1/namespaces/default")).status).toBe(200);
    }
    expect(cluster.replicaAt(await client.replica()).name).toMatch(/cp-[456]/);
    expect((await balancer.untilHealthy(3)).replicas).toHaveLength(6);
  });
});

describe("on IPv6, with anonymous access off", () => {
  const lab = useCluster({ replicas: 2, family: 6, flags: ["--anonymous-auth=false"] });

  test("a 401 is not down, and a frozen replica is still left", async () => {
    const balancer = await lab.balancer(["--server", lab.cluster.servers]);
    expect((await balancer.untilHealthy(2)).replicas[0]!.reason).toContain("401");
    const client = await lab.client(balancer.address);
    const watch = await client.watch();
    const victim = lab.cluster.replicaAt(await balancer.inUse());
    await lab.inflict(victim, "freeze");
    await waitFor("the watch to end", () => watch.endedAt, 20_000);
    expect(await client.replica()).not.toBe(victim.address);
  });

  test("with credentials it discovers", async () => {
    const { replicas } = await (await lab.balancer()).status();
    expect(replicas.map(({ address, reason }) => [address, reason])).toEqual([
      ["[fd77::11]:6443", "/readyz is ok"],
      ["[fd77::12]:6443", "/readyz is ok"],
    ]);
  });
});
