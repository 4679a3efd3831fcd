import { join } from "node:path";
import { type AuditedRequest, auditFlags, readAuditLog } from "./audit-log.js";
import type { Cluster } from "./cluster.js";
import type { Host } from "../network/host.js";
import { type Reply, request } from "../network/http.js";
import type { LabProcess } from "../process.js";

export const FAULTS = ["crash", "stop", "unplug", "freeze", "etcd partition"] as const;
/** A replica that loses large packets still serves small reads, so it is not among the faults that cut every client off. */
export type Fault = (typeof FAULTS)[number] | "large packets lost";
const SMALL_MTU = 1400;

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
}

/** lab/setup/install.js says where the older versions are, in variables such as KUBERNETES_1_33. */
export function programOf(name: string, version: string | undefined): string {
  return version ? join(process.env[`KUBERNETES_${version.replace(".", "_")}`] ?? "", name) : name;
}

/** One real kube-apiserver on a host of its own, and the things that can go wrong with it. */
export class Apiserver {
  process!: LabProcess;
  readonly ip: string;
  /** The address has the form `ip:port`, with brackets for IPv6. */
  readonly address: string;
  private readonly auditPath: string;

  constructor(
    private readonly cluster: Cluster,
    readonly host: Host,
    private options: ApiserverOptions,
  ) {
    this.ip = cluster.family === 4 ? host.ipv4 : host.ipv6;
    this.address = cluster.family === 4 ? `${this.ip}:6443` : `[${this.ip}]:6443`;
    this.auditPath = cluster.path("audit.log");
  }

  get name(): string {
    return this.host.name;
  }

  async start(options: ApiserverOptions = this.options): Promise<void> {
    this.options = options;
    const { pki, serviceCidr, network, tokenFile, admin } = this.cluster;
    const certificates = await pki.issueServing(this.name, this.ip, options.certificateNames ?? []);
    this.process = this.host.spawn([
      programOf("kube-apiserver", options.version),
      `--etcd-servers=${options.etcdServer ?? `http://${network.hub.ipv4}:2379`}`,
      `--advertise-address=${this.ip}`,
      `--service-cluster-ip-range=${serviceCidr}`,
      `--tls-cert-file=${join(certificates, "apiserver.crt")}`,
      `--tls-private-key-file=${join(certificates, "apiserver.key")}`,
      `--client-ca-file=${join(pki.dir, "ca.crt")}`,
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
      ...(options.flags ?? []),
    ]);
    await this.ready(() => this.hasFailedToStart);
    if (this.hasFailedToStart) await this.start();
  }

  /** An apiserver gives up if a Service is created while it checks the allocations at its start. A kubelet would start it again. */
  private get hasFailedToStart(): boolean {
    return !this.process.running && this.process.stderr.includes('"start-service-ip-repair-controllers" failed');
  }

  /** Kills the apiserver, and starts it with other options. */
  async restart(options: ApiserverOptions): Promise<void> {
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
    const { network } = this.cluster;
    const thenReady = (repair: () => unknown) => async (): Promise<void> => {
      await repair();
      await this.ready();
    };
    switch (fault) {
      case "crash":
      case "stop":
        this.process.signal(fault === "crash" ? "SIGKILL" : "SIGTERM");
        return async () => {
          await this.process.stop();
          await this.start();
        };
      case "unplug":
        await network.unplug(this.host);
        return thenReady(() => network.plug(this.host));
      case "freeze":
        await this.process.freeze();
        return thenReady(() => this.process.signal("SIGCONT"));
      case "etcd partition":
        await this.host.nft(
          "table inet etcd_partition { chain out { type filter hook output priority 0; tcp dport 2379 drop; }; }",
        );
        return thenReady(() => this.host.nft("delete table inet etcd_partition"));
      case "large packets lost":
        return thenReady(await network.loseLargePackets(this.host, 6443, SMALL_MTU));
    }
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
