import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Host } from "../network/host.js";
import { type Network, SANDBOX_DIR } from "../network/network.js";
import type { LabProcess } from "../process.js";
import { writeInitramfs } from "./initramfs.js";
import type { Kernel } from "./kernel.js";

const SERVER = fileURLToPath(new URL("command-server.js", import.meta.url));
const CLIENT = fileURLToPath(new URL("command-client.js", import.meta.url));
const COMMAND_PORT = "7000";
const MEMORY_MB = 1536;
/** A boot takes about ten seconds on an idle core, and several times that on a shared one. */
const BOOT_TIMEOUT_MS = 150_000;
/** A panic ends QEMU. The timer check and the watchdog take a starved emulator for broken hardware. */
const KERNEL_ARGUMENTS = "console=ttyS0 quiet panic=-1 no_timer_check nosoftlockup mitigations=off random.trust_cpu=on";

/**
 * A lab host that runs another kernel, emulated by QEMU, and the machine's own programs. Each of its links ends in a TAP
 * device in the sandbox, so the hosts around it run at full speed, and it has no link to the real host.
 */
export class Guest {
  private linksUsed = 0;

  private constructor(
    readonly host: Host,
    private readonly network: Network,
    private readonly qemu: LabProcess,
  ) {}

  /** Boots a host on the bridge, whose address ends in `number`, with `spareLinks` more links for `connect`. */
  static async boot(network: Network, kernel: Kernel, number: number, spareLinks: number): Promise<Guest> {
    const [name, ipv4, ipv6] = [`guest-${number}`, `10.77.0.${number}`, `fd77::${number}`];
    const initramfs = await writeInitramfs(network, kernel, {
      NAME: name,
      ADDRESS: ipv4,
      PORT: COMMAND_PORT,
      KERNEL_DIR: kernel.dir,
      LAB_DIR: SANDBOX_DIR,
      NODE: process.execPath,
      SERVER,
    });
    const taps = [name, ...Array.from({ length: spareLinks }, (_, index) => `${name}-${index + 1}`)];
    const qemu = network.hub.spawn(qemuCommand(kernel, initramfs, taps));
    const isUp = (): boolean => qemu.stdout.includes("the guest takes commands");
    await qemu.until(`Linux ${kernel.release} to boot`, () => isUp() || !qemu.running, BOOT_TIMEOUT_MS);
    if (!isUp()) throw new Error(`Linux ${kernel.release} did not boot:\n${qemu.stderr}${qemu.stdout}`);

    await network.hub.ip(`link set ${name} master bridge0 up`);
    const host = Host.behind(name, ipv4, ipv6, [process.execPath, CLIENT, ipv4, COMMAND_PORT]);
    // On a busy machine, the first connection can give up before the guest has answered ARP.
    await qemu.until("the guest's link", () => host.run(["echo", "up"]));
    await host.ip(`address add ${ipv6}/64 dev eth0 nodad`);
    return new Guest(host, network, qemu);
  }

  /** Joins the guest's next spare link, under the name `link`, to `eth0` of `peer`. */
  async connect(link: string, peer: Host): Promise<void> {
    const index = ++this.linksUsed;
    await this.network.hub.ip(`link set ${this.host.name}-${index} netns ${peer.netns} name eth0`);
    await this.host.ip(`link set eth${index} name ${link}`);
  }

  /** This holds the kernel's errors, such as an oops. */
  get console(): string {
    return this.qemu.stdout;
  }

  async destroy(): Promise<void> {
    await this.host.destroy();
    await this.qemu.stop();
  }
}

function qemuCommand(kernel: Kernel, initramfs: string, taps: readonly string[]): string[] {
  const share = (path: string, tag: string): string =>
    `local,path=${path},mount_tag=${tag},security_model=none,multidevs=remap`;
  return [
    ["qemu-system-x86_64", "-nodefaults", "-no-user-config", "-no-reboot"],
    ["-accel", "tcg", "-cpu", "qemu64,+rdrand", "-smp", "1", "-m", String(MEMORY_MB)],
    ["-display", "none", "-serial", "stdio"],
    ["-kernel", join(kernel.dir, "vmlinuz"), "-initrd", initramfs, "-append", KERNEL_ARGUMENTS],
    ["-virtfs", `${share("/", "machine")},readonly=on`, "-virtfs", share(SANDBOX_DIR, "lab")],
    ...taps.flatMap((tap) => [
      ["-netdev", `tap,id=${tap},ifname=${tap},script=no,downscript=no`],
      ["-device", `virtio-net-pci,netdev=${tap},romfile=`],
    ]),
  ].flat();
}
