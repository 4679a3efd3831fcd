// `npm run release` builds every file of a release into artifacts/.
import { createHash } from "node:crypto";
import { mkdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { VERSION } from "../src/base/version.js";
import { ARCHITECTURES, copy, inScratch, run, tar, TOP, write } from "./build.js";
import { buildChart } from "./chart.js";
import { buildImage } from "./image.js";
import { buildDeb, buildRpm, RPM_ARCHITECTURES } from "./packages.js";
import { buildArchive } from "./program.js";
import { buildAptRepository, buildDnfRepository } from "./repositories.js";
import { buildSbom } from "./sbom.js";
import { Signer } from "./signer.js";

type Builder = (output: string) => void | Promise<void>;

const OUTPUT = join(TOP, "artifacts");

function buildNpmPackage(output: string): void {
  inScratch((dir) => {
    run("npm", "pack", TOP, "--ignore-scripts", `--pack-destination=${dir}`);
    copy(join(dir, `kubemoor-${VERSION}.tgz`), output);
  });
}

const builders: (readonly [name: string, build: Builder])[] = [
  ...ARCHITECTURES.flatMap((arch): [string, Builder][] => [
    [`kubemoor_${VERSION}_${arch}.deb`, (output) => buildDeb(output, { arch, version: VERSION })],
    [`kubemoor-${VERSION}-1.${RPM_ARCHITECTURES[arch]}.rpm`, (output) => buildRpm(output, { arch, version: VERSION })],
    [`kubemoor-${VERSION}-${arch}.tar.gz`, (output) => buildArchive(output, arch)],
    [`kubemoor-${VERSION}-${arch}.cdx.json`, (output) => buildSbom(output, arch)],
  ]),
  [`kubemoor-${VERSION}-image.tar`, (output) => buildImage(output, ARCHITECTURES)],
  [`kubemoor-${VERSION}-chart.tgz`, buildChart],
  [`kubemoor-${VERSION}-deploy.tar.gz`, (output) => tar(output, TOP, "deploy")],
  [`kubemoor-${VERSION}-npm.tgz`, buildNpmPackage],
];

const { key } = parseArgs({ options: { key: { type: "string" } } }).values;
const signer = key === undefined ? undefined : new Signer(key);

// The files must be readable by all, whatever the builder's umask.
process.umask(0o022);
rmSync(OUTPUT, { recursive: true, force: true });
mkdirSync(OUTPUT);
let sums = "";
for (const [name, build] of builders) {
  await build(join(OUTPUT, name));
  if (name.endsWith(".rpm")) signer?.signRpm(join(OUTPUT, name));
  const bytes = readFileSync(join(OUTPUT, name));
  sums += `${createHash("sha256").update(bytes).digest("hex")}  ${name}\n`;
  console.log(`wrote artifacts/${name} (${(bytes.length / 1e6).toFixed(1)} MB)`);
}
write(join(OUTPUT, "SHA256SUMS"), sums);
buildAptRepository(OUTPUT, signer);
buildDnfRepository(OUTPUT, signer);
console.log("wrote the repositories artifacts/apt and artifacts/dnf");
if (signer) {
  signer.signDetached(join(OUTPUT, "SHA256SUMS"));
  write(join(OUTPUT, "kubemoor.asc"), signer.publicKey);
  console.log("The files are signed, and the public key is artifacts/kubemoor.asc.");
} else console.log("The files are UNSIGNED. To sign them: npm run release -- --key FINGERPRINT");
