// Builds the root file system that the nodes of lab/kubeadm boot.
import { join } from "node:path";
import { ensureCached } from "../../setup/cache.js";
import { findMirror, whyNoDebianSuites } from "../../setup/debian-suite.js";
import { ensureDebianPackages, SetupError } from "../../setup/install.js";
import { installQuietly } from "../../setup/progress.js";

/** It has no Node.js. The tests themselves run the last three. */
const PACKAGES =
  "systemd systemd-sysv procps containerd runc containernetworking-plugins keepalived iptables iproute2 nftables conntrack";

/** The tests of a release reach their nodes with Ansible, install an .rpm, and run Kubespray's nginx. */
const FOR_RELEASE = "openssh-server python3 python3-apt rpm nginx libnginx-mod-stream";

/** Sets NODE_ROOT to a minimal Debian 12. Where it cannot, it says which tests are skipped. */
export async function ensureNodeRoot({ forRelease = false } = {}) {
  const obstacle = process.getuid() === 0 ? whyNoDebianSuites() : "they need root";
  if (obstacle) return console.error(`Skipping the tests under systemd and kubeadm: ${obstacle}.`);
  await ensureDebianPackages({ debootstrap: "debootstrap", "systemd-nspawn": "systemd-container" });
  const [name, packages] = forRelease
    ? ["node-bookworm-ssh", `${PACKAGES} ${FOR_RELEASE}`]
    : ["node-bookworm", PACKAGES];
  process.env.NODE_ROOT ??= join(await ensureCached(name, (dir) => build(dir, packages)), "root");
}

async function build(dir, packages) {
  const options = ["--variant=minbase", `--include=${packages.replaceAll(" ", ",")}`];
  // debootstrap mounts /proc in its target, and an interrupted one would leave that behind.
  const command = ["unshare", "--mount", "debootstrap", ...options, "bookworm", join(dir, "root"), findMirror()];
  if (!(await installQuietly("Debian 12 for the lab's nodes", [command])))
    throw new SetupError("debootstrap failed. Correct what it reports above, or set DEBIAN_MIRROR to another mirror.");
}
