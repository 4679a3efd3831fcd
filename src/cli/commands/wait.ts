import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import { UnavailableError } from "../../api/errors.js";
import { messageOf } from "../../base/errors.js";
import { parseDuration } from "../../base/time/duration.js";
import { addAccessFlags, givenServers, withSession } from "../access.js";
import { Waiting } from "../output.js";

const POLL_MS = 250;

const EXAMPLES = `
Examples:
  kubectl apply -f crd.yaml && kubemoor wait crd/widgets.example.com && kubectl apply -f widget.yaml
  kubemoor wait apiservice/v1beta1.metrics.k8s.io
  kubemoor wait storage-versions --timeout 10m`;

export function addWaitCommand(program: Command): void {
  const command = program
    .command("wait")
    .description("wait until every live replica serves something, or agrees")
    .argument("<what...>", "crd/NAME, apiservice/NAME or storage-versions")
    .option("--timeout <duration>", "when to give up and name the laggard", "1m");
  addAccessFlags(command);

  command.addHelpText("after", EXAMPLES).action(async (texts: string[], flags: { timeout: string }) => {
    const [{ parseBarrier }, { Members }] = await Promise.all([
      import("../../replicas/wait.js"),
      import("../../replicas/observe/members.js"),
    ]);
    const barriers = texts.map(parseBarrier);
    const deadline = performance.now() + parseDuration(flags.timeout);
    await withSession(flags, async (session) => {
      const members = new Members(session);
      const look = async (): Promise<string[]> => {
        const memberList = await members.call([]);
        if (memberList.listed.unknown && givenServers(flags).length === 0)
          throw new Error(`${memberList.listed.unknown}; or name them all with --server`);
        const ready = memberList.members.filter(({ state }) => state === "ready");
        // A dead replica soon leaves the endpoints. Until then, it may only be out of our reach.
        const silent = memberList.members.filter(
          ({ state, isListed }) => state !== "ready" && (isListed || !memberList.listed.value),
        );
        const lacks = await Promise.all(barriers.map((barrier) => barrier(session.api, ready)));
        return [
          ...(ready.length > 0 ? lacks.flat() : ["no replica is ready"]),
          ...silent.map(({ name, state }) => `${name} is ${state}`),
        ];
      };
      try {
        for (const waiting = new Waiting(); ; await sleep(POLL_MS)) {
          const missing = await look().catch((error: unknown) =>
            error instanceof UnavailableError ? [messageOf(error)] : Promise.reject(error),
          );
          if (missing.length === 0) return console.log(`${texts.join(", ")}: ready on every live replica`);
          if (performance.now() >= deadline) throw new Error(`timed out after ${flags.timeout}: ${missing.join("; ")}`);
          if (process.stderr.isTTY) waiting.because(missing.join("; "));
        }
      } finally {
        members.close();
      }
    });
  });
}
