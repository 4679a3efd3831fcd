import { X509Certificate } from "node:crypto";
import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { connect } from "node:tls";
import { writeAtomically } from "../../src/base/files.js";
import { type AuditedRequest, auditFlags, readAuditLog, strictAuditFlags } from "./audit-log.js";
import type { Cluster } from "./cluster.js";
import { ETCD_CLIENT_PORT, type EtcdMember } from "./etcd.js";
import { causeFault, type Fault } from "./faults.js";
import type { Pki } from "./pki.js";
import type { Host } from "../network/host.js";
import { type Reply, request } from "../network/http.js";
import type { LabProcess } from "../process.js";
import { waitFor } from "../wait.js";

export { type Fault, FAULTS } from "./faults.js";

export interface ApiserverOptions {
  readonly flags?: readonly string[];
  /** The serving certificate gets these names as well as kubeadm's own. */
  readonly certificateNames?: readonly string[];
  /** This selects another Kubernetes version than the lab's own, such as 1.33. */
  readonly version?: string;
  /** The URL of another etcd than the cluster's own. */
  readonly etcdServer?: string;
  /** The users whose requests `auditLog` returns. */
  readonly auditedUsers?: readonly string[];
  /** It fails each request that it cannot log, which the fault "server errors" needs. */
  readonly auditsStrictly?: boolean;
}

export interface ServingCertificate {
  readonly issuer?: Pki;
  /** It gets these names as well as kubeadm's own. */
  readonly names?: readonly string[];
  /** This is a Go duration. The default is kubeadm's year. */
  readonly validFor?: string;
}

/** setup/install.js says where the older versions are, in variables such as KUBERNETES_1_33. */
export function programOf(name: string, version: string | undefined): string {
  return version ? join(process.env[`KUBERNETES_${version.replace(".", "_")}`] ?? "", name) : name;
}

/** One real kube-apiserver on a host of its own, and the things that can go wrong with it. */
export class Apiserver {
  process!: LabProcess;
  readonly ip: string;
  /** The address has the form `ip:port`, with brackets for IPv6. */
  readonly address: string;
  /** The etcd member on the same host, which is then the only one that it uses. */
  readonly etcd: EtcdMember | undefined;
  private readonly auditPath: string;
  /** The apiserver reads the files in this folder again whenever they change. */
  private readonly pkiDir: string;

  constructor(
    private readonly cluster: Cluster,
    readonly host: Host,
    public options: ApiserverOptions,
  ) {
    this.ip = cluster.family === 4 ? host.ipv4 : host.ipv6;
    this.address = cluster.family === 4 ? `${this.ip}:6443` : `[${this.ip}]:6443`;
    this.auditPath = cluster.path("audit.log");
    this.pkiDir = cluster.path(`${host.name}-pki`);
    this.etcd = cluster.etcd.members.find((member) => member.host === host);
  }

  get name(): string {
    return this.host.name;
  }

  async start(options: ApiserverOptions = this.options): Promise<void> {
    this.options = options;
    const { pki, serviceCidr, etcd, tokenFile, admin } = this.cluster;
    cpSync(await pki.issueServing(this.name, this.ip, options.certificateNames ?? []), this.pkiDir, {
      recursive: true,
    });
    const etcdServers = options.etcdServer ?? (this.etcd ? `https://127.0.0.1:${ETCD_CLIENT_PORT}` : etcd.url);
    const etcdFiles = etcd.options.certificates.files;
    this.process = this.host.spawn([
      programOf("kube-apiserver", options.version),
      `--etcd-servers=${etcdServers}`,
      `--etcd-cafile=${etcdFiles.ca}`,
      `--etcd-certfile=${etcdFiles.cert}`,
      `--etcd-keyfile=${etcdFiles.key}`,
      `--advertise-address=${this.ip}`,
      `--service-cluster-ip-range=${serviceCidr}`,
      `--tls-cert-file=${join(this.pkiDir, "apiserver.crt")}`,
      `--tls-private-key-file=${join(this.pkiDir, "apiserver.key")}`,
      `--client-ca-file=${join(this.pkiDir, "ca.crt")}`,
      // This flag adds up when it is repeated, where the others are replaced.
      ...(options.flags?.some((flag) => flag.startsWith("--service-account-key-file"))
        ? []
        : [`--service-account-key-file=${join(pki.dir, "sa.pub")}`]),
      `--service-account-signing-key-file=${join(pki.dir, "sa.key")}`,
      "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
      `--token-auth-file=${tokenFile}`,
      "--authorization-mode=Node,RBAC",
      "--enable-bootstrap-token-auth",
      "--enable-admission-plugins=NodeRestriction",
      "--allow-privileged",
      `--kubelet-client-certificate=${this.cluster.writeFile("client.crt", admin.cert)}`,
      `--kubelet-client-key=${this.cluster.writeFile("client.key", admin.key)}`,
      "--kubelet-preferred-address-types=InternalIP",
      ...(options.auditedUsers ? auditFlags(this.cluster, this.auditPath, options.auditedUsers) : []),
      ...(options.auditsStrictly ? strictAuditFlags(this.cluster, this.auditPath) : []),
      ...(options.flags ?? []),
    ]);
    await this.ready(() => this.hasFailedToStart);
    if (this.hasFailedToStart) await this.start();
  }

  /** An apiserver gives up if a Service is created while it checks the allocations at its start. A kubelet would start it again. */
  private get hasFailedToStart(): boolean {
    return !this.process.running && this.process.stderr.includes('"start-service-ip-repair-controllers" failed');
  }

  /** Kills the apiserver, and starts it again. */
  async restart(options: ApiserverOptions = this.options): Promise<void> {
    await this.process.stop();
    await this.start(options);
  }

  /** Sends a request straight to this replica, as the cluster's administrator. */
  request(path: string, method: string = "GET", body?: object): Promise<Reply> {
    const { pki, admin } = this.cluster;
    const type = method === "PATCH" ? "application/merge-patch+json" : "application/json";
    const options = {
      host: this.ip,
      port: 6443,
      path,
      method,
      headers: { "content-type": type },
      ca: pki.ca,
      ...admin,
    };
    return request(options, body && JSON.stringify(body));
  }

  /** Returns the requests of the audited users that this replica has received, oldest first. */
  auditLog(): AuditedRequest[] {
    return readAuditLog(this.auditPath);
  }

  /** Causes the fault. The function returned repairs it, and resolves once the replica serves again. */
  async inflict(fault: Fault): Promise<() => Promise<void>> {
    const repair = await causeFault(this.cluster, this, fault);
    return async () => {
      await repair();
      await this.ready();
    };
  }

  /** Replaces the running apiserver's certificate, and resolves to the new one once handshakes show it. */
  async serveCertificate(wanted: ServingCertificate = {}): Promise<X509Certificate> {
    const { issuer = this.cluster.pki, names = this.options.certificateNames ?? [], validFor } = wanted;
    const dir = await issuer.issueServing(this.name, this.ip, names, validFor);
    for (const file of ["apiserver.key", "apiserver.crt"])
      await writeAtomically(join(this.pkiDir, file), readFileSync(join(dir, file), "utf8"), { mode: 0o600 });
    const certificate = new X509Certificate(readFileSync(join(dir, "apiserver.crt")));
    await waitFor(
      `${this.name} to serve its new certificate`,
      async () => (await this.servedFingerprint()) === certificate.fingerprint256,
    );
    return certificate;
  }

  /** Replaces the running apiserver's client CA, and resolves once that has taken effect. */
  async trustClientsOf(ca: string): Promise<void> {
    await writeAtomically(join(this.pkiDir, "ca.crt"), ca, { mode: 0o600 });
    const status = ca === this.cluster.pki.ca ? 200 : 401;
    await waitFor(`${this.name} to load its client CA`, async () => (await this.request("/api")).status === status);
  }

  /** This handshake sends no credentials, and must see a certificate that nothing trusts. */
  private servedFingerprint(): Promise<string> {
    return new Promise((resolve, reject) => {
      const socket = connect({ host: this.ip, port: 6443, rejectUnauthorized: false }, () => {
        resolve(socket.getPeerCertificate().fingerprint256);
        socket.end();
      });
      socket.on("error", reject).resume();
    });
  }

  private async ready(isHopeless: () => boolean = () => false): Promise<void> {
    const answers = async (path: string): Promise<boolean> => (await this.request(path)).status === 200;
    await this.process.until(
      `${this.name} to be ready`,
      async () =>
        isHopeless() ||
        ((await answers("/readyz")) && (await answers("/api/v1/namespaces/default/endpoints/kubernetes"))),
      120_000,
    );
  }
}
