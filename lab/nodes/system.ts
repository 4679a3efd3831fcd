// A whole kubeadm cluster that runs on kubemoor alone: no load balancer, and no kube-proxy.
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { stringify } from "yaml";
import type { Cluster } from "../cluster/cluster.js";
import { LabBalancer } from "./kubemoor.js";
import { KUBELET_SETTINGS, Machine } from "./machine.js";
import type { LabProcess } from "../process.js";

export const LISTENER = "127.0.0.1:7445";
export const POD_RANGE = "10.244.0.0/16";
const TOKEN = "abcdef.0123456789abcdef";
const INSTALLED = "/var/lib/opt/kubemoor/kubemoor";

/** Starts the controller-manager and scheduler behind a balancer, and uploads what `kubeadm init` would. */
export async function startControlPlane(cluster: Cluster): Promise<LabProcess[]> {
  const { network, pki } = cluster;
  const { hub, dir } = network;
  const direct = cluster.kubeconfig({ server: cluster.replicas[0]?.address ?? "" });
  const balancer = await LabBalancer.start(hub, ["--kubeconfig", direct]);
  const common = [`--kubeconfig=${cluster.kubeconfig({ server: balancer.address })}`, "--secure-port=0"];
  const processes = [
    hub.spawn([
      "kube-controller-manager",
      ...common,
      "--controllers=*,bootstrapsigner",
      `--flex-volume-plugin-dir=${dir}`,
      `--root-ca-file=${pki.dir}/ca.crt`,
      `--cluster-signing-cert-file=${pki.dir}/ca.crt`,
      `--cluster-signing-key-file=${pki.dir}/ca.key`,
      "--node-monitor-grace-period=30s",
    ]),
    hub.spawn(["kube-scheduler", ...common]),
  ];

  const apiVersion = "kubeadm.k8s.io/v1beta4";
  const documents = [
    {
      apiVersion,
      kind: "InitConfiguration",
      localAPIEndpoint: { advertiseAddress: hub.ipv4 },
      nodeRegistration: { criSocket: "unix:///run/none.sock" },
      bootstrapTokens: [{ token: TOKEN }],
    },
    {
      apiVersion,
      kind: "ClusterConfiguration",
      kubernetesVersion: "v1.34.0",
      controlPlaneEndpoint: LISTENER,
      certificatesDir: pki.dir,
      networking: { serviceSubnet: cluster.serviceCidr },
      proxy: { disabled: true },
    },
    // The Lease is short, so that a few seconds show whether a kubelet still gets through.
    {
      apiVersion: "kubelet.config.k8s.io/v1beta1",
      kind: "KubeletConfiguration",
      ...KUBELET_SETTINGS,
      nodeLeaseDurationSeconds: 4,
    },
  ];
  const config = cluster.writeFile("kubeadm.yaml", documents.map((each) => stringify(each)).join("---\n"));
  for (const phase of [["upload-config", "all"], ["bootstrap-token"]])
    await hub.run(["kubeadm", "init", "phase", ...phase, `--config=${config}`, `--kubeconfig=${direct}`]);
  const info = (await cluster.kubectl(["get", "-n", "kube-public", "configmap", "cluster-info", "-o", "yaml"])).replace(
    /server: .*/,
    `server: https://${LISTENER}`,
  );
  await cluster.kubectl(["replace", "-f", "-"], info.replace(/^ +resourceVersion: .*\n/m, ""));
  return processes;
}

/** A worker that has kubemoor only from its archive and image, and runs it as the printed units say. */
export class Worker {
  kubelet!: LabProcess;
  balancer!: LabProcess;

  private constructor(
    readonly machine: Machine,
    private readonly seed: string,
  ) {}

  get name(): string {
    return this.machine.host.name;
  }

  static async create(cluster: Cluster, number: number, packed: { image: string; archive: string }): Promise<Worker> {
    const host = await cluster.network.addHost(`worker-${number}`, 20 + number);
    // This routes to the other worker's pods, as a CNI plugin would.
    await host.ip(`route add 10.244.${3 - number}.0/24 via 10.77.0.${23 - number}`);
    const machine = await Machine.create(cluster, host, number);
    await machine.importImage(packed.image);
    await machine.run([
      "sh",
      "-c",
      'mkdir -p /var/lib/opt /var/lib/bin && tar -xf "$0" -C /var/lib/opt && ln -s "$1" /var/lib/bin',
      packed.archive,
      INSTALLED,
    ]);
    return new Worker(machine, cluster.replicas[0]?.address ?? "");
  }

  kubemoor(...args: readonly string[]): LabProcess {
    return this.machine.spawn([INSTALLED, ...args]);
  }

  /** The shell stands for systemd: it holds the socket, and starts the unit's command again whenever that ends. */
  async startBalancer(): Promise<void> {
    const unit = await this.kubemoor(
      "manifests",
      "balancer-service",
      "--server",
      this.seed,
      "--service-ip",
      "auto",
    ).output();
    const socket = await this.kubemoor("manifests", "balancer-socket").output();
    const [command, listen] = [/^ExecStart=(.*)/m.exec(unit)?.[1], /^ListenStream=(.*)/m.exec(socket)?.[1]];
    const forever = `while :; do sh -c 'echo $$ > /var/lib/balancer.pid; LISTEN_PID=$$ exec ${command}'; done`;
    this.balancer = this.machine.spawn([
      "systemd-socket-activate",
      `--listen=${listen}`,
      `--setenv=PATH=/var/lib/bin:/usr/bin:/bin`,
      "sh",
      "-c",
      forever,
    ]);
    await this.balancer.until("its socket", () => this.balancer.stderr.includes("Listening on"));
  }

  async signalBalancer(signal: "TERM" | "KILL"): Promise<void> {
    await this.machine.run(["sh", "-c", `kill -${signal} $(cat /var/lib/balancer.pid)`]);
  }

  async stopBalancer(): Promise<void> {
    this.balancer.signal("SIGKILL");
    await once(this.balancer.child, "exit");
    await this.signalBalancer("KILL");
  }

  async join(): Promise<void> {
    const discovery = [
      LISTENER,
      `--token=${TOKEN}`,
      `--discovery-token-ca-cert-hash=${this.machine.cluster.pki.caHash}`,
    ];
    await this.machine.run(["kubeadm", "join", "phase", "kubelet-start", ...discovery]);
    this.startKubelet();
    await this.kubelet.until("its TLS bootstrap", () =>
      existsSync(this.machine.pathOf("/etc/kubernetes/kubelet.conf")),
    );
  }

  /** Starts the kubelet as kubeadm's systemd drop-in would. */
  startKubelet(): void {
    const written =
      /="(.*)"/.exec(readFileSync(this.machine.pathOf("/var/lib/kubelet/kubeadm-flags.env"), "utf8"))?.[1] ?? "";
    this.kubelet = this.machine.spawn([
      "kubelet",
      "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf",
      "--kubeconfig=/etc/kubernetes/kubelet.conf",
      "--config=/var/lib/kubelet/config.yaml",
      "--cloud-provider=external",
      ...written.split(" ").filter(Boolean),
    ]);
  }

  /** A reboot also loses the nftables rules and conntrack entries. */
  async reboot(): Promise<void> {
    const { machine } = this;
    await machine.powerOff();
    await machine.host.nft("flush ruleset");
    await machine.host.run(["conntrack", "-F"]);
    await machine.boot();
    await this.startBalancer();
    this.startKubelet();
  }
}
