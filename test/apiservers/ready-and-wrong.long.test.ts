// Replicas that pass /readyz on an open connection, and fail a new client.
import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import type { Apiserver, ServingCertificate } from "../../lab/cluster/apiserver.js";
import { installController } from "../../lab/nodes/controller.js";
import type { LabBalancer } from "../../lab/nodes/kubemoor.js";
import { sleep, waitFor } from "../../lab/wait.js";
import { connect } from "../../src/client/index.js";
import { EVENTUALLY, kubemoor, useCluster } from "../support/lab.js";

const lab = useCluster({ certificateNames: ["127.0.0.1"], auditsStrictly: true });
const ENDPOINTS = "/api/v1/namespaces/default/endpoints/kubernetes";

/** Resolves to the replica that a new kubectl reaches, or to its error. */
async function newClient({ address }: LabBalancer, kubeconfig = lab.cluster.kubeconfigThrough(address)) {
  const kubectl = lab.hub.spawn(["kubectl", "--kubeconfig", kubeconfig, "get", "--raw", "/api"]);
  if ((await kubectl.exited) !== 0) return kubectl.stderr;
  return JSON.parse(kubectl.stdout).serverAddressByClientCIDRs[0].serverAddress;
}

const othersThan = (replica: Apiserver) => lab.cluster.replicas.filter((each) => each !== replica);
const addressesOf = (replicas: Apiserver[]) => replicas.map(({ address }) => address);
const status = ({ admin }: LabBalancer) => kubemoor(lab.hub, ["status", "balancer", "--admin-listen", admin]);

async function serve(replica: Apiserver, certificate: ServingCertificate) {
  onTestFinished(async () => void (await replica.serveCertificate()));
  return replica.serveCertificate(certificate);
}

async function connected() {
  const balancer = await lab.balancer();
  const client = await lab.client(balancer.address);
  return { balancer, client, watch: await client.watch(), replica: lab.cluster.replicaAt(await client.replica()) };
}

describe("a certificate", () => {
  test("that expires sends new clients elsewhere from that moment, and open connections stay", async () => {
    const first = lab.cluster.replicas[0]!;
    const expiresAt = Date.parse((await serve(first, { validFor: "12s" })).validTo);
    const balancer = await lab.balancer(undefined, { host: first.host });
    const client = await lab.client(balancer.address, first.host);
    const watch = await client.watch();
    expect(await client.replica()).toBe(first.address);

    await sleep(expiresAt + 50 - Date.now());
    const kubeconfig = lab.cluster.kubeconfigThrough(balancer.address);
    expect(await first.host.run(["kubectl", "--kubeconfig", kubeconfig, "get", "--raw", "/api"])).not.toContain(
      first.ip,
    );
    // The probes' old connection still works, and must not bring the replica back.
    await sleep(3000);
    expect((await balancer.untilState(first.address, "untrusted", 1)).reason).toContain("expired");
    expect([watch.endedAt, await client.replica()]).toEqual([undefined, first.address]);
    await first.serveCertificate();
    await balancer.untilHealthy(3);
  });

  test("that was renewed before it expired moves nobody, and the metric follows it", async () => {
    const first = lab.cluster.replicas[0]!;
    const expiresAt = Date.parse((await serve(first, { validFor: "36s" })).validTo);
    const balancer = await lab.balancer();
    const expiry = () => balancer.metric("kubemoor_replica_certificate_expiry_timestamp_seconds", first.address);
    expect(await expiry()).toBe(expiresAt / 1000);
    const renewed = await first.serveCertificate();
    await expect.poll(expiry, { ...EVENTUALLY, timeout: 30_000 }).toBe(Date.parse(renewed.validTo) / 1000);
    expect(Date.now()).toBeLessThan(expiresAt);
    expect(balancer.log.map(({ state }) => state)).not.toContain("untrusted");
  });

  test("that is replaced by a bad one is found by the first failed handshake", async () => {
    const { balancer, client, watch, replica } = await connected();
    const repair = await lab.inflict(replica, "untrusted certificate");
    expect(await newClient(balancer)).toContain("x509");
    await balancer.untilState(replica.address, "untrusted", 3000);
    expect(addressesOf(othersThan(replica))).toContain(await newClient(balancer));
    expect([watch.endedAt, await client.replica()]).toEqual([undefined, replica.address]);
    await repair();
    await balancer.untilHealthy(3);
  });

  test("that is bad on every replica moves nobody, and status says so", async () => {
    const { balancer, client, watch, replica } = await connected();
    const issuer = await lab.cluster.unrelatedPki();
    for (const each of lab.cluster.replicas) await serve(each, { issuer });
    expect(await newClient(balancer)).toContain("x509");
    await expect
      .poll(() => status(balancer), EVENTUALLY)
      .toMatchObject({ code: 1, stdout: expect.stringContaining("kubeadm certs renew apiserver") });
    expect([watch.endedAt, await client.replica()]).toEqual([undefined, replica.address]);
  });

  test("that lacks the name in this node's kubeconfig is avoided, unless all lack it", async () => {
    const [first, second, third] = lab.cluster.replicas as [Apiserver, Apiserver, Apiserver];
    for (const each of [first, second]) await serve(each, { names: [] });
    const path = lab.cluster.path("kubelet.conf");
    const balancer = await lab.balancer(["--kubeconfig", path, "--server", lab.cluster.servers]);
    lab.cluster.kubeconfig({ path, server: balancer.address });
    for (const { address } of [first, second])
      expect((await balancer.untilState(address, "untrusted", 10_000)).reason).toContain("lacks the name 127.0.0.1");
    expect(await newClient(balancer, path)).toBe(third.address);
    expect((await status(balancer)).code).toBe(0);

    await serve(third, { names: [] });
    expect(await newClient(balancer, path)).toContain("127.0.0.1");
    await balancer.untilHealthy(3);
    expect(await status(balancer)).toMatchObject({
      code: 1,
      stdout: expect.stringContaining("has the name 127.0.0.1"),
    });
    expect(await balancer.inUse()).toBe(third.address);
  });
});

test("a certificate that lacks the listener's address is avoided once a client with another kubeconfig has failed there", async () => {
  const balancer = await lab.balancer();
  const replica = lab.cluster.replicaAt(await balancer.inUse());
  const adminConf = lab.cluster.kubeconfig({ server: balancer.address });
  await serve(replica, { names: [] });
  expect(await newClient(balancer, adminConf)).toContain("not 127.0.0.1");
  await balancer.untilState(replica.address, "untrusted", 3000);
  expect(addressesOf(othersThan(replica))).toContain(await newClient(balancer, adminConf));
});

describe("a 401", () => {
  test("to credentials that the others accept moves the replica's clients", async () => {
    const { balancer, client, watch, replica } = await connected();
    const repair = await lab.inflict(replica, "wrong client CA");
    await waitFor("the connection to be reset", () => watch.endedAt, 10_000);
    expect((await balancer.untilState(replica.address, "unauthorized")).reason).toContain("--client-ca-file");
    expect(addressesOf(othersThan(replica))).toContain(await client.replica());
    await repair();
    await balancer.untilHealthy(3);
  });

  test("from every replica moves nobody, and status says so", async () => {
    const { balancer, watch } = await connected();
    const { ca } = await lab.cluster.unrelatedPki();
    const trust = async (pem: string) =>
      void (await Promise.all(lab.cluster.replicas.map((replica) => replica.trustClientsOf(pem))));
    onTestFinished(() => trust(lab.cluster.pki.ca));
    await trust(ca);
    await expect
      .poll(() => status(balancer), EVENTUALLY)
      .toMatchObject({ code: 1, stdout: expect.stringContaining("every apiserver rejects the credentials") });
    expect(watch.endedAt).toBeUndefined();
  });
});

test("a replica that answers 500 to everything is ejected for that", async () => {
  const { balancer, client, watch, replica } = await connected();
  const repair = await lab.inflict(replica, "server errors");
  await waitFor("the connection to be reset", () => watch.endedAt, 7000);
  expect((await balancer.untilState(replica.address, "down")).reason).toContain("answered every request with an error");
  expect(addressesOf(othersThan(replica))).toContain(await client.replica());
  await repair();
  await balancer.untilHealthy(3);
});

describe("another cluster with the same CA", () => {
  test("at a replica's old address gets nothing, across a restart, and when it is all that answers", async () => {
    const { cluster } = lab;
    const stranger = cluster.replicas[2]!;
    const flags = ["--kubeconfig", lab.kubeletConf, "--server", cluster.servers];
    // A balancer on that host would prefer it to any other.
    const balancer = await lab.balancer(flags, { host: stranger.host });
    await balancer.untilHealthy(3);
    await lab.inflict(stranger, "another cluster");
    expect((await balancer.untilState(stranger.address, "foreign", 15_000)).reason).toContain("another cluster");

    const kubeconfig = cluster.kubeconfigThrough(balancer.address);
    const getApi = () => stranger.host.run(["kubectl", "--kubeconfig", kubeconfig, "get", "--raw", "/api"]);
    await balancer.stop();
    await balancer.start();
    expect(await getApi()).not.toContain(stranger.ip);

    for (let program = 0; program < 10; program++) {
      const api = await connect({
        kubeconfig: cluster.kubeconfig({ server: stranger.address }),
        servers: addressesOf(cluster.replicas),
      });
      expect(JSON.stringify(await api.get("/api").finally(() => api.close()))).not.toContain(stranger.ip);
    }

    await stranger.host.nft(
      `table inet alone { chain out { type filter hook output priority 0; ip daddr != ${stranger.ip} tcp dport 6443 reject with tcp reset; }; }`,
    );
    onTestFinished(() => stranger.host.nft("table inet alone; delete table inet alone"));
    await balancer.stop();
    await balancer.start();
    await expect(getApi()).rejects.toThrow();
    await balancer.untilState(stranger.address, "foreign");
    await expect(getApi()).rejects.toThrow();

    // With no state file one seed is all the evidence, until most of the seeds answer.
    await balancer.stop();
    rmSync(join(balancer.stateDir, "uplink.json"));
    await balancer.start();
    await balancer.until("a first list", ({ replicas }) =>
      replicas.some(({ learnedFrom }) => learnedFrom.includes("endpoints")),
    );
    await stranger.host.nft("delete table inet alone");
    await balancer.untilState(stranger.address, "foreign");
    await balancer.untilHealthy(2);

    // The node was reset on purpose, and is given its own apiserver as its seed.
    await balancer.stop();
    const ownConf = ["--kubeconfig", cluster.kubeconfig({ server: stranger.address })];
    await balancer.start([...ownConf, "--server", cluster.servers]);
    await balancer.until("the error", ({ problems }) => problems.some(({ topic }) => topic === "own apiserver"));
    await balancer.stop();
    await balancer.start(ownConf);
    await balancer.untilState(stranger.address, "healthy");
    await expect.poll(getApi, EVENTUALLY).toContain(stranger.ip);
  });

  test("does not keep kubemoor forget from retiring the replica whose address it has", async () => {
    const { cluster } = lab;
    const stranger = cluster.replicas[2]!;
    const adminConf = cluster.kubeconfig({ server: cluster.replicas[0]!.address });
    await installController(cluster);
    const forget = () => kubemoor(lab.hub, ["forget", stranger.address, "--kubeconfig", adminConf]);
    expect(await forget()).toMatchObject({ code: 1, stderr: expect.stringContaining("still answers") });
    await lab.inflict(stranger, "another cluster");
    onTestFinished(async () => void (await cluster.kubectl(["delete", "apiserverreplicas", "--all"])));
    expect(await forget()).toMatchObject({ code: 0 });
  });

  test("is not suspected when the kubernetes endpoints are deleted and made again", async () => {
    const { balancer, watch, replica } = await connected();
    const storedUid = () => JSON.parse(readFileSync(join(balancer.stateDir, "uplink.json"), "utf8")).cluster.uid;
    const before = storedUid();
    await replica.request(ENDPOINTS, "DELETE");
    await lab.cluster.allListed();
    await (
      await lab.inflict(othersThan(replica)[0]!, "crash")
    )();
    await balancer.untilHealthy(3);
    expect(storedUid()).not.toBe(before);
    expect(watch.endedAt).toBeUndefined();
  });
});
