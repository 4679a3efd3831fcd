// Fetches packages of any Debian release through a private apt configuration, so nothing on the machine changes.
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { isInstalled, SetupError } from "./install.js";
import { installQuietly } from "./progress.js";

const KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg";

/** Returns DEBIAN_MIRROR, or else the Debian mirror that the machine's own apt uses. */
export function findMirror() {
  if (process.env.DEBIAN_MIRROR) return process.env.DEBIAN_MIRROR;
  const filter = ["Created-By: Packages", "Origin: Debian", "Label: Debian"];
  const { stdout } = spawnSync("apt-get", ["indextargets", "--format=$(REPO_URI)", ...filter], { encoding: "utf8" });
  return stdout?.split("\n")[0] || undefined;
}

/** Returns what this machine lacks for `unpackFromSuite`, or undefined if it lacks nothing. */
export function whyNoDebianSuites() {
  if (process.arch !== "x64") return "they need an x86-64 machine";
  if (!isInstalled("apt-get")) return "they need apt-get";
  if (!existsSync(KEYRING)) return "they need the package debian-archive-keyring";
  if (!findMirror()) return "apt knows no Debian mirror: run apt-get update, or set DEBIAN_MIRROR";
  return undefined;
}

/**
 * Unpacks packages of `suite` into `dir`. `choose` returns their names, and is given a function that lists what a
 * package depends on: directly, with `recursive` all the way down, or with `solved` as apt would install it. It
 * resolves to the name and version of each.
 */
export async function unpackFromSuite(what, suite, choose, dir, arch = "amd64") {
  const state = mkdtempSync(join(tmpdir(), "kubemoor-apt-"));
  const config = `--config-file=${writeConfig(state, suite, arch)}`;
  const run = async (step, commands) => {
    if (await installQuietly(step, commands, { cwd: join(state, "packages") })) return;
    throw new SetupError(`It needs ${what}. Correct what apt reports above, or set DEBIAN_MIRROR to another mirror.`);
  };
  try {
    await run(`the package list of Debian ${suite}`, [["apt-get", config, "--error-on=any", "update"]]);
    const packages = choose((name, options) => dependencies(config, name, options));
    await run(what, [
      ["apt-get", config, "download", ...packages],
      ["find", ".", "-name", "*.deb", "-exec", "sh", "-ec", 'for f; do dpkg-deb -x "$f" "$0"; done', dir, "{}", "+"],
    ]);
    const files = readdirSync(join(state, "packages")).map((file) => decodeURIComponent(file).split("_"));
    return files.map(([name, version]) => ({ name, version }));
  } finally {
    rmSync(state, { recursive: true, force: true });
  }
}

function dependencies(config, name, { recursive = false, solved = false } = {}) {
  if (solved) {
    const simulation = [config, "install", "--simulate", "--no-install-recommends", name];
    const { stdout } = spawnSync("apt-get", simulation, { encoding: "utf8" });
    return Array.from(stdout.matchAll(/^Inst (\S+)/gm), ([, installed]) => installed);
  }
  const args = [config, "depends", "--important", ...(recursive ? ["--recurse"] : []), name];
  const { stdout } = spawnSync("apt-cache", args, { encoding: "utf8" });
  return [...new Set(Array.from(stdout.matchAll(/Depends: ([^<\s]+)$/gm), ([, dependency]) => dependency))];
}

/** The machine's own settings, such as its proxy, still apply. Its sources, its state and its hooks do not. */
function writeConfig(state, suite, arch) {
  for (const folder of ["lists/partial", "cache", "packages", "no-sources"])
    mkdirSync(join(state, folder), { recursive: true });
  const files = {
    "sources.list": `deb [arch=${arch} signed-by=${KEYRING}] ${findMirror()} ${suite} main\n`,
    status: "",
    "apt.conf": `
      Dir::Etc::SourceList "${state}/sources.list";
      Dir::Etc::SourceParts "${state}/no-sources";
      Dir::State "${state}";
      Dir::State::Lists "${state}/lists";
      Dir::State::Status "${state}/status";
      Dir::Cache "${state}/cache";
      APT::Architecture "${arch}";
      Acquire::Languages "none";
      Acquire::Retries "3";
      #clear APT::Update::Pre-Invoke;
      #clear APT::Update::Post-Invoke;
      #clear APT::Update::Post-Invoke-Success;
    `,
  };
  for (const [name, content] of Object.entries(files)) writeFileSync(join(state, name), content);
  return join(state, "apt.conf");
}
