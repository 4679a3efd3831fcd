import { copyFileSync, existsSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { IMAGE_NAME } from "../../release/image.js";
import type { Network } from "../network/network.js";

/** This image also serves as the pod sandbox's image. */
export const BUSYBOX = "lab.invalid/busybox:1";
export const IMAGE = IMAGE_NAME;
const PACK = fileURLToPath(new URL("pack-process.ts", import.meta.url));

export interface ImageRecipe {
  readonly tags: readonly [string, ...string[]];
  /** These are flags of `umoci config`. */
  readonly config: readonly string[];
  fill(root: string): void;
}

/** Builds an image, once, and returns the archive's path. */
export async function buildImage(
  { dir, hub }: Network,
  name: string,
  { tags, config, fill }: ImageRecipe,
): Promise<string> {
  const [archive, layout, root] = [join(dir, `${name}.tar`), join(dir, `${name}-oci`), join(dir, `${name}-root`)];
  if (existsSync(archive)) return archive;
  mkdirSync(root);
  fill(root);
  const image = ["--image", `${layout}:1`];
  await hub.run(["umoci", "init", "--layout", layout]);
  await hub.run(["umoci", "new", ...image]);
  await hub.run(["umoci", "insert", ...image, root, "/"]);
  await hub.run(["umoci", "config", ...image, ...config]);
  const [first, ...more] = tags;
  const copy = [
    "copy",
    ...more.map((tag) => `--additional-tag=${tag}`),
    `oci:${layout}:1`,
    `docker-archive:${archive}:${first}`,
  ];
  await hub.run(["skopeo", "--insecure-policy", `--tmpdir=${dir}`, ...copy]);
  return archive;
}

/** It is made from the machine's static busybox. */
export function busyboxImage(network: Network): Promise<string> {
  return buildImage(network, "busybox", {
    tags: [BUSYBOX],
    config: ["--config.env=PATH=/bin", "--config.cmd=sleep", "--config.cmd=100000"],
    fill(root) {
      mkdirSync(join(root, "bin"));
      copyFileSync("/bin/busybox", join(root, "bin/busybox"));
      for (const tool of ["sh", "sleep", "echo", "hostname", "httpd", "wget"])
        symlinkSync("busybox", join(root, "bin", tool));
    },
  });
}

/** Builds kubemoor's image or its archive as a release does, for this machine alone, and returns the file's path. */
export async function pack({ hub, dir }: Network, kind: "image" | "archive"): Promise<string> {
  const path = join(dir, `kubemoor-${kind}.tar`);
  const env = { TMPDIR: dir, RELEASE_INPUTS_AMD64: process.env.RELEASE_INPUTS_AMD64 ?? "" };
  await hub.run([process.execPath, "--import", "tsx", PACK, kind, path], { env });
  return path;
}
