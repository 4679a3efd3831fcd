import { chmodSync, copyFileSync, mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import type { Network } from "../network/network.js";
import type { Kernel } from "./kernel.js";

const INIT = fileURLToPath(new URL("init.sh", import.meta.url));
const STATIC_BUSYBOX = "/bin/busybox";
/** With these the guest can mount the machine's files, where all other modules are. */
const BOOT_MODULES = ["virtio_pci", "9pnet_virtio", "9p"];

/** Writes an initramfs whose init.sh has `settings` as shell variables, and returns its path. */
export async function writeInitramfs(
  { hub, dir }: Network,
  kernel: Kernel,
  settings: Readonly<Record<string, string>>,
): Promise<string> {
  const root = mkdtempSync(join(dir, "initramfs-"));
  for (const folder of ["bin", "machine", "modules", "proc"]) mkdirSync(join(root, folder));
  copyFileSync(STATIC_BUSYBOX, join(root, "bin/busybox"));
  copyFileSync(INIT, join(root, "init"));
  chmodSync(join(root, "init"), 0o755);
  const assignments = Object.entries(settings).map(([name, value]) => `${name}='${value.replaceAll("'", "'\\''")}'\n`);
  writeFileSync(join(root, "settings"), assignments.join(""));

  const ofKernel = [`--dirname=${kernel.dir}`, `--set-version=${kernel.release}`];
  const steps = await hub.run(["modprobe", ...ofKernel, "--show-depends", "--all", ...BOOT_MODULES]);
  const modules = new Set(steps.match(/(?<=^insmod ).*\.ko(\.xz)?/gm));
  // The numbers keep each module after those that it needs.
  for (const [index, module] of [...modules].entries())
    copyFileSync(module, join(root, "modules", `${String(index).padStart(2, "0")}-${basename(module)}`));

  const archive = `${root}.cpio`;
  await hub.run(["sh", "-c", `find . | ${STATIC_BUSYBOX} cpio -o -H newc >"$0"`, archive], { cwd: root });
  return archive;
}
