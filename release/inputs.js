// Fetches what a release bundles and this repository does not hold: Node.js, koffi's native module, and the image's root.
// This file is apart from the builders, which the lab runs with no network.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import {
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { basename, join, relative } from "node:path";
import { ensureCached } from "../setup/cache.js";
import { unpackFromSuite, whyNoDebianSuites } from "../setup/debian-suite.js";
import { ensureDebianPackages, ensureOutsideClients, installFromConda, SetupError } from "../setup/install.js";
import { installQuietly } from "../setup/progress.js";

/** Node.js 26 gets security fixes until this day. */
const END_OF_LIFE = "2029-04-30";

/**
 * Debian's Node.js cannot be bundled in a package: it needs a newer glibc than most hosts have, and reads parts of itself from
 * /usr/share/nodejs. An image has its own root, so the one for arm64 has it. `debian` chooses what the image takes from `suite`.
 */
const ARCHITECTURES = {
  amd64: { npmName: "x64", condaNode: "26.10.0", suite: "bookworm", debian: () => ["libc6"] },
  arm64: {
    npmName: "arm64",
    suite: "trixie",
    debian: (dependencies) => dependencies("nodejs", { solved: true }).filter((name) => /^(lib|node|zlib)/.test(name)),
  },
};
/** OpenSSL reads its configuration from under this folder, which must not be one of the builder's. */
const NODE_PREFIX = "/usr/lib/kubemoor/node";

const readJson = (path) => JSON.parse(readFileSync(path, "utf8"));

export async function prepareRelease() {
  const obstacle = whyNoDebianSuites();
  if (obstacle) throw new SetupError(`The files of a release cannot be built here: ${obstacle}.`);
  if (Date.now() > Date.parse(END_OF_LIFE))
    throw new SetupError(
      `The bundled Node.js has had no support since ${END_OF_LIFE}. Choose another in release/inputs.js.`,
    );
  await ensureDebianPackages({
    "apt-ftparchive": "apt-utils",
    createrepo_c: "createrepo-c",
    gpg: "gnupg",
    rpmbuild: "rpm",
    umoci: "umoci",
  });
  await ensureOutsideClients();
  for (const arch of Object.keys(ARCHITECTURES)) await ensureReleaseInputs(arch);
}

/** Sets RELEASE_INPUTS_AMD64, or the like, to a folder with koffi/, root/ and components.json, and any node/ and licenses/. */
export async function ensureReleaseInputs(arch) {
  const obstacle = whyNoDebianSuites();
  if (obstacle) return console.error(`Skipping the tests of the archive and the image: ${obstacle}.`);
  const { npmName, condaNode, suite, debian } = ARCHITECTURES[arch];
  const name = `@koromix/koffi-linux-${npmName}`;
  const koffi = { name, ...readJson("package-lock.json").packages[`node_modules/${name}`] };
  const pins = createHash("sha256").update(JSON.stringify([condaNode, koffi.integrity, suite, String(debian)]));
  process.env[`RELEASE_INPUTS_${arch.toUpperCase()}`] ??= await ensureCached(
    `release-${arch}-${pins.digest("hex").slice(0, 8)}`,
    async (dir) => {
      const components = [
        ...(condaNode ? await fetchCondaNode(condaNode, dir) : []),
        await fetchFromNpm(koffi, join(dir, "koffi")),
        ...(await fetchImageRoot(suite, debian, arch, join(dir, "root"))),
      ];
      writeFileSync(join(dir, "components.json"), JSON.stringify(components));
    },
  );
}

async function fetchCondaNode(version, dir) {
  const prefix = join(dir, "conda");
  await installFromConda(prefix, [`nodejs=${version}`], "It needs conda-forge's Node.js", [
    `--relocate-prefix=${NODE_PREFIX}`,
  ]);
  const node = join(prefix, "bin/node");
  const libraries = execFileSync("ldd", [node], { encoding: "utf8" })
    .match(/\/.+(?= \(0x)/g)
    .filter((path) => path.startsWith(prefix));
  cpSync(node, join(dir, "node/bin/node"));
  for (const library of libraries) cpSync(realpathSync(library), join(dir, "node/lib", basename(library)));

  const copied = [node, ...libraries].map((path) => relative(realpathSync(prefix), realpathSync(path)));
  const records = readdirSync(join(prefix, "conda-meta"))
    .filter((file) => file.endsWith(".json"))
    .map((file) => readJson(join(prefix, "conda-meta", file)))
    .filter(({ files }) => files.some((file) => copied.includes(file)));
  for (const { name, license, extracted_package_dir: unpacked } of records) {
    const texts = ["info/licenses", "share/licenses"].map((folder) => join(unpacked, folder)).find(existsSync);
    mkdirSync(join(dir, "licenses", name), { recursive: true });
    if (texts) cpSync(texts, join(dir, "licenses", name), { recursive: true });
    else if (license === "blessing")
      writeFileSync(join(dir, "licenses", name, "LICENSE"), "SQLite is in the public domain.\n");
    else throw new SetupError(`conda-forge's ${name} comes with no licence text, so it cannot be bundled.`);
  }
  // GCC's libraries bring only their exception to this licence.
  cpSync("/usr/share/common-licenses/GPL-3", join(dir, "licenses/GPL-3"));
  rmSync(prefix, { recursive: true });
  return records.map(({ name, version, build, subdir, license, sha256 }) => ({
    name,
    version,
    license,
    purl: `pkg:conda/${name}@${version}?build=${build}&channel=conda-forge&subdir=${subdir}`,
    hash: { alg: "SHA-256", content: sha256 },
  }));
}

async function fetchFromNpm({ name, version, integrity, license }, dir) {
  mkdirSync(dir);
  if (
    !(await installQuietly(`${name} ${version} from npm`, [
      ["npm", "pack", `${name}@${version}`, `--pack-destination=${dir}`],
    ]))
  )
    throw new SetupError(`It needs ${name}. Correct what npm reports above.`);
  const tarball = join(dir, readdirSync(dir)[0]);
  const digest = createHash("sha512").update(readFileSync(tarball)).digest();
  if (`sha512-${digest.toString("base64")}` !== integrity)
    throw new SetupError(`${name} ${version} does not have its pinned hash.`);
  execFileSync("tar", [
    "--extract",
    "--no-same-owner",
    "--strip-components=1",
    `--file=${tarball}`,
    `--directory=${dir}`,
  ]);
  rmSync(tarball);
  const purl = `pkg:npm/${name.replace("@", "%40")}@${version}`;
  return { name, version, license, purl, hash: { alg: "SHA-512", content: digest.toString("hex") } };
}

async function fetchImageRoot(suite, choose, arch, dir) {
  const packages = await unpackFromSuite(`the image's packages for ${arch}`, suite, choose, dir, arch);
  // Node.js converts character sets itself.
  execFileSync("find", [
    dir,
    "(",
    "-name",
    "gconv",
    "-o",
    "-name",
    "changelog*",
    ")",
    "-prune",
    "-exec",
    "rm",
    "-r",
    "{}",
    "+",
  ]);
  // From Debian 13 on, packages count on this link, and a program's loader is found through it.
  if (!existsSync(join(dir, "lib"))) symlinkSync("usr/lib", join(dir, "lib"));
  cpSync("/usr/share/common-licenses", join(dir, "usr/share/common-licenses"), {
    recursive: true,
    verbatimSymlinks: true,
  });
  return packages.map(({ name, version }) => ({
    name,
    version,
    license: name === "libc6" ? "LGPL-2.1-or-later" : undefined,
    purl: `pkg:deb/debian/${encodeURIComponent(name)}@${encodeURIComponent(version)}?arch=${arch}&distro=${suite}`,
    isOnlyInImage: true,
  }));
}
