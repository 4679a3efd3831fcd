// `npm run record-release -- COMMIT` builds that commit in a temporary folder, and has write-record.ts observe it.
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { inSandbox } from "../../lab/setup/sandbox.js";
import { ReleaseRecord } from "./record.js";

const WRITE_RECORD = fileURLToPath(new URL("write-record.ts", import.meta.url));
/** Git's own abbreviation grows with the repository, and would give one commit two names. */
const COMMIT_DIGITS = 7;

function refuse(message: string): never {
  console.error(`error: ${message}`);
  process.exit(2);
}

function resolveCommit(revision: string): string {
  try {
    const args = ["rev-parse", "--quiet", "--verify", "--end-of-options", `${revision}^{commit}`];
    return execFileSync("git", args, { encoding: "utf8" }).trim();
  } catch {
    return refuse(`"${revision}" is not a commit of this repository`);
  }
}

function run([program = "", ...args]: readonly string[], cwd?: string): void {
  execFileSync(program, args, { cwd, stdio: "inherit" });
}

const [revision, ...extra] = process.argv.slice(2);
if (!revision || extra.length > 0) refuse("name one commit, as in: npm run record-release -- HEAD");
const commit = resolveCommit(revision);
const record = new ReleaseRecord(commit.slice(0, COMMIT_DIGITS));
if (existsSync(record.dir)) refuse(`${relative(".", record.dir)} exists, and a release's record never changes`);

const checkout = mkdtempSync(join(tmpdir(), "kubemoor-release-"));
try {
  run(["git", "archive", `--output=${join(checkout, "source.tar")}`, commit]);
  run(["tar", "--extract", "--file=source.tar"], checkout);
  // The release is built with the dependencies that it locked. The sandbox cannot reach a registry, so this comes first.
  run(["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"], checkout);
  run([process.execPath, "build.js"], checkout);
  run(inSandbox([process.execPath, "--import", "tsx", WRITE_RECORD, checkout, record.commit]));
  console.log(`Wrote ${relative(".", record.dir)}. Read it, and commit it.`);
} finally {
  rmSync(checkout, { recursive: true, force: true });
}
