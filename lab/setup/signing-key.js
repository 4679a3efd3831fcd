// Makes the key with which the tests' release is signed.
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const NAME = "tests@kubemoor.invalid";

/** Points GNUPGHOME at a keyring that ends with this process, and returns the name of its one key. */
export function useThrowawayKey() {
  const home = (process.env.GNUPGHOME = mkdtempSync(join(tmpdir(), "kubemoor-gnupg-")));
  process.on("exit", () => {
    execFileSync("gpgconf", ["--kill", "all"]);
    rmSync(home, { recursive: true, force: true });
  });
  execFileSync("gpg", ["--batch", "--quiet", "--passphrase=", "--quick-generate-key", NAME, "rsa3072", "sign", "1d"]);
  return NAME;
}
