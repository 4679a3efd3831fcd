import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { type Cluster as Api, connect } from "../../src/client/index.js";
import { Apiserver, type ApiserverOptions } from "./apiserver.js";
import { Etcd } from "./etcd.js";
import type { Host } from "../network/host.js";
import { Network } from "../network/network.js";
import { Pki, type User } from "./pki.js";
import type { LabProcess } from "../process.js";
import { waitFor } from "../wait.js";

export interface ClusterOptions extends ApiserverOptions {
  readonly replicas?: number;
  /** The family of the advertised addresses and of the Service range. */
  readonly family?: 4 | 6;
  /** Gives an IPv4 cluster an IPv6 Service range as well. */
  readonly dualStack?: boolean;
  /** Leaves the interval of etcd's progress notices at its own 10 minutes, where kubeadm sets 5 s. */
  readonly rareProgress?: boolean;
}

export interface KubeconfigOptions {
  readonly server: string;
  /** A client certificate, or a kubeconfig's `user` fields. The default is the administrator. */
  readonly user?: User | Readonly<Record<string, unknown>>;
  readonly cluster?: Readonly<Record<string, unknown>>;
  readonly path?: string;
}

/** Every replica accepts these bearer tokens, of two administrators and of a user with no permissions. */
export const TOKENS = { admin: "lab-admin-token", other: "lab-other-token", nobody: "lab-nobody-token" };

const STACKED_MEMBERS = 3;

/**
 * A real control plane, with each kube-apiserver on a host of its own. With three or more it is stacked, as kubeadm's is: the
 * first three hosts each run a member of etcd. A smaller one has a single member, on the hub.
 */
export class Cluster {
  readonly replicas: Apiserver[] = [];
  readonly family: 4 | 6;
  readonly serviceCidr: string;
  readonly serviceIp: string;
  readonly tokenFile: string;
  pki!: Pki;
  admin!: User;
  etcd!: Etcd;
  private unrelated: Promise<Pki> | undefined;
  private readonly clients: Api[] = [];
  private fileCount = 0;

  private constructor(
    readonly network: Network,
    private readonly options: ClusterOptions,
  ) {
    this.family = options.family ?? 4;
    [this.serviceCidr, this.serviceIp] = this.family === 4 ? ["10.96.0.0/16", "10.96.0.1"] : ["fd96::/112", "fd96::1"];
    if (options.dualStack) this.serviceCidr += ",fd96::/112";
    this.tokenFile = this.writeFile(
      "tokens.csv",
      `${TOKENS.admin},token-admin,1,system:masters\n${TOKENS.other},token-other,2,system:masters\n${TOKENS.nobody},nobody,3\n`,
    );
  }

  static async start(options: ClusterOptions = {}): Promise<Cluster> {
    const cluster = new Cluster(await Network.create(), options);
    const { hub, dir } = cluster.network;
    const { replicas = STACKED_MEMBERS, rareProgress } = options;
    const hosts = await Promise.all(Array.from({ length: replicas }, (_, index) => cluster.addHost(index + 1)));
    cluster.pki = await Pki.create(hub, join(dir, "pki"), cluster.serviceCidr);
    const etcdHosts = replicas >= STACKED_MEMBERS ? hosts.slice(0, STACKED_MEMBERS) : [hub];
    cluster.etcd = new Etcd(etcdHosts, {
      dir: join(dir, "etcd"),
      certificates: await cluster.pki.issueEtcd([hub, ...hosts].flatMap(({ ipv4, ipv6 }) => [ipv4, ipv6])),
      family: cluster.family,
      progressInterval: rareProgress ? "10m" : "5s",
    });
    cluster.etcd.start();
    cluster.admin = await cluster.pki.issueUser("admin", "system:masters");
    await Promise.all(hosts.map((host) => cluster.startReplica(host, options)));
    cluster.replicas.sort((a, b) => a.name.localeCompare(b.name));
    await cluster.allListed();
    return cluster;
  }

  /** Starts replica cp-`number`, whose address ends in 10 + `number`. */
  async addReplica(number: number, options: ApiserverOptions = this.options): Promise<Apiserver> {
    return this.startReplica(await this.addHost(number), options);
  }

  /** Stops an apiserver for good. An etcd member on its host stays. */
  async removeReplica(replica: Apiserver): Promise<void> {
    this.replicas.splice(this.replicas.indexOf(replica), 1);
    await this.withdraw(replica);
  }

  /** Stops an apiserver, and resolves once the `kubernetes` endpoints no longer name it. */
  async withdraw(replica: Apiserver): Promise<void> {
    // An apiserver withdraws its address on SIGTERM. After SIGKILL alone, the address stays until its lease expires.
    if (!replica.process.child.killed) replica.process.signal("SIGTERM");
    await waitFor(
      `the endpoints to drop ${replica.name}`,
      async () => !(await this.endpoints()).includes(`"${replica.ip}"`),
    );
    await replica.process.stop();
  }

  /** Every replica's address, as `--server` takes them. */
  get servers(): string {
    return this.replicas.map((replica) => replica.address).join(",");
  }

  /** The `kubernetes` ClusterIP, as `ip:port`. */
  get serviceAddress(): string {
    return this.family === 4 ? `${this.serviceIp}:443` : `[${this.serviceIp}]:443`;
  }

  replicaAt(address: string): Apiserver {
    const found = this.replicas.find((replica) => replica.address === address || replica.name === address);
    if (!found) throw new Error(`no replica at ${address}`);
    return found;
  }

  /** Resolves once the `kubernetes` endpoints name every running replica. */
  async allListed(): Promise<void> {
    const running = this.replicas.filter((replica) => replica.process.running);
    await waitFor("the endpoints to list every replica", async () => {
      const endpoints = await this.endpoints();
      return running.every((replica) => endpoints.includes(`"${replica.ip}"`));
    });
  }

  /** This has a CA that nothing in the cluster trusts. */
  unrelatedPki(): Promise<Pki> {
    return (this.unrelated ??= Pki.create(this.network.hub, this.path("unrelated-pki"), this.serviceCidr));
  }

  /** Takes a snapshot of etcd. The function returned restores it, with every apiserver stopped meanwhile unless it is told otherwise. */
  async snapshotEtcd(): Promise<(options?: { leavesApiservers?: boolean }) => Promise<void>> {
    const snapshot = this.path("snapshot.db");
    await this.etcd.saveSnapshot(snapshot);
    return async ({ leavesApiservers = false } = {}) => {
      const stopped = leavesApiservers ? [] : this.replicas;
      await Promise.all(stopped.map((replica) => replica.process.stop()));
      await this.etcd.stop();
      await this.etcd.startFromSnapshot(snapshot);
      rmSync(snapshot);
      await Promise.all(stopped.map((replica) => replica.start()));
    };
  }

  /** Restarts `replica` on a copy of etcd. The function returned brings it back to the original. */
  async diverge(replica: Apiserver): Promise<() => Promise<void>> {
    const snapshot = this.path("snapshot.db");
    await this.etcd.saveSnapshot(snapshot);
    // The copy runs on the hub, so the cluster must be stacked.
    const copy = new Etcd([this.network.hub], { ...this.etcd.options, dir: this.path("etcd-copy") });
    await copy.startFromSnapshot(snapshot);
    await replica.restart({ ...this.options, etcdServer: copy.url });
    return async () => {
      await replica.restart(this.options);
      await copy.stop();
      for (const path of [snapshot, copy.options.dir]) rmSync(path, { recursive: true });
    };
  }

  /** Returns an unused path in the lab's folder. */
  path(name: string): string {
    return join(this.network.dir, `${++this.fileCount}-${name}`);
  }

  writeFile(name: string, content: string): string {
    const path = this.path(name);
    writeFileSync(path, content, { mode: 0o600 });
    return path;
  }

  /** Writes a kubeconfig, and returns its path. */
  kubeconfig({ server, user = this.admin, cluster, path = this.path("kubeconfig") }: KubeconfigOptions): string {
    const encode = (pem: unknown): string => Buffer.from(String(pem)).toString("base64");
    const credentials =
      "cert" in user ? { "client-certificate-data": encode(user.cert), "client-key-data": encode(user.key) } : user;
    const connection = { server: `https://${server}`, "certificate-authority-data": encode(this.pki.ca), ...cluster };
    const content = {
      apiVersion: "v1",
      kind: "Config",
      clusters: [{ name: "lab", cluster: connection }],
      users: [{ name: "lab", user: credentials }],
      contexts: [{ name: "lab", context: { cluster: "lab", user: "lab" } }],
      "current-context": "lab",
    };
    writeFileSync(path, stringify(content, { lineWidth: 0 }), { mode: 0o600 });
    return path;
  }

  /** Writes a kubeconfig for an address that the certificates do not name, such as a listener on loopback. */
  kubeconfigThrough(server: string, user?: KubeconfigOptions["user"]): string {
    return this.kubeconfig({ server, user, cluster: { "tls-server-name": "kubernetes" } });
  }

  kubectl(args: readonly string[], input: string = ""): Promise<string> {
    const kubeconfig = this.kubeconfig({ server: this.replicas[0]?.address ?? "" });
    return this.network.hub.run(["kubectl", `--kubeconfig=${kubeconfig}`, ...args], { input });
  }

  /** Starts a kube-controller-manager on the hub, with only the controllers named. */
  startControllerManager(controllers: readonly string[], ...flags: readonly string[]): LabProcess {
    return this.network.hub.spawn([
      "kube-controller-manager",
      `--kubeconfig=${this.kubeconfig({ server: this.replicas[0]?.address ?? "" })}`,
      `--controllers=${controllers.join()}`,
      "--leader-elect=false",
      "--secure-port=0",
      // It would otherwise make this folder on the real host.
      `--flex-volume-plugin-dir=${this.network.dir}`,
      ...flags,
    ]);
  }

  /** Connects the library as the administrator. The connection closes with the cluster. */
  async connect(): Promise<Api> {
    const api = await connect({ kubeconfig: this.kubeconfig({ server: this.servers.split(",")[0] ?? "" }) });
    this.clients.push(api);
    return api;
  }

  async close(): Promise<void> {
    await Promise.all(this.clients.map((client) => client.close()));
    await this.network.close();
  }

  /** Returns the `kubernetes` Endpoints as JSON text, from whichever replica answers first. */
  private async endpoints(): Promise<string> {
    const path = "/api/v1/namespaces/default/endpoints/kubernetes";
    const running = this.replicas.filter((replica) => replica.process.running);
    return (await Promise.any(running.map((replica) => replica.request(path)))).body;
  }

  private addHost(number: number): Promise<Host> {
    return this.network.addHost(`cp-${number}`, 10 + number);
  }

  private async startReplica(host: Host, options: ApiserverOptions): Promise<Apiserver> {
    const replica = new Apiserver(this, host, options);
    await replica.start();
    this.replicas.push(replica);
    return replica;
  }
}
