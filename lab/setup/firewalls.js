// ufw and firewalld would take over the machine's own firewall if they were installed, so they are unpacked into a folder.
import { ensureCached } from "../../setup/cache.js";
import { unpackFromSuite } from "../../setup/debian-suite.js";

const PACKAGES = ["ufw", "firewalld", "nftables", "dbus-daemon", "dash", "coreutils", "grep", "sed", "mawk", "procps"];

/** Sets FIREWALLS_ROOT to a root file system that holds Debian 12's. */
export async function ensureFirewalls() {
  process.env.FIREWALLS_ROOT ??= await ensureCached("firewalls-bookworm", (root) => {
    const withLibraries = (dependencies) => [
      ...new Set(PACKAGES.flatMap((name) => [name, ...dependencies(name, { recursive: true })])),
    ];
    return unpackFromSuite("ufw and firewalld from Debian bookworm", "bookworm", withLibraries, root);
  });
}
