// Tests the package as a user gets it, installed outside the checkout.
import { execFile } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, describe, expect, test } from "vitest";

const { version } = JSON.parse(readFileSync("package.json", "utf8"));
const dir = mkdtempSync(join(tmpdir(), "kubemoor-package-"));
const repository = join(dir, "repository");
// npm passes its own project's settings down in the environment.
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^npm_(package|lifecycle|config_local_prefix)/.test(name)),
);
const run = async (cwd: string, program: string, ...args: string[]) =>
  (await promisify(execFile)(program, args, { cwd, env })).stdout;

beforeAll(async () => {
  // This copies the working tree, so that what is not committed yet is tested too.
  const files = (await run(".", "git", "ls-files", "--cached", "--others", "--exclude-standard", "-z"))
    .split("\0")
    .filter(Boolean);
  for (const file of files) cpSync(file, join(repository, file));
  await run(repository, "git", "init", "--quiet");
  await run(repository, "git", "add", ".");
  await run(
    repository,
    "git",
    "-c",
    "user.name=test",
    "-c",
    "user.email=test@example.com",
    "commit",
    "--quiet",
    "--message=test",
  );
});
afterAll(() => rmSync(dir, { recursive: true, force: true }));

describe.each([
  [
    "a tarball",
    async () => join(dir, JSON.parse(await run(".", "npm", "pack", "--json", "--pack-destination", dir))[0].filename),
  ],
  ["a git URL", async () => `git+file://${repository}`],
])("installed from %s", (source, locate) => {
  const project = join(dir, source.replaceAll(" ", "-"));
  const kubemoor = (...args: string[]) => run(project, join(project, "node_modules/.bin/kubemoor"), ...args);

  beforeAll(async () => {
    mkdirSync(project);
    writeFileSync(join(project, "package.json"), '{ "type": "module" }');
    await run(project, "npm", "install", "--prefer-offline", await locate());
  });

  test("the executable runs", async () => {
    expect(await kubemoor("--version")).toBe(`${version}\n`);
    expect(await kubemoor("balancer", "--help")).toContain("Examples:");
    expect(await kubemoor("balancer", "--server", "cp", "--print-config")).toMatch(/server: \["cp:6443"\] +# --server/);
  });

  test("the library loads without the official client, and its types compile", async () => {
    const imports = 'console.log(typeof (await import("kubemoor")).connect)';
    expect(await run(project, process.execPath, "--input-type=module", "-e", imports)).toBe("function\n");

    mkdirSync(join(project, "node_modules/@kubernetes"));
    symlinkSync(resolve("node_modules/@kubernetes/client-node"), join(project, "node_modules/@kubernetes/client-node"));
    cpSync("test/fixtures/consumer.ts", join(project, "main.ts"));
    const flags = [
      "--strict",
      "--noEmit",
      "--module",
      "nodenext",
      "--target",
      "es2022",
      "--types",
      "node",
      "--typeRoots",
      resolve("node_modules/@types"),
    ];
    expect(
      await run(project, resolve("node_modules/.bin/tsc"), ...flags, "main.ts").catch(({ stdout }) => stdout),
    ).toBe("");
  });

  test("the daemon's own dependencies are installed too", async () => {
    const modules = ["balancer/balancer.js", "daemon/stderr-log.js"].map(
      (path) => `await import("./node_modules/kubemoor/dist/${path}");`,
    );
    expect(
      await run(project, process.execPath, "--input-type=module", "-e", `${modules.join("")} console.log("loaded")`),
    ).toBe("loaded\n");
  });
});
