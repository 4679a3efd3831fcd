import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readlinkSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { inSandbox } from "../../lab/setup/sandbox.js";
import { waitFor } from "../../lab/wait.js";

/** Starts a lab the way launch.js does, under a parent that the test can kill. */
async function startLab() {
  const script = `
    const { Cluster } = await import("./lab/cluster/cluster.js");
    await Cluster.start({ replicas: 1 });
    console.log((await import("node:fs")).readlinkSync("/proc/self/ns/pid"));`;
  const [program, ...args] = inSandbox([process.execPath, "--import", "tsx", "--input-type=module", "-e", script]);
  const launcher = `require("node:child_process").spawnSync(...${JSON.stringify([program, args, { stdio: "inherit" }])})`;
  const parent = spawn(process.execPath, ["-e", launcher], { stdio: ["ignore", "pipe", "inherit"] });
  onTestFinished(() => void parent.kill("SIGKILL"));
  const namespace = String((await once(parent.stdout, "data"))[0]).trim();
  const isInside = (pid: string) => {
    try {
      return readlinkSync(`/proc/${pid}/ns/pid`) === namespace;
    } catch {
      return false;
    }
  };
  return { parent, processes: () => readdirSync("/proc").filter((name) => /^\d+$/.test(name) && isInside(name)) };
}

test("two labs run at once, and each leaves no process behind after Ctrl-C or a crash", async () => {
  const links = readdirSync("/sys/class/net");
  const [interrupted, crashed] = await Promise.all([startLab(), startLab()]);
  expect(readdirSync("/sys/class/net")).toEqual(links);

  interrupted.parent.kill("SIGINT");
  await waitFor("the first lab to vanish", () => interrupted.processes().length === 0);
  expect(crashed.processes().length).toBeGreaterThan(3);
  crashed.parent.kill("SIGKILL");
  await waitFor("the second lab to vanish", () => crashed.processes().length === 0);
});
