// Debian 13's nft writes sets that crash Debian 12's, so the tests of the host's tools need both.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { ensureCached } from "../../setup/cache.js";
import { unpackFromSuite, whyNoDebianSuites } from "../../setup/debian-suite.js";

/** This nft needs a newer C library than the machine may have, so it runs under its own release's loader. */
const WRAPPER = `#!/bin/sh
root="\${0%/*}"
lib="$root/usr/lib/x86_64-linux-gnu"
exec "$lib/ld-linux-x86-64.so.2" --library-path "$lib" "$root/usr/sbin/nft" "$@"
`;

/** Sets NEWER_NFT to a program that runs nft 1.1.3. Where that cannot be had, it says which tests are skipped. */
export async function ensureNewerNft() {
  if (process.env.NEWER_NFT) return;
  const obstacle = whyNoDebianSuites();
  if (obstacle) return console.error(`Skipping the tests with nft 1.1.3, unless NEWER_NFT names it: ${obstacle}.`);
  const dir = await ensureCached("nft-trixie", async (root) => {
    const withLibraries = (dependencies) => ["nftables", ...dependencies("nftables", { recursive: true })];
    await unpackFromSuite("nft from Debian trixie", "trixie", withLibraries, root);
    writeFileSync(join(root, "nft"), WRAPPER, { mode: 0o755 });
  });
  process.env.NEWER_NFT = join(dir, "nft");
}
