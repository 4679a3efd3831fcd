import type { Command } from "commander";
import { parseDuration } from "../../base/time/duration.js";
import { addAccessFlags, givenServers, withSession } from "../settings/access.js";
import { Waiting } from "../output.js";

const EXAMPLES = `
Examples:
  kubemoor wait replica/cp-2 --timeout 10m
  kubectl apply -f crd.yaml && kubemoor wait crd/widgets.example.com && kubectl apply -f widget.yaml
  kubemoor wait apiservice/v1beta1.metrics.k8s.io
  kubemoor wait gate/ImageVolume=true flag/event-ttl=2h --timeout 10m
  kubemoor wait "configuration/encryption=$(sha256sum < encryption.yaml)"
  kubemoor wait storage-versions --timeout 10m`;

export function addWaitCommand(program: Command): void {
  const command = program
    .command("wait")
    .description("wait until a replica is back, or a change has reached every replica")
    .argument(
      "<what...>",
      "replica/NAME, crd/NAME, apiservice/NAME, gate/NAME=true, flag/NAME=VALUE, configuration/KIND=HASH or storage-versions",
    )
    .option("--timeout <duration>", "when to give up and name the replicas that are behind", "1m");
  addAccessFlags(command);

  command.addHelpText("after", EXAMPLES).action(async (texts: string[], flags: { timeout: string }) => {
    const [{ parseWaitTarget }, { waitForReplicas }] = await Promise.all([
      import("../../replicas/wait-targets.js"),
      import("../../replicas/wait.js"),
    ]);
    const targets = texts.map(parseWaitTarget);
    const deadline = performance.now() + parseDuration(flags.timeout);
    const waiting = new Waiting();
    const missing = await withSession(flags, (session) =>
      waitForReplicas(session, {
        targets,
        deadline,
        areServersGiven: givenServers(flags).length > 0,
        onWaiting: process.stderr.isTTY ? (reasons) => waiting.because(reasons.join("; ")) : undefined,
      }),
    );
    if (missing.length > 0) throw new Error(`timed out after ${flags.timeout}: ${missing.join("; ")}`);
    const where = targets.every(({ isOneReplica }) => isOneReplica) ? "" : " on every live replica";
    console.log(`${texts.join(", ")}: ready${where}`);
  });
}
