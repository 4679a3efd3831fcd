import { readdirSync } from "node:fs";
import { join } from "node:path";

/** A kernel that lab/setup/kernels.js has fetched. */
export interface Kernel {
  /** The first two numbers, such as 6.1. */
  readonly version: string;
  /** This is what `uname -r` prints. */
  readonly release: string;
  /** This folder holds `vmlinuz` and `lib/modules`. */
  readonly dir: string;
}

export function fetchedKernels(): Kernel[] {
  const folders = JSON.parse(process.env.LAB_KERNELS ?? "{}") as Record<string, string>;
  return Object.entries(folders).map(([version, dir]) => ({
    version,
    release: readdirSync(join(dir, "lib/modules"))[0] ?? "",
    dir,
  }));
}
