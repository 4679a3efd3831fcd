// Packs kubemoor with this machine's Node and tools. It needs no daemon, no registry and no root.
import { execFileSync } from "node:child_process";
import {
  chmodSync,
  copyFileSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const USAGE = `Usage:
  node deploy/pack.js image FILE.tar REF   a container image named REF; needs umoci and skopeo
  node deploy/pack.js archive FILE.tar.gz  kubemoor and Node, for a host that has no Node`;
const OWN_FILES = ["package.json", "LICENSE", "dist/cli/main.js", "dist/cli/LICENSES.txt"];
const TOOLS = ["nft", "conntrack", "ip", "ss", "nsenter"];
/** Its sets crash an older nft on the host, even one that lists another table. */
const FIRST_UNSAFE_NFT = "1.1.3";

const top = fileURLToPath(new URL("..", import.meta.url));
const searchPath = [...process.env.PATH.split(":"), "/usr/sbin", "/sbin"];

function find(program) {
  const found = searchPath.map((dir) => join(dir, program)).find(existsSync);
  if (!found) throw new Error(`${program} is not installed`);
  return found;
}

const run = (program, ...args) =>
  execFileSync(find(program), args, { encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] });
const librariesOf = (program) => run("ldd", program).match(/\/\S+(?= \(0x)/g) ?? [];

function copy(from, to) {
  mkdirSync(dirname(to), { recursive: true });
  copyFileSync(from, to);
}

function copyKubemoor(dir) {
  if (!existsSync(join(top, "dist/cli/main.js"))) throw new Error("kubemoor is not built: run npm ci");
  for (const file of OWN_FILES) copy(join(top, file), join(dir, file));
  chmodSync(join(dir, "dist/cli/main.js"), 0o755);
}

function image(scratch, output, reference) {
  const nft = /v(\S+)/.exec(run("nft", "--version"))[1];
  if (nft.localeCompare(FIRST_UNSAFE_NFT, "en", { numeric: true }) >= 0)
    throw new Error(
      `this machine's nft is ${nft}, and the image needs one before ${FIRST_UNSAFE_NFT}: use the Containerfile`,
    );

  const [root, layout] = [join(scratch, "root"), join(scratch, "layout")];
  const programs = {
    node: process.execPath,
    env: find("env"),
    ...Object.fromEntries(TOOLS.map((tool) => [tool, find(tool)])),
  };
  for (const [name, path] of Object.entries(programs)) {
    copy(path, join(root, "usr/bin", name));
    // A Node that is installed in a folder of its own finds its libraries relative to itself.
    for (const library of librariesOf(path))
      copy(library, join(root, /^(\/usr)?\/lib/.test(library) ? library : `usr/lib/${basename(library)}`));
  }
  if (existsSync("/etc/protocols")) copy("/etc/protocols", join(root, "etc/protocols"));
  copyKubemoor(join(root, "usr/lib/kubemoor"));
  symlinkSync("../lib/kubemoor/dist/cli/main.js", join(root, "usr/bin/kubemoor"));
  run("chmod", "-R", "a+rX", root);

  const named = ["--image", `${layout}:built`];
  run("umoci", "init", "--layout", layout);
  run("umoci", "new", ...named);
  run("umoci", "insert", ...(process.getuid() === 0 ? [] : ["--rootless"]), ...named, root, "/");
  run("umoci", "config", ...named, "--config.entrypoint=kubemoor", "--config.env=PATH=/usr/bin");
  rmSync(output, { force: true });
  // The source is the folder just made, so there is no signature to ask for.
  run(
    "skopeo",
    "--insecure-policy",
    `--tmpdir=${scratch}`,
    "copy",
    `oci:${layout}:built`,
    `docker-archive:${output}:${reference}`,
  );
}

function archive(scratch, output) {
  const root = join(scratch, "kubemoor");
  const libraries = librariesOf(process.execPath);
  const loader = basename(libraries.find((path) => /\/ld-/.test(path)));
  copyKubemoor(root);
  copy(process.execPath, join(root, "lib/node"));
  for (const library of libraries) copy(library, join(root, "lib", basename(library)));
  // Its own loader and libraries, so that it runs on any distribution. Without the --, Node would act on our --env-file.
  const launcher = `#!/bin/sh
here=$(dirname "$(readlink -f "$0")")
exec "$here/lib/${loader}" --library-path "$here/lib" "$here/lib/node" -- "$here/dist/cli/main.js" "$@"
`;
  writeFileSync(join(root, "kubemoor"), launcher, { mode: 0o755 });
  run(
    "tar",
    "--create",
    "--auto-compress",
    "--owner=0",
    "--group=0",
    `--file=${output}`,
    `--directory=${scratch}`,
    "kubemoor",
  );
}

const [kind, output, reference] = process.argv.slice(2);
if (!output || !(kind === "archive" || (kind === "image" && reference))) {
  console.error(USAGE);
  process.exit(2);
}
const scratch = mkdtempSync(join(tmpdir(), "kubemoor-pack-"));
try {
  ({ image, archive })[kind](scratch, resolve(output), reference);
  console.log(`wrote ${output}`);
} catch (error) {
  console.error(`error: ${error.message}`);
  process.exitCode = 1;
} finally {
  rmSync(scratch, { recursive: true, force: true });
}
