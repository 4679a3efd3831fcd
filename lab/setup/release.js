// Builds a released commit, for the tests that upgrade from it and the benchmark that compares with it.
import { spawnSync } from "node:child_process";
import { copyFileSync, existsSync, mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { ensureCached } from "./cache.js";
import { inCache, SetupError } from "./install.js";
import { installQuietly } from "./progress.js";

const RELEASE = "4d8c12b";

/** Sets RELEASED_KUBEMOOR to the release's executable. Without git's history, it says which tests are skipped. */
export async function ensureRelease() {
  if (process.env.RELEASED_KUBEMOOR) return;
  const name = `kubemoor-${RELEASE}`;
  if (!existsSync(inCache(name)) && spawnSync("git", ["cat-file", "-e", `${RELEASE}^{commit}`]).status !== 0) {
    return console.error(
      `Skipping the upgrade tests: this checkout lacks the commit ${RELEASE}. ` +
        "Run git fetch --unshallow, or set RELEASED_KUBEMOOR to that release's dist/cli/main.js.",
    );
  }
  process.env.RELEASED_KUBEMOOR = join(await ensureCached(name, build), "dist/cli/main.js");
}

async function build(dir) {
  const source = join(dir, "source");
  mkdirSync(source);
  const commands = [
    ["git", "-C", process.cwd(), "archive", `--output=${join(source, "source.tar")}`, RELEASE],
    ["tar", "--extract", "--file=source.tar"],
    // The release is built with the dependencies that it locked, one of which asks for a newer Node but is not bundled.
    ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--engine-strict=false"],
    [process.execPath, "build.js"],
  ];
  if (!(await installQuietly(`the release ${RELEASE}`, commands, { cwd: source })))
    throw new SetupError(`The release ${RELEASE} did not build. The output is above.`);
  // The executable is one bundle, which reads only its version from outside.
  mkdirSync(join(dir, "dist/cli"), { recursive: true });
  for (const file of ["package.json", "dist/cli/main.js"]) copyFileSync(join(source, file), join(dir, file));
  rmSync(source, { recursive: true });
}
