import { copyFileSync, existsSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import type { Cluster } from "../cluster/cluster.js";

/** This image also serves as the pod sandbox's image. */
export const BUSYBOX = "lab.invalid/busybox:1";

/** Builds the image from the machine's static busybox, once, and returns the archive's path. */
export async function busyboxImage({ network: { dir, hub } }: Cluster): Promise<string> {
  const [archive, layout, root] = [join(dir, "busybox.tar"), join(dir, "busybox-oci"), join(dir, "busybox-root")];
  if (existsSync(archive)) return archive;
  mkdirSync(join(root, "bin"), { recursive: true });
  copyFileSync("/bin/busybox", join(root, "bin/busybox"));
  for (const tool of ["sh", "sleep", "echo", "hostname", "httpd", "wget"])
    symlinkSync("busybox", join(root, "bin", tool));
  const image = ["--image", `${layout}:1`];
  await hub.run(["umoci", "init", "--layout", layout]);
  await hub.run(["umoci", "new", ...image]);
  await hub.run(["umoci", "insert", ...image, root, "/"]);
  await hub.run(["umoci", "config", ...image, "--config.env=PATH=/bin", "--config.cmd=sleep", "--config.cmd=100000"]);
  await hub.run([
    "skopeo",
    "--insecure-policy",
    `--tmpdir=${dir}`,
    "copy",
    `oci:${layout}:1`,
    `docker-archive:${archive}:${BUSYBOX}`,
  ]);
  return archive;
}
