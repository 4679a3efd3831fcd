// Fetches Debian's kernels, and what it takes to boot them in QEMU.
import { accessSync, constants, readdirSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { ensureCached } from "../../setup/cache.js";
import { unpackFromSuite, whyNoDebianSuites } from "../../setup/debian-suite.js";
import { ensureDebianPackages, SetupError } from "../../setup/install.js";
import { installQuietly } from "../../setup/progress.js";

/** Each kernel is the one that a Debian release boots by default. */
const SUITES = new Map([
  ["5.10", "bullseye"],
  ["6.1", "bookworm"],
  ["6.12", "trixie"],
]);

export const ALL_KERNELS = [...SUITES.keys()];
/** `npm test` boots only this one. */
export const USUAL_KERNEL = "6.1";

/** These map a program to its Debian package. The guest runs the machine's own programs. */
const PROGRAMS = {
  "qemu-system-x86_64": "qemu-system-x86",
  depmod: "kmod",
  ipset: "ipset",
  ipvsadm: "ipvsadm",
  socat: "socat",
};

/** Returns why this machine cannot boot a guest, or undefined if it can. */
export function whyNoGuests() {
  try {
    accessSync("/dev/net/tun", constants.R_OK | constants.W_OK);
  } catch {
    return "they need access to /dev/net/tun";
  }
  return whyNoDebianSuites();
}

/** Sets LAB_KERNELS to a JSON object with each version's folder, which holds `vmlinuz` and `lib/modules`. */
export async function ensureKernels(versions) {
  await ensureDebianPackages(PROGRAMS);
  const folders = {};
  for (const version of versions)
    folders[version] = await ensureCached(`linux-${version}`, (dir) => fetchKernel(version, dir));
  process.env.LAB_KERNELS = JSON.stringify(folders);
}

async function fetchKernel(version, dir) {
  const suite = SUITES.get(version);
  const unpacked = join(dir, "package");
  const image = (dependencies) => dependencies("linux-image-amd64");
  await unpackFromSuite(`Linux ${version} from Debian ${suite}`, suite, image, unpacked);

  const vmlinuz = readdirSync(join(unpacked, "boot")).find((name) => name.startsWith("vmlinuz-"));
  const release = vmlinuz.slice("vmlinuz-".length);
  renameSync(join(unpacked, "boot", vmlinuz), join(dir, "vmlinuz"));
  // Debian 13 moved the modules under /usr.
  renameSync(join(unpacked, readdirSync(unpacked).includes("lib") ? "lib" : "usr/lib"), join(dir, "lib"));
  rmSync(unpacked, { recursive: true });
  removeHardwareDrivers(join(dir, "lib/modules", release, "kernel"));
  if (!(await installQuietly(`the module index of Linux ${release}`, [["depmod", "--basedir", dir, release]])))
    throw new SetupError("`depmod` failed. Its output is above.");
}

/** A guest has only virtual devices, and the other drivers are three quarters of the package. */
function removeHardwareDrivers(modules) {
  const keepOnly = (folder, isKept) => {
    for (const entry of readdirSync(join(modules, folder), { withFileTypes: true }))
      if (!isKept(entry)) rmSync(join(modules, folder, entry.name), { recursive: true });
  };
  keepOnly(".", ({ name }) => name !== "sound");
  keepOnly("drivers", ({ name }) => name === "net" || name === "virtio");
  keepOnly("drivers/net", (entry) => entry.isFile() || entry.name === "vxlan");
}
