// A lab host with a real kubelet and containerd. Both expect to own a machine, so it gets its own processes and files too.
import { cpSync, existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { stringify } from "yaml";
import type { Cluster } from "../cluster/cluster.js";
import type { Host } from "../network/host.js";
import { BUSYBOX, busyboxImage } from "./images.js";
import type { LabProcess, SpawnOptions } from "../process.js";

const BORROWED_FROM_ETC = ["alternatives", "ld.so.cache", "os-release", "protocols", "services", "passwd", "group"];
/** A kubelet sets these sysctls for the whole real machine, unless it finds them set. */
export const FAKED_SYSCTLS = {
  "vm/overcommit_memory": 1,
  "vm/panic_on_oom": 0,
  "kernel/panic": 10,
  "kernel/panic_on_oops": 1,
  "kernel/keys/root_maxkeys": 1_000_000,
  "kernel/keys/root_maxbytes": 25_000_000,
};

/** $0 is the machine's disk. The real cgroups become read-only, so that nothing is left in them. */
const BOOT = `set -e
cgroups=$(grep ' cgroup2\\? ' /proc/mounts | cut -d' ' -f2)
for dir in $cgroups; do mount -o remount,bind,ro $dir; done
mount -t tmpfs run $0/run && mkdir $0/run/kubemoor-lab && mount --bind /run/kubemoor-lab $0/run/kubemoor-lab
for path in ${Object.keys(FAKED_SYSCTLS).join(" ")}; do mount --bind $0/sysctl/$path /proc/sys/$path; done
for dir in etc var/lib var/log; do mount --bind $0/$dir /$dir; done
mount --rbind $0/run /run
mount --make-rshared /
echo ready
while :; do sleep 3600 & wait; done`;

export const CONTAINERD_CONFIG = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "${BUSYBOX}"
  restrict_oom_score_adj = true
  disable_cgroup = true
  disable_apparmor = true
  containerd.snapshotter = "native"
  containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
  containerd.runtimes.runc.options.BinaryName = "/etc/runc"
  cni.bin_dir = "/usr/lib/cni"
  cni.conf_dir = "/etc/cni/net.d"
`;

/** In this mode runc does without the cgroups that it cannot make. */
export const RUNC_WRAPPER = '#!/bin/sh\nexec runc --rootless=true "$@"\n';

export const KUBELET_SETTINGS = {
  cgroupDriver: "cgroupfs",
  cgroupsPerQOS: false,
  enforceNodeAllocatable: ["none"],
  failSwapOn: false,
  makeIPTablesUtilChains: false,
  localStorageCapacityIsolation: false,
  imageGCHighThresholdPercent: 100,
  evictionHard: { "memory.available": "1Mi" },
  volumePluginDir: "/var/lib/kubelet/volume-plugins",
};

export class Machine {
  /** `startKubelet` adds these fields to the KubeletConfiguration. */
  kubeletSettings: object = {};
  private init!: LabProcess;
  private readonly disk: string;

  /** Its pods get 10.244.`number`.0/24. */
  private constructor(
    readonly cluster: Cluster,
    readonly host: Host,
    number: number,
  ) {
    this.disk = cluster.path(host.name);
    for (const dir of ["run", "var/lib", "var/log"]) mkdirSync(join(this.disk, dir), { recursive: true });
    for (const name of BORROWED_FROM_ETC.filter((each) => existsSync(`/etc/${each}`)))
      cpSync(`/etc/${name}`, join(this.disk, "etc", name), {
        recursive: true,
        dereference: name !== "alternatives",
        verbatimSymlinks: name === "alternatives",
      });
    for (const [path, value] of Object.entries(FAKED_SYSCTLS)) this.write(`/sysctl/${path}`, `${value}\n`);
    const ipam = { type: "host-local", subnet: `10.244.${number}.0/24`, routes: [{ dst: "0.0.0.0/0" }] };
    this.write(
      "/etc/cni/net.d/lab.conflist",
      JSON.stringify({ cniVersion: "0.4.0", name: "lab", plugins: [{ type: "ptp", ipam }] }),
    );
    this.write("/etc/containerd/config.toml", CONTAINERD_CONFIG);
    this.write("/etc/runc", RUNC_WRAPPER, 0o755);
    this.write("/etc/hosts", "127.0.0.1 localhost\n");
    this.write("/etc/nsswitch.conf", "hosts: files\n");
    this.write("/etc/resolv.conf", "");
    this.write("/etc/machine-id", `${String(number).padStart(32, "0")}\n`);
  }

  static async create(cluster: Cluster, host: Host, number: number): Promise<Machine> {
    const machine = new Machine(cluster, host, number);
    await machine.boot();
    await machine.importImage(await busyboxImage(cluster.network));
    return machine;
  }

  /** Boots the machine from its disk, up to containerd and without a kubelet. */
  async boot(): Promise<void> {
    const init = this.host.spawn([
      "unshare",
      "--mount",
      "--pid",
      "--fork",
      "--mount-proc",
      "--kill-child",
      "sh",
      "-c",
      BOOT,
      this.disk,
    ]);
    this.init = init;
    await init.until(`${this.host.name} to boot`, () => init.stdout.includes("ready"));
    const containerd = this.spawn(["containerd"]);
    await containerd.until("containerd", () => containerd.stderr.includes("successfully booted"));
  }

  /** Ends every process on the machine at once. */
  async powerOff(): Promise<void> {
    await this.init.stop();
  }

  /** This works only for a file under /etc or /var/lib. */
  pathOf(path: string): string {
    return join(this.disk, path);
  }

  write(path: string, content: string, mode: number = 0o644): void {
    mkdirSync(dirname(this.pathOf(path)), { recursive: true });
    writeFileSync(this.pathOf(path), content, { mode });
  }

  spawn(command: readonly string[], options?: SpawnOptions): LabProcess {
    const ns = `/proc/${this.init.pid}/ns`;
    // nsenter has to fork here, so the command is made to end when nsenter does.
    const enter = [
      "nsenter",
      `--mount=${ns}/mnt`,
      `--pid=${ns}/pid_for_children`,
      "--",
      "setpriv",
      "--pdeathsig",
      "KILL",
    ];
    return this.host.spawn([...enter, ...command], options);
  }

  run(command: readonly string[], options?: SpawnOptions): Promise<string> {
    return this.spawn(command, { input: "", ...options }).output();
  }

  async importImage(archive: string): Promise<void> {
    await this.run(["ctr", "--namespace=k8s.io", "images", "import", "--snapshotter=native", archive]);
  }

  /** Starts a kubelet with a ready-made client certificate, and so with no TLS bootstrap. */
  async startKubelet(name: string, ...flags: readonly string[]): Promise<LabProcess> {
    const { cluster } = this;
    const user = await cluster.pki.issueUser(`system:node:${name}`, "system:nodes");
    this.write(
      "/etc/kubernetes/kubelet.conf",
      readFileSync(cluster.kubeconfig({ server: cluster.replicas[0]?.address ?? "", user }), "utf8"),
    );
    const config = {
      apiVersion: "kubelet.config.k8s.io/v1beta1",
      kind: "KubeletConfiguration",
      ...KUBELET_SETTINGS,
      ...this.kubeletSettings,
    };
    this.write("/etc/kubernetes/kubelet.yaml", stringify(config));
    const own = [
      "--kubeconfig=/etc/kubernetes/kubelet.conf",
      "--config=/etc/kubernetes/kubelet.yaml",
      `--hostname-override=${name}`,
    ];
    return this.spawn(["kubelet", ...own, ...flags]);
  }
}
