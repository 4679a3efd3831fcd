import { cpSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { type Cluster as Api, connect } from "../../src/client/index.js";
import { Apiserver, type ApiserverOptions } from "./apiserver.js";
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

const ETCD_PORT = 2379;
const COPY_PORT = 2479;

/** A real control plane: etcd with its default settings on the hub, and kube-apiservers on hosts of their own. */
export class Cluster {
  readonly replicas: Apiserver[] = [];
  readonly family: 4 | 6;
  readonly serviceCidr: string;
  readonly serviceIp: string;
  readonly tokenFile: string;
  pki!: Pki;
  admin!: User;
  etcd!: LabProcess;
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
    cluster.startEtcd();
    cluster.pki = await Pki.create(hub, join(dir, "pki"), cluster.serviceCidr);
    cluster.admin = await cluster.pki.issueUser("admin", "system:masters");
    await Promise.all(Array.from({ length: options.replicas ?? 3 }, (_, index) => cluster.addReplica(index + 1)));
    cluster.replicas.sort((a, b) => a.name.localeCompare(b.name));
    await cluster.allListed();
    return cluster;
  }

  /** Starts replica cp-`number`, whose address ends in 10 + `number`. */
  async addReplica(number: number, options: ApiserverOptions = this.options): Promise<Apiserver> {
    const replica = new Apiserver(this, await this.network.addHost(`cp-${number}`, 10 + number), options);
    await replica.start();
    this.replicas.push(replica);
    return replica;
  }

  /** Shuts a replica down, and resolves once the `kubernetes` endpoints no longer name it. */
  async removeReplica(replica: Apiserver): Promise<void> {
    this.replicas.splice(this.replicas.indexOf(replica), 1);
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

  /** Takes a snapshot of etcd. The function returned restores it as an operator does, with every apiserver stopped meanwhile. */
  async snapshotEtcd(): Promise<() => Promise<void>> {
    const [data, snapshot] = [join(this.network.dir, "etcd"), await this.copyEtcdData()];
    return async () => {
      await Promise.all(this.replicas.map((replica) => replica.process.stop()));
      await this.etcd.stop();
      rmSync(data, { recursive: true });
      renameSync(snapshot, data);
      this.startEtcd();
      await Promise.all(this.replicas.map((replica) => replica.start()));
    };
  }

  /** Restarts `replica` on a copy of etcd. The function returned brings it back to the original. */
  async diverge(replica: Apiserver): Promise<() => Promise<void>> {
    const { hub } = this.network;
    const data = await this.copyEtcdData();
    const etcd = this.spawnEtcd(data, COPY_PORT, [`--listen-peer-urls=http://localhost:${COPY_PORT + 1}`]);
    await replica.restart({ ...this.options, etcdServer: `http://${hub.ipv4}:${COPY_PORT}` });
    return async () => {
      await replica.restart(this.options);
      await etcd.stop();
      rmSync(data, { recursive: true });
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

  private async copyEtcdData(): Promise<string> {
    const copy = this.path("etcd-copy");
    await this.etcd.freeze();
    cpSync(join(this.network.dir, "etcd"), copy, { recursive: true });
    this.etcd.signal("SIGCONT");
    return copy;
  }

  private spawnEtcd(data: string, port: number, flags: readonly string[] = []): LabProcess {
    const { hub } = this.network;
    const url = `http://${hub.ipv4}:${port}`;
    return hub.spawn([
      "etcd",
      `--data-dir=${data}`,
      `--listen-client-urls=${url}`,
      `--advertise-client-urls=${url}`,
      ...flags,
    ]);
  }

  /** conda-forge's etcd is old, and has died after a long SIGSTOP. It is started again, as an init system would. */
  private startEtcd(): void {
    const etcd = (this.etcd = this.spawnEtcd(join(this.network.dir, "etcd"), ETCD_PORT));
    void etcd.exited.then(() => {
      if (etcd.child.signalCode === "SIGKILL") return;
      console.error(
        `etcd ended by itself:\n${etcd.stderr.slice(Math.max(0, etcd.stderr.search(/^(panic|fatal)/m))).slice(0, 3000)}`,
      );
      if (etcd.stderr.includes("ready to serve")) this.startEtcd();
    });
  }
}
