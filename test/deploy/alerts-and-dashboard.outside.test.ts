// promtool and systemd check the files that are shipped for them.
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";

const dir = mkdtempSync(join(tmpdir(), "kubemoor-deploy-"));
const output = (program: string, ...args: string[]) => execFileSync(program, args, { encoding: "utf8" });
afterAll(() => rmSync(dir, { recursive: true }));

test("promtool accepts the alert rules, and they fire when they should", () => {
  expect(output("promtool", "check", "rules", "deploy/alerts.yaml")).toContain("SUCCESS");
  expect(output("promtool", "test", "rules", "test/fixtures/alert-cases.yaml")).toContain("SUCCESS");
});

test.each([
  [[]],
  [["--service-ip", "auto"]],
  [["--listen", "127.0.0.1:6443,[::1]:6443", "--state-dir", "/srv/kubemoor"]],
])("systemd accepts the balancer's units, and rates them as hardened: %j", (flags) => {
  const paths = ["socket", "service"].map((kind) => {
    const path = join(dir, `kubemoor-balancer.${kind}`);
    writeFileSync(
      path,
      output(
        process.execPath,
        "dist/cli/main.js",
        "manifests",
        `balancer-${kind}`,
        "--server",
        "[fe80::1%eth0],cp",
        ...flags,
      ),
    );
    // systemd-analyze wants the program to exist.
    writeFileSync(path, readFileSync(path, "utf8").replace("ExecStart=kubemoor", "ExecStart=true"));
    return path;
  });
  expect(spawnSync("systemd-analyze", ["verify", ...paths], { encoding: "utf8" })).toMatchObject({
    status: 0,
    stderr: expect.not.stringContaining("kubemoor"),
  });
  expect(output("systemd-analyze", "security", "--offline=true", paths[1]!)).toMatch(/Overall exposure level .* OK/);
});
