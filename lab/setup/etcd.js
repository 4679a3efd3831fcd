// kubeadm runs etcd 3.5 or later, and conda-forge's is older, so the lab takes Debian 13's.
import { spawnSync } from "node:child_process";
import { delimiter, join } from "node:path";
import { ensureCached } from "../../setup/cache.js";
import { unpackFromSuite, whyNoDebianSuites } from "../../setup/debian-suite.js";
import { isInstalled, SetupError } from "../../setup/install.js";

/** Leaves PATH so that `etcd`, `etcdctl` and `etcdutl` are of version 3.5. */
export async function ensureEtcd() {
  const { stdout } = spawnSync("etcd", ["--version"], { encoding: "utf8" });
  if (stdout?.startsWith("etcd Version: 3.5.") && ["etcdctl", "etcdutl"].every(isInstalled)) return;
  const obstacle = whyNoDebianSuites();
  if (obstacle)
    throw new SetupError(
      `It needs etcd, etcdctl and etcdutl 3.5. Put them on PATH. Debian's packages cannot be fetched here, since ${obstacle}.`,
    );
  const dir = await ensureCached("etcd-trixie", (root) =>
    unpackFromSuite("etcd from Debian trixie", "trixie", () => ["etcd-server", "etcd-client"], root),
  );
  process.env.PATH = [join(dir, "usr/bin"), process.env.PATH].join(delimiter);
}
