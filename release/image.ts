// Builds the image as one OCI archive for every architecture. It holds a C library, Node.js and kubemoor, and no shell.
import { createHash } from "node:crypto";
import { chmodSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { VERSION } from "../src/base/version.js";
import {
  type Architecture,
  BUNDLES_NODE,
  copy,
  inputsOf,
  inScratch,
  readJson,
  run,
  SUMMARY,
  tar,
  write,
} from "./build.js";
import { layOutProgram } from "./program.js";

/** A node that imports the archive knows the image by this name. No registry can answer for it. */
export const IMAGE_NAME = `localhost/kubemoor:${VERSION}`;
const INDEX_TYPE = "application/vnd.oci.image.index.v1+json";
const TAG = "org.opencontainers.image.ref.name";

interface Descriptor {
  readonly annotations?: Readonly<Record<string, string>>;
}

function layOutRoot(root: string, arch: Architecture): void {
  copy(join(inputsOf(arch), "root"), root);
  layOutProgram(join(root, "usr/lib/kubemoor"), arch);
  // The image has no shell for the launcher.
  const main = join(root, "usr/lib/kubemoor/dist/cli/main.js");
  write(main, `#!/usr/bin/node --\n${readFileSync(main, "utf8")}`);
  chmodSync(main, 0o755);
  mkdirSync(join(root, "usr/bin"), { recursive: true });
  symlinkSync("../lib/kubemoor/dist/cli/main.js", join(root, "usr/bin/kubemoor"));
  if (BUNDLES_NODE[arch]) symlinkSync("../lib/kubemoor/node/bin/node", join(root, "usr/bin/node"));
  run("chmod", "-R", "a+rX", root);
}

export function buildImage(output: string, architectures: readonly Architecture[]): void {
  inScratch((scratch) => {
    const layout = join(scratch, "layout");
    run("umoci", "init", "--layout", layout);
    for (const arch of architectures) {
      const [root, named] = [join(scratch, arch), ["--image", `${layout}:${arch}`]];
      layOutRoot(root, arch);
      run("umoci", "new", ...named);
      run("umoci", "insert", ...(process.getuid?.() === 0 ? [] : ["--rootless"]), ...named, root, "/");
      const labels = Object.entries({
        title: "kubemoor",
        version: VERSION,
        description: SUMMARY,
        licenses: "Apache-2.0",
      });
      run(
        "umoci",
        "config",
        ...named,
        `--architecture=${arch}`,
        "--config.entrypoint=kubemoor",
        "--config.env=PATH=/usr/bin",
        ...labels.map(([name, value]) => `--config.label=org.opencontainers.image.${name}=${value}`),
      );
    }
    run("umoci", "gc", "--layout", layout);
    joinUnderOneName(layout);
    tar(output, layout, "oci-layout", "index.json", "blobs");
  });
}

/** umoci gives each architecture a tag of its own, and cannot make the index that joins them. */
function joinUnderOneName(layout: string): void {
  const indexOf = (manifests: readonly object[]): string =>
    JSON.stringify({ schemaVersion: 2, mediaType: INDEX_TYPE, manifests });
  const { manifests } = readJson<{ manifests: Descriptor[] }>(layout, "index.json");
  const index = indexOf(
    manifests.map(({ annotations, ...each }) => ({
      ...each,
      platform: { os: "linux", architecture: annotations?.[TAG] },
    })),
  );
  const digest = createHash("sha256").update(index).digest("hex");
  write(join(layout, "blobs/sha256", digest), index);
  const annotations = { "io.containerd.image.name": IMAGE_NAME, [TAG]: VERSION };
  write(
    join(layout, "index.json"),
    indexOf([{ mediaType: INDEX_TYPE, digest: `sha256:${digest}`, size: index.length, annotations }]),
  );
}
