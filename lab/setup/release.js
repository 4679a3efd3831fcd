// Builds the last release, for the tests that upgrade from it.
import { spawnSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { ensureCached } from "../../setup/cache.js";
import { inCache, SetupError } from "../../setup/install.js";
import { installQuietly } from "../../setup/progress.js";

const RELEASE = "adfe7d0";
/** The release's own `npm run release` would also build for arm64. */
const PACK = `
  import { ensureReleaseInputs } from "./release/inputs.js";
  import { buildChart } from "./release/chart.js";
  import { buildImage } from "./release/image.js";
  import { buildDeb } from "./release/packages.js";
  import { VERSION } from "./src/base/version.js";
  delete process.env.RELEASE_INPUTS_AMD64;
  await ensureReleaseInputs("amd64");
  buildDeb("../released.deb", { arch: "amd64", version: VERSION });
  buildImage("../released-image.tar", ["amd64"]);
  await buildChart("../released-chart.tgz");`;

/** Sets RELEASED_KUBEMOOR to the release's executable. Without git's history, it says which tests are skipped. */
export async function ensureRelease() {
  if (process.env.RELEASED_KUBEMOOR) return;
  const name = `kubemoor-${RELEASE}`;
  if (!existsSync(inCache(name)) && spawnSync("git", ["cat-file", "-e", `${RELEASE}^{commit}`]).status !== 0) {
    return console.error(
      `Skipping the upgrade test: this checkout lacks the commit ${RELEASE}. ` +
        "Run git fetch --unshallow, or set RELEASED_KUBEMOOR to that release's dist/cli/main.js.",
    );
  }
  process.env.RELEASED_KUBEMOOR = join(await ensureCached(name, build), "dist/cli/main.js");
}

/** Sets RELEASED_FILES to a folder with the release's .deb, image and chart for amd64. */
export async function ensureReleasedFiles() {
  process.env.RELEASED_FILES ??= await ensureCached(`kubemoor-${RELEASE}-files`, (dir) =>
    inBuiltSource(dir, [[process.execPath, "--import=tsx", "--input-type=module", "--eval", PACK]], () => {}),
  );
}

function build(dir) {
  return inBuiltSource(dir, [], (source) => {
    // The bundles read only their version and koffi from outside.
    for (const path of ["package.json", "dist/cli", "node_modules/koffi", "node_modules/@koromix"])
      if (existsSync(join(source, path))) cpSync(join(source, path), join(dir, path), { recursive: true });
  });
}

async function inBuiltSource(dir, more, keep) {
  const source = join(dir, "source");
  mkdirSync(source);
  const commands = [
    ["git", "-C", process.cwd(), "archive", `--output=${join(source, "source.tar")}`, RELEASE],
    ["tar", "--extract", "--file=source.tar"],
    // The release is built with the dependencies that it locked, one of which asks for a newer Node.js but is not bundled.
    ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--engine-strict=false"],
    [process.execPath, "build.js"],
    ...more,
  ];
  if (!(await installQuietly(`the release ${RELEASE}`, commands, { cwd: source })))
    throw new SetupError(`The release ${RELEASE} did not build. The output is above.`);
  keep(source);
  rmSync(source, { recursive: true });
}
