// Lays out the packages as an apt and a dnf repository, which any web server can serve.
import { execFileSync } from "node:child_process";
import { linkSync, mkdirSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { ARCHITECTURES, run, write } from "./build.js";
import type { Signer } from "./signer.js";

/** A flat repository has no suites, which fits a package that is the same for every release of Debian and Ubuntu. */
export function buildAptRepository(artifacts: string, signer: Signer | undefined): void {
  const dir = gather(artifacts, "apt", ".deb");
  const index = (...args: readonly string[]): Buffer => execFileSync("apt-ftparchive", [...args, "."], { cwd: dir });
  write(join(dir, "Packages"), index("packages"));
  const fields = Object.entries({ Origin: "kubemoor", Label: "kubemoor", Architectures: ARCHITECTURES.join(" ") });
  const options = fields.map(([name, value]) => `--option=APT::FTPArchive::Release::${name}=${value}`);
  write(join(dir, "Release"), index(...options, "release"));
  signer?.signInline(join(dir, "Release"), join(dir, "InRelease"));
}

export function buildDnfRepository(artifacts: string, signer: Signer | undefined): void {
  const dir = gather(artifacts, "dnf", ".rpm");
  run("createrepo_c", "--no-database", dir);
  signer?.signDetached(join(dir, "repodata/repomd.xml"));
}

function gather(artifacts: string, folder: string, extension: string): string {
  const dir = join(artifacts, folder);
  mkdirSync(dir);
  for (const name of readdirSync(artifacts).filter((each) => each.endsWith(extension)))
    linkSync(join(artifacts, name), join(dir, name));
  return dir;
}
