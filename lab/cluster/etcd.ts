// etcd as kubeadm sets it up: each member serves clients over TLS, on loopback and on its host's address.
import { rmSync } from "node:fs";
import { join } from "node:path";
import type { Host } from "../network/host.js";
import { type Reply, request, sumMetric } from "../network/http.js";
import type { LabProcess } from "../process.js";
import { waitFor } from "../wait.js";
import type { EtcdCertificates } from "./pki.js";

export const ETCD_CLIENT_PORT = 2379;
export const ETCD_PEER_PORT = 2380;

const SHOWN_CHARS = 3000;

export interface EtcdOptions {
  /** Each member gets a folder in this one. */
  readonly dir: string;
  readonly certificates: EtcdCertificates;
  readonly family: 4 | 6;
  /** How often a quiet watch is told of etcd's progress. */
  readonly progressInterval: string;
}

export class EtcdMember {
  process!: LabProcess;
  readonly ip: string;
  readonly url: string;
  readonly peerUrl: string;
  readonly dataDir: string;

  constructor(
    private readonly etcd: Etcd,
    readonly host: Host,
  ) {
    this.ip = etcd.options.family === 4 ? host.ipv4 : host.ipv6;
    const authority = etcd.options.family === 4 ? this.ip : `[${this.ip}]`;
    this.url = `https://${authority}:${ETCD_CLIENT_PORT}`;
    this.peerUrl = `http://${authority}:${ETCD_PEER_PORT}`;
    this.dataDir = join(etcd.options.dir, host.name);
  }

  /** Both etcd and a restore of its snapshot take these flags. */
  get identityFlags(): string[] {
    const members = this.etcd.members.map(({ host, peerUrl }) => `${host.name}=${peerUrl}`);
    return [
      `--name=${this.host.name}`,
      `--data-dir=${this.dataDir}`,
      `--initial-advertise-peer-urls=${this.peerUrl}`,
      `--initial-cluster=${members.join()}`,
    ];
  }

  start(): void {
    const { certificates, progressInterval } = this.etcd.options;
    this.process = this.host.spawn([
      "etcd",
      ...this.identityFlags,
      `--listen-peer-urls=${this.peerUrl}`,
      `--listen-client-urls=https://127.0.0.1:${ETCD_CLIENT_PORT},${this.url}`,
      `--advertise-client-urls=${this.url}`,
      `--cert-file=${certificates.files.cert}`,
      `--key-file=${certificates.files.key}`,
      `--trusted-ca-file=${certificates.files.ca}`,
      "--client-cert-auth",
      `--experimental-watch-progress-notify-interval=${progressInterval}`,
      "--unsafe-no-fsync",
    ]);
    void this.restartIfItFails(this.process);
  }

  /** Sends a request to the member's HTTP gateway. */
  request(path: string, body?: object): Promise<Reply> {
    const target = { host: this.ip, port: ETCD_CLIENT_PORT, path, method: body ? "POST" : "GET" };
    return request({ ...target, ...this.etcd.options.certificates.pems }, body && JSON.stringify(body));
  }

  /** It rejects unless the member leads. */
  async asLeader(): Promise<EtcdMember> {
    if (sumMetric((await this.request("/metrics")).body, "etcd_server_is_leader") === 1) return this;
    throw new Error(`${this.host.name} does not lead etcd`);
  }

  /** etcd has died after a long SIGSTOP. It is started again, as a kubelet would. */
  private async restartIfItFails(process: LabProcess): Promise<void> {
    if (!(await process.exited)) return;
    const causeAt = Math.max(0, process.stderr.search(/^(panic|fatal|\{"level":"(panic|fatal))/m));
    console.error(`etcd on ${this.host.name} failed:\n${process.stderr.slice(causeAt, causeAt + SHOWN_CHARS)}`);
    if (process.stderr.includes("ready to serve")) this.start();
  }
}

export class Etcd {
  readonly members: readonly EtcdMember[];

  constructor(
    hosts: readonly Host[],
    readonly options: EtcdOptions,
  ) {
    this.members = hosts.map((host) => new EtcdMember(this, host));
  }

  /** Every member's client URL, as `--etcd-servers` takes them. */
  get url(): string {
    return this.members.map(({ url }) => url).join();
  }

  start(): void {
    for (const member of this.members) member.start();
  }

  async stop(): Promise<void> {
    await Promise.all(this.members.map(({ process }) => process.stop()));
  }

  async freeze(): Promise<void> {
    await Promise.all(this.members.map(({ process }) => process.freeze()));
  }

  thaw(): void {
    for (const { process } of this.members) process.signal("SIGCONT");
  }

  leader(): Promise<EtcdMember> {
    return waitFor("etcd to have a leader", () => Promise.any(this.members.map((member) => member.asLeader())));
  }

  async moveLeaderTo(member: EtcdMember): Promise<void> {
    await waitFor(`${member.host.name} to lead etcd`, async () => {
      const leader = await this.leader();
      if (leader === member) return true;
      const { header } = JSON.parse((await member.request("/v3/maintenance/status", {})).body);
      await leader.request("/v3/maintenance/transfer-leadership", { targetID: header.member_id });
      return false;
    });
  }

  /** Afterwards none of `members` leads, so that their loss causes no election. */
  async moveLeaderOff(...members: readonly (EtcdMember | undefined)[]): Promise<void> {
    const other = this.members.find((member) => !members.includes(member));
    if (other && members.includes(await this.leader())) await this.moveLeaderTo(other);
  }

  async saveSnapshot(path: string): Promise<void> {
    const { host, url } = await this.leader();
    const { ca, cert, key } = this.options.certificates.files;
    const access = [`--endpoints=${url}`, `--cacert=${ca}`, `--cert=${cert}`, `--key=${key}`];
    await host.run(["etcdctl", ...access, "snapshot", "save", path]);
  }

  /** Replaces every member's data, and starts the members. They must be stopped. */
  async startFromSnapshot(path: string): Promise<void> {
    for (const { host, dataDir, identityFlags } of this.members) {
      rmSync(dataDir, { recursive: true, force: true });
      await host.run(["etcdutl", "snapshot", "restore", path, ...identityFlags]);
    }
    this.start();
  }
}
