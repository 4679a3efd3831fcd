// Packs kubemoor with this machine's Node. It needs no daemon, no registry and no root.
import { execFileSync } from "node:child_process";
import {
  chmodSync,
  copyFileSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const USAGE = `Usage:
  node deploy/pack.js image FILE.tar REF   a container image named REF; needs umoci and skopeo
  node deploy/pack.js archive FILE.tar.gz  kubemoor and Node, for a host that has no Node
  node deploy/pack.js root FOLDER          the image's files, for the Containerfile`;
const OWN_FILES = [
  "package.json",
  "LICENSE",
  ...["main.js", "dispatch.js", "credential.js", "LICENSES.txt"].map((name) => `dist/cli/${name}`),
];
/** koffi's package also holds its C++ sources and its manual. */
const NEEDED_TO_RUN = /(\.(c?js|node)|\/package\.json|\/LICENSE\.txt)$/;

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
  // Native code cannot be part of the bundle.
  const { resolve: locate } = createRequire(import.meta.url);
  for (const name of ["koffi", `@koromix/koffi-linux-${process.arch}`]) {
    const from = dirname(locate(name));
    const files = readdirSync(from, { recursive: true }).filter((file) => NEEDED_TO_RUN.test(`/${file}`));
    for (const file of files) copy(join(from, file), join(dir, "node_modules", name, file));
  }
}

function imageFiles(root) {
  copy(process.execPath, join(root, "usr/bin/node"));
  // A Node that is installed in a folder of its own finds its libraries relative to itself.
  for (const library of librariesOf(process.execPath))
    copy(library, join(root, /^(\/usr)?\/lib/.test(library) ? library : `usr/lib/${basename(library)}`));
  copyKubemoor(join(root, "usr/lib/kubemoor"));
  // The image has no env with which to find Node. Without the --, Node would act on our --env-file.
  const main = join(root, "usr/lib/kubemoor/dist/cli/main.js");
  writeFileSync(main, readFileSync(main, "utf8").replace(/^#!.*/, "#!/usr/bin/node --"));
  symlinkSync("../lib/kubemoor/dist/cli/main.js", join(root, "usr/bin/kubemoor"));
  run("chmod", "-R", "a+rX", root);
}

function image(scratch, output, reference) {
  const [root, layout] = [join(scratch, "root"), join(scratch, "layout")];
  imageFiles(root);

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
  // ps names a process after the file that was run, which is the loader.
  copy(
    libraries.find((path) => /\/ld-/.test(path)),
    join(root, "lib/kubemoor"),
  );
  copyKubemoor(root);
  copy(process.execPath, join(root, "lib/node"));
  for (const library of libraries) copy(library, join(root, "lib", basename(library)));
  // Its own loader and libraries, so that it runs on any distribution. Without the --, Node would act on our --env-file.
  const launcher = `#!/bin/sh
here=$(dirname "$(readlink -f "$0")")
export LAUNCHER_OF_KUBEMOOR="$here/kubemoor"
exec "$here/lib/kubemoor" --library-path "$here/lib" "$here/lib/node" -- "$here/dist/cli/main.js" "$@"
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
if (!output || !(kind === "archive" || kind === "root" || (kind === "image" && reference))) {
  console.error(USAGE);
  process.exit(2);
}
const scratch = mkdtempSync(join(tmpdir(), "kubemoor-pack-"));
try {
  ({ image, archive, root: (_, folder) => imageFiles(folder) })[kind](scratch, resolve(output), reference);
  console.log(`wrote ${output}`);
} catch (error) {
  console.error(`error: ${error.message}`);
  process.exitCode = 1;
} finally {
  rmSync(scratch, { recursive: true, force: true });
}
