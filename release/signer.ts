// Signs a release's files with a key in the builder's GnuPG keyring, so that the secret may stay in an agent or on a card.
import { spawnSync } from "node:child_process";
import { run } from "./build.js";

export class Signer {
  private readonly fingerprint: string;

  /** `key` is whatever gpg takes for one: a fingerprint, a key id or an address. */
  constructor(key: string) {
    const { stdout, stderr } = spawnSync("gpg", ["--with-colons", "--list-secret-keys", "--", key], {
      encoding: "utf8",
    });
    const [first, ...others] = Array.from(stdout.matchAll(/^sec:.*\nfpr:+(\w+):/gm), ([, fingerprint]) => fingerprint);
    if (!first) throw new Error(`--key: gpg has no secret key ${JSON.stringify(key)}: ${stderr.trim()}`);
    if (others.length > 0) throw new Error(`--key: ${JSON.stringify(key)} fits several keys; give a fingerprint`);
    this.fingerprint = first;
  }

  get publicKey(): string {
    return run("gpg", "--armor", "--export", this.fingerprint);
  }

  /** Writes the signature to `path` with .asc added. */
  signDetached(path: string): void {
    this.gpg("--armor", "--detach-sign", path);
  }

  signInline(path: string, output: string): void {
    this.gpg(`--output=${output}`, "--clearsign", path);
  }

  signRpm(path: string): void {
    const gpg = run("sh", "-c", "command -v gpg").trim();
    run("rpmsign", `--define=__gpg ${gpg}`, `--key-id=${this.fingerprint}`, "--digest-algo=sha256", "--addsign", path);
  }

  private gpg(...args: readonly string[]): void {
    run("gpg", `--local-user=${this.fingerprint}`, "--digest-algo=SHA256", ...args);
  }
}
