// Unpacks Debian's SELinux policy, against which the tests read the labels of the packages' files. Nothing is loaded.
import { join } from "node:path";
import { ensureCached } from "../../setup/cache.js";
import { unpackFromSuite } from "../../setup/debian-suite.js";

/** Sets SELINUX_MODULES to the folder of the policy's modules. */
export async function ensureSelinuxPolicy() {
  const unpack = (dir) => unpackFromSuite("Debian's SELinux policy", "bookworm", () => ["selinux-policy-default"], dir);
  process.env.SELINUX_MODULES ??= join(await ensureCached("selinux-bookworm", unpack), "usr/share/selinux/default");
}
