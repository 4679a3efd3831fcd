// Builds the root file system that the nodes of lab/kubeadm boot.
import { join } from "node:path";
import { ensureCached } from "./cache.js";
import { findMirror, whyNoDebianSuites } from "./debian-suite.js";
import { ensureDebianPackages, SetupError } from "./install.js";
import { installQuietly } from "./progress.js";

/** It has no Node.js. Release 0.1.0 runs the last three. */
const PACKAGES =
  "systemd systemd-sysv procps containerd runc containernetworking-plugins keepalived iptables iproute2 nftables conntrack";

/** Sets NODE_ROOT to a minimal Debian 12. Where it cannot, it says which tests are skipped. */
export async function ensureNodeRoot() {
  const obstacle = process.getuid() === 0 ? whyNoDebianSuites() : "they need root";
  if (obstacle) return console.error(`Skipping the tests under systemd and kubeadm: ${obstacle}.`);
  await ensureDebianPackages({ debootstrap: "debootstrap", "systemd-nspawn": "systemd-container" });
  process.env.NODE_ROOT ??= join(await ensureCached("node-bookworm", build), "root");
}

async function build(dir) {
  const options = ["--variant=minbase", `--include=${PACKAGES.replaceAll(" ", ",")}`];
  // debootstrap mounts /proc in its target, and an interrupted one would leave that behind.
  const command = ["unshare", "--mount", "debootstrap", ...options, "bookworm", join(dir, "root"), findMirror()];
  if (!(await installQuietly("Debian 12 for the lab's nodes", [command])))
    throw new SetupError("debootstrap failed. Correct what it reports above, or set DEBIAN_MIRROR to another mirror.");
}
