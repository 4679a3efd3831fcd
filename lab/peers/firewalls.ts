// Runs Debian's ufw and firewalld in one lab host's network namespace, from a copy of the folder that lab/setup/firewalls.js made.
import { existsSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Host } from "../network/host.js";
import type { LabProcess } from "../process.js";

const BUS = "unix:path=/run/bus";
const BUS_CONFIG = `<busconfig><listen>${BUS}</listen><auth>EXTERNAL</auth><policy context="default">
  <allow user="*"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>`;
const ENV = { PATH: "/usr/sbin:/usr/bin:/sbin:/bin", DBUS_SYSTEM_BUS_ADDRESS: BUS };

export class Firewalls {
  private constructor(
    private readonly host: Host,
    readonly root: string,
  ) {}

  /** It does what the packages' installation scripts would. */
  static async create(host: Host, root: string): Promise<Firewalls> {
    await host.run(["cp", "-a", process.env.FIREWALLS_ROOT ?? "", root]);
    for (const folder of ["proc", "run", "dev", "tmp", "var/log"]) mkdirSync(join(root, folder), { recursive: true });
    for (const tool of ["iptables", "ip6tables"])
      for (const suffix of ["", "-save", "-restore"])
        symlinkSync("xtables-nft-multi", join(root, "usr/sbin", tool + suffix));
    if (!existsSync(join(root, "usr/bin/awk"))) symlinkSync("mawk", join(root, "usr/bin/awk"));
    const files = {
      "etc/passwd": "root:x:0:0::/:/bin/sh\n",
      "etc/group": "root:x:0:\n",
      "etc/bus.conf": BUS_CONFIG,
      "dev/null": "",
    };
    for (const [path, content] of Object.entries(files)) writeFileSync(join(root, path), content);
    await host.run(["cp", "/etc/protocols", "/etc/services", join(root, "etc")]);
    const firewalls = new Firewalls(host, root);
    await firewalls.run("cp /usr/share/ufw/iptables/*.rules /usr/share/ufw/ufw.conf /etc/ufw");
    return firewalls;
  }

  spawn(script: string): LabProcess {
    const enter =
      'mount -t proc proc "$0/proc" && mount --bind /dev/null "$0/dev/null" && exec chroot "$0" /bin/sh -c "$1"';
    return this.host.spawn(["unshare", "--mount", "sh", "-c", enter, this.root, script], { env: ENV, input: "" });
  }

  run(script: string): Promise<string> {
    return this.spawn(script).output();
  }

  /** Resolves to its processes, once it has written its rules. */
  async startFirewalld(): Promise<LabProcess[]> {
    const bus = this.spawn("exec dbus-daemon --config-file=/etc/bus.conf");
    await bus.until("the bus", () => existsSync(join(this.root, "run/bus")));
    const firewalld = this.spawn("exec firewalld --nofork --nopid --log-target=console");
    await firewalld.until("firewalld to run", () => this.run("firewall-cmd --state"));
    return [firewalld, bus];
  }
}
