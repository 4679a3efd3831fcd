// What the builders share.
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

export const ARCHITECTURES = ["amd64", "arm64"] as const;
export type Architecture = (typeof ARCHITECTURES)[number];

export const TOP = fileURLToPath(new URL("..", import.meta.url));
/** No supported Node.js for arm64 is to be had from conda-forge, so those packages run the host's, and the image Debian's. */
export const BUNDLES_NODE: Readonly<Record<Architecture, boolean>> = { amd64: true, arm64: false };
export const SUMMARY = "Kubernetes API failover on each node, with no load balancer";
export const DESCRIPTION = `kubemoor keeps the nodes of a Kubernetes cluster connected to its apiservers
without a load balancer or a virtual IP in front of them. This package holds
the command and the balancer's systemd units. It starts nothing until you run
"kubemoor adopt node".`;

export function readJson<T>(...path: readonly string[]): T {
  return JSON.parse(readFileSync(join(...path), "utf8")) as T;
}

/** Gives the folder that inputs.js has filled. */
export function inputsOf(arch: Architecture): string {
  const dir = process.env[`RELEASE_INPUTS_${arch.toUpperCase()}`];
  if (!dir) throw new Error(`the inputs for ${arch} have not been fetched; use npm run release`);
  return dir;
}

export function run(program: string, ...args: readonly string[]): string {
  return execFileSync(program, args, { encoding: "utf8", stdio: "pipe" });
}

export function write(path: string, content: string | Buffer, mode: number = 0o644): void {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content, { mode });
}

export function copy(from: string, to: string): void {
  cpSync(from, to, { recursive: true, verbatimSymlinks: true });
}

export function inScratch<T>(work: (dir: string) => T): T {
  const dir = mkdtempSync(join(tmpdir(), "kubemoor-release-"));
  try {
    return work(dir);
  } finally {
    rmSync(dir, { recursive: true, force: true });
  }
}

/** Packs the entries `names` of `dir`. The name of `output` chooses the compression. */
export function tar(output: string, dir: string, ...names: readonly string[]): void {
  run(
    "tar",
    "--create",
    "--auto-compress",
    "--sort=name",
    "--owner=0",
    "--group=0",
    `--file=${output}`,
    `--directory=${dir}`,
    ...names,
  );
}
