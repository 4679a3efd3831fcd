// A lab host that boots Debian under real systemd, in systemd-nspawn.
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Host } from "../network/host.js";
import type { Network } from "../network/network.js";
import type { LabProcess, SpawnOptions } from "../process.js";
import { sleep, waitFor } from "../wait.js";
import { createCgroup, isEmpty, removeCgroup } from "./cgroups.js";
import { folderOf, nodeFiles, PROGRAMS } from "./node-files.js";

const ENVIRONMENT = { PATH: "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", HOME: "/root" };
/** systemd-nspawn exits with this when its guest reboots. */
const ASKED_TO_REBOOT = 133;
/** A machine is silent, even to a SYN, while its firmware runs. */
const FIRMWARE_MS = 5000;

/** $0 is the node's disk, $1 the root under it, and $2 its cgroup's folders. The overlay's mount ends with the node. */
const BOOT = `set -e
for cgroup in $2; do echo $$ > $cgroup/cgroup.procs; done
mount -t overlay root -o lowerdir=$1,upperdir=$0/upper,workdir=$0/work $0/root
shift 2
SYSTEMD_NSPAWN_LOCK=0 exec systemd-nspawn --boot --directory=$0/root "$@"`;

const NSPAWN_FLAGS = [
  ...[
    "--register=no",
    "--keep-unit",
    "--console=read-only",
    "--resolv-conf=off",
    "--timezone=off",
    "--link-journal=no",
  ],
  ...[
    "--capability=CAP_NET_ADMIN,CAP_NET_RAW,CAP_IPC_LOCK,CAP_SYSLOG",
    "--system-call-filter=@keyring bpf",
    "--rlimit=NOFILE=1024:20000",
  ],
];

export interface CommandResult {
  readonly code: number | null;
  /** It holds stdout, and then stderr. */
  readonly text: string;
}

export class SystemdNode {
  private nspawn: LabProcess | undefined;
  private initPid = 0;
  private rebooting: Promise<void> | undefined;
  private cgroup: readonly string[] = [];
  private readonly disk: string;

  constructor(
    private readonly network: Network,
    readonly host: Host,
    number: number,
  ) {
    this.disk = join(network.dir, host.name);
    for (const dir of ["work", "root", "containerd", "kubelet", "upper/usr/lib/modules"])
      mkdirSync(join(this.disk, dir), { recursive: true });
    const place = (path: string): string => {
      mkdirSync(dirname(join(this.disk, "upper", path)), { recursive: true });
      return join(this.disk, "upper", path);
    };
    const { texts, links } = nodeFiles(host.name, number);
    for (const [path, text] of Object.entries(texts))
      writeFileSync(place(path), text, { mode: text.startsWith("#!") ? 0o755 : 0o644 });
    for (const [path, target] of Object.entries(links)) symlinkSync(target, place(path));
  }

  get name(): string {
    return this.host.name;
  }

  /** Resolves once containerd runs. The lab's folder is at the same path inside. */
  async boot(): Promise<void> {
    this.cgroup = createCgroup();
    const flags = [
      ...NSPAWN_FLAGS,
      `--machine=${this.name}`,
      `--network-namespace-path=/proc/${this.host.netns}/ns/net`,
      `--bind-ro=${folderOf("kubelet")}:${PROGRAMS}`,
      `--bind-ro=${this.network.dir}:${this.network.dir}:norbind`,
      ...["containerd", "kubelet"].map((name) => `--bind=${this.disk}/${name}:/var/lib/${name}`),
    ];
    const script = ["sh", "-c", BOOT, this.disk, process.env.NODE_ROOT ?? "", this.cgroup.join(" "), ...flags];
    const nspawn = (this.nspawn = this.host.spawn(["unshare", "--mount", ...script], { input: "" }));
    void nspawn.exited.then((code) => {
      if (code === ASKED_TO_REBOOT) this.rebooting = this.powerCycle();
    });
    await nspawn.until(`systemd on ${this.name}`, () => {
      this.initPid = Number(readFileSync(`/proc/${nspawn.pid}/task/${nspawn.pid}/children`, "utf8"));
      return readFileSync(`/proc/${this.initPid}/comm`, "utf8") === "systemd\n";
    });
    await nspawn.until(`containerd on ${this.name}`, () => this.run("systemctl is-active containerd"));
  }

  /** Ends every process at once, and loses the kernel's rules and conntrack entries. */
  async cutPower(): Promise<void> {
    if (!this.nspawn) return;
    if (this.nspawn.running) process.kill(this.initPid, "SIGKILL");
    await this.nspawn.exited;
    this.nspawn = undefined;
    await waitFor(`the processes of ${this.name} to end`, () => isEmpty(this.cgroup));
    removeCgroup(this.cgroup);
    await this.host.nft("flush ruleset");
    await this.host.run(["conntrack", "-F"]);
  }

  /** systemd stops every unit in order first. Resolves to the time that that took, once the node has booted again. */
  async reboot(command: string = "systemctl reboot"): Promise<number> {
    const [startedAt, { nspawn }] = [performance.now(), this];
    await this.attempt(command);
    await nspawn?.exited;
    const shutdownMs = performance.now() - startedAt;
    await this.rebooting;
    return shutdownMs;
  }

  /** Starts a shell command as root. It ends when its LabProcess does. */
  spawn(command: string, options?: SpawnOptions): LabProcess {
    const enter = ["nsenter", `--target=${this.initPid}`, "--all", "--", "setpriv", "--pdeathsig", "KILL"];
    return this.network.hub.spawn([...enter, "sh", "-ec", `cd; ${command}`], {
      input: "",
      ...options,
      env: { ...ENVIRONMENT, ...options?.env },
    });
  }

  /** Resolves to stdout, and throws unless the command succeeds. */
  run(command: string, options?: SpawnOptions): Promise<string> {
    return this.spawn(command, options).output();
  }

  async attempt(command: string): Promise<CommandResult> {
    const running = this.spawn(command);
    return { code: await running.exited, text: running.stdout + running.stderr };
  }

  /** The hub can read the node's file there, while the node runs. */
  pathOf(path: string): string {
    return `/proc/${this.initPid}/root${path}`;
  }

  read(path: string): string {
    return readFileSync(this.pathOf(path), "utf8");
  }

  /** The node's own shell writes it, since a symlink that was followed from outside would lead to the real machine. */
  async write(path: string, text: string): Promise<void> {
    await this.run(`mkdir -p ${dirname(path)} && cat > ${path}`, { input: text });
  }

  async importImage(archive: string): Promise<void> {
    await this.run(`ctr --namespace=k8s.io images import --snapshotter=native ${archive}`);
  }

  private async powerCycle(): Promise<void> {
    await this.network.unplug(this.host);
    await Promise.all([this.cutPower(), sleep(FIRMWARE_MS)]);
    await this.network.plug(this.host);
    await this.boot();
  }
}
