// The lab's installer runs here against stand-ins for npm, apt-get and micromamba, which print a lot and fail on cue.
import { spawnSync } from "node:child_process";
import { chmodSync, readFileSync, rmSync } from "node:fs";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { describe, expect, test } from "vitest";
import { scratch } from "../support/scratch.js";

const INSTALL = pathToFileURL(resolve("setup/install.js")).href;
const ERASE_LINE = "\r\x1b[K";
/** The demo needs these too. Only nft is left for apt-get to install. */
const PRESENT = ["ip", "conntrack", "unshare", "nsenter", "setpriv"];

const standIn = (name: string) => `#!/bin/sh
echo "${name} $1" >> "$HOME/calls"
echo "${name} is chatty on stdout"
echo "${name} is chatty on stderr" >&2
[ "$FAIL" != ${name} ] || exit 3
`;

/** Makes a fresh clone on a machine that lacks the npm packages, nft and Kubernetes. */
function freshMachine() {
  const programs = {
    ...Object.fromEntries([...PRESENT, "npm", "apt-get", "micromamba"].map((name) => [`bin/${name}`, standIn(name)])),
    "bin/sudo": '#!/bin/sh\ncase "$1" in --*) shift;; esac\nexec "$@"\n',
    "bin/env": '#!/bin/sh\nexec /usr/bin/env "$@"\n',
    "bin/true": "#!/bin/sh\n",
  };
  const path = scratch({
    ...programs,
    "package-lock.json": "{}",
    "main.mjs": `
      import fs from "node:fs";
      import { syncBuiltinESMExports } from "node:module";
      // The installer also looks in /usr/sbin and /sbin, where the real nft is.
      const { existsSync } = fs;
      fs.existsSync = (file) => !/^(\\/usr)?\\/sbin\\//.test(file) && existsSync(file);
      syncBuiltinESMExports();
      const { ensureNpmPackages, ensurePrograms, SetupError } = await import(${JSON.stringify(INSTALL)});
      try {
        await ensureNpmPackages();
        await ensurePrograms("demo");
      } catch (error) {
        if (!(error instanceof SetupError)) throw error;
        console.error(error.message);
        process.exit(1);
      }`,
  });
  for (const name of Object.keys(programs)) chmodSync(path(name), 0o755);
  const run = ([program, ...args]: string[], env = {}) =>
    spawnSync(program!, args, { cwd: path(), env: { PATH: path("bin"), HOME: path(), ...env }, encoding: "utf8" });
  return { path, run, install: (env = {}) => run([process.execPath, "main.mjs"], env) };
}

describe("the lab's installer", () => {
  test("prints one line for each thing that it installs, and none of the installers' output", () => {
    const { path, install } = freshMachine();
    const { status, stdout, stderr } = install();
    expect({ status, stdout }).toEqual({ status: 0, stdout: "" });
    expect(stderr.trimEnd().split("\n")).toEqual([
      "Installing npm packages...",
      "Installing the Debian packages nftables...",
      expect.stringMatching(/^Installing kubernetes-server=.* from conda-forge into .*\.\.\.$/),
    ]);
    expect(readFileSync(path("calls"), "utf8")).toBe("npm ci\napt-get update\napt-get install\nmicromamba create\n");
  });

  test("keeps to a single line on a terminal, and erases it at the end", () => {
    const onTerminal = ["/usr/bin/script", "--quiet", "--return", "--command", `'${process.execPath}' main.mjs`];
    const { status, stdout } = freshMachine().run([...onTerminal, "/dev/null"], { SHELL: "/bin/sh", TERM: "xterm" });
    expect(status).toBe(0);
    expect(stdout).toMatch(/Installing npm packages\.\.\. \d+ s.*Debian packages nftables.*kubernetes-server/s);
    expect(stdout).not.toMatch(/\n|chatty/);
    expect(stdout.endsWith(ERASE_LINE)).toBe(true);
    expect(Math.max(...stdout.split(ERASE_LINE).map((line) => line.length))).toBeLessThan(80);
  });

  test.each([
    ["npm", "`npm ci` failed in"],
    ["apt-get", "Install these Debian packages, or your system's equivalents: nftables"],
    ["micromamba", "or correct what micromamba reports above"],
  ])("shows all that %s printed when it fails, and then the next step", (failing, advice) => {
    const { status, stderr } = freshMachine().install({ FAIL: failing });
    expect(status).toBe(1);
    expect(stderr.match(/\S+ is chatty on \w+/g)!.sort()).toEqual([
      `${failing} is chatty on stderr`,
      `${failing} is chatty on stdout`,
    ]);
    const [exit, next] = stderr.trimEnd().split("\n").slice(-2);
    expect([exit, next]).toEqual(["The command exited with 3.", expect.stringContaining(advice)]);
  });

  test("says so when an installer cannot be started", () => {
    const { path, install } = freshMachine();
    rmSync(path("bin/npm"));
    expect(install()).toMatchObject({ status: 1, stderr: expect.stringMatching(/\$ npm ci.*\n.*not start \(ENOENT/) });
  });
});
