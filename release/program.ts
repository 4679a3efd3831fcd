// Lays out kubemoor, with its own Node.js where there is one. The archive, the packages and the image all hold this one folder.
import { readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { type Architecture, BUNDLES_NODE, copy, inputsOf, inScratch, readJson, run, tar, TOP, write } from "./build.js";
import { completions } from "./completions.js";

/** koffi's package also holds its C++ sources, its build scripts, its manual, and a build for musl. */
const NEEDED_TO_RUN = /^(?!.*(musl|cnoke|trampolines)).*(\.(c?js|node)|package\.json|LICENSE\.txt)$/;

/** Without the --, Node.js would act on our --env-file. */
function launcher(arch: Architecture): string {
  return `#!/bin/sh
here=$(readlink -f "$0")
exec ${BUNDLES_NODE[arch] ? '"${here%/*}/node/bin/node"' : "/usr/bin/node"} -- "\${here%/*}/dist/cli/main.js" "$@"
`;
}

export function layOutProgram(dir: string, arch: Architecture): void {
  const inputs = inputsOf(arch);
  const { files } = readJson<{ files: string[] }>(TOP, "dist/cli/contents.json");
  for (const file of ["package.json", ...files]) copy(join(TOP, file), join(dir, file));
  if (BUNDLES_NODE[arch]) for (const folder of ["node", "licenses"]) copy(join(inputs, folder), join(dir, folder));
  copy(join(TOP, "LICENSE"), join(dir, "licenses/kubemoor/LICENSE"));
  copy(join(TOP, "dist/cli/LICENSES.txt"), join(dir, "licenses/kubemoor/bundled-packages.txt"));
  copy(join(TOP, "node_modules/koffi/LICENSE.txt"), join(dir, "licenses/koffi/LICENSE.txt"));

  // Native code cannot be part of a bundle.
  for (const from of [join(TOP, "node_modules/koffi"), join(inputs, "koffi")]) {
    const { name } = readJson<{ name: string }>(from, "package.json");
    const needed = readdirSync(from, { recursive: true, encoding: "utf8" }).filter((file) => NEEDED_TO_RUN.test(file));
    for (const file of needed) copy(join(from, file), join(dir, "node_modules", name, file));
  }
  write(join(dir, "kubemoor"), launcher(arch));
  // Only the launcher chooses the Node.js.
  const main = join(dir, "dist/cli/main.js");
  write(main, readFileSync(main, "utf8").replace(/^#!.*\n/, ""));
  run("chmod", "-R", "a-xs,a+rX,u+w,go-w", dir);
  run("chmod", "a+x", ...["kubemoor", ...(BUNDLES_NODE[arch] ? ["node/bin/node"] : [])].map((file) => join(dir, file)));
}

export function buildArchive(output: string, arch: Architecture): void {
  inScratch((scratch) => {
    const dir = join(scratch, "kubemoor");
    layOutProgram(dir, arch);
    for (const [path, text] of Object.entries(completions())) write(join(dir, "completions", basename(path)), text);
    tar(output, scratch, "kubemoor");
  });
}
